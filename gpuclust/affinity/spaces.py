"""The two kinds of input, points and given similarities, behind one interface.

Costs are minus similarities, in a unit near their typical size. Weights have a mean of 1.
"""

import math
from functools import cached_property
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csc_array

from gpuclust.affinity.criteria import Partition
from gpuclust.affinity.matrix import LEAST_SIMILARITY, build_matrix, row_blocks
from gpuclust.affinity.preferences import Gains
from gpuclust.affinity.reductions import Builtin
from gpuclust.centroids.summary import Summary, summarize
from gpuclust.labels import brightest, without_gaps
from gpuclust.points import Frame, even_sample, rows_on_host
from gpuclust_backends import HOST
from gpuclust_backends.protocol import Array, Backend, HostArray

_SCORED_POINTS, _SCORED_SIMILARITIES = 4000, 2000
_PROBES = 64


class Landmarks(NamedTuple):
    """What the messages pass between: all points, or the cells of a summary."""

    gains: Gains  # with the matrix of similarities
    places: HostArray  # in the form that `Space.assign` takes


class Space(Protocol):
    """Weighted points with costs between them."""

    n_points: int  # that the landmarks stand for
    weights: HostArray
    sample: HostArray  # the points that partitions are scored on
    exponent: int  # the user's similarity is `ceiling` - cost * 2 ** exponent
    ceiling: float

    def landmarks(self, count: int) -> Landmarks:
        """At most `count` landmarks. Raises MemoryError before allocating if they do not fit."""

    def places(self, points: HostArray) -> HostArray:
        """The places of the numbered points."""

    def assign(self, places: HostArray) -> tuple[HostArray, HostArray]:
        """Each point's cheapest place, and its cost."""

    def partition(self, places: HostArray) -> Partition:
        """Cluster the sample around the places."""

    def serving_costs(self, labels: HostArray) -> HostArray:
        """What each point would cost as its cluster's exemplar, up to a constant per cluster."""


def refine(
    space: Space, places: HostArray, preferences: HostArray | float, rounds: int
) -> HostArray:
    """Return exemplars that are real points: each cluster's best, found `rounds` times at most."""
    exemplars = np.empty(0, np.intp)
    for _ in range(rounds):
        labels = without_gaps(space.assign(places)[0])
        previous = exemplars
        exemplars = brightest(labels, preferences - space.serving_costs(labels))
        if np.array_equal(previous, exemplars):
            break
        places = space.places(exemplars)
    return exemplars


class Points:
    """A `Space` of distinct rows, with squared distances for costs."""

    ceiling = 0.0

    def __init__(self, engine: Builtin, rows: Array, weights: HostArray, n_rows: float) -> None:
        self.frame = Frame.around(rows)
        self.exponent = 2 * self.frame.exponent
        self._engine, self._backend = engine, engine.backend
        self.n_points, self.weights, self._points = len(weights), weights, self.frame.place(rows)
        self._weights_on_device = self._backend.to_device(weights)
        self.sample, self._sample_weights = _sample(weights, _SCORED_POINTS, n_rows)
        self._scored_on_device = self._backend.take(self._points, self.sample).astype(float)
        self._scored = self.places(self.sample)
        centre = np.average(self._scored, axis=0, weights=self._sample_weights)
        self._to_centre = _squares(np, self._scored - centre)

    def landmarks(self, count: int) -> Landmarks:
        backend, (places, weights) = self._backend, self._summary(count)
        held = backend.to_device(places)
        advice = 'Lower n_landmarks, or set it to "auto" with a single preference.'
        matrix = build_matrix(
            backend, lambda rows: backend.distances(held[rows], held) ** 2, weights, advice
        )
        return Landmarks(self._engine.gains(matrix, held, weights), places)

    def _summary(self, count: int) -> Summary:
        if count < self.n_points:
            return summarize(self._backend, self._points, self._weights_on_device, count)
        return Summary(self._backend.to_host(self._points).astype(float), self.weights)

    def places(self, points: HostArray) -> HostArray:
        return rows_on_host(self._points, points).astype(float)

    def assign(self, places: HostArray) -> tuple[HostArray, HostArray]:
        labels, costs = self._engine.nearest(self._points, self._backend.to_device(places))
        return self._backend.to_host(labels), self._backend.to_host(costs)

    def partition(self, places: HostArray) -> Partition:
        backend, scored = self._backend, self._scored_on_device
        labels, costs = map(
            backend.to_host, self._engine.nearest(scored, backend.to_device(places))
        )
        labels = without_gaps(labels)
        means = _averager(labels, self._sample_weights) @ self._scored
        to_other = self._engine.nearest_other(scored, *map(backend.to_device, (means, labels)))
        to_means = _squares(np, self._scored - means[labels]), backend.to_host(to_other)
        return Partition(labels, self._sample_weights, costs, *to_means, self._to_centre)

    def serving_costs(self, labels: HostArray) -> HostArray:
        backend, xp, weights = self._backend, self._backend.xp, self._weights_on_device
        labels = backend.to_device(labels)
        order, edges = backend.sort_into_cells(weights, labels)
        spans = xp.ascontiguousarray(xp.column_stack((edges[:-1], edges[1:])))
        means, masses, _ = backend.cell_moments(self._points, weights, order, spans)
        costs = masses[labels]
        for rows in row_blocks(backend, *self._points.shape):
            costs[rows] *= _squares(xp, self._points[rows] - means.take(labels[rows], axis=0))
        return backend.to_host(costs)


