"""What must hold for any input."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, same_partition

from gpuclust import FLINCA
from gpuclust.points import find_distinct

seeds = st.integers(0, 2**32 - 1)
shapes = st.tuples(st.integers(1, 60), st.sampled_from([1, 2, 3, 12]))
any_rows = arrays(float, shapes, elements=st.floats(allow_nan=False, allow_infinity=False))


@st.composite
def mixtures(draw):
    rng = np.random.default_rng(draw(seeds))
    centres = rng.normal(0, 4, (draw(st.integers(1, 6)), draw(st.sampled_from([1, 2, 5, 20]))))
    X, _ = blobs(rng.integers(5, 150, len(centres)), 1.0, centres, draw(seeds))
    return X


@given(mixtures(), seeds, st.booleans())
def test_row_order_changes_nothing(X, seed, rounded):
    if rounded:
        X[:, 0] = X[:, 0].round()
    order = np.random.default_rng(seed).permutation(len(X))
    assert_array_equal(FLINCA().fit_predict(X[order]), FLINCA().fit_predict(X)[order])


@given(mixtures(), st.floats(1e-6, 1e6), st.floats(-1e4, 1e4))
def test_units_and_origin_change_nothing(X, scale, shift):
    assert same_partition(FLINCA().fit_predict((X + shift) * scale), FLINCA().fit_predict(X))


@given(mixtures(), seeds)
def test_integer_weights_act_like_copies(X, seed):
    weights = np.random.default_rng(seed).integers(0, 5, len(X))
    weights[0] = 1
    weighted = FLINCA().fit(X, sample_weight=weights)
    repeated = FLINCA().fit(X.repeat(weights, axis=0))
    assert_array_equal(weighted.labels_.repeat(weights), repeated.labels_)
    assert_allclose(weighted.brightness_.repeat(weights), repeated.brightness_)


@given(any_rows, st.sampled_from(["default", "paper"]))
def test_any_finite_rows_give_valid_results(X, variant):
    model = FLINCA(variant=variant).fit(X)
    assert_array_equal(np.unique(model.labels_), np.arange(model.n_clusters_))
    assert np.isfinite(model.brightness_).all()
    assert ((model.outlier_scores_ >= 0) & (model.outlier_scores_ <= 1)).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@given(any_rows)
def test_distinct_rows_match_numpy(X):
    first_rows, point_of_row = find_distinct(X)
    assert_array_equal(X[first_rows][point_of_row], X)
    assert sorted(first_rows) == sorted(np.unique(X + 0.0, axis=0, return_index=True)[1])
