"""What affinity propagation finds, its parameters, and hard inputs."""

import multiprocessing
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from samples import ari, blobs, same_partition, wide_blobs
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.cluster import AffinityPropagation
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import silhouette_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import TLBOAffinityPropagation

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

B, TRUTH = blobs()
SIMILARITIES = -cdist(B, B, "sqeuclidean")


def fit(X, sample_weight=None, **parameters):
    return TLBOAffinityPropagation(**{"random_state": 0, **parameters}).fit(X, None, sample_weight)


def assert_finds(X, truth, **parameters):
    model = fit(X, **parameters)
    assert same_partition(model.labels_, truth)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.cluster_centers_, np.asarray(X)[model.cluster_centers_indices_])
    assert_array_equal(model.labels_[model.cluster_centers_indices_], range(model.n_clusters_))
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def grid(side):
    return 12 * np.indices((side, side)).reshape(2, -1).T


@pytest.mark.parametrize(
    "data",
    [
        pytest.param((B, TRUTH), id="blobs"),
        pytest.param(blobs(2000, 1.0, grid(5)), id="summarised"),
        pytest.param(
            blobs([5000, 5000, 60, 60], 1.0, [(0, 0), (12, 0), (90, 0), (90, 30)]), id="unequal"
        ),
        pytest.param(wide_blobs(), id="wide"),
        pytest.param((B.repeat(8, axis=0), TRUTH.repeat(8)), id="repeated"),
        pytest.param((blobs(300, 1.0)[0].round(), blobs(300)[1]), id="rounded"),
        pytest.param(
            (np.repeat([(0, 0), (5, 5), (9, 0)], 20, 0), np.arange(60) // 20), id="3 points"
        ),
        pytest.param((np.ones((30, 2)), np.zeros(30)), id="equal rows"),
    ],
)
def test_finds_the_clusters_and_their_count(data):
    assert_finds(*data)


def test_landmarks_grow_with_the_clusters():
    X, truth = blobs(30, 1.0, grid(10))
    model = fit(X)
    assert model.n_landmarks_ == 1000
    assert same_partition(model.labels_, truth)


def test_landmarks_grow_while_clusters_are_still_being_told_apart():
    # In many dimensions even the true clusters have a low silhouette.
    X, truth = blobs(40, 1.0, np.random.default_rng(0).normal(0, 1.6, (120, 32)))
    model = fit(X)
    assert (model.n_landmarks_, model.n_clusters_) == (1108, 120)
    assert ari(truth, model.labels_) > 0.99


def test_landmarks_do_not_grow_for_tiles_of_a_curve():
    turns = np.random.default_rng(0).uniform(0, 40, (3000, 1))
    model = fit(turns * np.c_[np.cos(turns), np.sin(turns)])
    assert 8 * model.n_clusters_ > model.n_landmarks_ == 500


@pytest.mark.parametrize("size", [50, 400])
def test_tight_clusters_far_apart(size):
    X, truth = blobs(size)
    assert_finds(np.vstack((X, X + 1e5)).astype(np.float32), np.r_[truth, truth + 3], n_clusters=6)


@pytest.mark.parametrize(("fitted", "asked"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_predict_in_the_other_precision(fitted, asked):
    model = fit(B.astype(fitted))
    assert_array_equal(model.predict(B.astype(asked)), model.labels_)


@pytest.mark.parametrize("variant", ["default", "paper"])
@pytest.mark.parametrize("n", [1, 2, 3])
def test_one_two_or_three_rows(n, variant):
    model = fit(B[:n], variant=variant)
    assert_array_equal(np.unique(model.labels_), range(model.n_clusters_))
    assert fit(B[:n], n_clusters=n).n_clusters_ == n


def test_cosine_ignores_length(rng):
    X, truth = wide_blobs()
    assert_finds(X * rng.lognormal(0, 3, (len(X), 1)), truth, metric="cosine")


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_fixed_preference_gives_scikit_learns_exemplars(rng, metric, per_row):
    X, _ = blobs(150, 3.0)
    if metric == "precomputed":
        X = -cdist(X, X) * rng.uniform(1, 1.5, (450, 450))  # asymmetric
    shared = {"preference": -rng.uniform(40, 80, 450) if per_row else -60, "damping": 0.9}
    theirs = AffinityPropagation(
        affinity=metric, convergence_iter=30, random_state=0, **shared
    ).fit(X)
    ours = fit(X, metric=metric, n_landmarks=None, **shared)
    assert sorted(ours.cluster_centers_indices_) == list(theirs.cluster_centers_indices_)
    assert same_partition(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == pytest.approx(theirs.n_iter_, abs=2)


@pytest.mark.parametrize(
    "similarities",
    [SIMILARITIES, np.exp(SIMILARITIES / 50), SIMILARITIES + 1e9, -np.sqrt(-SIMILARITIES)],
    ids=["squared", "kernel", "shifted", "distances"],
)
def test_precomputed_similarities_are_searched_too(similarities):
    model = fit(similarities, metric="precomputed")
    assert same_partition(model.labels_, TRUTH)
    assert_array_equal(model.predict(similarities[:70]), model.labels_[:70])
    again = fit(similarities, metric="precomputed", preference=model.preference_)
    assert same_partition(again.labels_, TRUTH)


@pytest.mark.parametrize("n_clusters", [1, 2, 3, 4, 17, 149, 150])
def test_a_wanted_count_is_met(n_clusters):
    model = fit(B, n_clusters=n_clusters)
    assert len(np.unique(model.labels_)) == model.n_clusters_ == n_clusters


def test_fill_values_do_not_drown_a_fixed_preference():
    X = np.r_[B, np.c_[np.full(60, 1e9), B[:60, 1]]]
    assert same_partition(fit(X, preference=-40).labels_, np.r_[TRUTH, TRUTH[:60] + 3])
    never = np.where(SIMILARITIES < -50, -1e300, SIMILARITIES)
    assert same_partition(fit(never, metric="precomputed", preference=-40).labels_, TRUTH)


def test_one_huge_similarity_does_not_steer_the_search():
    similarities = SIMILARITIES.copy()
    similarities[0, 1] = 1e9
    assert same_partition(fit(similarities, metric="precomputed").labels_, TRUTH)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("weight", [1e3, 1e5])
def test_one_heavy_row_does_not_shatter_the_rest(seed, weight):
    assert same_partition(fit(blobs(seed=seed)[0], np.r_[weight, np.ones(149)]).labels_, TRUTH)


def far_rows(kind, X, rng):
    n, d = X.shape
    return {
        "one row, repeated": np.full((50 * n, d), -9999),
        "scattered outliers": rng.normal(0, 1000, (30, d)),
        "outliers on one side": rng.normal(3000, 300, (30, d)),
        "fill values": np.c_[np.full(n // 10, -999), X[::10, 1:]],
    }[kind]


@pytest.mark.parametrize(
    "kind", ["one row, repeated", "scattered outliers", "outliers on one side", "fill values"]
)
@pytest.mark.parametrize(
    "data",
    [(B, TRUTH), wide_blobs(), blobs(300, 1.0, [(0,), (30,)])],
    ids=["blobs", "wide", "line"],
)
def test_far_rows_do_not_hide_the_clusters(rng, data, kind):
    X, truth = data
    assert same_partition(fit(np.r_[X, far_rows(kind, X, rng)]).labels_[: len(X)], truth)


def test_a_far_group_is_no_reason_to_tile_one_blob():
    assert_finds(*blobs([400, 40], 1.0, [(0, 0), (999, 0)]))


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_do_not_hide_the_clusters(seed):
    rng, truth = np.random.default_rng(seed), np.arange(480) % 4
    tails = rng.normal(size=(480, 10)) / np.sqrt(rng.gamma(0.75, 1 / 0.75, (480, 1)))
    assert ari(fit(15 * np.eye(10)[truth] + tails).labels_, truth) > 0.8


def test_a_far_row_does_not_end_a_run_before_the_others_have_exemplars():
    X, truth = blobs(300, 1.0, [(0,), (30,)])
    model = fit(np.r_[X, [[-999]]], preference=-1000)
    assert same_partition(model.labels_, np.r_[truth, 2])


def test_a_failed_refit_leaves_no_model():
    model = fit(B, n_clusters=3)
    with pytest.raises(ValueError, match="distinct rows"):
        model.fit(np.c_[B, B][:2])
    with pytest.raises(NotFittedError):
        model.predict(np.c_[B, B])


def test_the_search_curve_holds_the_choice():
    model = fit(7 * B, np.full(150, 3))
    runs = model.search_[model.search_["converged"]]
    best = runs[runs["score"] == runs["score"].max()]
    assert model.preference_ in best["preference"]
    assert set(best["n_clusters"]) == {3}
    coarsest = runs[runs["n_clusters"].argmin()]
    again = fit(7 * B, np.full(150, 3), preference=coarsest["preference"])
    assert again.n_clusters_ == coarsest["n_clusters"]


def test_criteria():
    X, truth = blobs(100, 0.5, [(0, 0), (0, 8), (40, 0), (40, 8)])
    assert_finds(X, truth)
    far = X + np.c_[truth // 2 * 400, np.zeros(400)]
    assert_finds(far, truth)
    assert_finds(far, truth // 2, criterion="silhouette")
    assert_finds(far, truth // 2, criterion=silhouette_score)
    assert_finds(far, truth, criterion="calinski_harabasz")
    assert fit(X, criterion=lambda _, labels: -abs(labels.max() + 1 - 9)).n_clusters_ == 9


def test_the_paper_variant_runs_to_its_upper_bound():
    X, _ = blobs(40, 3.0)
    model, median = (
        fit(X, variant="paper"),
        np.median(-cdist(X, X, "sqeuclidean")[~np.eye(120, dtype=bool)]),
    )
    assert model.search_["preference"].max() == pytest.approx(median / 2, rel=1e-5)
    assert model.n_clusters_ == model.search_["n_clusters"][model.search_["converged"]].max()


def test_rows_of_weight_zero_are_never_exemplars():
    X = np.vstack((B[:5] + 100, B))
    model = fit(X, np.r_[np.zeros(5), np.ones(150)])
    assert_array_equal(model.cluster_centers_, fit(B).cluster_centers_)


def test_the_copy_with_the_highest_preference_is_the_exemplar():
    preference = np.where(np.isin(np.arange(300), [160, 210, 260]), -1.0, -1000.0)
    model = fit(np.vstack((B, B)), preference=preference)
    assert sorted(model.cluster_centers_indices_) == [160, 210, 260]


@pytest.mark.parametrize("parameters", [{}, {"preference": -50}, {"n_clusters": 3}], ids=str)
def test_no_convergence_is_never_silent(parameters):
    with pytest.warns(ConvergenceWarning):
        model = fit(B, max_iter=5, **parameters)
    assert not model.converged_
    assert not model.search_["converged"].any()
    assert model.labels_.min() == 0


def test_an_unconverged_run_is_never_chosen():
    sweeps = int(np.median(fit(B, criterion="sse").search_["n_iter"]))
    model = fit(B, max_iter=sweeps, criterion="sse")
    runs = model.search_
    assert not runs["converged"].all()
    assert runs["converged"][runs["preference"] == model.preference_].all()


def test_counts_past_the_range_of_float32():
    model = fit([[0.0], [1.0], [2.0]], [2**24, 1, 2**24 + 1], n_clusters=1)
    assert model.cluster_centers_.tolist() == [[1.0]]


def test_rows_times_exemplars_beyond_32_bits():
    centres = 10 * np.indices((40, 25), np.float32).reshape(2, -1).T
    model = fit(centres, preference=-1)
    labels = model.predict(np.tile(centres + 1, (2200, 1)))
    assert model.n_clusters_ == 1000
    assert_array_equal(labels[-1000:], model.labels_)


def test_a_job_too_large_is_refused_before_allocating(rng):
    X = rng.normal(size=(1_000_000, 2))
    with pytest.raises(MemoryError, match=r"1,000,000 rows needs 11,175.9 GiB.*n_landmarks"):
        fit(X, n_landmarks=None)


def test_a_run_takes_at_most_13_bytes_a_pair():
    X, _ = blobs(700, 2.0)
    fit(B, preference=-500)
    tracemalloc.start()
    fit(X, preference=-500, n_landmarks=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 12 < peak / len(X) ** 2 <= 13


def test_thread_count_changes_nothing(monkeypatch):
    X, _ = blobs(500, 4.0)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(fit(X, preference=-30))
    assert results[0].n_iter_ == results[1].n_iter_
    assert_array_equal(results[0].cluster_centers_indices_, results[1].cluster_centers_indices_)


def exemplars_of(X):
    return fit(X, preference=-30).cluster_centers_indices_.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_in_a_forked_child_and_in_threads():
    X, _ = blobs(400, 4.0)
    expected = exemplars_of(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(exemplars_of, (X,)).get(timeout=120) == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(exemplars_of, [X] * 3)) == [expected] * 3


def test_verbose_shows_progress(capsys):
    fit(B, verbose=True)
    assert "sweep" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("X", "parameters", "message"),
    [
        (B, {"damping": 1.0}, "damping must be"),
        (B, {"preference": [1, 2]}, "one per row"),
        (B, {"preference": np.nan}, "preference contains NaN"),
        (B, {"preference": "median"}, "preference must be"),
        (B, {"preference": -1, "n_clusters": 2}, "not both"),
        (B, {"criterion": lambda *_: np.nan}, "criterion returned NaN"),
        (B, {"criterion": "gap"}, "criterion must be"),
        (B, {"n_clusters": 9, "n_landmarks": 5}, "n_landmarks must be"),
        (B, {"preference": np.zeros(150), "n_landmarks": 50}, "Landmarks need"),
        (B, {"metric": "precomputed"}, "must be square"),
        (B[:3].repeat(5, axis=0), {"n_clusters": 4}, "3 distinct rows"),
        (np.r_[B, [(0, np.nan)]], {}, "row 150, column 1"),
        (np.r_[B, [(0, 0)]], {"metric": "cosine"}, "Row 150 is all zeros"),
        (np.r_[B, [(np.inf, 0)]], {}, "infinity in row 150, column 0"),
        (B[:2], {"n_clusters": 3}, "2 distinct rows"),
        (B[:0], {}, "0 sample"),
        (B[:, 0], {}, "1D array"),
        (csr_array(B), {}, "Sparse data"),
    ],
)
def test_bad_input_is_named(X, parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(X, **parameters)


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.integers(2, 700))
def test_order_and_copies_change_nothing(seed, n):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(n, 3)).round(1), rng.integers(1, 4, n)
    order = rng.permutation(weights.sum())
    weighted, repeated = fit(X, weights), fit(X.repeat(weights, axis=0)[order])
    assert ari(weighted.labels_.repeat(weights)[order], repeated.labels_) == 1


@parametrize_with_checks([TLBOAffinityPropagation()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
