"""The NumPy backend."""

from types import ModuleType

import numpy as np
import psutil

from gpuclust_backends.cpu import affinity_steps, bisection, flinca_steps, fuzzy, nearest
from gpuclust_backends.cpu.cells import CellIndex
from gpuclust_backends.cpu.kdtree import KDTree
from gpuclust_backends.keops import KeopsIndex
from gpuclust_backends.protocol import HostArray, NeighborIndex, SearchMethod, Tally

#: Up to here a k-d tree prunes well at any size.
_TREE_DIMENSIONS = 8
#: Exact search on tiles is chosen while n^2 (d + 16) stays below this: about a second of one core.
_EXACT_WORK = 1e11


class NumpyBackend:
    """Runs on the CPU's cores. `Backend` describes each method."""

    name = "numpy"
    xp: ModuleType = np

    to_device = to_host = staticmethod(np.asarray)
    assign = staticmethod(nearest.assign)
    distances = staticmethod(fuzzy.distances)
    memberships = staticmethod(fuzzy.memberships)
    sort_into_cells = staticmethod(bisection.sort_into_cells)
    cell_moments = staticmethod(bisection.cell_moments)
    bisect = staticmethod(bisection.bisect)
    adaptive_k = staticmethod(flinca_steps.adaptive_k)
    log_density = staticmethod(flinca_steps.log_density)
    vote = staticmethod(flinca_steps.vote)
    contacts = staticmethod(flinca_steps.contacts)
    affinity_sweep = staticmethod(affinity_steps.sweep)

    def free_memory(self) -> int:
        return int(psutil.virtual_memory().available)

    def tally(self, points: HostArray, weights: HostArray, centres: HostArray, m: float) -> Tally:
        if m == 1:
            return nearest.tally(points, weights, centres)
        return fuzzy.tally(points, weights, centres, m)

    def neighbor_index(
        self, points: HostArray, method: SearchMethod, rng: np.random.Generator
    ) -> NeighborIndex:
        n, d = points.shape
        if method == "keops":
            return KeopsIndex.build(points)
        if d <= _TREE_DIMENSIONS and method != "approximate":
            return KDTree.build(points)
        exact = method == "exact" or (method == "auto" and n * n * (d + 16) <= _EXACT_WORK)
        return CellIndex.build(points, exact, rng)
