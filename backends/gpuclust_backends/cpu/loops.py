"""Running a body over items on the CPU."""

from functools import cache
from typing import Any

import numba

from gpuclust_backends.bodies import Body, cache_name, linked
from gpuclust_backends.cpu.lanes import entry_kernel

_BODY: Any = None
# The loop that it is inlined into holds the cache.
_compile_helper = numba.njit(
    error_model="numpy",
    _nrt=False,
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


def inlined(helper: Body) -> Body:
    """A plain function from `steps`, for a CPU kernel to call."""
    compiled: Body = _compile_helper(linked(helper, _compile_helper))
    return compiled


@cache
def loop_over(body: Body) -> Body:
    """The kernel `loop(start, stop, arguments)` that calls `body(i, *arguments)` for each i."""
    loop = linked(_loop, _compile_helper, _BODY=body)
    loop.__qualname__ = cache_name(body, {})
    return entry_kernel(loop)


def _loop(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
    for i in range(start, stop):
        _BODY(i, *arguments)
