"""The NumPy backend."""

from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType

import numpy as np
import psutil

from gpuclust_backends.bodies import Body
from gpuclust_backends.cpu import affinity_steps, bisection, fuzzy, nearest
from gpuclust_backends.cpu.cells import CellIndex
from gpuclust_backends.cpu.contacts import contacts
from gpuclust_backends.cpu.kdtree import KDTree
from gpuclust_backends.cpu.lanes import HAS_AVX512
from gpuclust_backends.cpu.loops import loop_over
from gpuclust_backends.cpu.threads import (
    fill_rows,
    gather,
    map_blocks,
    one_thread,
    read_only,
    thread_count,
)
from gpuclust_backends.keops import Keops, KeopsIndex
from gpuclust_backends.protocol import (
    HostArray,
    NeighborIndex,
    Progress,
    Result,
    SearchMethod,
    Tally,
    no_progress,
    slices,
)
from gpuclust_backends.steps.shared import SharedSteps

#: Up to here a tree that may skip fits a million rows faster than cells do.
_TREE_DIMENSIONS = 12
#: An exact graph of this many points takes a fraction of a second.
_EXACT_TREE_ROWS = 50_000
#: Exact search on tiles is chosen while n^2 (d + 16) stays below this: about a second of one core.
_EXACT_WORK = 1e11
_BATCH_VALUES = 1 << 20
#: Batches that run side by side should each stay in one core's cache.
_CACHED_VALUES, _LEAST_BATCH = 1 << 18, 256


class NumpyBackend(SharedSteps):
    """Runs on the CPU's cores. `Backend` describes each method."""

    name = "numpy"
    xp: ModuleType = np
    cache_bytes = 1 << 24

    to_device = to_host = staticmethod(np.asarray)
    take = staticmethod(gather)
    assign = staticmethod(nearest.assign)
    distances = staticmethod(fuzzy.distances)
    memberships = staticmethod(fuzzy.memberships)
    sort_into_cells = staticmethod(bisection.sort_into_cells)
    cell_moments = staticmethod(bisection.cell_moments)
    bisect = staticmethod(bisection.bisect)
    contacts = staticmethod(contacts)
    affinity_sweep = staticmethod(affinity_steps.sweep)

    def devices(self) -> list[str]:
        vectors = ", AVX-512" if HAS_AVX512 else ""
        return [f"{thread_count()} threads{vectors}, {self.free_memory() / 2**30:.1f} GiB free"]

    def free_memory(self) -> int:
        return int(psutil.virtual_memory().available)

    def fill(self, body: Body, out: HostArray, *arguments: object) -> HostArray:
        loop = loop_over(body)
        inputs = [read_only(a) if isinstance(a, np.ndarray) else a for a in arguments]
        return fill_rows(lambda start, stop, _: loop(start, stop, (out, *inputs)), out)

    def batches(self, count: int, values_each: int) -> list[slice]:
        return slices(count, _BATCH_VALUES // values_each)

    def map_batches(
        self,
        work: Callable[[slice], Result],
        count: int,
        values_each: int,
        progress: Progress = no_progress,
    ) -> list[Result]:
        size = max(_CACHED_VALUES // values_each, _LEAST_BATCH)
        # Too few batches to keep all cores busy leave that to the kernels that they call.
        is_many = count >= 2 * size * thread_count()

        def run(start: int, stop: int) -> tuple[Result, int]:
            with one_thread() if is_many else nullcontext():
                return work(slice(start, stop)), stop - start

        done = map_blocks(run, count, size, lambda result: progress(result[1]))
        return [result for result, _ in done]

    def keops(self) -> Keops:
        return Keops()

    def suits_keops(self, n: int, d: int) -> bool:
        # It compiles for many seconds, and is then slower than the kernels here.
        return False

    def tally(self, points: HostArray, weights: HostArray, centres: HostArray, m: float) -> Tally:
        if m == 1:
            return nearest.tally(points, weights, centres)
        return fuzzy.tally(points, weights, centres, m)

    def neighbor_index(
        self, points: HostArray, method: SearchMethod, rng: np.random.Generator
    ) -> NeighborIndex:
        n, d = points.shape
        if method == "keops":
            return KeopsIndex.build(self.keops(), points)
        if d <= _TREE_DIMENSIONS and method != "approximate":
            return KDTree.build(points, may_skip=method == "auto" and n > _EXACT_TREE_ROWS)
        exact = method == "exact" or (method == "auto" and n * n * (d + 16) <= _EXACT_WORK)
        return CellIndex.build(points, exact, rng)
