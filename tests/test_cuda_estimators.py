"""All four estimators through the CuPy backend's own code."""

import gc
import pickle
import sys
import weakref
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, same_partition
from standin.arrays import LEDGER

import gpuclust
import gpuclust_backends
from gpuclust import FLINCA, FireflyFuzzyCMeans, FruitFlyKMeans, TLBOAffinityPropagation
from gpuclust.centroids import estimator as centroid_estimator
from gpuclust.confidence import confidence
from gpuclust.flinca import estimator as flinca_estimator
from gpuclust_backends.cuda import backend as cuda_backend
from gpuclust_backends.cuda import hardware

KMEANS, FUZZY = (partial(kind, 4) for kind in (FruitFlyKMeans, FireflyFuzzyCMeans))
AFFINITY = partial(TLBOAffinityPropagation, n_landmarks=60)
KINDS = {"flinca": FLINCA, "kmeans": KMEANS, "fuzzy": FUZZY, "affinity": AFFINITY}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def clusters(size, d=3, dtype=np.float32):
    X, truth = blobs(size, 1.0, 12 * np.eye(4, d))
    return X.astype(dtype), truth


def outputs(model, X):
    names = ("predict", "predict_proba", "transform")
    return [getattr(model, name)(X) for name in names if hasattr(model, name)]


@pytest.fixture
def no_gpu(monkeypatch):
    def unplug():
        monkeypatch.setattr(gpuclust_backends, "_gpu_backend", lambda _: "Gone.")

    return unplug


@each_kind
@pytest.mark.parametrize(("size", "d", "dtype"), [(40, 3, np.float64), (700, 35, np.float32)])
def test_same_results_as_the_cpu_and_on_a_rerun(gpu, kind, size, d, dtype):
    X, truth = clusters(size, d, dtype)
    cpu, first, second = (
        kind(backend=name, random_state=0).fit(X) for name in ("numpy", "cupy", "cupy")
    )
    assert (cpu.backend_, first.backend_) == ("numpy", "cupy")
    assert same_partition(first.labels_, truth)
    assert same_partition(first.labels_, cpu.labels_)
    for name, value in vars(first).items():
        if name.endswith("_") and isinstance(value, np.ndarray):
            assert_array_equal(value, getattr(second, name), name)
    for name in {"inertia_", "objective_", "brightness_", "guides_", "preference_"} & vars(
        cpu
    ).keys():
        assert_allclose(getattr(first, name), getattr(cpu, name), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [FruitFlyKMeans, FireflyFuzzyCMeans])
@pytest.mark.parametrize(
    ("size", "d", "k"), [(30_000, 3, 4), (5, 70, 4), (6, 3, 100)], ids=["tall", "wide", "many"]
)
def test_shortcuts_of_the_centroid_methods(gpu, kind, size, d, k):
    X, truth = blobs(size, 0.01, np.random.default_rng(0).normal(size=(k, d)))
    model = kind(k, backend="cupy", random_state=0).fit(X.astype(np.float32))
    assert same_partition(model.labels_, truth)


@each_kind
@pytest.mark.parametrize(
    "options", [{"metric": "cosine"}, {"variant": "paper"}], ids=["cosine", "paper"]
)
def test_options_weights_and_repeats_give_the_cpus_partition(gpu, rng, kind, options):
    X = clusters(40)[0] + 3
    X, weights = np.vstack((X, X[:30])), rng.integers(3, size=190)
    cpu = kind(backend="numpy", random_state=0, **options).fit(X, sample_weight=weights)
    model = kind(random_state=0, **options)
    model.fit(gpu.to_device(X), sample_weight=gpu.to_device(weights))
    assert model.backend_ == "cupy"
    assert same_partition(model.labels_, cpu.labels_)


@each_kind
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + np.float32(1e5),
        lambda X: X * np.float32(1e-25),
        lambda X: X.round().astype(np.int32),
        lambda X: np.repeat(X[::50], 20, axis=0),
        np.asfortranarray,
    ],
    ids=["offset", "tiny", "integers", "four points", "Fortran"],
)
def test_hard_inputs_on_the_device(gpu, kind, change):
    X = change(clusters(50)[0])
    on_device = gpu.xp.asarray(X)
    cpu, model = (kind(random_state=0).fit(rows) for rows in (X, on_device))
    assert same_partition(model.labels_, cpu.labels_)
    assert_array_equal(gpu.to_host(model.predict(on_device)), model.labels_)
    assert_array_equal(gpu.to_host(on_device), X)


