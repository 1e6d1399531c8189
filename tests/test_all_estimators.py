"""What holds for all four estimators alike."""

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from samples import blobs, same_partition
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuclust import FLINCA, FireflyFuzzyCMeans, FruitFlyKMeans, TLBOAffinityPropagation

MODELS = [FLINCA(), FruitFlyKMeans(3), FireflyFuzzyCMeans(3), TLBOAffinityPropagation()]
pytestmark = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
B, TRUTH = blobs()
FORMS = {
    "float32 + 1e5": (B + 1e5).astype(np.float32),
    "+ 1e9": B + 1e9,
    "float32 * 1e20": (B * 1e20).astype(np.float32),
    "float32 * 1e-25": (B * 1e-25).astype(np.float32),
    "* 1e307": (B - 10) * 1e307,
    "* 1e-300": B * 1e-300,
    "constant column": np.c_[B, np.full(150, 7.0)],
    "huge constant column": np.c_[B, np.full(150, 1e30)],
    "one column": B[:, :1],
    "int": (B * 100).astype(int),
    "bool": B[:, :1] > [5, 15],
    "float16": B.astype(np.float16),
    "Fortran order": np.asfortranarray(B),
    "list": B.tolist(),
    "pandas": pd.DataFrame(B, columns=["x", "y"]),
    "Polars": pl.DataFrame(B, schema=["x", "y"]),
    "Polars float32": pl.DataFrame(B.astype(np.float32), schema=["x", "y"]),
}
seeds, few_examples = st.integers(0, 2**32 - 1), settings(max_examples=8)


def fitted(model, X, weights=None):
    return clone(model).set_params(random_state=0).fit(X, sample_weight=weights)


@st.composite
def mixtures(draw):
    """Three clusters, on both sides of the size at which summaries take over."""
    d, most = draw(st.sampled_from([1, 2, 5, 20])), draw(st.sampled_from([60, 2000]))
    rng = np.random.default_rng(draw(seeds))
    centres = rng.normal(size=(3, d)) + 20 * np.arange(3)[:, None]
    return blobs(rng.integers(most // 2, most, 3), 1.0, centres, draw(seeds))[0]


@pytest.mark.parametrize("X", FORMS.values(), ids=FORMS)
def test_forms_of_the_same_data(model, X):
    before, model = np.array(X), fitted(model, X)
    assert same_partition(model.labels_, TRUTH)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(np.array(X), before)


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame], ids=["pandas", "Polars"])
@pytest.mark.parametrize("dtype", ["datetime64[D]", "datetime64[us]", "timedelta64[ms]"])
def test_a_column_of_times_is_refused_by_name(model, frame_of, dtype):
    frame = frame_of({"x": B[:, 0], "joined": np.arange(len(B)).astype(dtype)})
    with pytest.raises(ValueError, match="Column 'joined' holds"):
        fitted(model, frame)


def test_a_read_only_memory_map(model, tmp_path):
    X, truth = blobs(1500)
    np.save(tmp_path / "rows.npy", X.astype(np.float32))
    assert same_partition(fitted(model, np.load(tmp_path / "rows.npy", "r")).labels_, truth)


@few_examples
@given(mixtures(), st.floats(1e-6, 1e6), st.floats(-1e4, 1e4))
def test_translation_and_scale_change_nothing(model, X, scale, shift):
    assert same_partition(fitted(model, (X + shift) * scale).labels_, fitted(model, X).labels_)


@few_examples
@given(mixtures(), seeds)
def test_row_order_changes_nothing(model, X, seed):
    order = np.random.default_rng(seed).permutation(len(X))
    assert same_partition(fitted(model, X[order]).labels_, fitted(model, X).labels_[order])


@few_examples
@given(mixtures(), seeds)
def test_whole_weights_act_like_repeats(model, X, seed):
    weights = np.random.default_rng(seed).integers(4, size=len(X))
    weighted, repeated = fitted(model, X, weights), fitted(model, X.repeat(weights, axis=0))
    assert same_partition(weighted.labels_.repeat(weights), repeated.labels_)
    if hasattr(weighted, "history_"):
        assert weighted.history_[-1] == pytest.approx(repeated.history_[-1], rel=1e-4)


@settings(max_examples=2)
@given(seeds)
def test_thread_count_changes_nothing(model, seed):
    X, results = np.random.default_rng(seed).normal(size=(70_000, 3)), []
    model = clone(model).set_params(n_clusters=20)
    for threads in (1, 3):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
            results.append(fitted(model, X).labels_)
    assert_array_equal(*results)


def test_a_pipeline_in_a_grid_search_in_two_processes(model):
    pipeline = make_pipeline(StandardScaler(), clone(model).set_params(random_state=0))
    name, folds = f"{pipeline.steps[-1][0]}__n_clusters", KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(
        pipeline, {name: [2, 3, 6]}, scoring="adjusted_rand_score", cv=folds, n_jobs=2
    )
    assert search.fit(B, TRUTH).best_params_ == {name: 3}
    assert same_partition(pipeline.fit_predict(B), TRUTH)
