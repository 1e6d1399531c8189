"""Exact nearest neighbours in few dimensions."""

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


@dataclass(frozen=True, eq=False)
class KDTree(BaseIndex):
    """A `NeighborIndex` whose results are exact. Ties go to the lower row of `points`.

    Points are compared by squared distance in the dtype asked for. In float32, distances below
    about 1e-19 lose precision.
    """

    points: HostArray
    order: HostArray
    layout: Layout
    is_exact = True

    @classmethod
    def build(cls, points: HostArray) -> Self:
        """Index (n, d) finite float32 or float64 points, none beyond 1e15."""
        points, order = kd_sort(points)
        return cls(points, order, lay_out(points, points.dtype))

    def _search(
        self, queries: HostArray, k: int, dtype: DTypeLike, progress: Progress
    ) -> Neighbors:
        is_sorted = queries is self.points
        queries, targets = (queries, np.arange(len(queries))) if is_sorted else kd_sort(queries)
        # float32 points are laid out again, on each call, for a float64 result.
        precision = np.promote_types(self.points.dtype, dtype)
        is_wider = precision != self.points.dtype
        layout = lay_out(self.points, precision) if is_wider else self.layout
        distances = np.empty((len(queries), k), dtype)
        indices = np.empty((len(queries), k), np.int32)

        def search_block(start: int, stop: int) -> int:
            block = queries[start:stop].astype(precision)
            work = Workspace.allocate(k, dtype)
            search(layout, block, targets[start:stop], work, distances, indices)
            return stop - start

        block_rows = min(max(len(queries) // _BLOCK_COUNT, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        map_blocks(search_block, len(queries), block_rows, progress)
        return Neighbors(distances, indices)
