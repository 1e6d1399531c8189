"""From rows to points: distinct, weighted, and in a range where float32 distances are safe.

Rows and points stay on the device that they are on. Row numbers and weights are on the host.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.errors import RowError
from gpuclust.labels import inverse
from gpuclust_backends import HOST, home_of
from gpuclust_backends.protocol import Array, HostArray

METRICS = ("euclidean", "cosine")
_SAMPLE_ROWS = 1024


def for_metric(rows: Array, metric: str) -> Array:
    """Rows whose Euclidean distances order pairs as the metric does."""
    if metric == "euclidean":
        return rows
    # Narrowing drops the rounding errors that would make multiples of one row differ.
    backend = home_of(rows)
    directions = backend.directions(rows)
    if (zero := backend.xp.flatnonzero(backend.xp.isnan(directions[:, 0]))).size:
        fault = " is all zeros, so it has no direction for metric='cosine'."
        raise RowError("Row ", int(zero[0]), fault)
    return directions


def rows_on_host(rows: Array, which: HostArray) -> HostArray:
    """`rows[which]` in host memory."""
    return home_of(rows).to_host(home_of(rows).take(rows, which))


class Distinct(NamedTuple):
    """The distinct rows, in an order that does not depend on the input's."""

    first_rows: HostArray  # (m,) the first row that holds each point
    point_of_row: HostArray  # (n,)


def find_distinct(rows: Array) -> Distinct:
    """Group equal rows by sorting one projection, which is far quicker than sorting rows."""
    (n, d), backend = rows.shape, home_of(rows)
    direction = np.random.default_rng(0).uniform(0.25, 0.5, d) / d
    keys = backend.project(rows, backend.to_device(direction))
    order = backend.to_host(backend.xp.argsort(keys))
    keys = backend.take(keys, order)
    is_new = np.concatenate(([True], backend.to_host(keys[1:] != keys[:-1])))

    ties = np.flatnonzero(~is_new)
    if (clashes := ties[_differs_from_previous(rows, order, ties)]).size:
        keys = backend.to_host(keys)
        runs = np.flatnonzero(np.isin(keys, keys[clashes]))
        order[runs] = order[runs[np.lexsort((*rows_on_host(rows, order[runs]).T, keys[runs]))]]
        is_new[ties] = _differs_from_previous(rows, order, ties)

    if is_new.all():
        return Distinct(order, inverse(order))
    point_of_row = np.empty(n, np.int32)
    point_of_row[order] = is_new.cumsum(dtype=np.int32) - 1
    return Distinct(np.minimum.reduceat(order, np.flatnonzero(is_new)), point_of_row)


class Collapsed(NamedTuple):
    """The rows that have weight, as distinct weighted points."""

    counted: HostArray  # (c,) the rows of weight above 0
    point_of_counted: HostArray  # (c,)
    first_rows: HostArray  # (m,) the first of those rows that holds each point
    weights: HostArray  # (m,)


def collapse(rows: Array, weights: HostArray) -> Collapsed:
    """Drop the rows of weight 0, and add up the weights of equal rows."""
    counted = np.flatnonzero(weights)
    if len(counted) == len(rows):
        firsts, points = find_distinct(rows)
    else:
        firsts, points = find_distinct(home_of(rows).take(rows, counted))
        firsts = counted[firsts]
    if len(firsts) == len(counted):
        return Collapsed(counted, points, firsts, HOST.take(weights, firsts))
    return Collapsed(counted, points, firsts, np.bincount(points, weights[counted]))


def _differs_from_previous(rows: Array, order: HostArray, places: HostArray) -> HostArray:
    backend, differs = home_of(rows), np.empty(len(places), bool)
    for some in backend.batches(len(places), rows.shape[1]):
        these, previous = (backend.take(rows, order[places[some] - step]) for step in range(2))
        differs[some] = backend.to_host((these != previous).any(axis=1))
    return differs


def even_sample(points: Array, size: int = _SAMPLE_ROWS) -> Array:
    """At most `size` evenly spaced rows."""
    return points[:: math.ceil(len(points) / size)]


class Frame(NamedTuple):
    """A change of origin and unit that brings the spread near 1 and rounds nothing."""

    origin: HostArray  # (d,), in the points' dtype
    exponent: int  # the unit is 2 ** exponent

    @classmethod
    def around(cls, points: Array) -> Self:
        """Choose a frame for distinct points."""
        sample = home_of(points).to_host(even_sample(points)).astype(np.float64)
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
        self, rows: Array, dtype: DTypeLike | None = None, which: HostArray | None = None
    ) -> Array:
        """New points in this frame for all rows or just `which`, with no temporary.

        The dtype defaults to that of the points that the frame was chosen for.
        """
        backend, dtype = home_of(rows), self.origin.dtype if dtype is None else dtype
        chosen = None if which is None else backend.to_device(which.astype(np.int64, copy=False))
        origin = backend.to_device(self.origin.astype(float))
        return backend.place(rows, origin, self.exponent, dtype, chosen)
