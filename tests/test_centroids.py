"""What k-means and fuzzy c-means find, and what they report."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from samples import ari, blobs, same_partition, wide_blobs
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_distances
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import FireflyFuzzyCMeans, FruitFlyKMeans
from gpuclust_backends import reference

both = pytest.mark.parametrize("Model", [FruitFlyKMeans, FireflyFuzzyCMeans])
variants = pytest.mark.parametrize("variant", ["default", "paper"])
B, TRUTH = blobs()


@variants
@pytest.mark.parametrize(
    ("load", "sse", "fuzzy"),
    [(load_iris, 78.851441, 60.505711), (load_wine, 2370689.69, 1796082.76)],
)
def test_known_optima(load, sse, fuzzy, variant):
    X, options = load().data, {"variant": variant, "random_state": 0}
    assert FruitFlyKMeans(3, **options).fit(X).inertia_ == pytest.approx(sse, rel=1e-3)
    assert FireflyFuzzyCMeans(3, **options).fit(X).objective_ == pytest.approx(fuzzy, rel=1e-6)


@both
@pytest.mark.parametrize("size", [20, 300])
@pytest.mark.parametrize("seed", range(3))
def test_finds_every_cluster_of_a_grid(Model, size, seed):
    X, truth = blobs(size, 1.0, 8 * np.indices((9, 7)).reshape(2, -1).T, seed)
    assert ari(truth, Model(63, random_state=seed).fit_predict(X)) > 0.995


@both
def test_finds_every_cluster_in_many_dimensions(Model, rng):
    X, truth = blobs(150, 1.0, rng.normal(size=(40, 64)), seed=1)
    assert ari(truth, Model(40, random_state=0).fit_predict(X)) > 0.995


@both
def test_keeps_tiny_far_clusters(Model):
    X = np.vstack((blobs(20_000)[0], [[900, 0]] * 2, [[0, 900]]))
    assert np.bincount(Model(5, random_state=0).fit_predict(X)).tolist() == [20_000] * 3 + [2, 1]


def test_beats_ten_starts_on_overlapping_clusters(rng):
    X = blobs(150, 1.0, rng.normal(0, 3, (40, 5)), seed=1)[0]
    ours = FruitFlyKMeans(40, random_state=0).fit(X)
    assert ours.inertia_ < KMeans(40, n_init=10, random_state=0).fit(X).inertia_


@both
@variants
@pytest.mark.parametrize("size", [50, 2000])
def test_results_agree_with_each_other(Model, variant, size, rng):
    X = blobs(size, 3.0)[0]
    weights = rng.uniform(0, 5, len(X))
    model = Model(4, variant=variant, max_iter=5, random_state=0).fit(X, sample_weight=weights)
    squares = reference.squared_distances(X, model.cluster_centers_)
    cost = reference.objective(X, model.cluster_centers_, getattr(model, "m_", 1), weights)
    reported = model.inertia_ if Model is FruitFlyKMeans else model.objective_
    assert_allclose([reported, model.history_[-1], -model.score(X, None, weights)], cost, rtol=1e-6)
    assert_array_equal(model.labels_, squares.argmin(axis=1))
    assert_allclose(model.transform(X), np.sqrt(squares))
    assert (np.diff(model.history_) <= 0).all()
    assert len(model.history_) == model.n_iter_ + 1
    assert (np.diff(np.bincount(model.labels_, weights)) <= 0).all()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)


@pytest.mark.parametrize("m", [1.01, 1.5, 2, 4, 60])
def test_fuzzy_centres_are_a_fixed_point_for_any_m(m):
    X = blobs(sd=2)[0]
    model = FireflyFuzzyCMeans(3, m=m, random_state=0).fit(X)
    memberships = model.predict_proba(X)
    assert model.m_ == m
    assert_allclose(memberships @ np.ones(3), 1)
    assert same_partition(model.labels_, TRUTH)
    pulls = memberships**m
    assert_allclose(pulls.T @ X / pulls.sum(axis=0)[:, None], model.cluster_centers_, atol=1e-3)


@pytest.mark.parametrize("copies", [1, 10])
def test_collapse_is_avoided_or_reported_with_an_m_that_works(copies, rng):
    X, truth = blobs(50 * copies, 1.0, rng.normal(size=(10, 100)), seed=1)
    model = FireflyFuzzyCMeans(10, random_state=0).fit(X)
    assert 1 < model.m_ < 2
    assert same_partition(model.labels_, truth)
    with pytest.warns(ConvergenceWarning, match="10 centres collapse to 1 distinct") as caught:
        assert FireflyFuzzyCMeans(10, m=2, random_state=0).fit(X).m_ == 2
    m = float(re.search(r"Use m=([\d.]+)", str(caught[0].message))[1])
    advised = FireflyFuzzyCMeans(10, m=m, random_state=0).fit(X)
    assert same_partition(advised.labels_, truth)
    assert np.median(advised.predict_proba(X).max(axis=1)) > 0.5


@both
@variants
def test_cosine(Model, variant, rng):
    X, truth = wide_blobs()
    X *= rng.lognormal(0, 3, (len(X), 1))
    model = Model(10, metric="cosine", variant=variant, max_iter=9, random_state=0).fit(X)
    assert ari(truth, model.labels_) > (0.999 if variant == "default" else 0.5)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_allclose(model.transform(X), cosine_distances(X, model.cluster_centers_), atol=1e-6)
    X[7] = 0
    with pytest.raises(ValueError, match="Row 7 is all zeros"):
        model.fit(X)


@both
def test_progress_bars_only_when_asked(Model, capsys):
    Model(3).fit(B)
    assert "Searching" not in capsys.readouterr().err
    Model(3, verbose=True).fit(B)
    assert "Searching" in capsys.readouterr().err


@both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_memory_does_not_grow_with_centres_or_population(Model, dtype, rng):
    X = blobs(1000, 0.1, rng.normal(size=(100, 32)))[0].astype(dtype) + 100
    Model(3).fit(X[::40])
    tracemalloc.start()
    Model(100, population_size=12, max_iter=2, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes + 100 * len(X)


@both
@given(
    X=arrays(np.int8, st.tuples(st.integers(1, 40), st.integers(1, 4))),
    data=st.data(),
    scale=st.sampled_from([1e-30, 1.0, 1e30]),
)
def test_weights_order_and_units_change_nothing(Model, X, data, scale):
    counts = data.draw(arrays(np.int64, len(X), elements=st.integers(1, 3)))
    k = data.draw(st.integers(1, len(np.unique(X, axis=0))))
    model = Model(k, random_state=0).fit(X, sample_weight=counts)
    assert_array_equal(model.predict(X), model.labels_)
    assert (X.min(axis=0) - 1e-4 <= model.cluster_centers_).all()
    assert (model.cluster_centers_ <= X.max(axis=0) + 1e-4).all()
    if Model is FruitFlyKMeans:
        assert len(set(model.labels_)) == k
    repeated = Model(k, random_state=0).fit(np.repeat(X, counts, axis=0)[::-1])
    assert repeated.history_[-1] == pytest.approx(model.history_[-1], abs=1e-9)
    scaled = Model(k, random_state=0).fit(X * scale, sample_weight=counts)
    assert scaled.history_[-1] / scale**2 == pytest.approx(model.history_[-1], rel=0.1, abs=1e-6)


@parametrize_with_checks([FruitFlyKMeans(3), FireflyFuzzyCMeans(3)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@both
@pytest.mark.parametrize("seed", range(3))
def test_a_sample_of_many_rows_loses_no_far_row_or_small_cluster(Model, seed):
    X, truth = blobs(60_000, seed=seed)
    X = np.vstack((X, blobs(4, centres=[(900, 0)])[0], [[0, -5000]]))
    model = Model(5, random_state=seed).fit(X)
    assert same_partition(model.labels_, np.append(truth, [3, 3, 3, 3, 4]))


@both
def test_few_rows_of_many_features(Model, rng):
    X, truth = blobs(10, 1.0, 3 * rng.normal(size=(4, 500)))
    X[:, 0] *= 1e-9
    model = Model(4, random_state=0).fit(X)
    assert same_partition(model.labels_, truth)
    assert model.history_[-1] == pytest.approx(-model.score(X), rel=1e-6)
    pulls = reference.memberships(X, model.cluster_centers_, m := getattr(model, "m_", 1)) ** m
    assert_allclose(model.cluster_centers_[:, 0], X[:, 0] @ pulls / pulls.sum(axis=0), rtol=1e-3)


def test_hundreds_of_small_clusters_are_all_found(rng):
    X, truth = blobs(8, 0.01, rng.permutation(np.argwhere(np.ones((30, 30))))[:500])
    assert same_partition(FruitFlyKMeans(500, random_state=0).fit(X).labels_, truth)


def test_a_crawling_fuzzy_descent_ends_at_a_fixed_point():
    X = blobs(20_000, 1.0, [(0, 0), (2, 0), (1, 2)])[0]
    centres = FireflyFuzzyCMeans(5, m=2, random_state=0).fit(X).cluster_centers_
    pulls = reference.memberships(X, centres, 2) ** 2
    assert_allclose(centres, pulls.T @ X / pulls.sum(axis=0)[:, None], atol=2e-4)
