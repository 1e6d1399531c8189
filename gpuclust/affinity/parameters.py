"""The parameters of TLBOAffinityPropagation: their checks, and what they ask of a fit."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from gpuclust.affinity.criteria import CRITERIA, Criterion, Partition
from gpuclust.affinity.fit import Settings
from gpuclust.affinity.propagation import Schedule
from gpuclust.affinity.reductions import REDUCTIONS
from gpuclust.devices import LabelsLikeInput, backend_for_fit, imported
from gpuclust.points import METRICS, rows_on_host
from gpuclust.validation import (
    as_generator,
    check_choice,
    check_count,
)
from gpuclust_backends import BACKEND_NAMES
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


class AffinityParameters(LabelsLikeInput, BaseEstimator):  # type: ignore[misc]
    """The estimator without its fit. `TLBOAffinityPropagation` describes each parameter."""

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
        sweeps = map(self._resolved, ("max_iter", "convergence_iter"))
        return Settings(
            n_clusters=self.n_clusters,
            preferences=preferences,
            n_landmarks=n_landmarks,
            criterion=self._criterion(given, sample),
            class_size=self._resolved("population_size"),
            is_paper=self.variant == "paper",
            schedule=Schedule(self._resolved("damping"), self.damping == "auto", *sweeps),
            rng=as_generator(self.random_state),
            verbose=bool(self.verbose),
        )

    def _criterion(self, given: Array, sample: HostArray) -> Criterion:
        """A user's function gets the `sample` of the given rows, and their labels."""
        criterion = self._resolved("criterion")
        if not callable(criterion):
            return CRITERIA[criterion]
        is_matrix = self.metric == "precomputed"
        rows = given[np.ix_(sample, sample)] if is_matrix else rows_on_host(given, sample)

        def call_back(partition: Partition) -> float:
            if partition.n_clusters in (1, len(sample)):
                # scikit-learn's scores refuse one cluster, or one for each row.
                return -math.inf
            if math.isnan(score := float(criterion(rows.copy(), partition.labels))):
                raise ValueError("criterion returned NaN.")
            return score

        return call_back
