"""The parts of affinity propagation, against dense references and hand-computed values."""

from itertools import combinations

import numpy as np
import pytest
from samples import blobs
from scipy.spatial.distance import cdist
from sklearn.metrics import calinski_harabasz_score

from gpuclust.affinity import criteria, preferences
from gpuclust.affinity.matrix import build_matrix
from gpuclust.affinity.preferences import Gains
from gpuclust.affinity.propagation import Schedule, _Watch, propagate
from gpuclust.affinity.rating import Rating, clarity, standings
from gpuclust.affinity.reductions import Builtin
from gpuclust.affinity.spaces import Points, Similarities
from gpuclust.swarm.tlbo import teach_and_learn
from gpuclust_backends import HOST
from gpuclust_backends.agreement import CHECKS
from gpuclust_backends.protocol import no_progress


def matrix_of(backend, costs):
    return build_matrix(
        backend, lambda rows: backend.to_device(costs[rows]), np.ones(len(costs)), ""
    )


def square_costs(X):
    return cdist(X, X, "sqeuclidean")


@pytest.mark.parametrize("n", [2, 1100])
def test_sweeps_match_the_dense_updates(backend, n):
    CHECKS["affinity sweep"](backend, np.float32, n)


def test_batches_change_nothing(backend, rng, monkeypatch):
    matrix = matrix_of(backend, square_costs(blobs(20, 2.0)[0]))
    table = -np.geomspace(5, 5000, 5)[:, None] * np.ones(60)
    arguments = (backend, matrix, table, rng.random(60), Schedule(0.9, True, 500, 30), no_progress)
    together = propagate(*arguments)
    monkeypatch.setattr(backend, "free_memory", lambda: 6 * matrix.nbytes)
    for batched, whole in zip(propagate(*arguments), together, strict=True):
        assert batched.exemplars.tolist() == whole.exemplars.tolist()
        assert batched.sweeps == whole.sweeps
    assert len({run.sweeps for run in together}) > 1


def test_dwelling_with_every_point_an_exemplar_is_not_convergence(rng):
    matrix = matrix_of(HOST, square_costs(blobs(100, 2.0)[0]))
    table = -np.geomspace(1e4, 1e6, 8)[:, None] * np.ones(300)
    runs = propagate(
        HOST, matrix, table, rng.random(300), Schedule(0.7, False, 300, 5), no_progress
    )
    assert all(len(run.exemplars) < 150 for run in runs if run.converged)


@pytest.mark.parametrize(("raises", "expected"), [(True, [0.5, 0.55, 0.95]), (False, [0.5] * 3)])
def test_damping_rises_while_the_count_oscillates(raises, expected):
    watch, seen = _Watch(Schedule(0.5, raises, 5000, 50)), []
    for sweep in range(1, 1001):
        watch.record(np.array([True, sweep % 2 == 0]))
        seen.append(watch.damping)
    # Two thirds of 40 sweeps is 27.
    assert [seen[25], seen[26], seen[-1]] == pytest.approx(expected)


def test_damping_rises_in_slow_swings_between_all_and_none():
    watch = _Watch(Schedule(0.5, True, 5000, 50))
    for sweep in range(100):
        watch.record(np.full(2, sweep % 10 < 8))
    assert watch.damping == pytest.approx(0.55)


@pytest.mark.parametrize("d", [1, 2, 50])
def test_clarity_tells_clusters_from_tiles(rng, d):
    def clarity_of(X):
        space = Points(Builtin(HOST), X, np.ones(400), 400)
        return clarity(space.partition(space.places(np.arange(400))[[0, -1]]))

    X = rng.normal(size=(400, d))
    assert clarity_of(X[np.argsort(X[:, 0])]) == 0
    X[100:, 0] += 20
    assert clarity_of(X) == pytest.approx(0.25**0.5 + 0.75**0.5)


def test_only_far_groups_give_way_to_clearer_clusters():
    finer, failed = Rating(1.0, 5, 2.0), Rating()
    far, near = Rating(4.0, 2, 1.3, are_far=True), Rating(3.0, 3, 1.3)
    assert standings([far, near, finer, failed]).tolist() == [-np.inf, -np.inf, 1, -np.inf]
    assert standings([near, finer]).tolist() == [3, 1]


def test_published_range_by_hand(backend):
    # One exemplar costs 4 + 1 + 0 + 64 = 69 at best.
    # Two cost 1 + 0 + 1 + 0 = 2. The six squared distances have the median (4 + 64) / 2.
    matrix = matrix_of(backend, square_costs([[0], [1], [2], [10]]))
    assert preferences.published_range(Gains(backend, matrix)) == (-67, -17)


@pytest.mark.parametrize("work", [1 << 27, 0], ids=["every start", "few starts"])
def test_published_range_finds_the_best_pair(backend, monkeypatch, work):
    monkeypatch.setattr(preferences, "_PAIR_SEARCH_WORK", work)
    costs = square_costs(blobs(20, 2.0, [(0, 0), (15, 3)])[0])
    pair = min(costs[:, both].min(axis=1).sum() for both in combinations(range(40), 2))
    low, _ = preferences.published_range(Gains(backend, matrix_of(backend, costs)))
    assert low == pytest.approx(pair - costs.sum(axis=0).min(), rel=1e-5)


def test_greedy_gains_match_a_full_search(backend, rng):
    costs = rng.random((50, 50)) * ~np.eye(50, dtype=bool)
    chosen, gains = preferences.add_greedily(
        Gains(backend, matrix_of(backend, costs)), np.empty(0, int), 12
    )
    for count, gain in enumerate(gains, 1):
        best = costs[:, chosen[:count]].min(axis=1, keepdims=True)
        assert gain == pytest.approx(np.maximum(best - costs, 0).sum(axis=0).max(), rel=1e-4)


def test_criteria_agree_between_points_and_similarities(backend):
    X, _ = blobs(40, 2.0)
    weights, exemplars = np.ones(120), np.array([0, 40, 80])
    spaces = (
        Points(Builtin(backend), backend.to_device(X), weights, 120),
        Similarities(backend, -square_costs(X), np.arange(120), weights, 120),
    )
    first, second = (space.partition(space.places(exemplars)) for space in spaces)
    for criterion in criteria.CRITERIA.values():
        assert criterion(first) == pytest.approx(criterion(second))
    assert criteria.calinski_harabasz(first) == pytest.approx(
        calinski_harabasz_score(X, first.labels)
    )


class Scripted:
    """Stands in for a Generator, with known draws."""

    def __init__(self, *draws):
        self.draws = [np.array(draw) for draw in draws]

    def random(self, *_):
        return self.draws.pop(0)

    integers = random


def test_published_teaching_and_learning_by_hand():
    asked = []

    def costs_of(positions):
        asked.append(positions.tolist())
        return np.abs(positions - 7)

    draws = Scripted([0.1, 0.3, 0.8], [0.5, 0.5, 0.25], [1, 2, 1], [0.5, 0.5, 0.5], [1, 1, 1])
    optimiser = teach_and_learn(costs_of, (0, 10), 3, True, draws)
    assert next(optimiser) == (1, 8)
    assert next(optimiser) == (1, 8)
    # The teacher is 8 and the mean 4, so the steps are 4, 0 and 4; the last is no gain.
    assert asked[1] == [3, 3, 9]
    # Level with its classmate; toward a better one; away from a worse one, up to the bound.
    assert asked[2] == [3, 5.5, 10]
