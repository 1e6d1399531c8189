"""The two CUDA kernels that all bodies run in. Only this module imports numba-cuda.

Bodies have no barriers, atomics or thread numbers of their own, so they cannot get those wrong,
and they run unchanged on a CPU.
"""

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numba import config, cuda, float32

from gpuclust_backends.bodies import Body, cache_name, linked
from gpuclust_backends.cuda.gpu import MOST_THREADS, TEAM_ROWS, Phases, Statics

if not hasattr(np, "row_stack"):
    # numba-cuda registers this alias before its first compile, and NumPy 2.5 has dropped it.
    vars(np)["row_stack"] = np.vstack

_BODY: Any = None
_PHASE_1: Any = None
_PHASE_2: Any = None
_PHASE_3: Any = None


def _items(count: int, arguments: tuple[Any, ...]) -> None:
    # Numba widens the product, so that items can pass 2^31.
    item = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if item < count:
        _BODY(item, *arguments)


def _teams(teams: int, rounds: int, arguments: tuple[Any, ...]) -> None:
    shared = cuda.shared.array((TEAM_ROWS, MOST_THREADS), float32)
    team, member, size = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    for turn in range(rounds if team < teams else 0):
        _PHASE_1(team, turn, member, size, shared, *arguments)
        cuda.syncthreads()
        _PHASE_2(team, turn, member, size, shared, *arguments)
        cuda.syncthreads()
        _PHASE_3(team, turn, member, size, shared, *arguments)
        cuda.syncthreads()


@cache
def item_kernel(body: Body, statics: Statics) -> Any:
    """The kernel behind `Gpu.each`."""
    return _compile(_items, cache_name(body, dict(statics)), {}, _BODY=body, **dict(statics))


@cache
def team_kernel(phases: Phases) -> Any:
    """The kernel behind `Gpu.in_teams`."""
    names = dict(zip(("_PHASE_1", "_PHASE_2", "_PHASE_3"), phases, strict=True))
    # The bound keeps the registers few enough for a full block. The simulator has no such option.
    options = {} if config.ENABLE_CUDASIM else {"launch_bounds": MOST_THREADS}
    return _compile(_teams, cache_name(phases[0], {}), options, **names)


def stream_of(pointer: int) -> Any:
    """Numba's name for CuPy's current stream."""
    return cuda.external_stream(pointer) if pointer else 0


def _compile(template: Body, name: str, options: dict[str, Any], **given: Any) -> Any:
    function = linked(template, cuda.jit(device=True), thread=cuda, **given)
    function.__qualname__ = name
    # Without a writable folder there is no cache.
    with suppress(RuntimeError):
        return cuda.jit(cache=True, **options)(function)
    return cuda.jit(**options)(function)
