"""The k-means and fuzzy c-means programs under test."""

from collections.abc import Callable

from bkmeans import BKMeans
from skfuzzy import cmeans
from sklearn.cluster import KMeans

from gpuclust import FireflyFuzzyCMeans, FruitFlyKMeans
from gpuclust_backends.protocol import HostArray

#: Takes rows, k and a seed; returns centres.
Method = Callable[[HostArray, int, int], HostArray]


def k_means(**options: object) -> Method:
    return lambda rows, k, seed: (
        FruitFlyKMeans(k, random_state=seed, **options).fit(rows).cluster_centers_
    )


def fuzzy(**options: object) -> Method:
    return lambda rows, k, seed: (
        FireflyFuzzyCMeans(k, m=2, random_state=seed, **options).fit(rows).cluster_centers_
    )


def scikit_learn(starts: int) -> Method:
    return lambda rows, k, seed: (
        KMeans(k, n_init=starts, random_state=seed).fit(rows).cluster_centers_
    )


def breathing(rows: HostArray, k: int, seed: int) -> HostArray:
    return BKMeans(n_clusters=k, random_state=seed).fit(rows).cluster_centers_


def faiss(rows_per_centre: int) -> Method:
    """FAISS trains on a sample, by default of 256 rows per centre, and labels no rows."""

    def run(rows: HostArray, k: int, seed: int) -> HostArray:
        # FAISS brings its own BLAS and OpenMP, so it is loaded only after the others have run.
        from faiss import Kmeans

        model = Kmeans(rows.shape[1], k, seed=seed, max_points_per_centroid=rows_per_centre)
        model.train(rows)
        return model.centroids

    return run


def scikit_fuzzy(rows: HostArray, k: int, seed: int) -> HostArray:
    """With the stopping rule of scikit-fuzzy's own example."""
    return cmeans(rows.T, k, 2, error=0.005, maxiter=1000, seed=seed)[0]
