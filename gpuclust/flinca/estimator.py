"""The FLINCA estimator."""

from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpuclust.devices import LabelsLikeInput, backend_for_fit, backend_for_new_rows, like
from gpuclust.flinca.density import close_neighbors, say_by_rank
from gpuclust.flinca.fit import Fitted, Settings, device_bytes, fit_points
from gpuclust.labels import brightest, group_maxima, largest_first
from gpuclust.points import METRICS, Frame, collapse, for_metric
from gpuclust.progress import progress_bar
from gpuclust.validation import (
    as_generator,
    check_choice,
    check_count,
    check_enough_points,
    check_number,
    check_rows,
    check_weights,
)
from gpuclust_backends import BACKEND_NAMES, HOST, moved
from gpuclust_backends.cpu.threads import gather
from gpuclust_backends.protocol import Array, HostArray, SearchMethod, slices

_MEMBERSHIP_ROWS = 1 << 17
#: With this many values a fit takes the CPU a few seconds, which repays starting a GPU.
_LARGE = 1e7


class FLINCA(LabelsLikeInput, BaseEstimator):  # type: ignore[misc]
    """Density clustering that finds clusters of any shape, and their number.

    Every row gets a label. Clusters are numbered from 0, largest first.

    Parameters
    ----------
    n_clusters : int or None, default=None
        The number of clusters, or None to find it.
    min_cluster_size : int or "auto", default="auto"
        The least total weight of a cluster; without weights, its rows. "auto" asks for about
        five distinct rows, and for more of a cluster that touches another.
    significance : float, default=3.0
        How well two clusters must be separated. Higher values give fewer; try 2 to 5.
    max_neighbors : int or "auto", default="auto"
        Neighbours kept per row, itself included. "auto" is 7 to 32, or 100 for the paper variant.
    neighbors : {"auto", "exact", "approximate", "keops"}, default="auto"
        The neighbour search. "auto" is exact unless that would be slow.
    metric : {"euclidean", "cosine"}, default="euclidean"
    variant : {"default", "paper"}, default="default"
        "paper" is the published procedure, which ignores `min_cluster_size` and `significance`.
    threshold : float, default=23.928
        The likelihood ratio at which a neighbourhood stops growing.
    omega : float, default=1.0
        The volume of the unit ball. Paper variant only.
    frequency_gap : float, default=10
        Trees merge when their contacts are within this many of the most. Paper variant only.
    backend : {"auto", "numpy", "cupy"}, default="auto"
    random_state : int, RandomState, Generator or None, default=None
        Seeds the approximate search. Nothing else is random.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    n_clusters_ : int
    leaders_ : ndarray of shape (n_clusters_,)
        The brightest row of each cluster.
    outlier_scores_ : ndarray of shape (n_samples,)
        From 0 at a cluster's leader toward 1 for a row far from all others.
    brightness_ : ndarray of shape (n_samples,)
        The log density at each row, up to a constant; in the paper variant, over its error.
    guides_ : ndarray of shape (n_samples,)
        The nearest brighter row that each row follows. The root of a tree follows itself.
    n_neighbors_ : ndarray of shape (n_samples,)
        The number of distinct rows that each brightness was estimated from.
    intrinsic_dim_ : float
    backend_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only for a data frame with string column names.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        min_cluster_size: int | Literal["auto"] = "auto",
        significance: float = 3.0,
        max_neighbors: int | Literal["auto"] = "auto",
        neighbors: SearchMethod = "auto",
        metric: str = "euclidean",
        variant: str = "default",
        threshold: float = 23.928,
        omega: float = 1.0,
        frequency_gap: float = 10,
        backend: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_cluster_size = min_cluster_size
        self.significance = significance
        self.max_neighbors = max_neighbors
        self.neighbors = neighbors
        self.metric = metric
        self.variant = variant
        self.threshold = threshold
        self.omega = omega
        self.frequency_gap = frequency_gap
        self.backend = backend
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features).

        A weight of w counts as w copies of the row. A row of weight 0 has no say, and takes the
        results of the nearest row that has.
        """
        return self._fit(X, sample_weight, self._settings())

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, settings: Settings) -> Self:
        rows = check_rows(self, X, reset=True)
        needed = device_bytes(rows, settings)
        backend = backend_for_fit(self.backend, rows, rows.size >= _LARGE, needed)
        rows = for_metric(moved(rows, backend), self.metric)
        weights = check_weights(sample_weight, len(rows))
        counted, point_of_counted, first_rows, point_weights = collapse(rows, weights)
        check_enough_points(self.n_clusters, len(first_rows), len(rows))

        points = backend.take(rows, first_rows)
        self._frame, self._metric, self.backend_ = Frame.around(points), self.metric, backend.name
        points = self._frame.place(points)
        fitted = fit_points(backend, points, point_weights, self._frame.log_unit, settings)
        self._lookup, self._weights = fitted.lookup, fitted.weights
        self._hierarchy = fitted.hierarchy

        self._point_of_row = np.empty(len(rows), np.int32)
        self._point_of_row[counted] = gather(fitted.places, point_of_counted)
        if len(counted) < len(rows):
            idle = np.flatnonzero(weights == 0)
            self._point_of_row[idle] = self._nearest(backend.take(rows, idle), 1)[:, 0]
        of_row = self._point_of_row
        row_of_point = gather(first_rows, fitted.lookup.order)

        self.n_clusters_ = int(self.n_clusters or fitted.hierarchy.n_chosen)
        self._point_labels = labels = self._label_points(self.n_clusters_)
        self.labels_ = gather(labels, of_row)
        self.leaders_ = row_of_point[brightest(labels, fitted.brightness)]
        self.outlier_scores_ = gather(_outlier_scores(labels, fitted), of_row)
        self.brightness_ = gather(fitted.brightness, of_row)
        self.guides_ = gather(row_of_point[fitted.guides], of_row)
        self.n_neighbors_ = gather(fitted.k, of_row)
        self.intrinsic_dim_ = fitted.dimension
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Give each row the cluster of the nearest fitted row."""
        rows = self._check_new_rows(X)
        return like(X, self._point_labels[self._nearest(rows, 1)[:, 0]])

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return (n_samples, n_clusters_) memberships: each cluster's share of the neighbours.

        Nearer neighbours count for more, and the predicted cluster always has the largest share.
        """
        rows = self._check_new_rows(X)
        n_points = len(self._weights)
        k = close_neighbors(n_points, n_points) + 1
        say = say_by_rank(k, k - 1)
        memberships = np.empty((len(rows), self.n_clusters_))
        for block in slices(len(rows), _MEMBERSHIP_ROWS):
            nearest = self._nearest(rows[block], k)
            labels, votes = self._point_labels[nearest], say * self._weights[nearest]
            memberships[block] = _shares(labels, votes, self.n_clusters_)
        return like(X, memberships)

    def cut(self, n_clusters: int) -> HostArray:
        """Label the fitted rows with another number of clusters, without fitting again.

        Cuts are nested: each cluster lies within one cluster of every coarser cut.
        """
        check_is_fitted(self, "labels_")
        check_count("n_clusters", n_clusters, 1)
        check_enough_points(n_clusters, len(self._weights), len(self.labels_))
        return gather(self._label_points(n_clusters), self._point_of_row)

    def _settings(self) -> Settings:
        check_count("n_clusters", self.n_clusters, 1, None)
        check_count("min_cluster_size", self.min_cluster_size, 1, "auto")
        check_count(
            "max_neighbors", self.max_neighbors, 3 if self.variant == "paper" else 7, "auto"
        )
        check_choice("neighbors", self.neighbors, get_args(SearchMethod))
        check_choice("metric", self.metric, METRICS)
        check_choice("variant", self.variant, ("default", "paper"))
        check_choice("backend", self.backend, BACKEND_NAMES)
        for name in ("significance", "threshold", "omega"):
            check_number(name, getattr(self, name))
        check_number("frequency_gap", self.frequency_gap, zero_allowed=True)
        return Settings(
            is_paper=self.variant == "paper",
            min_cluster_size=None if self.min_cluster_size == "auto" else self.min_cluster_size,
            significance=self.significance,
            max_neighbors=None if self.max_neighbors == "auto" else self.max_neighbors,
            neighbors=self.neighbors,
            threshold=self.threshold,
            omega=self.omega,
            frequency_gap=self.frequency_gap,
            seed=int(as_generator(self.random_state).integers(2**31)),
            verbose=bool(self.verbose),
        )

    def _label_points(self, n_clusters: int) -> HostArray:
        points = self._lookup.points
        return largest_first(self._hierarchy.cut(n_clusters, points, self._weights), self._weights)

    def _check_new_rows(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "labels_")
        return for_metric(check_rows(self, X, reset=False), self._metric)

    def _nearest(self, rows: Array, k: int) -> HostArray:
        backend, nearest = backend_for_new_rows(self, rows), np.empty((len(rows), k), np.int32)
        with progress_bar("Assigning", len(rows), "rows", self.verbose) as progress:
            # The CPU's searches gain from seeing all queries at once.
            values = 2 * (rows.shape[1] + k)
            for some in [slice(None)] if backend is HOST else backend.batches(len(rows), values):
                queries = self._frame.place(moved(rows[some], backend))
                nearest[some] = self._lookup.nearest(backend, queries, k, progress)
        return nearest


def _outlier_scores(labels: HostArray, fitted: Fitted) -> HostArray:
    """1 - the spacing of rows at the cluster's densest place over the spacing at each point."""
    scores = gather(group_maxima(labels, fitted.density), labels)
    scores -= fitted.density
    scores /= -fitted.dimension
    return np.abs(np.expm1(scores, out=scores), out=scores)


def _shares(labels: HostArray, votes: HostArray, n_clusters: int) -> HostArray:
    """Tally (n, k) votes by label, with the first column's label just ahead of all others."""
    rows = np.arange(len(labels))
    cells = (rows[:, None] * n_clusters + labels).ravel()
    tally = np.bincount(cells, votes.ravel(), len(rows) * n_clusters).reshape(-1, n_clusters)
    tally[rows, labels[:, 0]] = tally.max(axis=1) * (1 + 1e-6)
    return np.asarray(tally / tally.sum(axis=1, keepdims=True))
