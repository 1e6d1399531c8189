"""Nearest neighbours in few dimensions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu.kdtree_build import Layout, kd_sort, lay_out
from gpuclust_backends.cpu.kdtree_search import Workspace, search
from gpuclust_backends.cpu.threads import map_blocks
from gpuclust_backends.index import BaseIndex
from gpuclust_backends.protocol import HostArray, Neighbors, Progress

# Small inputs need small blocks to share out evenly. Large ones gain from large blocks, because
# threads then seldom fault on the same fresh page of the result.
_MIN_BLOCK_ROWS = 1 << 10
_MAX_BLOCK_ROWS = 1 << 15
_BLOCK_COUNT = 32
#: A graph that may skip takes the first of these shares at which it reads few enough leaves.
_SHARES = (1.0, 0.7, 0.5, 0.4, 0.3, 0.25, 0.2, 0.16)
_LEAVES_PER_NEIGHBOR, _LEAST_LEAVES = 3, 96
#: The leaves are counted for this many runs of consecutive points.
_PROBES, _PROBE_ROWS = 32, 16


@dataclass(frozen=True, eq=False)
class KDTree(BaseIndex):
    """A `NeighborIndex` whose queries are exact. Ties go to the lower row of `points`.

    So is its graph, unless it `may_skip` and an exact one would be slow. Then only points beyond
    0.4 of the last neighbour's distance can be missed.

    Points are compared by squared distance in the dtype asked for. In float32, distances below
    about 1e-19 lose precision.
    """

    points: HostArray
    order: HostArray
    layout: Layout
    may_skip: bool
    is_exact = True

    @classmethod
    def build(cls, points: HostArray, may_skip: bool = False) -> Self:
        """Index (n, d) finite float32 or float64 points, none beyond 1e15."""
        points, order = kd_sort(points)
        return cls(points, order, lay_out(points, points.dtype), may_skip)

    def _search(
        self, queries: HostArray, k: int, dtype: DTypeLike, progress: Progress
    ) -> Neighbors:
        is_sorted = queries is self.points
        may_skip = is_sorted and self.may_skip
        queries, targets = (queries, np.arange(len(queries))) if is_sorted else kd_sort(queries)
        # float32 points are laid out again, on each call, for a float64 result.
        precision = np.promote_types(self.points.dtype, dtype)
        is_wider = precision != self.points.dtype
        layout = lay_out(self.points, precision) if is_wider else self.layout
        distances = np.empty((len(queries), k), dtype)
        indices = np.empty((len(queries), k), np.int32)

        def search_rows(rows: slice | HostArray, share: float) -> int:
            block, work = queries[rows].astype(precision), Workspace.allocate(k, dtype)
            return search(layout, block, targets[rows], share, work, distances, indices)

        share = _affordable_share(search_rows, len(queries), k) if may_skip else 1.0

        def search_block(start: int, stop: int) -> int:
            search_rows(slice(start, stop), share)
            return stop - start

        block_rows = min(max(len(queries) // _BLOCK_COUNT, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        map_blocks(search_block, len(queries), block_rows, progress)
        return Neighbors(distances, indices)


def _affordable_share(count_leaves: Callable[[HostArray, float], int], n: int, k: int) -> float:
    """One share serves all points, or the misses would make dense regions seem sparser."""
    firsts = np.linspace(0, n - _PROBE_ROWS, _PROBES, dtype=int)
    rows = np.add.outer(firsts, np.arange(_PROBE_ROWS)).ravel()
    budget = max(_LEAVES_PER_NEIGHBOR * k, _LEAST_LEAVES) * len(rows)
    *shares, least = _SHARES
    return next((share for share in shares if count_leaves(rows, share) <= budget), least)
