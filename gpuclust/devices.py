"""Other libraries' arrays in and out, and the choice of the device for a job."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from gpuclust_backends import HOST, get_backend, gpu_or_host, home_of, moved
from gpuclust_backends.protocol import Array, Backend

#: A job may take this share of a device's free memory.
MEMORY_SHARE = 0.8
#: DLPack's numbers for host memory, and for CUDA's plain and managed memory.
_CPU, _CUDA = 1, (2, 13)


def imported(X: Any, gpu_allowed: bool = False) -> Any:
    """View a DLPack array as a NumPy one or, if it is on a GPU that may be used, as a CuPy one.

    Anything else is returned as it is.
    """
    if not _is_foreign(X):
        return X
    if is_instance(X, "torch", "Tensor"):
        # Embeddings often carry a gradient, or are in bfloat16, which NumPy lacks.
        X = X.detach().float() if X.is_floating_point() and X.element_size() < 4 else X.detach()
        if X.layout != sys.modules["torch"].strided:
            raise TypeError("X is a sparse tensor, but dense data is required. Use X.to_dense().")
    device = X.__dlpack_device__()[0]
    if device in _CUDA and gpu_allowed and (backend := gpu_or_host()) is not HOST:
        return backend.xp.asarray(backend.xp.from_dlpack(X))
    if is_instance(X, "torch", "Tensor"):
        return X.cpu().numpy()
    return np.from_dlpack(X, device=None if device == _CPU else "cpu")


def like(X: Any, result: Array) -> Array:
    """The result as the kind of array that X is, on X's device. NumPy if X is not an array."""
    if is_instance(X, "cupy", "ndarray"):
        with X.device:
            return sys.modules["cupy"].asarray(result)
    if is_instance(X, "torch", "Tensor"):
        xp = sys.modules["torch"]
    elif _is_foreign(X) and hasattr(X, "__array_namespace__"):
        xp = X.__array_namespace__()
    else:
        return moved(result, HOST)
    result = result if isinstance(result, np.ndarray) else xp.from_dlpack(result)
    return xp.asarray(result, device=X.device)


def is_instance(X: Any, library: str, kind: str) -> bool:
    """`isinstance`, without importing a library that is optional or slow to import."""
    return isinstance(X, getattr(sys.modules.get(library), kind, ()))


def _is_foreign(X: Any) -> bool:
    return hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)


def backend_for_fit(name: str, rows: Array, is_large: bool, needed: int = 0) -> Backend:
    """The backend for a job that is large enough to repay starting a GPU, or is not.

    `needed` is the bytes that a GPU must have free.
    """
    if name == "auto":
        backend = gpu_or_host() if is_large else home_of(rows)
    else:
        backend = get_backend(name)
    if has_room(backend, needed):
        return backend
    if name == "auto":
        return HOST
    raise MemoryError(
        f"This fit needs about {needed / 2**30:,.1f} GiB on the GPU, and "
        f'{backend.free_memory() / 2**30:,.1f} GiB is free. Use backend="numpy".'
    )


def backend_for_new_rows(model: Any, rows: Array) -> Backend:
    """Where a fitted model works on more rows: where they are, or on the GPU that fitted it."""
    is_wanted = model.backend_ == "cupy" and model.backend != "numpy"
    return gpu_or_host() if is_wanted else home_of(rows)


def has_room(backend: Backend, needed: int) -> bool:
    """Whether a device has so many bytes to spare. The host is taken to, as it can page."""
    return backend is HOST or needed <= MEMORY_SHARE * backend.free_memory()


class LabelsLikeInput(ClusterMixin):  # type: ignore[misc]
    """A clusterer whose `fit_predict` returns the kind of array that it was given."""

    def fit_predict(self, X: ArrayLike, y: object = None, **kwargs: Any) -> Array:
        """Fit, with any `sample_weight`, and return the labels."""
        return like(X, super().fit_predict(X, y, **kwargs))