class Similarities:
    """A `Space` of the `kept` rows and columns of a given matrix. Places are point numbers.

    A point is as similar to itself as most are to their best match, or 0 if that is more.
    """

    def __init__(
        self, backend: Backend, given: HostArray, kept: HostArray, weights: HostArray, n_rows: float
    ) -> None:
        self.weights, self._backend, self._given, self._kept = weights, backend, given, kept
        self.n_points, self._all = len(kept), np.arange(len(kept))
        # Both are robust, as one entry can be huge and most can stand for "never".
        probes = even_sample(self._all, _PROBES)
        rows = given[np.ix_(kept[probes], kept)].astype(float)
        rows[np.arange(len(probes)), probes] = -np.inf
        self.ceiling = max(float(np.quantile(rows.max(axis=1), 0.9, method="lower")), 0.0)
        nearest = self.ceiling - np.max(rows, axis=1, where=rows < self.ceiling, initial=-np.inf)
        self.exponent = math.frexp(np.quantile(nearest, 0.5, method="lower"))[1]
        self.sample, self._sample_weights = _sample(weights, _SCORED_SIMILARITIES, n_rows)

    def landmarks(self, count: int) -> Landmarks:
        def costs(rows: slice) -> Array:
            return self._backend.to_device(self._costs(self._all[rows], self._all))

        advice = "Pass features instead of similarities, so that landmarks can stand in for rows."
        matrix = build_matrix(self._backend, costs, self.weights, advice)
        return Landmarks(Gains(self._backend, matrix), self._all)

    def places(self, points: HostArray) -> HostArray:
        return points

    def assign(self, places: HostArray) -> tuple[HostArray, HostArray]:
        costs = self._costs(self._all, places)
        labels = costs.argmin(axis=1)
        labels[places] = np.arange(len(places))
        return labels, costs.min(axis=1)

    def partition(self, places: HostArray) -> Partition:
        labels, costs = (column[self.sample] for column in self.assign(places))
        labels = without_gaps(labels)
        table, is_own = self._to_means(labels), labels[:, None] == np.arange(labels.max() + 1)
        to_means = table[is_own], np.where(is_own, np.inf, table).min(axis=1)
        return Partition(labels, self._sample_weights, costs, *to_means, self._to_centre)

    def serving_costs(self, labels: HostArray) -> HostArray:
        totals = np.zeros(len(labels))
        for rows in row_blocks(HOST, len(labels), len(labels)):
            is_mate = labels[rows, None] == labels
            totals += self.weights[rows] @ (self._costs(self._all[rows], self._all) * is_mate)
        return totals

    def _costs(self, rows: HostArray, columns: HostArray) -> HostArray:
        given = self._given[np.ix_(self._kept[rows], self._kept[columns])].astype(float)
        with np.errstate(over="ignore"):
            costs = np.ldexp(self.ceiling - given, -self.exponent)
        return np.where(
            rows[:, None] == columns, 0, costs.clip(LEAST_SIMILARITY, -LEAST_SIMILARITY)
        )

    @cached_property
    def _scored(self) -> HostArray:
        return self._costs(self.sample, self.sample).clip(min=0)

    @cached_property
    def _to_centre(self) -> HostArray:
        return self._to_means(np.zeros(len(self.sample), np.int32))[:, 0]

    def _to_means(self, labels: HostArray) -> HostArray:
        """Taking costs for squared distances, these follow from the mean costs alone."""
        averager = _averager(labels, self._sample_weights)
        to_members = (averager @ self._scored).T
        return np.asarray(np.maximum(to_members - (averager @ to_members).diagonal() / 2, 0))


def _squares(xp: ModuleType, offsets: Array) -> Array:
    # CuPy's einsum would make a matrix product of each row.
    return np.einsum("ij,ij->i", offsets, offsets) if xp is np else (offsets**2).sum(axis=1)


def _averager(labels: HostArray, weights: HostArray) -> csc_array:
    """The (k, n) matrix that takes each cluster's weighted mean."""
    shares = weights / np.bincount(labels, weights)[labels]
    return csc_array((shares, labels, np.arange(len(labels) + 1)))


def _sample(weights: HostArray, size: int, n_rows: float) -> tuple[HostArray, HostArray]:
    """At most `size` points at even steps of weight, and how many rows each counts as."""
    # Or the best score would go to whatever sets one very heavy point apart.
    heaviest = np.quantile(weights, 0.95, method="lower")
    weights = np.minimum(weights, heaviest) * (n_rows / weights.sum())
    if len(weights) <= size:
        return np.arange(len(weights)), weights / min(weights.mean(), 1)
    totals = weights.cumsum()
    picks = totals.searchsorted((np.arange(size) + 0.5) * (totals[-1] / size))
    points, counts = np.unique(picks, return_counts=True)
    return points, counts.astype(float)
