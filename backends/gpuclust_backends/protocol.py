"""The contract between the estimators and a device."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

HostArray: TypeAlias = NDArray[Any]
#: An array of the backend's own array module, NumPy or CuPy.
Array: TypeAlias = Any
#: Told how many more rows are done.
Progress: TypeAlias = Callable[[int], object]
SearchMethod: TypeAlias = Literal["auto", "exact", "approximate", "keops"]


def no_progress(rows: int) -> None:
    """Ignore a progress report."""


class Neighbors(NamedTuple):
    """One row per query, nearest first."""

    distances: Array  # (q, k) Euclidean, not squared
    indices: Array  # (q, k) int32 rows of `NeighborIndex.points`

    def with_self_first(self) -> Self:
        """In a graph, put each point in column 0, in place, where a copy of it came first."""
        displaced = (self.indices[:, 0] != np.arange(len(self.indices), dtype=np.int32)).nonzero()[
            0
        ]
        own_columns = (self.indices[displaced] == displaced[:, None]).argmax(axis=1)
        self.indices[displaced, own_columns] = self.indices[displaced, 0]
        self.indices[displaced, 0] = displaced
        return self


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


class Contacts(NamedTuple):
    """One entry for each ordered pair of groups with a neighbour link from one to the other."""

    sources: Array  # (c,) int32 groups, ascending
    targets: Array  # (c,) int32 groups
    levels: Array  # (c,) brightness of the brightest link
    flows: Array  # (c,) summed strength of the links


#: Rows of affinity matrices are padded to a multiple of this many columns.
AFFINITY_PADDING = 16
#: The similarity on the diagonal and in the padding: finite, but never the best.
NO_SIMILARITY = -1e36


class Messages(NamedTuple):
    """The float32 state of P affinity propagation runs over n points, in w >= n padded columns.

    All start at 0. Diagonals are kept apart, so that the runs can share one similarity matrix.
    """

    responsibilities: Array  # (P, n, w)
    availabilities: Array  # (P, n, w), a sweep behind the rest
    own_responsibilities: Array  # (P, n)
    own_availabilities: Array  # (P, n)
    supports: Array  # (P, w) own responsibility plus the positive ones of the other points


class Backend(Protocol):
    """An array module, transfers, and the fused primitives that differ by device.

    Arguments and results are on the device. A backend holds no state and no randomness.
    Neighbour tables here are graphs: row i describes point i, and so does its column 0.
    """

    name: str
    xp: ModuleType

    def to_device(self, array: HostArray) -> Array:
        """Move an array to the device."""

    def to_host(self, array: Array) -> HostArray:
        """Move an array from the device."""

    def free_memory(self) -> int:
        """The bytes that can be allocated on the device."""

    def square_distances(self, points: Array, others: Array) -> Array:
        """All (n, k) squared distances, measured directly, in float64."""

    def affinity_sweep(
        self, similarities: Array, messages: Messages, preferences: Array, damping: Array, active: Array
    ) -> None:
        """Update the responsibilities, then the availabilities, of the runs listed in `active`.

        `similarities` is (n, w), `preferences` is (P, n) and `damping` is (P,), all float32.
        """

    def neighbor_index(
        self, points: Array, method: SearchMethod, rng: np.random.Generator
    ) -> NeighborIndex:
        """Index (n, d) float32 or float64 points with a spread near 1 and none beyond 1e15."""

    def adaptive_k(self, graph: Neighbors, ratio_limits: Array, least: int) -> Array:
        """Find, per point, the column where the density around it stops being uniform.

        With j the neighbour in column c, a column q differs when the larger of the two points'
        distances in it is at least `ratio_limits[c]` times the smaller. The result is the first
        c >= `least` where column c + 1 differs, provided that for this or an earlier c, column c
        did not. Failing that, it is the last column.
        """

    def log_density(
        self, graph: Neighbors, weights: Array, k: Array, dimension: float, shortest: float
    ) -> Array:
        """Per point i, ln(mass / radius^dimension) in float64.

        The mass is the weight of i and of columns 1 to k[i] - 1. The radius is the distance in
        column k[i], or `shortest` if that is more.
        """

    def vote(self, graph: Neighbors, weights: Array, groups: Array, say: Array) -> Array:
        """Move each point to the group with the most votes, keeping its own in a tie.

        The neighbour in column c < len(say) has `say[c]` times its weight in votes.
        """

    def contacts(
        self,
        graph: Neighbors,
        weights: Array,
        groups: Array,
        brightness: Array,
        reach: Array,
        say: Array,
    ) -> tuple[Contacts, Array]:
        """Sum up the links between groups, and the strength of all links from each group.

        A link from i to its neighbour j in column 0 < c < len(say) has a stretch s, its length
        over min(reach[i], reach[j]). Its brightness is that of its dimmer end, less 4 ln s if
        s > 1. Its strength is min(weights[i], weights[j]) say[c] / (1 + s^2 / 4)^4.
        """