@pytest.mark.parametrize("n", [1, 2, 3])
@each_kind
def test_the_fewest_rows(gpu, kind, n):
    model = kind(backend="cupy").set_params(n_clusters=1).fit(clusters(1)[0][:n])
    assert model.labels_.tolist() == [0] * n


def test_precomputed_similarities(gpu):
    X, truth = clusters(20)
    similarities = gpu.to_device(-np.square(X[:, None] - X).sum(axis=2))
    model = TLBOAffinityPropagation(metric="precomputed", random_state=0).fit(similarities)
    assert model.backend_ == "cupy"
    assert same_partition(gpu.to_host(model.predict(similarities)), truth)


@each_kind
def test_results_follow_the_input_and_attributes_stay_on_the_host(gpu, kind):
    X = clusters(40)[0]
    model, on_device = kind(random_state=0), gpu.to_device(X)
    labels = model.fit_predict(on_device)
    assert isinstance(labels, gpu.xp.ndarray)
    assert_array_equal(gpu.to_host(labels), model.labels_)
    assert not any(isinstance(value, gpu.xp.ndarray) for value in vars(model).values())
    for there, here in zip(outputs(model, on_device), outputs(model, X), strict=True):
        assert (type(there), type(here)) == (gpu.xp.ndarray, np.ndarray)
        assert_array_equal(gpu.to_host(there), here)


@each_kind
def test_the_numpy_backend_takes_device_arrays(gpu, kind):
    X, truth = clusters(40)
    model = kind(backend="numpy", random_state=0)
    assert same_partition(gpu.to_host(model.fit_predict(gpu.to_device(X))), truth)
    assert model.backend_ == "numpy"


@each_kind
def test_a_model_from_a_gpu_predicts_the_same_without_one(gpu, no_gpu, tmp_path, kind):
    X = clusters(40)[0]
    model = kind(backend="cupy", random_state=0).fit(X)
    expected, saved = outputs(model, X + 1), pickle.dumps(model)
    assert b"cuda" not in saved
    gpuclust.save(model, tmp_path / "model.npz")
    sureness = confidence(model, gpu.to_device(X + 1))
    no_gpu()
    for opened in (pickle.loads(saved), gpuclust.load(tmp_path / "model.npz")):
        for found, before in zip(outputs(opened, X + 1), expected, strict=True):
            assert_allclose(found, before)
        assert_allclose(confidence(opened, X + 1), sureness, atol=1e-6)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.where(np.eye(9, 3, -7), np.nan, 1), "NaN in row 7, column 0"),
        (np.ones(5), "2D array"),
        (np.ones((0, 3)), "0 sample"),
        (np.ones((5, 3), complex), "Complex"),
    ],
)
def test_bad_device_input_is_named(gpu, X, message):
    with pytest.raises(ValueError, match=message):
        FLINCA().fit(gpu.to_device(X))


def test_new_device_rows_need_the_fitted_columns(gpu):
    X = clusters(40)[0]
    with pytest.raises(ValueError, match="expecting 3 features"):
        KMEANS().fit(X).predict(gpu.to_device(X[:, :2]))


@each_kind
def test_traffic_is_one_upload_and_a_few_values_a_row(standin, kind):
    # In so many dimensions, a second trip of the data or any n x k table would stand out.
    X = clusters(4000 if kind is not FLINCA else 500, 200)[0]
    kind(backend="cupy", random_state=0).fit(X)
    # FLINCA's merge needs the points and the close neighbours, once.
    most_back = X.nbytes + 200 * len(X) if kind is FLINCA else 0.5 * X.nbytes
    assert X.nbytes <= LEDGER.uploaded < 1.5 * X.nbytes
    # The frame is chosen on a sample of 1,024 rows, and FLINCA looks for rounding in another.
    assert LEDGER.downloaded < most_back + 2 * X[:1024].nbytes
    assert LEDGER.transfers < (150 if kind is FLINCA else 4000)


