"""The four estimators for Dask arrays and data frames."""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError('gpuclust.dask needs Dask: install the "dask" extra.') from error

from gpuclust.dask.affinity import TLBOAffinityPropagation
from gpuclust.dask.centroids import FireflyFuzzyCMeans, FruitFlyKMeans
from gpuclust.dask.flinca import FLINCA

__all__ = ["FLINCA", "FireflyFuzzyCMeans", "FruitFlyKMeans", "TLBOAffinityPropagation"]
