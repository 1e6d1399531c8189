"""How gpuclust runs fast: array modules and fused primitives, one set per device."""

from gpuclust_backends.cpu.backend import NumpyBackend
from gpuclust_backends.protocol import Backend

BACKEND_NAMES = ("auto", "numpy", "cupy")


def get_backend(name: str) -> Backend:
    """The backend for one of `BACKEND_NAMES`. Raises RuntimeError if it cannot be used."""
    if name == "cupy":
        raise RuntimeError('This release has no CUDA backend. Use backend="auto" or "numpy".')
    return NumpyBackend()
