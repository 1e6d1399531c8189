"""The contract between the estimators and a device."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

HostArray: TypeAlias = NDArray[Any]
#: An array of the backend's own array module, NumPy or CuPy.
Array: TypeAlias = Any
#: Told how many more rows are done.
Progress: TypeAlias = Callable[[int], object]


def no_progress(rows: int) -> None:
    """Ignore a progress report."""


class Neighbors(NamedTuple):
    """One row per query, nearest first."""

    distances: Array  # (q, k) Euclidean, not squared
    indices: Array  # (q, k) int32 rows of `NeighborIndex.points`


class NeighborIndex(Protocol):
    """Points arranged for search. Holds only arrays and numbers, so it pickles."""

    @property
    def points(self) -> Array:
        """The (n, d) points, reordered so that near points lie near in memory."""

    @property
    def order(self) -> Array:
        """The (n,) rows of the input that `points` came from."""

    def graph(
        self, k: int, dtype: DTypeLike = np.float32, progress: Progress = no_progress
    ) -> Neighbors:
        """Find the k <= n nearest points to each point. Column 0 is the point itself."""

    def query(
        self,
        queries: Array,
        k: int,
        dtype: DTypeLike = np.float32,
        progress: Progress = no_progress,
    ) -> Neighbors:
        """Find the k <= n nearest points to each of the (q, d) queries, in the queries' order."""
