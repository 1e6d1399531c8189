"""FLINCA on Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.dask.estimator import ROWS_PER_CLUSTER, DaskEstimator, count_clusters, for_workers
from gpuclust.dask.inputs import DaskArray
from gpuclust.dask.interiors import Interiors
from gpuclust.dask.passes import map_rows
from gpuclust.dask.sampling import weighted_sample
from gpuclust.dask.survey import Overview, Sample
from gpuclust.flinca import estimator
from gpuclust.labels import inverse
from gpuclust.points import for_metric
from gpuclust.validation import check_count
from gpuclust_backends.protocol import Array, HostArray

#: The key in Dask's configuration that overrides the sample's size.
_SAMPLE_ROWS_KEY = "gpuclust.sample-rows"
_SAMPLE_ROWS, _SAMPLE_VALUES, _LEAST_SAMPLE_ROWS = 1_000_000, 8_000_000, 50_000


class FLINCA(DaskEstimator, estimator.FLINCA):
    """`gpuclust.FLINCA` for Dask arrays and data frames.

    It clusters a weighted sample, and each row takes the results of the nearest sampled row.
    The attributes with a value for each row are lazy.
    """

    _single = estimator.FLINCA

    def predict_proba(self, X: Any) -> Any:
        """Return (n_samples, n_clusters_) memberships. They are lazy if X is."""
        return self._apply("predict_proba", X, np.float64, per_cluster=True)

    def cut(self, n_clusters: int) -> DaskArray:
        """Lazily label the fitted rows with another number of clusters, without fitting again.

        The clusters are numbered by their sizes in the sample.
        """
        check_is_fitted(self, "labels_")
        labels = self._local.cut(n_clusters)
        return self._carried(self._local.labels_ if n_clusters == self.n_clusters_ else labels)

    def _check(self) -> None:
        self._settings()
        self._most_points(1)

    def _forget(self) -> None:
        super()._forget()
        self._interiors: Interiors | None = None

    def _work(self, method: str) -> Callable[[Array], Array]:
        if method != "predict" or self._interiors is None:
            return super()._work(method)
        return partial(self._interiors.predict, for_workers(self._local))

    def _most_points(self, n_features: int) -> int:
        usual = min(max(_SAMPLE_VALUES // n_features, _LEAST_SAMPLE_ROWS), _SAMPLE_ROWS)
        size = dask.config.get(_SAMPLE_ROWS_KEY, usual)
        check_count(_SAMPLE_ROWS_KEY, size, 1000)
        return max(int(size), ROWS_PER_CLUSTER * (self.n_clusters or 0))

    def _fit_chunks(self, local: Any, overview: Overview, seed: int) -> Sample:
        sample, rate = weighted_sample(overview, self._most_points(local.n_features_in_), seed)
        settings = local._settings()
        if settings.min_cluster_size is not None:
            settings = settings._replace(min_cluster_size=rate * settings.min_cluster_size)
        local._fit(sample.rows, sample.weights, settings)
        self._interiors = Interiors.of(local)

        # Clusters of about one size may rank otherwise among all the rows.
        if local.n_clusters_ > 1:
            sizes = count_clusters(overview.data, self._work("predict"), local.n_clusters_)
            order = np.argsort(-sizes, kind="stable")
            local._point_labels = inverse(order)[local._point_labels]
            local.labels_, local.leaders_ = inverse(order)[local.labels_], local.leaders_[order]
        return sample

    def _adopt(self, numbers: HostArray) -> None:
        self.leaders_, self.guides_ = numbers[self.leaders_], numbers[self.guides_]
        for name in ("outlier_scores_", "brightness_", "guides_", "n_neighbors_"):
            setattr(self, name, self._carried(getattr(self, name)))

    def _carried(self, values: HostArray) -> DaskArray:
        """Give each fitted row the value of the nearest sampled one."""
        of_point = np.empty(len(self._weights), values.dtype)
        of_point[self._point_of_row] = values
        work = partial(_of_nearest, for_workers(self._local), of_point)
        return map_rows(self._rows, work, self.backend, values.dtype)


def _of_nearest(model: Any, values: HostArray, rows: Array) -> Array:
    return values[model._nearest(for_metric(rows, model._metric), 1)[:, 0]]
