"""Teaching-learning-based optimisation (Rao, Savsani and Vakharia) of one number."""

from collections.abc import Callable

import numpy as np

from gpuclust.swarm.loop import Candidate, Optimiser
from gpuclust_backends.protocol import HostArray


def teach_and_learn(
    costs_of: Callable[[HostArray], HostArray],
    bounds: tuple[float, float],
    size: int,
    as_published: bool,
    rng: np.random.Generator,
) -> Optimiser[float]:
    """Each phase evaluates the whole class in one call, and a learner keeps only improvements."""
    low, high = bounds
    draws = rng.random(size)
    # One learner in each part of the range leaves no wide stretch unseen.
    learners = low + (high - low) * (draws if as_published else (np.arange(size) + draws) / size)
    costs = costs_of(learners)
    while True:
        yield Candidate(float(costs.min()), float(learners[costs.argmin()]))
        for phase in (_published_teaching if as_published else _teaching, _learning):
            moved = np.clip(learners + rng.random(size) * phase(learners, costs, rng), low, high)
            new_costs = costs_of(moved)
            learners, costs = (
                np.where(new_costs < costs, moved, learners),
                np.minimum(costs, new_costs),
            )


def _published_teaching(
    learners: HostArray, costs: HostArray, rng: np.random.Generator
) -> HostArray:
    teaching_factors = rng.integers(1, 3, len(learners))
    return np.asarray(learners[costs.argmin()] - teaching_factors * learners.mean())


def _teaching(learners: HostArray, costs: HostArray, rng: np.random.Generator) -> HostArray:
    """Toward the teacher. The published step depends on where the origin happens to be."""
    return np.asarray(learners[costs.argmin()] - learners)


def _learning(learners: HostArray, costs: HostArray, rng: np.random.Generator) -> HostArray:
    """Toward a better classmate, or away from a worse one."""
    size = len(learners)
    mates = (np.arange(size) + rng.integers(1, size, size)) % size
    toward = learners[mates] - learners
    return np.where(costs[mates] < costs, toward, -toward)
