"""Compiling CPU kernels: cached on disk, free of the GIL, and announced when it takes time."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from gpuclust_backends.bodies import checksum

Function = TypeVar("Function", bound=Callable[..., Any])

# These files shape the machine code of kernels in others.
_CHECKSUM = checksum("jit.py", "cpu/lane*.py", "cpu/loops.py", "cpu/strips.py", "steps/*.py")


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile a function on its first call, with extra `numba.njit` options.

    The result is cached until the function's own file or one in `_CHECKSUM` changes.
    """

    def decorate(function: Function) -> Function:
        # Numba watches only the function's own file, but names its cache after the function.
        function.__qualname__ += f"_{_CHECKSUM}"
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        try:
            compiled.enable_caching()
        except RuntimeError:
            _NOTICE.message = _UNCACHED
        return cast(Function, compiled)

    return decorate


_CACHED = "gpuclust: compiling kernels for this machine; later runs reuse them."
_UNCACHED = (
    "gpuclust: compiling kernels. To keep them for later runs, "
    "set NUMBA_CACHE_DIR to a writable folder."
)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once per process. Numba sends no event for a cache hit."""

    message = _CACHED
    shown = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("gpuclust") and not self.shown:
            self.shown = True
            logging.getLogger("gpuclust").warning(self.message)

    def on_end(self, compilation: Any) -> None:
        pass


_NOTICE = _CompileNotice()
event.register("numba:compile", _NOTICE)
