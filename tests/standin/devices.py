"""Stand-in GPUs, which differ in how they run bodies."""

from functools import cache

import numba
import numpy as np

from gpuclust_backends.bodies import cache_name, linked
from gpuclust_backends.cuda.gpu import MOST_THREADS, TEAM_ROWS, Gpu
from gpuclust_backends.cuda.hardware import CudaGpu
from standin.arrays import LEDGER, unwrap, xp

_BODY = _PHASE_1 = _PHASE_2 = _PHASE_3 = None


class StandIn(Gpu):
    """Stand-in arrays and their ledger."""

    xp = xp

    def __init__(self):
        pass

    def free_memory(self):
        return LEDGER.capacity - LEDGER.held

    def devices(self):
        return ["a stand-in"]

    def number(self):
        return 0

    def wait(self):
        pass


def _items(count, arguments):
    # Backwards, so that relying on the order of items shows.
    for item in range(count - 1, -1, -1):
        _BODY(item, *arguments)


def _teams(teams, size, rounds, is_backwards, arguments):
    for team in range(teams):
        shared = np.full((TEAM_ROWS, MOST_THREADS), np.nan, np.float32)
        members = np.arange(size)[:: -1 if is_backwards else 1]
        for turn in range(rounds):
            for member in members:
                _PHASE_1(team, turn, member, size, shared, *arguments)
            for member in members:
                _PHASE_2(team, turn, member, size, shared, *arguments)
            for member in members:
                _PHASE_3(team, turn, member, size, shared, *arguments)


@cache
def _compiled(template, bodies, statics):
    names = ("_BODY",) if template is _items else ("_PHASE_1", "_PHASE_2", "_PHASE_3")
    helper = numba.njit(
        error_model="numpy",
        boundscheck=True,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
    loop = linked(template, helper, **dict(zip(names, bodies, strict=True)), **dict(statics))
    loop.__qualname__ = cache_name(bodies[0], dict(statics))
    return numba.njit(cache=True)(loop)


class CompiledGpu(StandIn):
    """Compiles the bodies for the CPU, with bounds checks, so that whole fits are quick."""

    is_backwards = False

    def _launch(self, body, statics, count, arguments):
        _compiled(_items, (body,), statics)(count, unwrap(arguments))

    def _launch_teams(self, phases, teams, size, rounds, arguments):
        _compiled(_teams, phases, ())(teams, size, rounds, self.is_backwards, unwrap(arguments))


class SimulatedGpu(StandIn, CudaGpu):
    """Makes the real launches, in Numba's simulator. NUMBA_ENABLE_CUDASIM must be set at import."""

    threads, least_blocks = 16, 2

    def _stream(self):
        return 0

    def _run(self, kernel, blocks, threads, *arguments):
        super()._run(kernel, blocks, threads, *unwrap(arguments))
