"""Confidence means the same for fitted and new rows, and falls where a label is doubtful."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs
from sklearn.base import clone

import gpuclust
from gpuclust import FLINCA, FireflyFuzzyCMeans, FruitFlyKMeans, TLBOAffinityPropagation
from gpuclust.confidence import confidence

MODELS = [FLINCA(2), FruitFlyKMeans(2), FireflyFuzzyCMeans(2), TLBOAffinityPropagation(2)]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def fit(model, rows, **options):
    return clone(model).set_params(random_state=0, **options).fit(rows)


@each_model
@settings(max_examples=10)
@given(
    n=st.integers(1, 60),
    power=st.integers(-30, 30),
    metric=st.sampled_from(["euclidean", "cosine"]),
    seed=st.integers(0, 99),
)
def test_is_in_range_and_the_same_for_fitted_rows_given_anew(model, n, power, metric, seed):
    rows = np.random.default_rng(seed).normal(size=(n, 3)).repeat(2, axis=0) * 10.0**power
    model = fit(model, rows, metric=metric, n_clusters=min(n, 2))
    values = confidence(model, rows, fitted=True)
    np.testing.assert_allclose(confidence(model, rows[::-1], fitted=False)[::-1], values)
    values = np.append(values, confidence(model, rows * 1e40, fitted=False))
    assert ((values >= 0) & (values <= 1)).all()


@each_model
def test_wrong_labels_get_less_than_right_ones(model):
    rows, truth = blobs(1500, 1.0, ((0, 0), (4, 0)))
    model = fit(model, rows[::2])
    is_right = (model.predict(rows) == model.predict([[4, 0]])) == truth
    values = confidence(model, rows, fitted=False)
    assert values[~is_right].mean() < values[is_right].mean() - 0.1


@each_model
def test_falls_between_clusters_and_far_from_both(model):
    model = fit(model, blobs(200, 0.5, ((0, 0), (20, 0)))[0])
    core, between, far = confidence(model, [[0, 0], [10, 0], [0, 1000]], fitted=False)
    least = 0.5 if isinstance(model, FireflyFuzzyCMeans) else 0
    assert core > 0.6
    assert max(between, far) < least + 0.05


def test_matches_its_definitions():
    rows = blobs(sd=3)[0]
    kmeans, fuzzy = fit(FruitFlyKMeans(3), rows), fit(FireflyFuzzyCMeans(3), rows)
    nearest, second, _ = np.sort(kmeans.transform(rows)).T
    np.testing.assert_allclose(confidence(kmeans, rows), 1 - nearest / second)
    np.testing.assert_allclose(confidence(fuzzy, rows), fuzzy.predict_proba(rows).max(axis=1))

    similarities = -np.square(rows[:, None] - rows).sum(axis=2)
    model = fit(TLBOAffinityPropagation(3), similarities, metric="precomputed")
    nearest, second, _ = np.sqrt(np.sort(-similarities[:, model.cluster_centers_indices_])).T
    np.testing.assert_allclose(confidence(model, similarities), 1 - nearest / second)


def test_builds_no_table_of_rows_by_clusters(rng):
    model, rows = fit(FruitFlyKMeans(200), rng.random((400, 2))), rng.random((100_000, 2))
    confidence(model, rows[:1])
    tracemalloc.start()
    confidence(model, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) * 200 * 8 / 10


def test_other_rows_cannot_pass_for_the_fitted_ones():
    rows = blobs()[0]
    with pytest.raises(ValueError, match="fitted on 150 rows, not 5"):
        confidence(FLINCA().fit(rows), rows[:5], fitted=True)


def test_a_dask_model_with_repeated_rows():
    X = blobs()[0].repeat(2, axis=0)
    model = gpuclust.dask.FLINCA().fit(da.from_array(X, (70, 2)))
    expected = confidence(FLINCA().fit(X), X)
    np.testing.assert_allclose(confidence(model, X, fitted=True), expected, atol=1e-6)
    with pytest.raises(ValueError, match="fitted on 300 rows, not 10"):
        confidence(model, X[:10], fitted=True)
