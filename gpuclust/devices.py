"""Other libraries' arrays in and out, and the choice of the device for a job."""

from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from gpuclust_backends import HOST, get_backend, gpu_or_host, home_of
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
    if array_api_compat.is_torch_array(X):
        # Embeddings often carry a gradient, or are in bfloat16, which NumPy lacks.
        X = X.detach().float() if X.is_floating_point() and X.element_size() < 4 else X.detach()
        if X.is_sparse or X.is_sparse_csr:
            raise TypeError("X is a sparse tensor, but dense data is required. Use X.to_dense().")
    device = X.__dlpack_device__()[0]
    if device in _CUDA and gpu_allowed and (backend := gpu_or_host()) is not HOST:
        return backend.to_device(backend.xp.from_dlpack(X))
    if array_api_compat.is_torch_array(X):
        return X.cpu().numpy()
    return np.from_dlpack(X, device=None if device == _CPU else "cpu")


def like(X: Any, result: Array) -> Array:
    """The result as the kind of array that X is, on X's device. NumPy if X is not an array."""
    if not (_is_foreign(X) and array_api_compat.is_array_api_obj(X)):
        return home_of(result).to_host(result)
    xp = array_api_compat.array_namespace(X)
    result = result if isinstance(result, np.ndarray) else xp.from_dlpack(result)
    return xp.asarray(result, device=array_api_compat.device(X))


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
