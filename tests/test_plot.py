"""The plots show what the model and the data hold."""

import io
import re

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from samples import blobs
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from gpuclust import FLINCA, FruitFlyKMeans, TLBOAffinityPropagation, plot
from gpuclust.plot import means as means_module
from gpuclust.plot.data import Clusters, named_table
from gpuclust.plot.means import Means
from gpuclust.plot.style import number, short_name, text_width

matplotlib.use("agg")
X, TRUTH = blobs()


@pytest.fixture
def ax():
    return Figure().add_subplot()


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_scatter_takes_a_frame_and_opens_a_figure(frame):
    names = ["cost $\\b{ in $", "höhe"]
    ax = plot.scatter(TRUTH, frame(dict(zip(names, X.T, strict=True))))
    assert pyplot.gcf() is ax.figure
    ax.figure.savefig(io.BytesIO(), dpi=20)
    pyplot.close(ax.figure)
    assert [ax.get_xlabel(), ax.get_ylabel()] == names
    dots = ax.collections[0]
    np.testing.assert_array_equal(dots.get_offsets(), X)
    assert len(np.unique(np.column_stack((dots.get_facecolors(), TRUTH)), axis=0)) == 3
    assert texts(ax.texts) == ["0", "1", "2"]


def test_projection_keeps_the_distances_in_a_plane(ax, rng):
    basis = np.linalg.qr(rng.normal(size=(300, 2)))[0]
    drawn = plot.scatter(TRUTH, X @ basis.T + 1000, ax=ax).collections[0].get_offsets()
    np.testing.assert_allclose(pdist(drawn), pdist(X), atol=1e-6)


def test_a_tiny_cluster_is_drawn_whole_and_on_top(ax, rng):
    rows, labels = rng.random((50_000, 2)), np.ones(50_000, int)
    labels[[7, 8, 9]] = 0
    drawn = plot.scatter(labels, rows, max_rows=500, ax=ax).collections[0].get_offsets()
    assert len(drawn) < 600
    np.testing.assert_array_equal(drawn[-3:], rows[7:10])


def test_a_wild_row_does_not_squash_the_rest(ax):
    plot.scatter(np.append(TRUTH, 0), np.vstack((X, [1e9, 0])), ax=ax)
    assert ax.get_xlim()[1] < 30
    assert "1 row far beyond" in ax.get_title("right")


def test_sizes_turn_logarithmic_to_keep_small_clusters_in_view(ax):
    plot.sizes(np.repeat([0, 1], [5000, 1]), ax=ax)
    assert [bar.get_height() for bar in ax.patches] == [5000, 1]
    assert ax.get_yscale() == "log"
    assert ax.get_ylim()[0] < 1


def test_profiles_put_the_telling_column_first(ax, rng):
    frame = pd.DataFrame({"noise": rng.random(150), "flat": 7.0, "price": 100.0 * TRUTH})
    plot.profiles(TRUTH, frame, max_columns=1, ax=ax)
    assert texts(ax.get_yticklabels()) == ["price"]
    assert texts(ax.texts) == ["100", "0", "100", "200"]


@pytest.mark.parametrize("n_clusters", [None, 1, 30])
def test_branches_are_the_clusters_of_a_cut(ax, n_clusters, rng):
    centres = [(0, 0), (6, 0), (40, 0), (40, 7), (90, 90)]
    rows = np.vstack([rng.normal(c, 0.7, (40 + 15 * i, 2)) for i, c in enumerate(centres)])
    model = FLINCA(n_clusters).fit(rows)
    tips = texts(plot.hierarchy(model, max_branches=4, ax=ax).get_yticklabels())
    sizes = [int(re.search(r"(\d+) rows", tip)[1]) for tip in tips]
    assert sorted(sizes, reverse=True) == np.bincount(model.cut(4)).tolist()


def test_convergence_follows_the_history(ax):
    model = FruitFlyKMeans(5, random_state=0).fit(X)
    assert (plot.convergence(model, ax=ax).lines[0].get_ydata() == model.history_).all()


def test_preference_marks_the_best_run(ax):
    model = TLBOAffinityPropagation(random_state=0).fit(X)
    curve, *_, mark = plot.preference(model, ax=ax).lines
    places, scores = curve.get_data()
    assert len(places) == model.search_["converged"].sum()
    assert scores[places == mark.get_xdata()[0]] == scores.max()


