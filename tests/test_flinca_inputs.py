"""Inputs that break other clustering libraries."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import ari, blobs, same_partition, wide_blobs
from scipy.sparse import csr_array

from gpuclust import FLINCA

B, TRUTH = blobs()
SEEDS = range(5)


def assert_finds(X, truth, **parameters):
    model = FLINCA(**parameters).fit(X)
    assert same_partition(model.labels_, truth)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("copies", [2, 8, 500])
def test_repeated_rows(copies):
    assert_finds(B.repeat(copies, axis=0), TRUTH.repeat(copies))


def test_the_paper_variant_takes_repeated_rows():
    once = FLINCA(variant="paper").fit_predict(B)
    assert_finds(B.repeat(8, axis=0), once.repeat(8), variant="paper")


def test_one_row_repeated_far_more_than_the_rest():
    X = np.vstack((B, np.tile((40, -7), (100_000, 1))))
    assert_finds(X, np.r_[TRUTH, np.full(100_000, 3)])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("size", "sd"), [(300, 1), (300, 0.3), (300, 0.2), (30, 1), (20_000, 1)])
def test_values_rounded_to_integers(size, sd, seed):
    X, truth = blobs(size, sd, seed=seed)
    assert_finds(X.round(), truth)


@pytest.mark.parametrize("steps", [(1, 1e-9), (1, 0.05), (0.7, 0.1)])
def test_columns_rounded_to_different_steps(steps):
    X, truth = blobs(3000, 1.0)
    assert_finds((X / steps).round() * steps, truth)


@pytest.mark.parametrize(("levels", "step"), [(3, 1), (6, 100)])
def test_a_column_of_categories_still_separates(rng, levels, step):
    category = rng.integers(levels, size=1500)
    assert_finds(np.c_[step * category, rng.normal(size=1500)], category)


@pytest.mark.parametrize(
    "points", [[(0, 0), (5, 5), (9, 0)], [(0,), (1,)], [(0, 0), (7, 1), (3, 9), (12, 8), (20, 3)]]
)
def test_a_few_points_many_times_each(points):
    assert_finds(np.repeat(points, 20, axis=0), np.arange(len(points)).repeat(20))


def test_a_few_stray_rows_among_the_repeats():
    X = np.vstack((np.repeat([(0, 0), (5, 5), (9, 0)], 1000, axis=0), [(1, 1), (7, 1), (6, 6)]))
    assert_finds(X, np.r_[np.arange(3).repeat(1000), 0, 2, 1])


def test_a_histogram_is_cut_at_its_valley(rng):
    truth = rng.integers(2, size=20_000)
    model = FLINCA().fit(rng.normal(5 * truth)[:, None].round())
    assert model.n_clusters_ == 2
    assert ari(truth, model.labels_) > 0.95


@pytest.mark.parametrize("n", [2000, 100_000])
def test_chance_gaps_do_not_cut_a_line(rng, n):
    for column in (rng.normal(size=n), rng.random(n)):
        assert FLINCA().fit(np.c_[column, 2 * column]).n_clusters_ == 1
    assert FLINCA().fit(blobs(n // 2, 1.0, [(0,), (5,)])[0]).n_clusters_ == 2


def test_a_rounded_column_on_its_own(rng):
    values = rng.normal(size=(2000, 1)).round()
    assert FLINCA().fit(values).n_clusters_ == 1
    assert_finds(np.vstack((values, values + 20)), np.arange(4000) // 2000)


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_row_order_on_a_lattice(rng, variant):
    X = rng.integers(30, size=(400, 2))
    labels = FLINCA(6, variant=variant).fit_predict(X)
    found = FLINCA(variant=variant).fit_predict(X)
    for _ in SEEDS:
        order = rng.permutation(400)
        model = FLINCA(variant=variant).fit(X[order])
        assert_array_equal(model.labels_, found[order])
        assert_array_equal(model.cut(6), labels[order])


@pytest.mark.parametrize("shape", [(500, 2), (3000, 2), (20_000, 2), (2000, 5), (1000, 50)])
@pytest.mark.parametrize(("kind", "allowed"), [("normal", 0), ("uniform", 2)])
def test_no_structure_is_one_cluster(kind, allowed, shape):
    # A split is a statistical test, so chance passes it now and then.
    draws = (getattr(np.random.default_rng(seed), kind)(size=shape) for seed in range(20))
    assert sum(FLINCA().fit(X).n_clusters_ > 1 for X in draws) <= allowed


@pytest.mark.parametrize("variant", ["default", "paper"])
@pytest.mark.parametrize("X", [np.ones((30, 2)), B[:1], B[:2], B[:3]], ids=["equal", "1", "2", "3"])
def test_too_little_data_still_gives_results(X, variant):
    model = FLINCA(variant=variant).fit(X)
    # The published steps leave each of two equally bright rows a leader.
    assert model.n_clusters_ == (2 if (variant, len(X)) == ("paper", 2) else 1)
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert np.isfinite([model.brightness_, model.outlier_scores_]).all()


def test_booleans(rng):
    X = (rng.random((3, 60)) < 0.5)[TRUTH] ^ (rng.random((150, 60)) < 0.08)
    assert_finds(X, TRUTH)


@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize(("offset", "dtype"), [(1e5, np.float32), (1e9, np.float64)])
@pytest.mark.parametrize("n_clusters", [None, 6])
def test_tight_clusters_far_apart(n_clusters, offset, dtype, width):
    wide = np.tile(B, width // 2)
    X = np.vstack((wide, wide + offset)).astype(dtype)
    assert_finds(X, np.r_[TRUTH, TRUTH + 3], n_clusters=n_clusters)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fill_value_among_the_rows(dtype):
    model = FLINCA().fit(np.vstack((B, [(9.97e36, 0)])).astype(dtype))
    assert same_partition(model.labels_[:-1], TRUTH)
    assert model.outlier_scores_.argmax() == 150


@pytest.mark.parametrize(("fitted", "asked"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_predict_in_the_other_precision(fitted, asked):
    model = FLINCA().fit(B.astype(fitted))
    assert_array_equal(model.predict(B.astype(asked)), model.labels_)


def test_counts_past_the_range_of_float32():
    X = np.full((2**24 + 2_000_000, 1), 3, np.float32)
    X[:1000] = 1
    assert np.bincount(FLINCA().fit_predict(X)).tolist() == [len(X) - 1000, 1000]


def test_rows_of_weight_zero_have_no_say():
    X = np.vstack((np.full((5, 2), 100) + B[:5], B))
    model, without = (
        FLINCA().fit(X, sample_weight=np.r_[np.zeros(5), np.ones(150)]),
        FLINCA().fit(B),
    )
    assert_array_equal(model.labels_[5:], without.labels_)
    assert_array_equal(model.leaders_, without.leaders_ + 5)
    assert_array_equal(model.labels_[:5], model.labels_[-1])


def test_weights_make_the_density():
    X = np.indices((60, 30)).reshape(2, -1).T
    weights = sum(np.exp(-((X - centre) ** 2).sum(axis=1) / 72) for centre in [(15, 15), (44, 15)])
    assert ari(X[:, 0] < 30, FLINCA().fit_predict(X, sample_weight=weights)) > 0.9


def test_a_light_cluster_beside_heavy_ones():
    assert same_partition(FLINCA().fit_predict(B, sample_weight=np.where(TRUTH, 200, 1)), TRUTH)


def test_weights_that_vary_at_random_make_no_peaks(rng):
    X = rng.normal(size=(20_000, 2))
    for weights in (rng.zipf(2, len(X)), rng.lognormal(0, 2, len(X))):
        assert FLINCA().fit(X, sample_weight=weights).n_clusters_ == 1


def test_extreme_weights():
    weights = np.where(np.arange(150) % 3, 1e-300, 1e300)
    assert same_partition(FLINCA().fit_predict(B, sample_weight=weights), TRUTH)


def test_cosine_ignores_length(rng):
    X, truth = wide_blobs()
    assert_finds(X * rng.lognormal(0, 3, (len(X), 1)), truth, metric="cosine")


def test_cosine_names_a_zero_row():
    X, _ = wide_blobs()
    X[17] = 0
    with pytest.raises(ValueError, match="Row 17 is all zeros"):
        FLINCA(metric="cosine").fit(X)


def with_cell(value):
    X = B.copy()
    X[7, 1] = value
    return X


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (with_cell(np.nan), ValueError, "NaN in row 7, column 1"),
        (with_cell(-np.inf), ValueError, "infinity in row 7, column 1"),
        (pd.DataFrame(with_cell(np.nan), columns=["x", "y"]), ValueError, "row 7, column 'y'"),
        (np.ma.masked_equal(with_cell(-999), -999), ValueError, "row 7, column 1"),
        (B[:0], ValueError, "0 sample"),
        (B[:, 0], ValueError, "1D array"),
        (csr_array(B), TypeError, "Sparse data"),
    ],
)
def test_bad_rows_are_named(X, error, message):
    with pytest.raises(error, match=message):
        FLINCA().fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(3), "shape"),
        (np.zeros(150), "zero in every row"),
        (7.0 - np.arange(150), "row 8"),
        (1e308, "adds up"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        FLINCA().fit(B, sample_weight=weights)


def test_more_clusters_than_distinct_rows():
    with pytest.raises(ValueError, match="n_clusters=4 is more than the 3 distinct rows"):
        FLINCA(4).fit(B[:3].repeat(20, axis=0))


def test_millions_of_rows_in_a_thousand_clusters():
    X, truth = blobs(2200, 1.0, 20 * np.indices((40, 25)).reshape(2, -1).T)
    assert same_partition(FLINCA(1000).fit_predict(X)[::-97], truth[::-97])


@pytest.mark.parametrize("far", [1e3, 1e18])
def test_an_outlier_does_not_close_a_gap(far):
    for seed in range(12):
        X, _ = blobs(400, 1.0, [(0, 0), (5, 0), (5, 9)], seed)
        clean, spoilt = FLINCA().fit(X), FLINCA().fit(np.vstack((X, [[-far, 0]])))
        assert spoilt.n_clusters_ == clean.n_clusters_ == 3
