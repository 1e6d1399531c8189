"""What the Dask estimators have in common.

Each fits a single-machine estimator, whose rows are a sample and whose clusters are those of all
the data. Workers label their chunks with it. A refit makes a new one, so lazy results stay right.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial
from typing import Any, ClassVar, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpuclust.dask.inputs import DaskArray, lazy_rows, weighted_rows
from gpuclust.dask.passes import Data, Part, map_rows
from gpuclust.dask.survey import Overview, Sample, few_points, overview_of
from gpuclust.validation import as_generator, check_enough_points, check_finite
from gpuclust_backends import HOST, moved
from gpuclust_backends.protocol import Array, HostArray

_PILOT_ROWS = 1 << 14
#: Any sample has at least this many rows for each cluster that is asked for.
ROWS_PER_CLUSTER = 48
_UNSENT = (
    *("guides_", "brightness_", "n_neighbors_", "outlier_scores_", "_point_of_row", "_hierarchy"),
    *("criterion", "random_state"),
)


class DaskEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Goes before a single-machine estimator among the bases of its Dask counterpart."""

    _single: ClassVar[type[Any]]

    @abstractmethod
    def _check(self) -> None:
        """Refuse bad parameters before any data is read."""

    @abstractmethod
    def _fit_chunks(self, local: Any, overview: Overview, seed: int) -> Sample:
        """Fit `local` to data with many distinct rows, and return the rows that it holds."""

    def _most_points(self, n_features: int) -> int:
        """Data with no more distinct rows is its own summary. The pilot's size is the least."""
        return 0

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of a Dask array or data frame, of shape (n_samples, n_features).

        A weight of w counts as w copies of the row. A row of weight 0 has no say.
        """
        self._check()
        self._forget()
        rows, weights = weighted_rows(self, X, sample_weight, reset=True)
        local = self._single(**self.get_params(deep=False))
        # This machine need not have a GPU, even if the workers do.
        local.backend = "numpy" if self.backend == "numpy" else "auto"
        local.n_features_in_, local._metric, local.backend_ = rows.shape[1], self.metric, "numpy"

        seed = int(as_generator(self.random_state).integers(2**31))
        size = max(_PILOT_ROWS, ROWS_PER_CLUSTER * (self.n_clusters or 0))
        data = Data(rows, weights, self.metric, self.backend)
        overview = overview_of(data, self._names, size, seed)
        self._local = local
        sample = few_points(overview, max(size, self._most_points(rows.shape[1])))
        if sample is None:
            sample = self._fit_chunks(local, overview, seed + 1)
        else:
            check_enough_points(self.n_clusters, len(sample.rows), sum(overview.chunk_rows))
            local.fit(sample.rows, sample_weight=sample.weights)

        settings = self.get_params(deep=False)
        self.__dict__.update({k: v for k, v in vars(local).items() if k not in settings})
        self._sample, self.sample_indices_ = sample, sample.numbers
        self.backend_ = "cupy" if overview.is_on_gpu else "numpy"
        self._rows = _with_sizes(rows, overview.chunk_rows)
        self._adopt(sample.numbers)
        self.labels_ = self._lazily(self._rows, "predict", np.int32)
        return self

    @property
    def _names(self) -> HostArray | None:
        return getattr(self, "feature_names_in_", None)

    def _forget(self) -> None:
        """If this fit fails, the last one's results must not be used with the new columns."""
        self.__dict__.pop("labels_", None)

    def _adopt(self, numbers: HostArray) -> None:
        """Restate the results that name rows, given the sampled rows' numbers in the data."""

    def fit_predict(self, X: Any, y: object = None, **kwargs: Any) -> DaskArray:
        """Fit, with any `sample_weight`, and return the lazy labels."""
        return self.fit(X, y, **kwargs).labels_

    def predict(self, X: Any) -> Any:
        """Give each row its cluster. The result is lazy if X is."""
        return self._apply("predict", X, np.int32)

    def to_local(self) -> Any:
        """A single-machine estimator that predicts the same. Its fitted rows are a sample."""
        check_is_fitted(self, "labels_")
        local = deepcopy(self._local)
        for name in ("feature_names_in_", "_sklearn_output_config"):
            if hasattr(self, name):
                setattr(local, name, deepcopy(getattr(self, name)))
        return local

    def _apply(self, method: str, X: Any, dtype: Any, per_cluster: bool = False) -> Any:
        check_is_fitted(self, "labels_")
        if not dask.is_dask_collection(X):
            local = copy(self._local)
            if hasattr(self, "feature_names_in_"):
                local.feature_names_in_ = self.feature_names_in_
            return getattr(local, method)(X)
        width = [self.n_clusters_] if per_cluster else []
        return self._lazily(lazy_rows(self, X, reset=False), method, dtype, *width)

    def _work(self, method: str) -> Callable[[Array], Array]:
        """What workers call in place of one of the fitted model's methods."""
        work: Callable[[Array], Array] = getattr(for_workers(self._local), method)
        return work

    def _lazily(self, rows: DaskArray, method: str, dtype: Any, *width: int) -> DaskArray:
        work = partial(_checked, self._names, self._work(method))
        return map_rows(rows, work, self.backend, dtype, *width)


def for_workers(local: Any) -> Any:
    """A silent copy of a model, without what only a fit needs or only the sampled rows have."""
    model = copy(local)
    for name in _UNSENT:
        vars(model).pop(name, None)
    model.labels_, model.verbose = np.empty(0, np.int32), False
    return model


def count_clusters(data: Data, predict: Callable[[Array], Array], count: int) -> HostArray:
    """The summed weight of each of `count` clusters, over all the rows."""
    return data.reduce(partial(_count, predict, count), partial(np.sum, axis=0))


def _count(predict: Callable[[Array], Array], count: int, part: Part) -> HostArray:
    return np.bincount(moved(predict(part.given), HOST), part.weights, count)


def _checked(names: HostArray | None, work: Callable[[Array], Array], rows: Array) -> Array:
    try:
        return work(rows)
    except ValueError:
        # Chunks have no column names, so the model's own message lacks them.
        check_finite(rows, names)
        raise


def _with_sizes(rows: DaskArray, sizes: tuple[int, ...]) -> DaskArray:
    chunks = sizes, rows.chunks[1]
    return type(rows)(rows.dask, rows.name, chunks, meta=rows._meta)