@pytest.mark.parametrize("kind", [KMEANS, FUZZY], ids=["kmeans", "fuzzy"])
@pytest.mark.parametrize("variant", ["default", "paper"])
def test_centroids_stream_data_that_does_not_fit(standin, kind, variant):
    X, _ = clusters(6000, 35)
    weights = (np.arange(len(X)) >= 2000).astype(float)
    make = partial(kind, variant=variant, max_iter=3, population_size=2, random_state=0)
    cpu = make(backend="numpy").fit(X, sample_weight=weights)
    standin.gpu.batch_bytes = 0, 1 << 30
    LEDGER.reset(capacity=X.nbytes // 2)
    model = make(backend="cupy").fit(X, sample_weight=weights)
    assert same_partition(model.labels_, cpu.labels_)
    assert_allclose(model.score(X), cpu.score(X), rtol=1e-4)
    assert_allclose(np.sort(model.transform(X)), np.sort(cpu.transform(X)), rtol=1e-2)


@pytest.mark.parametrize("kind", [FLINCA, AFFINITY], ids=["flinca", "affinity"])
def test_predict_streams_and_a_fit_that_cannot_is_refused(standin, kind):
    X, large = clusters(40)[0], clusters(10_000)[0]
    model = kind(backend="cupy", random_state=0).fit(X)
    expected = model.predict(large)
    standin.gpu.batch_bytes = 0, 1 << 30
    LEDGER.reset(capacity=large.nbytes // 2)
    assert_array_equal(model.predict(large), expected)
    with pytest.raises(MemoryError, match='backend="numpy"'):
        model.fit(large)


def test_auto_takes_the_gpu_for_a_large_job_that_fits(standin, no_gpu, monkeypatch):
    X = clusters(40)[0]
    assert FLINCA().fit(X).backend_ == KMEANS().fit(X).backend_ == "numpy"
    for module in (flinca_estimator, centroid_estimator):
        monkeypatch.setattr(module, "_LARGE", X.size)
    assert FLINCA().fit(X).backend_ == KMEANS().fit(X).backend_ == "cupy"
    LEDGER.reset(capacity=X.nbytes)
    assert FLINCA().fit(X).backend_ == "numpy"
    no_gpu()
    assert KMEANS().fit(X).backend_ == "numpy"


def test_a_failed_try_of_the_gpu_keeps_no_data_alive(monkeypatch):
    monkeypatch.setattr(
        gpuclust_backends, "_gpu_backend", cache(gpuclust_backends._gpu_backend.__wrapped__)
    )
    monkeypatch.setattr(hardware, "find_spec", lambda name: None)
    monkeypatch.setattr(flinca_estimator, "_LARGE", 0)
    model = weakref.ref(FLINCA().fit(clusters(40)[0]))
    gc.collect()
    assert model() is None


def test_a_failed_try_of_keops_holds_no_device_memory(standin, monkeypatch):
    monkeypatch.setattr(cuda_backend, "_KEOPS_ROWS", 0)
    monkeypatch.setitem(sys.modules, "pykeops.config", None)
    del standin._keops
    gc.collect()
    before = LEDGER.held
    AFFINITY(backend="cupy", n_clusters=4).fit(clusters(40)[0])
    gc.collect()
    assert LEDGER.held == before


def test_device_integers_with_no_room_to_widen_go_through_the_host(standin):
    X, truth = clusters(2000)
    on_device = standin.to_device(X.astype(np.int8))
    LEDGER.reset(capacity=5 * on_device.nbytes)
    assert same_partition(KMEANS(random_state=0).fit(on_device).labels_, truth)


@each_kind
def test_cupy_without_a_gpu_says_what_to_install(monkeypatch, kind):
    monkeypatch.setattr(
        gpuclust_backends, "_gpu_backend", gpuclust_backends._gpu_backend.__wrapped__
    )
    monkeypatch.setattr(hardware, "find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match=r'CuPy is not installed.*"cuda13" extra'):
        kind(backend="cupy").fit(clusters(5)[0])
