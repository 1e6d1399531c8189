"""KeOps beside the NumPy backend. Formulas compile slowly, so the tests share three."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, same_partition
from standin.arrays import LEDGER

from gpuclust import FLINCA, TLBOAffinityPropagation
from gpuclust_backends import HOST, keops
from gpuclust_backends.agreement import check_keops
from gpuclust_backends.cuda import backend as cuda_backend

needs_keops = pytest.mark.skipif(not find_spec("pykeops"), reason="needs the keops extra")
X = blobs(100, 2.0, 12 * np.eye(3))[0]


@pytest.fixture
def device_calls(standin, monkeypatch):
    """KeOps takes the stand-in's pointers as it would a GPU's, and runs its CPU code on them."""
    calls = []

    def tags(backend, arguments):
        if backend == "GPU_1D_device":
            assert not any(isinstance(argument, np.ndarray) for argument in arguments)
            calls.append(backend)
        return 0, 0, 0

    monkeypatch.setattr(
        keops._imported("pykeops.numpy.generic.generic_red"), "get_tag_backend", tags
    )
    monkeypatch.setattr(standin.gpu, "number", lambda: -1)
    standin._keops = keops.Keops(standin.gpu)
    return calls


@needs_keops
def test_formulas_agree_with_the_reference_and_print_nothing(capfd):
    check_keops(HOST, np.float64, 301)
    assert capfd.readouterr().out == ""


@needs_keops
def test_keops_gives_the_exact_neighbours():
    lazy, exact = (FLINCA(neighbors=name, max_neighbors=7).fit(X) for name in ("keops", "exact"))
    assert_array_equal(lazy.labels_, exact.labels_)
    assert_allclose(lazy.brightness_, exact.brightness_, atol=1e-5)


@needs_keops
@pytest.mark.parametrize(
    "options", [{}, {"n_landmarks": 50}, {"variant": "paper", "damping": 0.9}, {"n_clusters": 1}]
)
def test_lazy_reductions_give_the_builtin_search(rng, options):
    weights = rng.uniform(0.5, 2, len(X))
    lazy, builtin = (
        TLBOAffinityPropagation(reductions=name, random_state=0, **options).fit(X, None, weights)
        for name in ("keops", "builtin")
    )
    assert_array_equal(lazy.cluster_centers_indices_, builtin.cluster_centers_indices_)
    for field in ("preference", "score"):
        # Later generations can magnify a rounding error.
        assert_allclose(lazy.search_[field][:10], builtin.search_[field][:10], rtol=1e-4)


@needs_keops
def test_device_arrays_go_to_keops_without_a_round_trip(standin, device_calls):
    check_keops(standin, np.float64, 301)
    points = standin.to_device(X)
    LEDGER.reset()
    standin.keops().nearest(points, points, 7)
    assert (LEDGER.transfers, len(device_calls)) == (0, 4)


@needs_keops
def test_auto_uses_keops_on_a_gpu_for_the_shapes_that_suit_it(standin, device_calls, monkeypatch):
    monkeypatch.setattr(cuda_backend, "_KEOPS_ROWS", len(X))
    flinca, affinity = FLINCA(max_neighbors=7), TLBOAffinityPropagation(n_landmarks=40)
    for model in (flinca, affinity):
        model.set_params(backend="cupy", random_state=0).fit(np.tile(X, 12))
    flinca.fit(X)
    affinity.fit(X[1:])
    assert not device_calls
    monkeypatch.setattr(cuda_backend, "_TREE_DIMENSIONS", 2)
    for model in (flinca, affinity):
        device_calls.clear()
        labels = model.fit_predict(X)
        assert device_calls
        assert same_partition(labels, model.set_params(backend="numpy").fit_predict(X))


@needs_keops
def test_keops_that_cannot_see_the_gpu_is_never_run_on_the_cpu(standin, monkeypatch):
    monkeypatch.setattr(keops._imported("pykeops.config"), "gpu_available", False)
    del standin._keops
    assert not standin.suits_keops(10**6, 16)
    for model in (FLINCA(neighbors="keops"), TLBOAffinityPropagation(reductions="keops")):
        with pytest.raises(RuntimeError, match=r"cannot use the GPU.*CUDA_PATH"):
            model.set_params(backend="cupy").fit(X)


@pytest.mark.gpu
@needs_keops
def test_keops_on_the_gpu(real_gpu):
    check_keops(real_gpu, np.float32, 301, 16)


@pytest.mark.parametrize(
    "model", [FLINCA(neighbors="keops"), TLBOAffinityPropagation(reductions="keops")]
)
def test_missing_keops_names_the_extra(monkeypatch, model):
    monkeypatch.setitem(sys.modules, "pykeops.numpy", None)
    with pytest.raises(ImportError, match='"keops" extra'):
        model.fit(X)
