"""What the k-means and fuzzy c-means estimators have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from gpuclust.centroids.fit import Settings, usual_population
from gpuclust.centroids.objective import Cost, Objective
from gpuclust.centroids.placing import (
    Chosen,
    choose_points,
    cost_of,
    frame_for,
    is_plain,
    is_resolved,
    map_chunks,
    working_bytes,
)
from gpuclust.centroids.wide import Span
from gpuclust.devices import LabelsLikeInput, backend_for_fit, backend_for_new_rows, has_room, like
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
from gpuclust_backends import BACKEND_NAMES, home_of, moved
from gpuclust_backends.cpu.threads import gather
from gpuclust_backends.protocol import Array, Backend, HostArray

_PAPER_POPULATION = 20
#: Fuzzy weights u^m can fall to k^(1-m). Beyond e to minus this, they need float64.
_FLOAT32_DECAY = 40
#: With n d k this large a fit takes the CPU a few seconds, which repays starting a GPU.
_LARGE = 5e9


class Census(NamedTuple):
    """How rows fall to the centres, in the order that the search left those in."""

    labels: HostArray  # (n,)
    sizes: HostArray  # (k,) summed weights
    squares: float  # the weighted sum of squared distances


class CentroidEstimator(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    LabelsLikeInput,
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
    def _search(self, data: Cost, settings: Settings) -> tuple[Outcome[HostArray], float]:
        """Find centres, and return them with the m that they are for."""

    @abstractmethod
    def _finish(self, cost: float, sizes: HostArray) -> None:
        """Set the estimator's own attributes, given the fitted rows' cost and clusters' sizes."""

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features).

        A weight of w counts as w copies of the row. A row of weight 0 has no say.
        """
        settings, m = self._settings(), self._first_m()
        rows = check_rows(self, X, reset=True)
        backend = backend_for_fit(self.backend, rows, rows.size * settings.k >= _LARGE)
        if has_room(backend, 2 * rows.nbytes + working_bytes(rows.shape, np.float32)):
            rows = moved(rows, backend)
        rows = for_metric(rows, self.metric)
        weights = check_weights(sample_weight, len(rows))
        which, point_weights = choose_points(rows, weights, settings.k)
        self._frame = frame_for(rows, weights, which, self.metric, m)
        self._metric, self.backend_ = self.metric, backend.name
        heaviest = float(point_weights.max())
        if heaviest != 1:
            weights, point_weights = weights / heaviest, point_weights / heaviest
        cost_in = partial(cost_of, backend, self._frame, rows, Chosen(which, point_weights))
        self._fit_centres(settings, heaviest, cost_in, lambda: self._census(rows, weights))
        return self

    def _fit_centres(
        self,
        settings: Settings,
        heaviest: float,
        cost_in: Callable[..., Cost],
        take_census: Callable[[], Census],
    ) -> None:
        """Fit points in `_frame`, wherever they are. Their weights are in units of `heaviest`."""
        m, log_unit = self._first_m(), self._frame.log_unit
        log_cost_unit = 2 * log_unit + math.log(heaviest)
        settings = settings._replace(log_unit=log_unit, log_cost_unit=log_cost_unit)
        needs_float64 = (m - 1) * math.log(settings.k) > _FLOAT32_DECAY
        for dtype in [np.float64] if needs_float64 else [np.float32, np.float64]:
            data = cost_in(dtype, m=m, is_spherical=self.metric == "cosine")
            span = Span.of(data, settings)
            (best, history), self._m = self._search(span.data, settings)
            best = span.restore(best, data.with_m(self._m))
            del data, span
            self._centres = best.solution
            labels, sizes, squares = take_census()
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
        self._finish(float(self.history_[-1]), sizes)

    def predict(self, X: ArrayLike) -> Array:
        """Give each row the cluster of the nearest centre."""
        labels = self._assign(self._check_new_rows(X))[0]
        return like(X, moved(inverse(self._order), home_of(labels))[labels])

    def transform(self, X: ArrayLike) -> Array:
        """Return (n_samples, n_clusters_) distances to the centres, in the fitted metric."""
        return like(X, self._tabulate(X, lambda backend: partial(self._distances, backend)))

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return minus the objective of the fitted centres on X, so that higher is better."""
        rows = self._check_new_rows(X)
        backend, weights = backend_for_new_rows(self, rows), check_weights(sample_weight, len(rows))
        heaviest = weights.max()

        def cost(where: slice, points: Array) -> float:
            data = Objective(
                backend, points, backend.to_device(weights[where] / heaviest), m=self._m
            )
            return float(data.costs(self._centres[None])[0])

        total = sum(map_chunks(backend, self._frame, rows, 1, cost))
        return -float(self._in_units(total, 2, heaviest))

    def _settings(self) -> Settings:
        check_count("n_clusters", self.n_clusters, 1)
        check_count("population_size", self.population_size, 1, "auto")
        check_count("max_iter", self.max_iter, 1)
        check_number("tol", self.tol, zero_allowed=True)
        check_choice("metric", self.metric, METRICS)
        check_choice("variant", self.variant, ("default", "paper"))
        check_choice("backend", self.backend, BACKEND_NAMES)
        return Settings(
            k=int(self.n_clusters),
            is_paper=self.variant == "paper",
            population_size=self._population_size(),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            rng=as_generator(self.random_state),
            verbose=bool(self.verbose),
        )

    def _population_size(self) -> int:
        if self.population_size != "auto":
            return int(self.population_size)
        if self.variant == "paper":
            return _PAPER_POPULATION
        return usual_population(int(self.n_clusters))

    def _check_new_rows(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "labels_")
        return for_metric(check_rows(self, X, reset=False), self._metric)

    def _in_units(self, values: ArrayLike, power: int, factor: float = 1.0) -> HostArray:
        """Bring lengths, or their squares, back from the frame."""
        fraction, exponent = math.frexp(factor)
        with np.errstate(over="ignore"):
            scaled = np.multiply(values, fraction)
            return np.asarray(np.ldexp(scaled, power * self._frame.exponent + exponent))

    def _distances(self, backend: Backend, points: Array, centres: Array) -> Array:
        """Distances in the fitted metric and the user's unit."""
        table, exponent = backend.distances(points, centres), self._frame.exponent
        if self._metric == "cosine":
            table *= table / 2
        return backend.xp.ldexp(table, exponent, out=table) if exponent else table

    def _census(self, rows: Array, weights: HostArray) -> Census:
        labels, squares = self._assign(rows, weights)
        labels = home_of(labels).to_host(labels)
        return Census(labels, np.bincount(labels, weights, len(self._centres)), squares)

    def _assign(self, rows: Array, weights: HostArray | None = None) -> tuple[Array, float]:
        """The nearest of `_centres`, beside the rows, and any weighted sum of squares."""
        backend, home = backend_for_new_rows(self, rows), home_of(rows)
        labels, centres = home.xp.empty(len(rows), np.int32), backend.to_device(self._centres)

        def work(where: slice, points: Array) -> float:
            nearest, squares = backend.assign(points, centres)
            labels[where] = moved(nearest, home)
            if weights is None:
                return 0.0
            # A row of no weight may lie infinitely far out.
            share = backend.to_device(weights[where])
            return float((backend.xp.where(share > 0, squares, 0) * share).sum())

        with progress_bar("Assigning", len(rows), "rows", self.verbose) as progress:
            # Assignment is exact in either precision, so rows that need no move need no copy.
            dtype = rows.dtype if is_plain(self._frame) else np.float64
            return labels, sum(map_chunks(backend, self._frame, rows, 1, work, progress, dtype))

    def _tabulate(
        self, X: ArrayLike, primitive_of: Callable[[Backend], Callable[[Array, Array], Array]]
    ) -> Array:
        """Gather a primitive of (points, centres) into one table, on the device that X is on."""
        rows = self._check_new_rows(X)
        backend, home = backend_for_new_rows(self, rows), home_of(rows)
        centres = backend.to_device(self._centres[self._order])
        table = home.xp.empty((len(rows), len(centres)))

        def work(where: slice, points: Array) -> None:
            table[where] = moved(primitive_of(backend)(points, centres), home)

        with progress_bar("Measuring", len(rows), "rows", self.verbose) as progress:
            map_chunks(backend, self._frame, rows, len(centres), work, progress)
        return table
