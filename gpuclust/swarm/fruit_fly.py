"""Fruit-fly search for k-means. A fly is a set of centres, and the swarm gathers at the best."""

import itertools
import math

import numpy as np

from gpuclust.centroids.objective import Cost, Objective, Refine
from gpuclust.centroids.relocation import keep_gains, relocate, survey
from gpuclust.swarm.loop import Optimiser, fittest
from gpuclust_backends.protocol import HostArray

_F_PEAK = 3 / 7
_LLOYD_STEPS = 3
#: Moves are judged one by one, so even a narrow flight may try this share of the centres.
_LEAST_SHARE = 1 / 24


def f_density(x: float) -> float:
    """The density of the F(5, 5) distribution, which widens the flight and then narrows it."""
    return float(128 / (3 * math.pi) * x**1.5 / (1 + x) ** 5)


def fruit_fly(
    objective: Objective, start: HostArray, size: int, refine: Refine, rng: np.random.Generator
) -> Optimiser[HostArray]:
    """Our search: a flight relocates some of the best fly's centres.

    The flight narrows only after generations that fail, since success means more is to be had.
    """
    best = yield refine(start)
    seen, failures = survey(objective, best.solution), 0
    while not seen.is_settled:
        reach = f_density(_F_PEAK + 0.5 * failures) / f_density(_F_PEAK)
        counts = rng.integers(math.ceil(len(start) * max(reach / 8, _LEAST_SHARE)), size=size) + 1
        flies, targets = relocate(seen, counts, rng)
        flies, costs, _ = objective.descend(flies, _LLOYD_STEPS)
        leader = costs.argmin()
        best = yield refine(keep_gains(objective, seen, flies[leader], targets[leader]))
        if best.solution is seen.centres:
            failures += 1
        else:
            seen = survey(objective, best.solution)


def published_fruit_fly(
    objective: Cost, flies: HostArray, ranges: HostArray, rng: np.random.Generator
) -> Optimiser[HostArray]:
    """BFOA-K from (P, k, d) flies, for features that span `ranges`."""
    yield fittest(objective.costs(flies), flies)
    for generation in itertools.count(1):
        flies = keep_elite(objective, flies)
        flies = objective.project(
            flies + flight(generation, ranges, rng.uniform(-1, 1, flies.shape))
        )
        leader = objective.step(flies[objective.costs(flies).argmin()][None]).centres
        best = yield fittest(objective.costs(leader), leader)
        flies = np.repeat(best.solution[None], len(flies), axis=0)


def keep_elite(objective: Cost, flies: HostArray) -> HostArray:
    """Replace each fly by its mirror image within the population's bounds, if that is better."""
    opposites = objective.project(flies.min(axis=(0, 1)) + flies.max(axis=(0, 1)) - flies)
    own, opposite = objective.costs(np.concatenate((flies, opposites))).reshape(2, -1)
    return np.where((opposite < own)[:, None, None], opposites, flies)


def flight(generation: int, ranges: HostArray, draws: HostArray) -> HostArray:
    """Scale draws from [-1, 1] to the published radius."""
    return f_density(0.05 * generation) * ranges * draws
