"""Fast clustering for large data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuclust import metrics as metrics
    from gpuclust import plot as plot
    from gpuclust.affinity.estimator import TLBOAffinityPropagation
    from gpuclust.centroids.fuzzy import FireflyFuzzyCMeans
    from gpuclust.centroids.kmeans import FruitFlyKMeans
    from gpuclust.flinca.estimator import FLINCA
    from gpuclust.model_file import load, save

__all__ = [
    "FLINCA",
    "FireflyFuzzyCMeans",
    "FruitFlyKMeans",
    "TLBOAffinityPropagation",
    "load",
    "save",
]
__version__ = "0.2.0"

# Importing scikit-learn and Numba takes a second, which `gpuclust --help` should not pay.
_MODULES = {
    "TLBOAffinityPropagation": "gpuclust.affinity.estimator",
    "FLINCA": "gpuclust.flinca.estimator",
    "FireflyFuzzyCMeans": "gpuclust.centroids.fuzzy",
    "FruitFlyKMeans": "gpuclust.centroids.kmeans",
    "load": "gpuclust.model_file",
    "save": "gpuclust.model_file",
}
_SUBMODULES = ("confidence", "dask", "metrics", "model_file", "plot", "report")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"gpuclust.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})
