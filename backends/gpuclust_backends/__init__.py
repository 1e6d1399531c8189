"""How gpuclust runs fast: array modules and fused primitives, one set per device."""

import os
from functools import cache

import numpy as np

from gpuclust_backends.cpu.backend import NumpyBackend
from gpuclust_backends.protocol import Array, Backend

BACKEND_NAMES = ("auto", "numpy", "cupy")
HOST: Backend = NumpyBackend()


def get_backend(name: str) -> Backend:
    """The "numpy" or "cupy" backend. Raises RuntimeError, with the remedy, if it is unusable."""
    if name != "cupy":
        return HOST
    found = _gpu_backend(os.getpid())
    if isinstance(found, str):
        raise RuntimeError(f'backend="cupy" is unusable. {found}')
    return found


def gpu_or_host() -> Backend:
    """The CuPy backend if it works."""
    found = _gpu_backend(os.getpid())
    return HOST if isinstance(found, str) else found


def home_of(array: Array) -> Backend:
    """The backend whose device holds the array."""
    return HOST if isinstance(array, np.ndarray) else get_backend("cupy")


def moved(array: Array, backend: Backend) -> Array:
    """The array on the backend's device, wherever it is now."""
    return home_of(array).to_host(array) if backend is HOST else backend.to_device(array)


@cache
def _gpu_backend(process: int) -> Backend | str:
    """The backend, or why not. It is tried in each process, since CUDA does not survive a fork."""
    from gpuclust_backends.cuda.backend import CupyBackend
    from gpuclust_backends.cuda.hardware import open_gpu

    try:
        return CupyBackend(open_gpu())
    except RuntimeError as error:
        # The error itself would keep its callers' frames, and so their data, alive.
        return str(error)
