"""Labelling the rows that lie deep inside one of FLINCA's clusters without a search."""

from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust.centroids.summary import summarize
from gpuclust.points import even_sample, for_metric
from gpuclust.validation import check_finite
from gpuclust_backends import HOST, home_of, moved
from gpuclust_backends.protocol import Array, HostArray, no_progress

_PIVOTS, _POINTS_PER_PIVOT = 256, 64
#: Just under a half, so that rounding cannot matter.
_SAFE_SHARE = 0.499


class Interiors(NamedTuple):
    """Balls around fitted points, each reaching halfway to the nearest point of another cluster.

    A row in one is nearer to its pivot than to any such point, so a search would agree.
    """

    pivots: HostArray  # (p,) the points' numbers
    squared_radii: HostArray  # (p,)

    @classmethod
    def of(cls, model: Any) -> Self | None:
        """None for an approximate search, whose answers only the search itself can give."""
        lookup, labels = model._lookup, model._point_labels
        if not lookup.is_exact:
            return None
        some = np.ascontiguousarray(even_sample(lookup.points, _PIVOTS * _POINTS_PER_PIVOT))
        means = summarize(HOST, some, np.ones(len(some)), _PIVOTS).means.astype(some.dtype)
        pivots = np.unique(lookup.nearest(HOST, means, 1, no_progress))
        gaps = np.full(len(pivots), np.inf)
        for batch in HOST.batches(len(labels), len(pivots)):
            found = HOST.distances(lookup.points[batch], lookup.points[pivots].astype(float))
            found[labels[batch, None] == labels[pivots]] = np.inf
            np.minimum(gaps, found.min(axis=0), out=gaps)
        return cls(pivots, np.square(_SAFE_SHARE * gaps))

    def predict(self, model: Any, rows: Array) -> HostArray:
        """What `model.predict` gives for the rows."""
        check_finite(rows, None)
        backend, rows = home_of(rows), for_metric(rows, model._metric)
        places = backend.to_device(model._lookup.points[self.pivots].astype(float))
        found = backend.assign(model._frame.place(rows), places)
        pivots, squares = (moved(column, HOST) for column in found)
        nearest = self.pivots[pivots]
        if len(unsure := np.flatnonzero(squares >= self.squared_radii[pivots])):
            nearest[unsure] = model._nearest(backend.take(rows, unsure), 1)[:, 0]
        return np.asarray(model._point_labels[nearest])
