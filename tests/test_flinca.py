"""What FLINCA finds, and its parameters and results."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import ari, blobs, same_partition, wide_blobs
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import FLINCA

VARIANTS = ["default", "paper"]


def grid(side, spacing):
    return spacing * np.indices((side, side)).reshape(2, -1).T


@pytest.mark.parametrize(
    ("data", "least_ari"),
    [
        pytest.param(make_moons(1000, noise=0.08, random_state=0), 0.99, id="moons"),
        pytest.param(make_circles(1000, noise=0.05, factor=0.5, random_state=0), 0.99, id="rings"),
        pytest.param(blobs(300, 1.0, grid(4, 4.5)), 0.88, id="touching"),
        pytest.param(blobs(100, 1.0, grid(25, 7)), 0.98, id="many"),
        pytest.param(blobs(60_000, 1.0, grid(2, 3.5)), 0.75, id="large and overlapping"),
        pytest.param(blobs(5, 0.5), 1.0, id="tiny"),
        pytest.param(wide_blobs(), 1.0, id="wide"),
    ],
)
def test_finds_the_clusters_and_their_count(data, least_ari):
    X, truth = data
    model = FLINCA().fit(X)
    assert model.n_clusters_ == truth.max() + 1
    assert ari(truth, model.labels_) >= least_ari


def test_real_data_in_many_dimensions():
    X, truth = load_digits(return_X_y=True)
    assert ari(truth, FLINCA().fit_predict(X)) > 0.7


def test_one_far_group_does_not_merge_the_rest():
    X, truth = blobs(300, 1.0, [*grid(4, 4.5), (1000, 1000)])
    assert ari(truth, FLINCA().fit_predict(X)) > 0.88


def test_a_small_far_group_is_a_cluster():
    X, truth = blobs([50_000, 10], 1.0, [(0, 0), (500, 500)])
    assert same_partition(FLINCA().fit_predict(X), truth)


def test_approximate_search_finds_the_same_clusters(rng):
    X, truth = blobs(4000, 1.0, rng.normal(0, 2, (6, 24)))
    model = FLINCA(neighbors="approximate", random_state=0).fit(X)
    assert ari(truth, model.labels_) > 0.999
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("variant", VARIANTS)
def test_results_agree_with_one_another(variant):
    X, _ = blobs([200, 400, 300], 1.5)
    model = FLINCA(variant=variant).fit(X)
    labels, brightness, guides = model.labels_, model.brightness_, model.guides_
    sizes = np.bincount(labels)
    assert len(sizes) == model.n_clusters_
    assert (np.diff(sizes) <= 0).all()
    for cluster, leader in enumerate(model.leaders_):
        assert labels[leader] == cluster
        assert brightness[leader] == brightness[labels == cluster].max()
    follows = guides != np.arange(len(X))
    assert follows.mean() > 0.8
    assert (brightness[guides] > brightness)[follows].all()
    assert 1.7 < model.intrinsic_dim_ < 2.3
    assert model.backend_ == "numpy"
    assert_array_equal(model.predict(X), labels)
    assert_array_equal(model.cut(model.n_clusters_), labels)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), labels)


def test_intrinsic_dimension_of_a_sheet(rng):
    X = rng.random((3000, 3)) @ rng.normal(size=(3, 40))
    assert FLINCA().fit(X).intrinsic_dim_ == pytest.approx(3, abs=0.3)


def test_memberships_are_shared_between_touching_clusters(rng):
    X, _ = blobs(500, 1.0, [(0, 0), (4.5, 0)])
    model = FLINCA().fit(X)
    queries = np.vstack((X, rng.uniform(-5, 10, (500, 2))))
    memberships = model.predict_proba(queries)
    assert_allclose(memberships.sum(axis=1), 1)
    assert_array_equal(memberships.argmax(axis=1), model.predict(queries))
    border = np.abs(queries[:, 0] - 2.25) < 0.15
    assert memberships[border].max(axis=1).mean() < 0.8
    assert memberships[queries[:, 0] < 0].max(axis=1).min() > 0.99


def test_outliers_score_highest():
    X, _ = blobs(200)
    model = FLINCA().fit(np.vstack((X, [(5, 5), (-9, 4), (30, 30)])))
    scores = model.outlier_scores_
    assert model.n_clusters_ == 3
    assert scores[-3:].min() > max(scores[:-3].max(), 0.9)
    assert_array_equal(scores[model.leaders_], 0)
    assert scores.max() < 1


@pytest.mark.parametrize("variant", VARIANTS)
def test_cuts_are_nested_and_have_the_count_asked_for(variant):
    X, _ = blobs(40, 1.0, grid(3, 6))
    model = FLINCA(variant=variant).fit(X)
    counts = [*range(1, 30), 100, len(X)]
    cuts = [model.cut(count) for count in counts]
    assert [len(np.unique(cut)) for cut in cuts] == counts
    for coarse, fine in pairwise(cuts):
        assert same_partition(fine, fine * len(X) + coarse)
    assert_array_equal(FLINCA(4, variant=variant).fit_predict(X), model.cut(4))


def test_coarser_cuts_join_the_nearest_clusters_first():
    X, truth = blobs(100, 0.5, [(0, 0), (10, 0), (100, 0), (110, 0), (1000, 0)])
    model = FLINCA().fit(X)
    assert same_partition(model.cut(3), truth // 2)
    assert same_partition(model.cut(2), truth == 4)


@pytest.mark.parametrize(("least", "count"), [(10, 3), (15, 3), (16, 2), (100, 2), (116, 1)])
def test_min_cluster_size(least, count):
    X, _ = blobs([20_000, 100, 15], 0.5, [(0, 0), (50, 0), (60, 0)])
    model = FLINCA(min_cluster_size=least).fit(X)
    assert model.n_clusters_ == count


def test_min_cluster_size_counts_weight():
    X, truth = blobs()
    model = FLINCA(min_cluster_size=100).fit(X, sample_weight=np.where(truth == 2, 1, 2))
    assert same_partition(model.labels_, truth > 0)


def test_higher_significance_gives_fewer_clusters():
    X, _ = blobs(200, 1.0, [(0, 0), (4, 0), (10, 0)])
    assert [FLINCA(significance=s).fit(X).n_clusters_ for s in (3, 6, 50)] == [3, 2, 1]


def test_max_neighbors_caps_the_neighbourhoods():
    assert FLINCA(max_neighbors=50).fit(blobs(300)[0]).n_neighbors_.max() == 49


def test_verbose_shows_bars_and_the_default_is_silent(capsys):
    X, _ = blobs()
    FLINCA(verbose=True).fit(X)
    assert "Neighbours: 100%" in capsys.readouterr().err
    FLINCA().fit(X)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "parameter",
    [
        {"n_clusters": 0},
        {"n_clusters": 2.5},
        {"min_cluster_size": "big"},
        {"significance": float("nan")},
        {"max_neighbors": 6},
        {"neighbors": "tree"},
        {"metric": "manhattan"},
        {"variant": None},
        {"backend": "gpu"},
        {"threshold": 0},
        {"omega": -1},
        {"frequency_gap": -1},
    ],
    ids=str,
)
def test_bad_parameters_are_named(parameter):
    with pytest.raises(ValueError, match=f"^{next(iter(parameter))} must be"):
        FLINCA(**parameter).fit(blobs()[0])


def test_cut_needs_a_fit():
    with pytest.raises(NotFittedError):
        FLINCA().cut(2)


@parametrize_with_checks([FLINCA()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_touching_blobs_stay_apart_beside_a_far_cluster():
    centres = [(0, 0, 0, 0), (4, 0, 0, 0), (0, 60, 0, 0)]
    draws = [blobs(150, 1.0, centres, seed)[0] for seed in range(30)]
    assert sum(FLINCA().fit(X).n_clusters_ == 3 for X in draws) >= 28
