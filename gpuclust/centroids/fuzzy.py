"""The fuzzy c-means estimator."""

import math
import warnings
from functools import partial
from numbers import Real
from typing import Any, Literal

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from gpuclust.centroids.collapse import count_distinct, lower_ms
from gpuclust.centroids.estimator import CentroidEstimator
from gpuclust.centroids.fit import Settings, fit_centres
from gpuclust.centroids.objective import Cost
from gpuclust.devices import like
from gpuclust.swarm.loop import Candidate, Outcome
from gpuclust_backends.protocol import Array, HostArray


class FireflyFuzzyCMeans(CentroidEstimator):
    """Fuzzy c-means that searches beyond the first local optimum, so it needs no restarts.

    A row's label is its largest membership. Clusters are numbered from 0, largest first.

    Parameters
    ----------
    n_clusters : int, default=8
    m : float or "auto", default="auto"
        The fuzziness, above 1. "auto" is 2, or less where 2 would merge centres, as it does in
        many dimensions. A number that merges centres gives a ConvergenceWarning.
    population_size : int or "auto", default="auto"
        Sets of centres tried in each generation. "auto" is 4, falling to 1 between 100 and 400
        clusters, or 20 for the paper variant.
    max_iter : int, default=100
        The most generations in one search.
    tol : float, default=0.01
        A search ends once generations stop gaining this share of an average cluster's cost,
        taken as at least 1% of the whole. The final descent tightens with it.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" scales rows and centres to length 1.
    variant : {"default", "paper"}, default="default"
        "paper" is the published procedure, which is slower and finds worse optima.
    backend : {"auto", "numpy", "cupy"}, default="auto"
    random_state : int, RandomState, Generator or None, default=None
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features_in_)
    labels_ : ndarray of shape (n_samples,)
    objective_ : float
        The weighted sum of squared distances, each times its membership to the power m.
    m_ : float
        The fuzziness used.
    history_ : ndarray of shape (n_iter_ + 1,)
        The objective as the search saw it, at the start and after each stage. It never rises.
    n_iter_ : int
    n_clusters_ : int
    backend_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only for a data frame with string column names.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        m: float | Literal["auto"] = "auto",
        population_size: int | Literal["auto"] = "auto",
        max_iter: int = 100,
        tol: float = 0.01,
        metric: str = "euclidean",
        variant: str = "default",
        backend: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_clusters,
            population_size=population_size,
            max_iter=max_iter,
            tol=tol,
            metric=metric,
            variant=variant,
            backend=backend,
            random_state=random_state,
            verbose=verbose,
        )
        self.m = m

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return (n_samples, n_clusters_) memberships. Each row sums to 1."""
        return like(X, self._tabulate(X, lambda backend: partial(backend.memberships, m=self.m_)))

    def _first_m(self) -> float:
        if isinstance(self.m, str) and self.m == "auto":
            return 2.0
        if not isinstance(self.m, Real) or not 1 < float(self.m) < math.inf:
            raise ValueError(f"m must be a finite number above 1 or 'auto', not {self.m!r}.")
        return float(self.m)

    def _search(self, data: Cost, settings: Settings) -> tuple[Outcome[HostArray], float]:
        outcome, k = fit_centres(data, settings), settings.k
        distinct = count_distinct(data, outcome.best.solution)
        advice = "Ask for fewer clusters."
        for m, start in lower_ms(data, settings) if distinct < k else ():
            if self.m != "auto":
                advice = f"Use m={m:g}, or m='auto'."
                break
            data = data.with_m(m)
            outcome = fit_centres(data, settings, start)
            if (distinct := count_distinct(data, outcome.best.solution)) == k:
                break
        # A fit that is repeated in float64 should warn once, so `_finish` does it.
        collapse = f"With m={data.m:g} the {k} centres collapse to {distinct} distinct. {advice}"
        self._collapse = collapse if distinct < k else None
        centres = outcome.best.solution
        return outcome._replace(best=Candidate(data.costs(centres[None])[0], centres)), data.m

    def _finish(self, cost: float, sizes: HostArray) -> None:
        self.objective_, self.m_ = cost, self._m
        if self._collapse:
            warnings.warn(self._collapse, ConvergenceWarning, stacklevel=4)
