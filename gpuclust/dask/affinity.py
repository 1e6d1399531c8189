"""Affinity propagation on Dask."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuclust.affinity import estimator
from gpuclust.affinity.fit import SUMMARY_REFINEMENTS, topped_up
from gpuclust.affinity.reductions import Builtin, reductions_for
from gpuclust.affinity.spaces import Points
from gpuclust.centroids.summary import Summary
from gpuclust.dask.cost import Placing, cost_over
from gpuclust.dask.estimator import DaskEstimator, count_clusters
from gpuclust.dask.passes import Part
from gpuclust.dask.survey import Overview, Sample
from gpuclust.labels import brightest, without_gaps
from gpuclust.points import for_metric
from gpuclust_backends import HOST
from gpuclust_backends.protocol import HostArray

#: A pass that gains less than this share of the cost is the last that moves the clusters.
_SETTLED = 1e-5


class TLBOAffinityPropagation(DaskEstimator, estimator.TLBOAffinityPropagation):
    """`gpuclust.TLBOAffinityPropagation` for Dask arrays and data frames. `labels_` is lazy.

    Precomputed similarities and a preference for each row are not supported.
    """

    _single = estimator.TLBOAffinityPropagation

    def _check(self) -> None:
        self._check_parameters()
        if self.metric == "precomputed" or np.ndim(self.preference):
            raise ValueError(
                "metric='precomputed' and a preference for each row need all pairs of rows on one "
                "machine. Use gpuclust.TLBOAffinityPropagation."
            )
        self._check_preference(0)

    def _fit_chunks(self, local: Any, overview: Overview, seed: int) -> Sample:
        if self.n_landmarks is None:
            raise ValueError(
                f"n_landmarks=None needs all pairs of the {overview.n_counted:,} rows on one "
                'machine. Give a number, or "auto".'
            )
        pilot = overview.pilot.collapsed(self.metric)
        engine = reductions_for(HOST, self.reductions, *pilot.rows.shape)
        space = _ChunkedPoints(engine, overview, pilot)
        everyone, unit = np.arange(len(pilot.rows)), space.placing.weight_unit
        found, _ = local._search(space, local._check_preference(0), unit, pilot.rows, everyone)
        exemplars = space.exemplars_near(found.places)

        # Among the sampled rows, the exemplars come first and take the place of their copies.
        sample = Sample.join([exemplars, overview.pilot])
        sample = sample.take(np.sort(np.unique(sample.numbers, return_index=True)[1]))
        rows = for_metric(sample.rows, self.metric)
        points = Points(engine, rows, sample.weights / sample.weights.mean(), len(rows))
        local._exemplars = topped_up(points, np.arange(len(exemplars.rows)), self.n_clusters)
        local._frame, local._exemplar_rows = space.frame, rows[local._exemplars]
        labels = local._nearest(rows)
        # Any numbering lets the model predict, and so count.
        local._number(sample.rows, labels, np.zeros(len(local._exemplars)))
        sizes = count_clusters(overview.data, self._work("predict"), local.n_clusters_)
        local._number(sample.rows, labels, sizes)
        return sample

    def _adopt(self, numbers: HostArray) -> None:
        self.cluster_centers_indices_ = numbers[self.cluster_centers_indices_]


class _ChunkedPoints(Points):
    """Landmarks are the merged cells of all chunks. Partitions are scored on the pilot sample."""

    def __init__(self, engine: Builtin, overview: Overview, pilot: Sample) -> None:
        rows, n_rows = for_metric(pilot.rows, overview.data.metric), overview.n_counted
        super().__init__(engine, rows, pilot.weights / pilot.weights.mean(), n_rows)
        self.n_points, self._data = n_rows, overview.data
        self.placing = Placing(self.frame, rows.dtype, overview.total / n_rows)
        self._cost = cost_over(overview, self.frame, self.placing.weight_unit, rows.dtype)

    def _summary(self, count: int) -> Summary:
        cells = self._cost.cells(None, count)
        return Summary(cells.means, cells.masses)

    def exemplars_near(self, places: HostArray) -> Sample:
        """Move the places to their clusters' means, and take the member nearest to each."""
        for _ in range(SUMMARY_REFINEMENTS):
            (places,), (cost,), (gain,) = self._cost.step(places[None])
            if gain <= _SETTLED * cost:
                break
        return self._data.reduce(partial(_candidates, self.placing, places), _best_candidates)[0]


#: Rows, their clusters, and their squared distances from those clusters' means.
_Candidates = tuple[Sample, HostArray, HostArray]


def _candidates(placing: Placing, means: HostArray, part: Part) -> _Candidates | None:
    if not (counted := np.flatnonzero(part.weights)).size:
        return None
    found = placing.objective(part).assign(means)
    labels, squares = (part.backend.to_host(column)[counted] for column in found)
    best = brightest(without_gaps(labels), -squares)
    return Sample.of(part, counted[best]), labels[best], squares[best]


def _best_candidates(parts: Sequence[_Candidates]) -> _Candidates:
    samples, *columns = zip(*parts, strict=True)
    labels, squares = map(np.concatenate, columns)
    best = brightest(without_gaps(labels), -squares)
    return Sample.join(samples).take(best), labels[best], squares[best]
