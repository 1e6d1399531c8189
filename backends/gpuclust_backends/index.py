"""What all neighbour indexes share."""

from abc import ABC, abstractmethod
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.protocol import Array, Neighbors, Progress, no_progress


class BaseIndex(ABC):
    """The two searches of a `NeighborIndex`, and the checks that its kernels leave out."""

    points: Array

    @property
    def xp(self) -> ModuleType:
        """The module of the arrays."""
        return np

    def graph(
        self, k: int, dtype: DTypeLike = np.float32, progress: Progress = no_progress
    ) -> Neighbors:
        """See `NeighborIndex.graph`."""
        self._check(self.points, k)
        found = self._search(self.points, k, dtype, progress)
        # A copy of a point may have come before the point itself.
        indices, own = found.indices, self.xp.arange(len(self.points), dtype=np.int32)
        if len(displaced := own[indices[:, 0] != own]):
            own_columns = (indices[displaced] == displaced[:, None]).argmax(axis=1)
            indices[displaced, own_columns] = indices[displaced, 0]
            indices[displaced, 0] = displaced
        return found

    def query(
        self,
        queries: Array,
        k: int,
        dtype: DTypeLike = np.float32,
        progress: Progress = no_progress,
    ) -> Neighbors:
        """See `NeighborIndex.query`."""
        self._check(queries, k)
        return self._search(queries, k, dtype, progress)

    @abstractmethod
    def _search(self, queries: Array, k: int, dtype: DTypeLike, progress: Progress) -> Neighbors:
        """Search for checked queries, which may be `points` itself."""

    def _check(self, queries: Array, k: int) -> None:
        n, d = self.points.shape
        if queries.shape[1:] != (d,):
            raise ValueError(f"Queries must have {d} columns, not shape {queries.shape}.")
        if not 1 <= k <= n:
            raise ValueError(f"k must be from 1 to the {n} points, not {k}.")
