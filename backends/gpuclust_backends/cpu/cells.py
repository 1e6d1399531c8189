"""Exact and approximate nearest neighbours in many dimensions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu.cell_partition import partition
from gpuclust_backends.cpu.cell_scan import EMPTY, Cells
from gpuclust_backends.cpu.cell_search import Sweep, nearest_centre, search
from gpuclust_backends.index import BaseIndex
from gpuclust_backends.protocol import HostArray, Neighbors, Progress

#: Points that an approximate search compares each query with, whatever the size of the index.
#: Comparisons cost less in few dimensions, so it makes more there.
_MIN_BUDGET, _MAX_BUDGET = 7168, 12288
_BUDGET_IN_COORDINATES = 128 * _MIN_BUDGET
_BUDGET_PER_NEIGHBOR = 64
#: An exact search probes only to get a tight bound before it sweeps the other cells.
_EXACT_BUDGET = 2048
#: Sorting this many queries by cell would cost more than it saves.
_FEW_QUERIES = 256


@dataclass(frozen=True, eq=False)
class CellIndex(BaseIndex):
    """A `NeighborIndex` that groups the points into k-means cells.

    Each query probes the cells whose centres are nearest to it. An exact search goes on to every
    other cell that could hold a nearer point. Either way, distances are measured directly.
    """

    levels: tuple[Cells, ...]
    points: HostArray  # those of the last level, cell after cell
    order: HostArray
    is_exact: bool

    @classmethod
    def build(cls, points: HostArray, exact: bool, rng: np.random.Generator) -> Self:
        """Index a copy of the (n, d) float32 or float64 points."""
        # The cells decide the order and break ties, which no seed should change in an exact search.
        levels, order = partition(points, np.random.default_rng(0) if exact else rng)
        return cls(tuple(levels), levels[-1].points, order, exact)

    def _search(
        self, queries: HostArray, k: int, dtype: DTypeLike, progress: Progress
    ) -> Neighbors:
        order = None
        if queries is not self.points and len(self.levels) > 1 and len(queries) > _FEW_QUERIES:
            order = np.argsort(nearest_centre(self.levels[:-1], queries).indices[:, 0])
        budget = _EXACT_BUDGET if self.is_exact else probe_budget(self.points.shape[1], k)
        sweep: Sweep = "all" if self.is_exact else "unfilled"
        found = search(self.levels, queries, k, budget, sweep, dtype, progress, order)
        if (lost := np.flatnonzero(found.indices[:, -1] == EMPTY)).size:
            raise ValueError(f"Row {lost[0]} is too far from the indexed points to measure.")
        return found


def probe_budget(d: int, k: int) -> int:
    """About how many points an approximate search looks at. With no more than that, it is exact."""
    affordable = min(max(_BUDGET_IN_COORDINATES // d, _MIN_BUDGET), _MAX_BUDGET)
    return max(affordable, _BUDGET_PER_NEIGHBOR * k)