def test_bad_input_is_named(ax):
    with pytest.raises(NotFittedError):
        plot.sizes(FLINCA(), ax=ax)
    with pytest.raises(ValueError, match="label from 0 up"):
        plot.sizes([0, -1], ax=ax)
    with pytest.raises(ValueError, match="150 labelled rows"):
        plot.scatter(TRUTH, X[:5], ax=ax)
    with pytest.raises(ValueError, match="1 feature names for 2 columns"):
        plot.profiles(TRUTH, X, feature_names=["a"], ax=ax)
    with pytest.raises(TypeError, match="for FLINCA, not FruitFlyKMeans"):
        plot.hierarchy(FruitFlyKMeans(2).fit(X), ax=ax)
    with pytest.raises(ValueError, match="'day' does not hold numbers"):
        plot.profiles(TRUTH, pd.DataFrame(X).assign(day=pd.Timestamp("2024")), ax=ax)
    for draw in (plot.sizes, plot.hierarchy):
        with pytest.raises(TypeError, match="pipeline's last step"):
            draw(make_pipeline(FLINCA()).fit(X), ax=ax)


def test_nullable_columns_may_have_gaps():
    frame = pd.DataFrame({"n": pd.array([1, None]), "x": [0.5, 2], "ok": pd.array([None, True])})
    np.testing.assert_array_equal(
        named_table(frame, None, 2)[0], [[1, 0.5, np.nan], [np.nan, 2, 1]]
    )


@given(st.lists(st.integers(0, 500), min_size=1, max_size=9).filter(any), st.integers(1, 900))
def test_a_sample_repeats_no_row_and_misses_no_cluster(sizes, size):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = Clusters.of(labels).sample(size, 20)
    assert len(set(rows)) == len(rows) <= 2 * size + len(sizes)
    assert set(labels[rows]) == set(labels)


@given(n=st.integers(1, 80), power=st.integers(-250, 250), seed=st.integers(0, 99))
def test_means_agree_with_pandas_at_any_scale(n, power, seed):
    rng = np.random.default_rng(seed)
    labels, table = rng.integers(0, 4, n), rng.normal(size=(n, 2)) + np.array([0, 1e6])
    table[rng.random(table.shape) < 0.3] = np.nan
    frame, unit, clusters = pd.DataFrame(table), 10.0**power, range(labels.max() + 1)
    means = Means.of(Clusters.of(labels), table * unit)
    for found, expected in [
        (means.inside, frame.groupby(labels).mean().reindex(clusters)),
        (means.spreads, frame.groupby(labels).std(ddof=0).reindex(clusters)),
        (means.outside, [frame[labels != cluster].mean() for cluster in clusters]),
        (means.overall_spread, frame.std(ddof=0)),
    ]:
        np.testing.assert_allclose(found / unit, expected, rtol=0, atol=1e-6)


def test_a_huge_fill_value_leaves_the_other_clusters_their_digits():
    table = np.vstack((X, [[-1e30, 0]] * 3))
    means = Means.of(Clusters.of(np.append(TRUTH, [3, 3, 3])), table)
    np.testing.assert_allclose(means.inside[:3], X.reshape(3, 50, 2).mean(axis=1))
    np.testing.assert_allclose(means.spreads[:3], X.reshape(3, 50, 2).std(axis=1))
    np.testing.assert_allclose(means.outside[3], X.mean(axis=0))


def test_a_wild_value_is_skipped_but_a_heavy_tail_is_not(rng):
    table = np.column_stack((X[:, 0], rng.lognormal(0, 2, 150), np.arange(150) % 50 == 0))
    expected = Means.of(Clusters.of(TRUTH[1:]), table[1:])
    table[0] = 1e6, np.nan, np.nan
    means = Means.of(Clusters.of(TRUTH), table)
    assert means.has_wild.tolist() == [True, False, False]
    np.testing.assert_allclose(means.overall, table[1:].mean(axis=0))
    np.testing.assert_allclose(means.inside, expected.inside)
    np.testing.assert_allclose(means.explained, expected.explained, atol=1e-12)


def test_sampled_means_give_small_clusters_only_their_own_weight(monkeypatch):
    monkeypatch.setattr(means_module, "_MOST_VALUES", 1000)
    labels = np.repeat([0, 1], [99_000, 1000])
    means = Means.of(Clusters.of(labels), labels[:, None] * 100.0)
    assert means.n_rows < 2000
    np.testing.assert_allclose(means.overall, [1])


@given(st.floats(-1e300, 1e300), st.floats(1e-6, 1e6))
def test_numbers_are_short_and_right_to_a_tenth_of_the_spread(value, spread):
    text = number(value, spread)
    read = float(text.replace(",", "").replace("\N{MINUS SIGN}", "-"))
    assert len(text) < 24
    assert abs(read - value) <= max(spread / 10, abs(value) * 1e-13)


@given(st.text(max_size=200))
def test_short_names_fit_one_line(name):
    short = short_name(name)
    assert text_width(short) <= 30
    assert len(short.splitlines()) <= 1
