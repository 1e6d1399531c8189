"""The TLBOAffinityPropagation estimator."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpuclust.affinity.fit import Found, Settings, search_space, settle_exemplars
from gpuclust.affinity.parameters import AffinityParameters
from gpuclust.affinity.reductions import reductions_for
from gpuclust.affinity.spaces import Points, Similarities, Space
from gpuclust.devices import backend_for_new_rows, like
from gpuclust.labels import brightest, inverse
from gpuclust.points import collapse, for_metric, rows_on_host
from gpuclust.validation import (
    check_enough_points,
    check_rows,
    check_weights,
)
from gpuclust_backends import HOST, home_of, moved
from gpuclust_backends.protocol import Array, HostArray

_SEARCH_FIELDS = [
    ("preference", float),
    ("n_clusters", int),
    ("score", float),
    ("converged", bool),
    ("n_iter", int),
]


class TLBOAffinityPropagation(AffinityParameters):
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
        in_space = None
        if preferences is not None:
            of_points = preferences[kept] if preferences.ndim else preferences[None]
            in_space = _scaled((of_points - space.ceiling) / weight_unit, -space.exponent)
        settings = self._settings(in_space, space.n_points, given, kept[space.sample])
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
