"""Exact nearest neighbours as a lazy KeOps reduction."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.protocol import HostArray, Neighbors, Progress, no_progress

_QUERIES_PER_CALL = 1 << 13
#: KeOps carries indices in the points' dtype, and float32 counts no further.
_FLOAT32_ROWS = 1 << 24


@dataclass(frozen=True, eq=False)
class KeopsIndex:
    """A `NeighborIndex` that compares every pair and stores no matrix."""

    points: HostArray
    order: HostArray
    is_exact = True

    @classmethod
    def build(cls, points: HostArray) -> Self:
        """Index (n, d) float32 or float64 points."""
        return cls(points, np.arange(len(points)))

    def graph(
        self, k: int, dtype: DTypeLike = np.float32, progress: Progress = no_progress
    ) -> Neighbors:
        """Find the k <= n nearest points to each point. Column 0 is the point itself."""
        return self.query(self.points, k, dtype, progress).with_self_first()

    def query(
        self,
        queries: HostArray,
        k: int,
        dtype: DTypeLike = np.float32,
        progress: Progress = no_progress,
    ) -> Neighbors:
        """Find the k <= n nearest points to each of the (q, d) queries, in the queries' order."""
        lazy = _lazy_tensor()
        is_long = len(self.points) > _FLOAT32_ROWS
        precision = np.result_type(self.points, dtype, np.float64 if is_long else np.float32)
        points = lazy(self.points[None].astype(precision))
        found = Neighbors(np.empty((len(queries), k), dtype), np.empty((len(queries), k), np.int32))
        for start in range(0, len(queries), _QUERIES_PER_CALL):
            rows = slice(start, start + _QUERIES_PER_CALL)
            block = lazy(queries[rows, None].astype(precision))
            squares, indices = block.sqdist(points).Kmin_argKmin(k, dim=1, backend="CPU")
            found.distances[rows], found.indices[rows] = np.sqrt(squares), indices
            progress(len(indices))
        return found


def _lazy_tensor() -> Any:
    # KeOps reads these at import, and prints as it compiles without them.
    os.environ.setdefault("KEOPS_VERBOSE", "0")
    os.environ.setdefault("PYKEOPS_VERBOSE", "0")
    try:
        from pykeops.numpy import LazyTensor
    except ImportError as error:
        raise ImportError(
            'neighbors="keops" needs PyKeOps and a C++ compiler: install the "keops" extra.'
        ) from error
    return LazyTensor
