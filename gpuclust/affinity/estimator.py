"""The TLBOAffinityPropagation estimator."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from gpuclust.affinity.criteria import CRITERIA, Partition
from gpuclust.affinity.fit import Found, Settings, search_space, settle_exemplars
from gpuclust.affinity.propagation import Schedule
from gpuclust.affinity.reductions import REDUCTIONS, reductions_for
from gpuclust.affinity.spaces import Points, Similarities, Space
from gpuclust.devices import LabelsLikeInput, backend_for_fit, backend_for_new_rows, imported, like
from gpuclust.labels import brightest, inverse
from gpuclust.points import METRICS, collapse, for_metric, rows_on_host
from gpuclust.validation import (
    as_generator,
    check_choice,
    check_count,
    check_enough_points,
    check_rows,
    check_weights,
)
from gpuclust_backends import BACKEND_NAMES, HOST, home_of, moved
from gpuclust_backends.protocol import Array, Backend, HostArray

#: What "auto" stands for in each variant.
_AUTO: dict[str, dict[str, Any]] = {
    "default": {
        "damping": 0.9,
        "max_iter": 1000,
        "convergence_iter": 30,
        "population_size": 8,
        "criterion": "balanced",
    },
    "paper": {
        "damping": 0.5,
        "max_iter": 5000,
        "convergence_iter": 50,
        "population_size": 10,
        "criterion": "sse",
    },
}
#: This many values, or pairs that pass messages, repay starting a GPU.
_LARGE = 1e7
#: What a row takes on a GPU beside its copies of itself, at a summary's peak.
_WORKING_BYTES = 128
_SEARCH_FIELDS = [
    ("preference", float),
    ("n_clusters", int),
    ("score", float),
    ("converged", bool),
    ("n_iter", int),
]


class TLBOAffinityPropagation(LabelsLikeInput, BaseEstimator):  # type: ignore[misc]
    """Affinity propagation that tunes its own preference, and summarises large inputs.

    Each cluster has an exemplar, which is a real row. Clusters are numbered from 0, largest first.

    Parameters
    ----------
    n_clusters : int or None, default=None
        The number of clusters, or None to find it.
    preference : "auto", float or array of shape (n_samples,), default="auto"
        Each row's similarity to itself; lower gives fewer clusters. "auto" searches for it.
    damping : "auto" or float in [0.5, 1), default="auto"
        "auto" starts at 0.9, or 0.5 in the paper variant, and rises while a run oscillates.
    n_landmarks : "auto", int or None, default="auto"
        The number of cells that stand in for the rows. None uses every distinct row.
    criterion : str or callable, default="auto"
        What the search maximises: "balanced" (the default variant's), "silhouette",
        "calinski_harabasz", "sse" (the paper's), or `criterion(X, labels)` on a sample of rows.
    population_size : int or "auto", default="auto"
        Learners in the class: 8, or 10 in the paper variant.
    max_iter : int or "auto", default="auto"
        The most sweeps in a run: 1,000, or 5,000 in the paper variant.
    convergence_iter : int or "auto", default="auto"
        Sweeps with the same exemplars that end a run: 30, or 50 in the paper variant.
    metric : {"euclidean", "cosine", "precomputed"}, default="euclidean"
        Similarity is minus the squared distance, between unit-length rows for "cosine". With
        "precomputed", X[i, k] is how well row k would serve row i.
    reductions : {"auto", "builtin", "keops"}, default="auto"
        What finds nearest exemplars, preference bounds and silhouettes. "auto" is KeOps on a GPU
        where it works, for 100,000 rows or more of up to 32 features.
    variant : {"default", "paper"}, default="default"
    backend : {"auto", "numpy", "cupy"}, default="auto"
    random_state : int, RandomState, Generator or None, default=None
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    n_clusters_ : int
    cluster_centers_indices_ : ndarray of shape (n_clusters_,)
        The row that is each cluster's exemplar.
    cluster_centers_ : ndarray of shape (n_clusters_, n_features_in_)
        Those rows of X.
    preference_ : float or ndarray of shape (n_samples,)
    converged_ : bool
        False only along with a ConvergenceWarning.
    n_iter_ : int
        The sweeps of the chosen run.
    n_landmarks_ : int
    search_ : structured ndarray
        The `preference`, `n_clusters`, `score`, `converged` and `n_iter` of every run.
    backend_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only for a data frame with string column names.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        preference: ArrayLike = "auto",
        damping: float | Literal["auto"] = "auto",
        n_landmarks: int | Literal["auto"] | None = "auto",
        criterion: str | Callable[[HostArray, HostArray], float] = "auto",
        population_size: int | Literal["auto"] = "auto",
        max_iter: int | Literal["auto"] = "auto",
        convergence_iter: int | Literal["auto"] = "auto",
        metric: str = "euclidean",
        reductions: str = "auto",
        variant: str = "default",
        backend: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.preference = preference
        self.damping = damping
        self.n_landmarks = n_landmarks
        self.criterion = criterion
        self.population_size = population_size
        self.max_iter = max_iter
        self.convergence_iter = convergence_iter
        self.metric = metric
        self.reductions = reductions
        self.variant = variant
        self.backend = backend
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features), or of a similarity matrix.

        A weight of w counts as w copies of the row. A row of weight 0 is never an exemplar.
        """
        self._check_parameters()
        given = check_rows(self, X, reset=True)
        backend = self._backend_for(given)
        given = moved(given, HOST if self.metric == "precomputed" else backend)
        self._metric, self.backend_ = self.metric, backend.name
        rows = self._for_metric(given)
        weights = check_weights(sample_weight, len(rows))
        preferences = self._check_preference(len(rows))
        kept, point_weights = self._distinct(rows, weights, preferences)
        check_enough_points(self.n_clusters, len(kept), len(rows))

        weight_unit, n_rows = point_weights.mean(), max(point_weights.sum(), len(kept))
        point_weights /= weight_unit
        space: Space
        if self.metric == "precomputed":
            space = Similarities(backend, rows, kept, point_weights, n_rows)
        else:
            engine = reductions_for(backend, self.reductions, len(kept), rows.shape[1])
            space = points = Points(engine, backend.take(rows, kept), point_weights, n_rows)
            self._frame = points.frame
        found, settings = self._search(space, preferences, weight_unit, given, kept)

        self._exemplars = kept[np.sort(settle_exemplars(space, found, settings))]
        self._exemplar_rows = rows_on_host(rows, self._exemplars)
        labels = self._nearest(rows)
        if self.metric == "precomputed":
            labels[self._exemplars] = np.arange(len(self._exemplars))
        self._number(given, labels, np.bincount(labels, weights, len(self._exemplars)))
        return self

    def _search(
        self,
        space: Space,
        preferences: HostArray | None,
        weight_unit: float,
        given: Array,
        kept: HostArray,
    ) -> tuple[Found, Settings]:
        """Search a space whose points are `given[kept]`, and report on the runs."""
        inner = None
        if preferences is not None:
            inner = preferences[kept] if preferences.ndim else preferences[None]
            inner = _scaled((inner - space.ceiling) / weight_unit, -space.exponent)
        settings = self._settings(inner, space.n_points, given, kept[space.sample])
        found = search_space(space, settings)
        self._report(
            found, lambda p: float(_scaled(p, space.exponent) * weight_unit + space.ceiling)
        )
        if preferences is not None:
            self.preference_ = preferences.copy() if preferences.ndim else float(preferences)
        return found, settings

    def _number(self, given: Array, labels: HostArray, sizes: HostArray) -> None:
        """Number the clusters of `_exemplars`, largest first."""
        self._order = np.argsort(-sizes, kind="stable")
        self.labels_, self.n_clusters_ = inverse(self._order)[labels], len(self._order)
        self.cluster_centers_indices_ = self._exemplars[self._order]
        self.cluster_centers_ = rows_on_host(given, self.cluster_centers_indices_)

    def predict(self, X: ArrayLike) -> Array:
        """Give each row the cluster of its most similar exemplar.

        With "precomputed", X holds each row's similarities to all the fitted rows.
        """
        check_is_fitted(self, "labels_")
        rows = self._for_metric(check_rows(self, X, reset=False))
        return like(X, inverse(self._order)[self._nearest(rows)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags

    def _check_parameters(self) -> None:
        check_count("n_clusters", self.n_clusters, 1, None)
        check_count("n_landmarks", self.n_landmarks, self.n_clusters or 2, "auto", None)
        check_count("population_size", self.population_size, 2, "auto")
        check_count("max_iter", self.max_iter, 1, "auto")
        check_count("convergence_iter", self.convergence_iter, 1, "auto")
        check_choice("metric", self.metric, (*METRICS, "precomputed"))
        check_choice("reductions", self.reductions, REDUCTIONS)
        check_choice("variant", self.variant, _AUTO)
        check_choice("backend", self.backend, BACKEND_NAMES)
        if not callable(self.criterion):
            check_choice("criterion", self.criterion, ("auto", *CRITERIA))
        damping = self._resolved("damping")
        if not (isinstance(damping, float | np.floating) and 0.5 <= damping < 1):
            raise ValueError(f"damping must be 'auto' or from 0.5 up to 1, not {damping!r}.")

    def _backend_for(self, rows: Array) -> Backend:
        n, is_precomputed = len(rows), self.metric == "precomputed"
        is_exact = self.n_landmarks is None or np.ndim(self.preference) > 0
        landmarks = n if is_exact else 0 if self.n_landmarks == "auto" else self.n_landmarks or n
        is_large = max(rows.size, min(landmarks, n) ** 2) >= _LARGE
        needed = 0 if is_precomputed else 3 * rows.nbytes + _WORKING_BYTES * n
        return backend_for_fit(self.backend, rows, is_large, needed)

    def _check_preference(self, n_rows: int) -> HostArray | None:
        if isinstance(self.preference, str):
            check_choice("preference", self.preference, ("auto",))
            return None
        if self.n_clusters is not None:
            raise ValueError(
                "A fixed preference decides the count: give it or n_clusters, not both."
            )
        preference = imported(self.preference)
        shape = np.shape(preference)
        if shape not in ((), (n_rows,)):
            raise ValueError(f"preference must be a number or one per row, not of shape {shape}.")
        values = np.atleast_1d(preference)
        checked = check_array(values, dtype=float, ensure_2d=False, input_name="preference")
        return np.asarray(checked).reshape(shape)

    def _resolved(self, name: str) -> Any:
        value = getattr(self, name)
        return _AUTO[self.variant][name] if isinstance(value, str) and value == "auto" else value

    def _for_metric(self, rows: Array) -> Array:
        return rows if self._metric == "precomputed" else for_metric(rows, self._metric)

    def _distinct(
        self, rows: Array, weights: HostArray, preferences: HostArray | None
    ) -> tuple[HostArray, HostArray]:
        """The row that stands for each point, and the points' weights."""
        if self.metric == "precomputed":
            if rows.shape[0] != rows.shape[1]:
                raise ValueError(f"Precomputed similarities must be square, not {rows.shape}.")
            return np.flatnonzero(weights), weights[weights > 0]
        counted, point_of_counted, kept, point_weights = collapse(rows, weights)
        if preferences is not None and preferences.ndim:
            kept = counted[brightest(point_of_counted, preferences[counted])]
        return kept, point_weights

    def _settings(
        self, preferences: HostArray | None, n_points: int, given: Array, sample: HostArray
    ) -> Settings:
        n_landmarks = None if self.n_landmarks == "auto" else self.n_landmarks or n_points
        if self.metric == "precomputed" or np.ndim(self.preference):
            if (n_landmarks or n_points) < n_points:
                raise ValueError(
                    "Landmarks need features and a single preference: drop n_landmarks."
                )
            n_landmarks = n_points
        criterion = self._resolved("criterion")

        @cache
        def scored() -> HostArray:
            is_matrix = self.metric == "precomputed"
            return given[np.ix_(sample, sample)] if is_matrix else rows_on_host(given, sample)

        def call_back(partition: Partition) -> float:
            if not partition.labels.any() or partition.labels.max() + 1 == len(sample):
                # scikit-learn's scores refuse one cluster, or one for each row.
                return -math.inf
            if math.isnan(score := float(criterion(scored().copy(), partition.labels))):
                raise ValueError("criterion returned NaN.")
            return score

        sweeps = map(self._resolved, ("max_iter", "convergence_iter"))
        return Settings(
            n_clusters=self.n_clusters,
            preferences=preferences,
            n_landmarks=n_landmarks,
            score=call_back if callable(criterion) else CRITERIA[criterion],
            class_size=self._resolved("population_size"),
            is_paper=self.variant == "paper",
            schedule=Schedule(self._resolved("damping"), self.damping == "auto", *sweeps),
            rng=as_generator(self.random_state),
            verbose=bool(self.verbose),
        )

    def _nearest(self, rows: Array) -> HostArray:
        if self._metric == "precomputed":
            home = home_of(rows)
            return home.to_host(rows.take(home.to_device(self._exemplars), axis=1).argmax(axis=1))
        backend, labels = backend_for_new_rows(self, rows), np.empty(len(rows), np.int32)
        # The result is the same either way, and a fitted model should not need KeOps.
        exemplars = backend.to_device(self._frame.place(self._exemplar_rows).astype(float))
        for some in backend.batches(*rows.shape):
            points = self._frame.place(moved(rows[some], backend))
            labels[some] = backend.to_host(backend.assign(points, exemplars)[0])
        return labels

    def _report(self, found: Found, in_units: Callable[[float], float]) -> None:
        chosen = found.chosen
        self.preference_ = in_units(chosen.preference)
        self.converged_, self.n_iter_ = chosen.run.converged, chosen.run.sweeps
        self.n_landmarks_ = found.n_landmarks
        runs = [
            (in_units(t.preference), t.n_clusters, t.rating.score, *t.run[1:]) for t in found.trials
        ]
        self.search_ = np.array(runs, _SEARCH_FIELDS)
        if not self.converged_:
            message = "No run converged, so the clusters are a guess. Raise max_iter or damping."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if found.is_coarse:
            message = f"The summary is coarse for {len(found.places):,} clusters."
            warnings.warn(f"{message} Raise n_landmarks.", stacklevel=4)


def _scaled(values: Any, exponent: int) -> Any:
    with np.errstate(over="ignore"):
        return np.ldexp(values, exponent)
