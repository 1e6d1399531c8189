import numpy as np
import pytest
from hypothesis import settings
from standin.arrays import LEDGER
from standin.devices import CompiledGpu

import gpuclust_backends
from gpuclust_backends import HOST, get_backend, gpu_or_host
from gpuclust_backends.cuda.backend import CupyBackend

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REAL_GPU = pytest.param("real_gpu", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests, not skip them")


@pytest.fixture(autouse=True)
def seeded_defaults():
    """An estimator with no `random_state` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def standin(monkeypatch):
    """The CuPy backend on a stand-in device, which the estimators take for the machine's GPU."""
    backend = CupyBackend(CompiledGpu())
    monkeypatch.setattr(gpuclust_backends, "_gpu_backend", lambda process: backend)
    backend._keops = "The stand-in has no KeOps."
    LEDGER.reset()
    return backend


@pytest.fixture
def real_gpu(request):
    if gpu_or_host() is HOST and not request.config.getoption("--require-gpu"):
        pytest.skip("needs a GPU")
    return get_backend("cupy")


@pytest.fixture(params=["standin", REAL_GPU])
def gpu(request):
    """The CuPy backend."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["numpy", "standin", REAL_GPU])
def backend(request):
    return HOST if request.param == "numpy" else request.getfixturevalue(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
