"""K-means and fuzzy c-means on Dask."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.centroids import fuzzy, kmeans
from gpuclust.centroids.chunked import added
from gpuclust.centroids.estimator import Census
from gpuclust.centroids.placing import frame_for
from gpuclust.dask.cost import cost_over
from gpuclust.dask.estimator import DaskEstimator, for_workers
from gpuclust.dask.inputs import weighted_rows
from gpuclust.dask.passes import Data, Part
from gpuclust.dask.survey import Overview, Sample, overview_of
from gpuclust.errors import RowError
from gpuclust.points import for_metric


class _DaskCentroids(DaskEstimator):
    """Searches on merged cells, and polishes by passes whose sums add up."""

    def transform(self, X: Any) -> Any:
        """Return (n_samples, n_clusters_) distances to the centres. They are lazy if X is."""
        return self._apply("transform", X, np.float64, per_cluster=True)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Return minus the objective of the fitted centres on X, so that higher is better."""
        check_is_fitted(self, "labels_")
        rows, weights = weighted_rows(self, X, sample_weight, reset=False)
        data = Data(rows, weights, self._metric, self.backend)
        data = overview_of(data, self._names, pilot_size=1, seed=0).data
        return float(data.reduce(partial(_score, for_workers(self._local)), math.fsum))

    def _check(self) -> None:
        self._settings()
        self._first_m()

    def _fit_chunks(self, local: Any, overview: Overview, seed: int) -> Sample:
        pilot, heaviest = overview.pilot, overview.heaviest
        known = Sample.join([pilot, overview.farthest])
        rows, usual = for_metric(known.rows, self.metric), np.arange(len(pilot.rows))
        try:
            local._frame = frame_for(rows, known.weights, usual, self.metric, self._first_m())
        except RowError as error:
            raise error.at(known.numbers[error.row]) from None

        def take_census() -> Census:
            sizes, squares = overview.data.reduce(
                partial(_census, for_workers(local), heaviest), added
            )
            return Census(local._assign(rows[usual])[0], sizes, float(squares))

        cost_in = partial(cost_over, overview, local._frame, heaviest)
        local._fit_centres(local._settings(), heaviest, cost_in, take_census)
        return pilot


class FruitFlyKMeans(_DaskCentroids, kmeans.FruitFlyKMeans):
    """`gpuclust.FruitFlyKMeans` for Dask arrays and data frames. `labels_` is lazy."""

    _single = kmeans.FruitFlyKMeans


class FireflyFuzzyCMeans(_DaskCentroids, fuzzy.FireflyFuzzyCMeans):
    """`gpuclust.FireflyFuzzyCMeans` for Dask arrays and data frames. `labels_` is lazy."""

    _single = fuzzy.FireflyFuzzyCMeans

    def predict_proba(self, X: Any) -> Any:
        """Return (n_samples, n_clusters_) memberships. They are lazy if X is."""
        return self._apply("predict_proba", X, np.float64, per_cluster=True)


def _census(model: Any, heaviest: float, part: Part) -> Sequence[Any]:
    weights = part.weights if heaviest == 1 else part.weights / heaviest
    census: Census = model._census(part.rows, weights)
    return census.sizes, census.squares


def _score(model: Any, part: Part) -> float:
    return model.score(part.given, sample_weight=part.weights) if part.weights.any() else 0.0
