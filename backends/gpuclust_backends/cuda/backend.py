"""The CuPy backend."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from gpuclust_backends.bodies import Body
from gpuclust_backends.cuda import affinity, bisection, contacts, fuzzy, nearest
from gpuclust_backends.cuda.cells import CellIndex
from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.cuda.kdtree import KDTree
from gpuclust_backends.cuda.tiles import NARROW
from gpuclust_backends.keops import Keops, KeopsIndex
from gpuclust_backends.protocol import (
    Array,
    HostArray,
    NeighborIndex,
    Progress,
    Result,
    SearchMethod,
    Tally,
    no_progress,
)
from gpuclust_backends.steps.shared import SharedSteps

#: Up to here a k-d tree prunes well at any size.
_TREE_DIMENSIONS = 8
#: Exact search is chosen while n^2 (d + 128) stays below this. A pair's traffic outweighs small d.
_EXACT_WORK = 2e13
#: Fewer rows do not repay the seconds that KeOps takes to start.
_KEOPS_ROWS = 100_000


class CupyBackend(SharedSteps):
    """Runs on a CUDA device. `Backend` describes each method."""

    name = "cupy"
    cache_bytes = 0

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.xp = gpu, gpu.xp
        self.to_device, self.to_host, self.free_memory = gpu.to_device, gpu.to_host, gpu.free_memory
        self.devices = gpu.devices
        self.assign = partial(nearest.assign, gpu)
        self.distances = partial(fuzzy.distances, gpu)
        self.memberships = partial(fuzzy.memberships, gpu)
        self.sort_into_cells = partial(bisection.sort_into_cells, gpu)
        self.cell_moments = partial(bisection.cell_moments, gpu)
        self.bisect = partial(bisection.bisect, gpu)
        self.contacts = partial(contacts.contacts, gpu)
        self.affinity_sweep = partial(affinity.sweep, gpu)

    def fill(self, body: Body, out: Array, *arguments: object) -> Array:
        self.gpu.each(body, len(out), out, *arguments)
        return out

    def take(self, array: Array, rows: HostArray) -> Array:
        return array[self.to_device(rows)]

    def batches(self, count: int, values_each: int) -> list[slice]:
        return self.gpu.batches(count, 8 * values_each)

    def map_batches(
        self,
        work: Callable[[slice], Result],
        count: int,
        values_each: int,
        progress: Progress = no_progress,
    ) -> list[Result]:
        results = []
        for where in self.batches(count, values_each):
            results.append(work(where))
            progress(where.stop - where.start)
        return results

    def tally(self, points: Array, weights: Array, centres: Array, m: float) -> Tally:
        if m == 1:
            table = nearest.tally(self.gpu, points, weights, centres)
        else:
            table = fuzzy.tally(self.gpu, points, weights, centres, m)
        return Tally(table[:, :, -3], table[:, :, :-3], table[:, :, -2], table[:, :, -1])

    def keops(self) -> Keops:
        if isinstance(self._keops, str):
            raise RuntimeError(self._keops)
        return self._keops

    def suits_keops(self, n: int, d: int) -> bool:
        return n >= _KEOPS_ROWS and d <= NARROW and not isinstance(self._keops, str)

    def neighbor_index(
        self, points: Array, method: SearchMethod, rng: np.random.Generator
    ) -> NeighborIndex:
        n, d = points.shape
        if d <= _TREE_DIMENSIONS and method in ("auto", "exact"):
            return KDTree.build(self.gpu, points)
        is_affordable = method == "auto" and n * n * (d + 128) <= _EXACT_WORK
        if method == "keops" or (is_affordable and self.suits_keops(n, d)):
            return KeopsIndex.build(self.keops(), points)
        return CellIndex.build(self.gpu, points, method == "exact" or is_affordable, rng)

    @cached_property
    def _keops(self) -> Keops | str:
        """KeOps, or why not. An error would keep its callers' device arrays alive."""
        try:
            return Keops.on_gpu(self.gpu)
        except (ImportError, RuntimeError) as error:
            return str(error)
