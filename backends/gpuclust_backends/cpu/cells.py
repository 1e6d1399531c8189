"""Exact and approximate nearest neighbours in many dimensions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu.cell_partition import partition
from gpuclust_backends.cpu.cell_scan import EMPTY, Cells
from gpuclust_backends.cpu.cell_search import Sweep, nearest_centre, search
from gpuclust_backends.protocol import HostArray, Neighbors, Progress, check_search, no_progress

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
class CellIndex:
    """A `NeighborIndex` that groups the points into k-means cells.

    Each query probes the cells whose centres are nearest to it. An exact search goes on to every
    other cell that could hold a nearer point. Either way, distances are measured directly.
    """

    levels: tuple[Cells, ...]
    order: HostArray
    is_exact: bool

    @classmethod
    def build(cls, points: HostArray, exact: bool, rng: np.random.Generator) -> Self:
        """Index a copy of the (n, d) float32 or float64 points."""
        # The cells decide the order and break ties, which no seed should change in an exact search.
        levels, order = partition(points, np.random.default_rng(0) if exact else rng)
        return cls(tuple(levels), order, exact)

    @property
    def points(self) -> HostArray:
        """The (n, d) points, cell after cell."""
        return self.levels[-1].points

    def graph(
        self, k: int, dtype: DTypeLike = np.float32, progress: Progress = no_progress
    ) -> Neighbors:
        """Find the k <= n nearest points to each point. Column 0 is the point itself."""
        check_search(self.points, self.points, k)
        return self._search(self.points, k, dtype, progress).with_self_first()

    def query(
        self,
        queries: HostArray,
        k: int,
        dtype: DTypeLike = np.float32,
        progress: Progress = no_progress,
    ) -> Neighbors:
        """Find the k <= n nearest points to each of the (q, d) queries, in the queries' order."""
        check_search(self.points, queries, k)
        order = None
        if len(self.levels) > 1 and len(queries) > _FEW_QUERIES:
            order = np.argsort(nearest_centre(self.levels[:-1], queries).indices[:, 0])
        found = self._search(queries, k, dtype, progress, order)
        if (lost := np.flatnonzero(found.indices[:, -1] == EMPTY)).size:
            raise ValueError(f"Row {lost[0]} is too far from the indexed points to measure.")
        return found

    def _search(
        self,
        queries: HostArray,
        k: int,
        dtype: DTypeLike,
        progress: Progress,
        order: HostArray | None = None,
    ) -> Neighbors:
        budget = _EXACT_BUDGET if self.is_exact else probe_budget(self.points.shape[1], k)
        sweep: Sweep = "all" if self.is_exact else "unfilled"
        return search(self.levels, queries, k, budget, sweep, dtype, progress, order)


def probe_budget(d: int, k: int) -> int:
    """About how many points an approximate search looks at. With no more than that, it is exact."""
    affordable = min(max(_BUDGET_IN_COORDINATES // d, _MIN_BUDGET), _MAX_BUDGET)
    return max(affordable, _BUDGET_PER_NEIGHBOR * k)
