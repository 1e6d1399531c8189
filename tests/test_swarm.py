"""The search loop, relocation, and the published steps against values worked out by hand."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gpuclust.centroids.hartigan import settle
from gpuclust.centroids.objective import Objective
from gpuclust.centroids.relocation import keep_gains, relocate, survey
from gpuclust.swarm import firefly, fruit_fly
from gpuclust.swarm.firefly import match
from gpuclust.swarm.loop import Candidate, Stopping, search


class Constant:
    """Stands in for a Generator, and draws the same number every time."""

    def __init__(self, value):
        self.value = value

    def uniform(self, low, high, shape):
        return np.full(shape, self.value)

    def standard_normal(self, shape):
        return np.full(shape, self.value)


def column(*values):
    return np.array(values, float)[..., None]


@pytest.fixture
def line(backend):
    def make(*values, m=1):
        return Objective(
            backend, *map(backend.to_device, (column(*values), np.ones(len(values)))), m=m
        )

    return make


@pytest.mark.parametrize(
    ("stopping", "history"),
    [
        (Stopping(99), [9, 8, 8, 7.9, 7.9, 1]),
        (Stopping(3), [9, 8, 8, 7.9]),
        (Stopping(99, patience=2), [9, 8, 8, 7.9, 7.9, 1]),
        (Stopping(99, patience=2, tol=0.1), [9, 8, 8, 7.9]),
    ],
)
def test_loop_stops_and_keeps_the_best(stopping, history):
    told = []

    def optimiser():
        for cost in (9, 8, 10, 7.9, 11, 1):
            told.append((yield Candidate(cost, str(cost))).cost)

    outcome = search(optimiser(), stopping)
    assert outcome == ((history[-1], str(history[-1])), history)
    assert told == history[: len(told)]


def test_relocation_takes_a_spare_centre_to_the_cluster_of_largest_error(line, rng):
    objective = line(-0.1, 0.1, 100, 120)
    moved = relocate(survey(objective, column(-0.1, 0.1, 110)), np.array([1, 1, 1]), rng)[0]
    assert_allclose(np.abs(np.sort(moved[..., 0])), [[0.1, 105, 115]] * 3)


def test_a_flight_keeps_only_the_moves_that_paid(line):
    # The pair at 100 needs a second centre, and the pair at 0 has one to spare.
    objective = line(-0.1, 0.1, 100, 120, 200, 300, 399, 401, 499, 501)
    seen = survey(objective, column(-0.1, 0.1, 110, 200, 300, 400, 500))
    # The spare centre went to 400, where it gains least, and two needed ones went elsewhere.
    fly, targets = column(399, 0, 120, 100, 499, 401, 501), np.array([5, -1, -1, 2, 6, -1, -1])
    kept = keep_gains(objective, seen, fly, targets)
    assert_array_equal(kept, column(100, 0, 120, 200, 300, 400, 500))


@pytest.mark.parametrize(("centres", "is_settled"), [((0, 110), True), ((50, 120), False)])
def test_a_search_ends_when_no_centre_can_be_spared(line, centres, is_settled):
    assert survey(line(-1, 1, 100, 120), column(*centres)).is_settled == is_settled


def test_hartigan_moves_a_point_that_lloyd_leaves(line):
    objective, stuck = line(0, 4, 7), column(2, 7)
    assert objective.converge(stuck, 0).cost == 8
    cost, centres = settle(objective, stuck)
    assert cost == 4.5
    assert_array_equal(centres, column(0, 5.5))


def test_flight_radius_follows_the_f_density():
    assert fruit_fly.f_density(0.35) == pytest.approx(stats.f.pdf(0.35, 5, 5))
    # Generation 20 is x = 1, where the density is 4 / (3 pi).
    radii = fruit_fly.flight(20, np.array([3.0, 6.0]), np.array([1.0, -0.5]))
    assert_allclose(radii, [4 / math.pi, -4 / math.pi])


def test_a_fly_gives_way_to_a_better_opposite(line):
    # The bounds are 1 and 10, so the opposites are (10, 8), of SSE 2, and (2, 1), of SSE 85.
    elite = fruit_fly.keep_elite(line(8, 9, 9), column([1, 3], [9, 10]))
    assert_array_equal(elite, column([10, 8], [9, 10]))


def test_first_generation_of_the_published_fruit_fly(line):
    flies = column([0, 1], [1, 3])
    swarm = fruit_fly.published_fruit_fly(line(0, 2, 10, 12), flies, np.array([12]), Constant(1.0))
    best = next(swarm)
    assert best.cost == 1 + 1 + 49 + 81
    # The elite are (3, 2) and (1, 3). Both fly 12 f(0.05) = 1.43; the second wins and splits the
    # points at 3.43, where without the flight it would have been 2.
    assert 12 * fruit_fly.f_density(0.05) == pytest.approx(1.428, abs=1e-3)
    cost, centres = swarm.send(best)
    assert cost == 4
    assert_array_equal(centres, column(1, 11))


def test_fuzzy_step(line):
    # Squared distances (1, 4) and (4, 1) give memberships (0.8, 0.2) and (0.2, 0.8).
    objective, centres = line(1, 2, m=2), column([0, 3])
    assert_allclose(objective.costs(centres), [2 * (0.64 * 1 + 0.04 * 4)])
    assert_allclose(objective.step(centres).centres, column([0.72 / 0.68, 1.32 / 0.68]))


def test_levy_steps_use_mantegnas_sigma():
    ratio = math.gamma(2.5) * math.sin(0.75 * math.pi) / (math.gamma(1.25) * 1.5 * 2**0.25)
    assert firefly.levy(np.array([-2.0, -8.0])) == pytest.approx(-(ratio ** (2 / 3)) / 2, rel=1e-4)


def test_flight_scale_shrinks_with_time_and_brightness():
    scales = firefly.flight_scales(2, np.array([5.0, 4.0, 1.0]))
    assert_allclose(scales, [0, math.exp(-2), math.exp(-0.5)])


def test_fireflies_move_toward_every_brighter_one():
    flies, costs, alphas = column([0], [1], [3]), np.array([1.0, 2, 3]), np.array([0, 0.5, 0.25])
    moved = firefly.move_fireflies(flies, costs, alphas, 1.0, Constant(1.0))
    third = 3 - 2 * math.exp(-2) + 0.25 * 0.6966
    third += -third * math.exp(-third) + 0.25 * 0.6966
    assert_allclose(moved.ravel(), [0, 1 - math.exp(-1) + 0.5 * 0.6966, third])


def test_published_firefly_runs_c_means_from_the_brightest(line):
    objective, flies = line(0, 0, 10, 10, m=2), column([1, 9], [4, 5])
    swarm = firefly.published_firefly(objective, flies, 0, 0, 0, Constant(1.0))
    best = next(swarm)
    assert best.cost == pytest.approx(4 / (1 + 1 / 81))
    assert_allclose(swarm.send(best).solution, column(0, 10), atol=1e-9)


@pytest.mark.parametrize("k", [5, 700])
def test_matching_undoes_a_shuffle_and_survives_a_collapse(rng, k):
    places, order = rng.random((k, 1, 3)), rng.permutation(k)
    squares = np.square(places[order] + 1e-3 - places[:, 0]).sum(axis=2)
    assert match(squares).tolist() == order.tolist()
    assert sorted(match(np.zeros((k, k)))) == list(range(k))
