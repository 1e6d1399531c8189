"""The contract between the estimators and a device."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

HostArray: TypeAlias = NDArray[Any]
#: An array of the backend's own array module, NumPy or CuPy.
Array: TypeAlias = Any
#: Told how many more rows are done.
Progress: TypeAlias = Callable[[int], object]
SearchMethod: TypeAlias = Literal["auto", "exact", "approximate", "keops"]
Result = TypeVar("Result")


def no_progress(rows: int) -> None:
    """Ignore a progress report."""


def slices(count: int, size: int) -> list[slice]:
    """Divide `count` items into runs of `size`, or of 1 if that is more."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class Neighbors(NamedTuple):
    """One row per query, nearest first."""

    distances: Array  # (q, k) Euclidean, not squared
    indices: Array  # (q, k) int32 rows of `NeighborIndex.points`


class NeighborIndex(Protocol):
    """Points arranged for search."""

    @property
    def points(self) -> Array:
        """The (n, d) points, reordered so that near points lie near in memory."""

    @property
    def order(self) -> Array:
        """The (n,) rows of the input that `points` came from."""

    @property
    def is_exact(self) -> bool:
        """Whether a query always finds the true nearest points."""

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

    @classmethod
    def zeros(cls, xp: ModuleType, runs: int, n: int) -> Self:
        """The state before the first sweep."""
        width = n + -n % AFFINITY_PADDING
        shapes = [(n, width), (n, width), (n,), (n,), (width,)]
        return cls(*(xp.zeros((runs, *shape), np.float32) for shape in shapes))


#: A cell's cut is chosen by this many 2-means steps on a sample of about `CUT_SAMPLE` + 2 d points.
CUT_STEPS, CUT_SAMPLE = 3, 64


class CellMoments(NamedTuple):
    """What a summary keeps of each cell of points, in float64."""

    means: Array  # (..., d)
    masses: Array  # (...) summed weight
    errors: Array  # (...) summed weight times squared distance from the mean


#: Fuzzy utilities take 1 - u to be at least this, as float32 cannot tell less from 0.
LEAST_REST = 1e-6


class Tally(NamedTuple):
    """Sums over points in float64, for each of P sets of k centres. Tallies of chunks add up.

    Below, w is a point's weight, u its membership of a centre and D its squared distance to it.
    """

    masses: Array  # (P, k) sum of w u^m
    sums: Array  # (P, k, d) sum of w u^m x
    errors: Array  # (P, k) sum of w u^m D. Together they are the set's cost
    utilities: Array  # (P, k) how much the cost would rise without the centre; 0 if k = 1


class Reductions(Protocol):
    """Lazy reductions over all pairs. `keops.Keops` describes them."""

    def nearest(self, queries: Array, points: Array, k: int) -> tuple[Array, Array]: ...

    def gains(
        self, candidates: Array, points: Array, weights: Array, offsets: Array, floor: float
    ) -> Array: ...


class Backend(Protocol):
    """An array module, transfers, and the fused primitives that differ by device.

    Arguments and results are on the device, and arguments are C-contiguous. A backend holds no
    randomness. Neighbour tables are graphs: row i describes point i, and so does its column 0.
    """

    name: str
    xp: ModuleType
    #: Repeated passes over up to this many bytes are much quicker; 0 if that is not worth chasing.
    cache_bytes: int

    def to_device(self, array: HostArray) -> Array:
        """Move an array to the device."""

    def to_host(self, array: Array) -> HostArray:
        """Move an array from the device."""

    def free_memory(self) -> int:
        """The bytes that can be allocated on the device."""

    def devices(self) -> list[str]:
        """A line on each device, for people."""

    def take(self, array: Array, rows: HostArray) -> Array:
        """`array[rows]`, for valid row numbers on the host."""

    def batches(self, count: int, values_each: int) -> list[slice]:
        """Divide items that need so many float64 temporaries each, to suit the device's memory."""

    def map_batches(
        self,
        work: Callable[[slice], Result],
        count: int,
        values_each: int,
        progress: Progress = no_progress,
    ) -> list[Result]:
        """Call `work` on batches of such items, perhaps at once. The results are in order."""

    def keops(self) -> Reductions:
        """KeOps on this device. If it cannot work there, this or its first use raises."""

    def suits_keops(self, n: int, d: int) -> bool:
        """Whether "auto" should use KeOps for n points of d features."""

    def directions(self, rows: Array) -> Array:
        """Scale (n, d) rows to length 1, in float32. A row of zeros gets NaN in column 0."""

    def project(self, rows: Array, direction: Array) -> Array:
        """`rows @ direction` in float64. Unlike BLAS, it gives equal rows equal results."""

    def place(
        self, rows: Array, origin: Array, exponent: int, dtype: DTypeLike, which: Array | None
    ) -> Array:
        """`(rows[which] - origin) / 2 ** exponent`, held within 1e15, with no temporary."""

    def affinity_sweep(
        self,
        similarities: Array,
        messages: Messages,
        preferences: Array,
        damping: Array,
        active: Array,
    ) -> None:
        """Update the responsibilities, then the availabilities, of the runs listed in `active`.

        `similarities` is (n, w), `preferences` is (P, n) and `damping` is (P,), all float32.
        """

    def neighbor_index(
        self, points: Array, method: SearchMethod, rng: np.random.Generator
    ) -> NeighborIndex:
        """Index (n, d) float32 or float64 points with a spread near 1 and none beyond 1e15."""

    def assign(self, points: Array, centres: Array) -> tuple[Array, Array]:
        """Find each of the (n, d) points' nearest of (k, d) centres, the first in a tie.

        Returns int32 labels and float64 squared distances, both as float64 arithmetic gives them.
        """

    def tally(self, points: Array, weights: Array, centres: Array, m: float) -> Tally:
        """Evaluate (P, k, d) float64 centres in one pass, with the best memberships for them.

        With m = 1 a point belongs to its nearest centre alone. Distances have the precision of
        the points, which lie in a range like that of `neighbor_index`. Weights are at most n.
        """

    def memberships(self, points: Array, centres: Array, m: float) -> Array:
        """Return (n, k) fuzzy memberships for m > 1, in the points' dtype."""

    def distances(self, points: Array, centres: Array) -> Array:
        """Return (n, k) Euclidean distances, in the points' dtype."""

    def thin(
        self, weights: Array, groups: Array, squares: Array, rates: Array, slope: float
    ) -> Array:
        """Return the weights of a sample that stands in for all points, and 0 for the rest.

        A point's chance is `weight * (rates[group] + slope * square)`, at most 1, and its weight
        is divided by that. Its luck is a hash of its number.
        """

    def sort_into_cells(self, weights: Array, groups: Array | None) -> tuple[Array, Array]:
        """Return the int32 rows of weight above 0, group by group, and the groups' edges."""

    def cell_moments(
        self, points: Array, weights: Array, order: Array, spans: Array
    ) -> CellMoments:
        """Measure the cell `points[order[start:stop]]` for each row (start, stop) of `spans`."""

    def bisect(
        self, points: Array, weights: Array, order: Array, spans: Array, means: Array
    ) -> tuple[Array, CellMoments]:
        """Cut each cell, whose mean is given, by a plane that leaves the halves compact.

        Rearranges `order` within the spans. Returns where each upper half starts, and the halves'
        moments with leading shape (cells, 2). A half is empty only if the points are all equal.
        """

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
