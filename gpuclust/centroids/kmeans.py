"""The k-means estimator."""

import warnings

from sklearn.exceptions import ConvergenceWarning

from gpuclust.centroids.estimator import CentroidEstimator
from gpuclust.centroids.fit import Settings, fit_centres
from gpuclust.centroids.objective import Cost
from gpuclust.swarm.loop import Outcome
from gpuclust_backends.protocol import HostArray


class FruitFlyKMeans(CentroidEstimator):
    """K-means that searches beyond the first local optimum, so it needs no restarts.

    Clusters are numbered from 0, largest first.

    Parameters
    ----------
    n_clusters : int, default=8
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
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    history_ : ndarray of shape (n_iter_ + 1,)
        The objective as the search saw it, at the start and after each stage. It never rises.
    n_iter_ : int
    n_clusters_ : int
    backend_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only for a data frame with string column names.
    """

    def _first_m(self) -> float:
        return 1.0

    def _search(self, data: Cost, settings: Settings) -> tuple[Outcome[HostArray], float]:
        return fit_centres(data, settings), data.m

    def _finish(self, cost: float, sizes: HostArray) -> None:
        self.inertia_ = cost
        if unused := int((sizes == 0).sum()):
            message = f"{unused} of the {self.n_clusters_} centres have no rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
