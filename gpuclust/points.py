"""From rows to points: distinct, weighted, and in a range where float32 distances are safe."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu.lanes import entry_kernel
from gpuclust_backends.cpu.threads import fill_rows, gather, read_only
from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray

METRICS = ("euclidean", "cosine")
#: Squared distances between points within this range fit in float32.
_FARTHEST = 1e15
_SAMPLE_ROWS = 1024


def for_metric(rows: HostArray, metric: str) -> HostArray:
    """Rows whose Euclidean distances order pairs as the metric does."""
    if metric == "euclidean":
        return rows
    # Narrowing drops the rounding errors that would make multiples of one row differ.
    directions = fill_rows(_to_unit_length, np.empty(rows.shape, np.float32), rows)
    if (zero := np.flatnonzero(np.isnan(directions[:, 0]))).size:
        raise ValueError(f"Row {zero[0]} is all zeros, so it has no direction for metric='cosine'.")
    return directions


@kernel()
def _to_unit_length(start: int, stop: int, directions: HostArray, rows: HostArray) -> None:
    for i in range(start, stop):
        largest = square = 0.0
        for value in rows[i]:
            largest = max(largest, abs(value))
        for value in rows[i]:
            square += (value / largest) ** 2
        for column in range(rows.shape[1]):
            directions[i, column] = rows[i, column] / largest / math.sqrt(square)


class Distinct(NamedTuple):
    """The distinct rows, in an order that does not depend on the input's."""

    first_rows: HostArray  # (m,) the first row that holds each point
    point_of_row: HostArray  # (n,)


def find_distinct(rows: HostArray) -> Distinct:
    """Group equal rows by sorting one projection, which is far quicker than sorting rows."""
    n, d = rows.shape
    direction = np.random.default_rng(0).uniform(0.25, 0.5, d) / d
    keys = fill_rows(_project, np.empty(n), rows, direction)
    order = np.argsort(keys)
    keys = gather(keys, order)
    is_new = np.concatenate(([True], keys[1:] != keys[:-1]))

    ties = np.flatnonzero(~is_new)
    if (clashes := ties[_differs_from_previous(rows, order, ties)]).size:
        runs = np.flatnonzero(np.isin(keys, keys[clashes]))
        order[runs] = order[runs[np.lexsort((*rows[order[runs]].T, keys[runs]))]]
        is_new[ties] = _differs_from_previous(rows, order, ties)

    point_of_row = np.empty(n, np.int32)
    point_of_row[order] = is_new.cumsum(dtype=np.int32) - 1
    return Distinct(np.minimum.reduceat(order, np.flatnonzero(is_new)), point_of_row)


class Collapsed(NamedTuple):
    """The rows that have weight, as distinct weighted points."""

    counted: HostArray  # (c,) the rows of weight above 0
    point_of_counted: HostArray  # (c,)
    first_rows: HostArray  # (m,) the first of those rows that holds each point
    weights: HostArray  # (m,)


def collapse(rows: HostArray, weights: HostArray) -> Collapsed:
    """Drop the rows of weight 0, and add up the weights of equal rows."""
    counted = np.flatnonzero(weights)
    firsts, points = find_distinct(rows if len(counted) == len(rows) else rows[counted])
    return Collapsed(counted, points, counted[firsts], np.bincount(points, weights[counted]))


@kernel()
def _project(start: int, stop: int, keys: HostArray, rows: HostArray, direction: HostArray) -> None:
    # BLAS can round equal rows differently, depending on where they lie.
    for i in range(start, stop):
        key = 0.0
        for column in range(len(direction)):
            key += rows[i, column] * direction[column]
        keys[i] = key


def _differs_from_previous(rows: HostArray, order: HostArray, places: HostArray) -> HostArray:
    unequal = gather(rows, order[places]) != gather(rows, order[places - 1])
    return np.asarray(unequal.any(axis=1))


def even_sample(points: HostArray, size: int = _SAMPLE_ROWS) -> HostArray:
    """At most `size` evenly spaced rows."""
    return points[:: math.ceil(len(points) / size)]


class Frame(NamedTuple):
    """A change of origin and unit that brings the spread near 1 and rounds nothing."""

    origin: HostArray  # (d,), in the points' dtype
    exponent: int  # the unit is 2 ** exponent

    @classmethod
    def around(cls, points: HostArray) -> Self:
        """Choose a frame for distinct points."""
        sample = even_sample(points).astype(np.float64)
        centre = np.quantile(sample, 0.5, axis=0, method="lower")
        # Halves cannot overflow.
        deviations = np.abs(sample / 2 - centre / 2)
        spread = np.quantile(deviations.max(axis=1), 0.75, method="higher")
        # Subtracting is exact only for values within a factor of 2 of the origin.
        is_offset = deviations.max(axis=0) < np.abs(centre) / 8
        return cls(np.where(is_offset, centre, 0).astype(points.dtype), math.frexp(spread)[1] + 1)

    @property
    def log_unit(self) -> float:
        """The natural logarithm of the unit."""
        return self.exponent * math.log(2)

    def place(
        self, rows: HostArray, dtype: DTypeLike | None = None, which: HostArray | None = None
    ) -> HostArray:
        """New points in this frame for all rows or just `which`, with no temporary.

        The dtype defaults to that of the points that the frame was chosen for.
        """
        count = len(rows if which is None else which)
        points = np.empty((count, rows.shape[1]), self.origin.dtype if dtype is None else dtype)
        # One factor might not fit in float64.
        halves = self.exponent // 2, self.exponent - self.exponent // 2
        factors = tuple(math.ldexp(1, -half) for half in halves)
        chosen = np.empty(0, np.int64) if which is None else which.astype(np.int64, copy=False)
        return fill_rows(
            _place, points, read_only(rows), chosen, self.origin.astype(float), factors
        )


@entry_kernel
def _place(
    start: int,
    stop: int,
    points: HostArray,
    rows: HostArray,
    which: HostArray,
    origin: HostArray,
    factors: tuple[float, float],
) -> None:
    for i in range(start, stop):
        point, row = points[i], rows[which[i] if len(which) else i]
        for column in range(len(origin)):
            value = (row[column] - origin[column]) * factors[0] * factors[1]
            value = value if value < _FARTHEST else _FARTHEST
            point[column] = value if value > -_FARTHEST else -_FARTHEST
