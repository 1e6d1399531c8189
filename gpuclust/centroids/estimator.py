"""What the k-means and fuzzy c-means estimators have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from gpuclust.centroids.fit import Settings
from gpuclust.centroids.objective import Objective
from gpuclust.centroids.placing import choose_points, frame_for, is_resolved, map_chunks, place
from gpuclust.labels import inverse
from gpuclust.points import METRICS, for_metric
from gpuclust.progress import progress_bar
from gpuclust.swarm.loop import Outcome
from gpuclust.validation import (
    as_generator,
    check_choice,
    check_count,
    check_number,
    check_rows,
    check_weights,
)
from gpuclust_backends import BACKEND_NAMES, get_backend
from gpuclust_backends.cpu.threads import gather
from gpuclust_backends.protocol import Array, HostArray

_POPULATIONS = {"default": 4, "paper": 20}
#: Fuzzy weights u^m can fall to k^(1-m). Beyond e to minus this, they need float64.
_FLOAT32_DECAY = 40


class CentroidEstimator(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
    ABC,
):
    """Checks input, fits centres in a safe precision, and applies them to rows in chunks."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        population_size: int | Literal["auto"] = "auto",
        max_iter: int = 100,
        tol: float = 0.01,
        metric: str = "euclidean",
        variant: str = "default",
        backend: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.population_size = population_size
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.variant = variant
        self.backend = backend
        self.random_state = random_state
        self.verbose = verbose

    @abstractmethod
    def _first_m(self) -> float:
        """The checked fuzziness to try first."""

    @abstractmethod
    def _search(self, data: Objective, settings: Settings) -> tuple[Outcome[HostArray], float]:
        """Find centres, and return them with the m that they are for."""

    @abstractmethod
    def _finish(self, cost: float) -> None:
        """Set the estimator's own attributes, given the cost of the fitted rows."""

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features).

        A weight of w counts as w copies of the row. A row of weight 0 has no say.
        """
        settings, m = self._settings(), self._first_m()
        backend = get_backend(self.backend)
        rows = for_metric(check_rows(self, X, reset=True), self.metric)
        weights = check_weights(sample_weight, len(rows))
        which, point_weights = choose_points(rows, weights, settings.k)
        self._frame = frame_for(rows, weights, which, self.metric, m)
        self._metric, self.backend_ = self.metric, backend.name
        heaviest, log_unit = float(point_weights.max()), self._frame.log_unit
        log_cost_unit = 2 * log_unit + math.log(heaviest)
        settings = settings._replace(log_unit=log_unit, log_cost_unit=log_cost_unit)
        if heaviest != 1:
            weights, point_weights = weights / heaviest, point_weights / heaviest

        is_spherical = self.metric == "cosine"
        needs_float64 = (m - 1) * math.log(settings.k) > _FLOAT32_DECAY
        for dtype in [np.float64] if needs_float64 else [np.float32, np.float64]:
            points = backend.to_device(place(self._frame, rows, dtype, which))
            data = Objective(backend, points, backend.to_device(point_weights), m, is_spherical)
            (best, history), self._m = self._search(data, settings)
            del data, points
            self._centres = best.solution
            labels, squares = self._assign(rows, weights)
            sizes = np.bincount(labels, weights, settings.k)
            if is_resolved(self._centres, sizes, squares):
                break

        # Ties go by the order of `_centres`, so that stays, and only the numbers change.
        self._order = np.argsort(-sizes, kind="stable")
        self.labels_ = gather(inverse(self._order), labels)
        self.cluster_centers_ = self._in_units(self._centres[self._order], 1) + self._frame.origin
        self.n_clusters_ = self._n_features_out = settings.k
        cost = squares if self._m == 1 else best.cost
        self.history_ = self._in_units(np.maximum([*history[:-1], cost], cost), 2, heaviest)
        self.n_iter_ = len(history) - 1
        self._finish(float(self.history_[-1]))
        return self

    def predict(self, X: ArrayLike) -> HostArray:
        """Give each row the cluster of the nearest centre."""
        labels = self._assign(self._check_new_rows(X))[0]
        return gather(inverse(self._order), labels)

    def transform(self, X: ArrayLike) -> HostArray:
        """Return (n_samples, n_clusters_) distances to the centres, in the fitted metric."""
        table = self._tabulate(X, lambda *pair: get_backend(self.backend_).distances(*pair))
        if self._metric == "cosine":
            return np.divide(np.square(table, out=table), 2, out=table)
        return np.ldexp(table, self._frame.exponent, out=table)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return minus the objective of the fitted centres on X, so that higher is better."""
        rows, backend = self._check_new_rows(X), get_backend(self.backend_)
        weights = check_weights(sample_weight, len(rows))
        heaviest = weights.max()

        def cost(where: slice, points: HostArray) -> float:
            points, chunk_weights = map(backend.to_device, (points, weights[where] / heaviest))
            data = Objective(backend, points, chunk_weights, self._m)
            return float(data.costs(self._centres[None])[0])

        return -float(self._in_units(sum(map_chunks(self._frame, rows, 1, cost)), 2, heaviest))

    def _settings(self) -> Settings:
        check_count("n_clusters", self.n_clusters, 1)
        check_count("population_size", self.population_size, 1, "auto")
        check_count("max_iter", self.max_iter, 1)
        check_number("tol", self.tol, zero_allowed=True)
        check_choice("metric", self.metric, METRICS)
        check_choice("variant", self.variant, _POPULATIONS)
        check_choice("backend", self.backend, BACKEND_NAMES)
        size = self.population_size
        return Settings(
            k=int(self.n_clusters),
            is_paper=self.variant == "paper",
            population_size=_POPULATIONS[self.variant] if size == "auto" else int(size),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            rng=as_generator(self.random_state),
            verbose=bool(self.verbose),
        )

    def _check_new_rows(self, X: ArrayLike) -> HostArray:
        check_is_fitted(self, "labels_")
        return for_metric(check_rows(self, X, reset=False), self._metric)

    def _in_units(self, values: ArrayLike, power: int, factor: float = 1.0) -> HostArray:
        """Bring lengths, or their squares, back from the frame."""
        fraction, exponent = math.frexp(factor)
        with np.errstate(over="ignore"):
            scaled = np.multiply(values, fraction)
            return np.asarray(np.ldexp(scaled, power * self._frame.exponent + exponent))

    def _assign(self, rows: HostArray, weights: HostArray | None = None) -> tuple[HostArray, float]:
        """The nearest of `_centres` and, given weights, the sum of squares in the frame."""
        backend, labels = get_backend(self.backend_), np.empty(len(rows), np.int32)

        def work(where: slice, points: HostArray) -> float:
            found = backend.assign(*map(backend.to_device, (points, self._centres)))
            labels[where], squares = map(backend.to_host, found)
            return 0.0 if weights is None else float(np.einsum("i,i", squares, weights[where]))

        with progress_bar("Assigning", len(rows), "rows", self.verbose) as progress:
            return labels, sum(map_chunks(self._frame, rows, 1, work, progress))

    def _tabulate(self, X: ArrayLike, primitive: Callable[[Array, Array], Array]) -> HostArray:
        """Gather `primitive(points, centres)` into one (n_samples, n_clusters_) table."""
        rows, backend = self._check_new_rows(X), get_backend(self.backend_)
        centres = backend.to_device(self._centres[self._order])
        table = np.empty((len(rows), len(centres)))

        def work(where: slice, points: HostArray) -> None:
            table[where] = backend.to_host(primitive(backend.to_device(points), centres))

        with progress_bar("Measuring", len(rows), "rows", self.verbose) as progress:
            map_chunks(self._frame, rows, len(centres), work, progress)
        return table
