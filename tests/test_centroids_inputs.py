"""Inputs that trip up other k-means and fuzzy c-means libraries."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, same_partition
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from gpuclust import FireflyFuzzyCMeans, FruitFlyKMeans
from gpuclust_backends import reference

both = pytest.mark.parametrize("Model", [FruitFlyKMeans, FireflyFuzzyCMeans])
sizes = pytest.mark.parametrize("size", [50, 1500])
B, TRUTH = blobs()
T = np.array([[0, 0], [5, 5], [9, 0]])


@both
@pytest.mark.parametrize("copies", [8, 40])
def test_repeated_rows(Model, copies):
    labels = Model(3, random_state=0).fit_predict(np.repeat(B, copies, axis=0))
    assert same_partition(labels, np.repeat(TRUTH, copies))


@both
@pytest.mark.parametrize("copies", [1, 20, 2000])
def test_as_many_clusters_as_distinct_rows(Model, copies):
    model = Model(3, random_state=0).fit(np.repeat(T, copies, axis=0))
    assert_allclose(sorted(model.cluster_centers_.tolist(), key=sum), T[[0, 2, 1]], atol=1e-9)
    assert model.history_[-1] < 1e-12


@both
def test_rounded_rows(Model):
    X, truth = blobs(300, 1.0)
    assert same_partition(Model(3, random_state=0).fit_predict(X.round()), truth)


@both
@sizes
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("f4", 1, 1e5), ("f8", 1, 1e9), ("f4", 1e20, 0), ("f4", 1e-25, 0), ("f8", 1e-140, 0)],
)
def test_offsets_and_scales(Model, size, dtype, scale, offset):
    X, truth = blobs(size)
    X = (X * scale + offset).astype(dtype)
    model = Model(3, random_state=0).fit(X)
    assert same_partition(model.labels_, truth)
    assert_array_equal(model.predict(X), model.labels_)
    cost = reference.objective(X, model.cluster_centers_, getattr(model, "m_", 1))
    assert_allclose(model.history_[-1], cost, rtol=1e-5)


@both
@sizes
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e5), ("f8", 1e12)])
def test_tight_clusters_far_apart(Model, size, dtype, offset):
    X, truth = blobs(size)
    X, truth = np.vstack((X, X + offset)).astype(dtype), np.append(truth, truth + 3)
    assert same_partition(Model(6, random_state=0).fit_predict(X), truth)


@both
@sizes
def test_one_enormous_row(Model, size):
    (X, truth), far = blobs(size), 1e36 if Model is FruitFlyKMeans else 1e21
    for seed in range(12):
        model = Model(4, random_state=seed).fit(np.vstack((X, [[far, far]])).astype("f4"))
        assert same_partition(model.labels_, np.append(truth, 3))
        assert_allclose(model.cluster_centers_[3], far, rtol=1e-6)
        assert getattr(model, "m_", 2) == 2


@both
def test_a_row_too_far_to_measure_is_named_unless_it_has_no_weight(Model):
    X, truth = blobs()
    X = np.vstack((X, [[0, -1e300]]))
    with pytest.raises(ValueError, match="row 150, column 1"):
        Model(4).fit(X)
    model = Model(3, random_state=0).fit(X, sample_weight=np.arange(151) < 150)
    assert same_partition(model.labels_[:150], truth)
    assert np.isfinite(model.history_).all()


def test_unused_centres_give_a_warning():
    with pytest.warns(ConvergenceWarning, match="of the 30 centres have no rows"):
        FruitFlyKMeans(30, variant="paper", random_state=0).fit(blobs()[0])


@both
def test_long_float32_sums(Model):
    model = Model(1).fit(np.tile(np.array([[3], [1]], "f4"), (10_000_000, 1)))
    assert_allclose([model.cluster_centers_[0, 0], model.history_[-1]], [2, 2e7], rtol=1e-9)


def test_rows_times_centres_beyond_32_bits(rng):
    centres = 10 * np.indices((40, 25)).reshape(2, -1).T
    X = (np.tile(centres, (2200, 1)) + rng.random((2_200_000, 2), "f4")).astype("f4")
    model = FruitFlyKMeans(1000, max_iter=1, tol=100, random_state=0).fit(X)
    nearest = reference.squared_distances(X[-500:], model.cluster_centers_).argmin(axis=1)
    assert_array_equal(model.labels_[-500:], nearest)


@both
@pytest.mark.parametrize(("fitted", "asked"), [("f4", "f8"), ("f8", "f4")])
def test_predict_in_the_other_precision(Model, fitted, asked):
    model = Model(3, random_state=0).fit(B.astype(fitted))
    assert_array_equal(model.predict(B.astype(asked)), model.labels_)


@both
@sizes
@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_rows_of_weight_zero_get_no_centre(Model, size, unit):
    X, truth = blobs(size)
    weights = unit * np.append(np.ones(len(X)), np.zeros(5))
    model = Model(3, random_state=0).fit(np.vstack((X, 1e4 + B[:5])), sample_weight=weights)
    assert same_partition(model.labels_[:-5], truth)
    assert model.cluster_centers_.max() < 21


def test_m_near_one_and_a_point_on_a_centre():
    model = FireflyFuzzyCMeans(3, m=1.01, random_state=0).fit(100 * B)
    X = np.vstack((100 * B, model.cluster_centers_))
    memberships = model.predict_proba(X)
    assert_allclose(memberships.sum(axis=1), 1)
    assert_array_equal(memberships.argmax(axis=1), model.predict(X))


def with_value(value):
    X = B.copy()
    X[4, 1] = value
    return X


@both
@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (B[:2], {}, "n_clusters=3 is more than the 2 distinct rows"),
        (np.repeat(B[:2], 5000, axis=0), {}, "more than the 2 distinct rows"),
        (with_value(np.nan), {}, "NaN in row 4, column 1"),
        (with_value(np.inf), {}, "infinity in row 4, column 1"),
        (B[:0], {}, "0 sample"),
        (B[:, 0], {}, "2D array"),
        (sparse.csr_array(B), {}, "[Ss]parse"),
        (B, {"n_clusters": 0}, "n_clusters must"),
        (B, {"population_size": 0}, "population_size must"),
        (B, {"max_iter": 0}, "max_iter must"),
        (B, {"tol": -1}, "tol must"),
        (B, {"metric": "l1"}, "metric must"),
        (B, {"variant": "best"}, "variant must"),
    ],
)
def test_bad_input_is_named(Model, X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Model(3).set_params(**options).fit(X)


@pytest.mark.parametrize("m", [1, 0.5, np.nan, np.inf, "two", None])
def test_bad_m_is_named(m):
    with pytest.raises(ValueError, match="m must be a finite number above 1"):
        FireflyFuzzyCMeans(3, m=m).fit(B)


@both
@pytest.mark.parametrize("variant", ["default", "paper"])
@pytest.mark.parametrize("n", [1, 2, 3])
def test_very_few_rows(Model, variant, n):
    model = Model(1, variant=variant, max_iter=3, random_state=0).fit(T[:n])
    assert_allclose(model.cluster_centers_[0], T[:n].mean(axis=0), atol=1e-6)
    assert sorted(Model(n, random_state=0).fit_predict(T[:n])) == list(range(n))


def fit_centres(Model):
    X = blobs(5000, 1.0, np.random.default_rng(0).normal(0, 4, (20, 9)))[0]
    return Model(20, max_iter=4, random_state=0).fit(X).cluster_centers_


@both
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_change_nothing(Model, monkeypatch):
    found = []
    for threads in (1, 2):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(fit_centres(Model))
    with ThreadPoolExecutor(2) as pool:
        found += pool.map(fit_centres, [Model] * 2)
    if sys.platform == "linux":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found.append(pool.apply_async(fit_centres, [Model]).get(timeout=120))
    for centres in found[1:]:
        assert_array_equal(centres, found[0])
