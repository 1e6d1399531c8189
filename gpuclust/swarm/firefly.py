"""Firefly search for fuzzy c-means. A firefly is a set of centres, drawn to brighter ones."""

import itertools
import math
from functools import lru_cache

import numpy as np
from scipy.optimize import linear_sum_assignment

from gpuclust.centroids.objective import Cost, Objective, Refine
from gpuclust.centroids.relocation import Survey, keep_gains, relocate, survey
from gpuclust.swarm.loop import Optimiser, fittest
from gpuclust_backends.protocol import HostArray

#: Mantegna's sigma for Levy steps of exponent 1.5.
_SIGMA = 0.6966
_FUZZY_STEPS = 3
_MOST_MATCHED = 256
_TINY = np.finfo(float).tiny


def levy(normals: HostArray) -> HostArray:
    """Turn (2, ...) standard normal draws into Levy steps."""
    return np.asarray(_SIGMA * normals[0] / np.abs(normals[1]) ** (1 / 1.5))


def firefly(
    objective: Objective, start: HostArray, size: int, refine: Refine, rng: np.random.Generator
) -> Optimiser[HostArray]:
    """Our search: fireflies close in on the brightest, and a flight relocates centres."""
    k, guides = len(start), (objective, objective.with_m(1))
    best = yield refine(start)
    flies, costs = np.repeat(best.solution[None], size, axis=0), np.full(size, best.cost)
    mass = float(objective.weights.sum())

    # Fireflies often share a place, or stay in theirs.
    @lru_cache(2 * size + 2)
    def surveyed(guide: int, place: bytes) -> Survey:
        return survey(guides[guide], np.frombuffer(place).reshape(start.shape).copy())

    for generation in itertools.count(1):
        if all(surveyed(guide, best.solution.tobytes()).is_settled for guide in range(2)):
            return
        gaps = 1 - best.cost / np.maximum(costs, _TINY)
        alphas = max(1, k / 16) * np.exp(-generation / (4 * (1 + 10 * gaps)))
        jumps = np.minimum(max(1, k / 4), 1 + alphas * np.abs(levy(rng.normal(size=(2, size)))))
        for i in np.flatnonzero(gaps > 0):
            flies[i] = _attract(objective, flies[i], best.solution, best.cost / mass)
        # Fuzzy guidance alone misses some optima, and hard guidance alone misses others.
        views = [(generation % 2, fly.tobytes()) for fly in flies]
        trials, targets = np.empty_like(flies), np.empty((size, k), int)
        for view in dict.fromkeys(views):
            some = [i for i in range(size) if views[i] == view]
            trials[some], targets[some] = relocate(surveyed(*view), jumps[some].astype(int), rng)
        trials, trial_costs, _ = objective.descend(trials, _FUZZY_STEPS)
        leader = trial_costs.argmin()
        kept = keep_gains(objective, surveyed(*views[leader]), trials[leader], targets[leader])
        trial_costs[leader], trials[leader] = refine(kept)
        is_better = trial_costs < costs
        flies[is_better], costs[is_better] = trials[is_better], trial_costs[is_better]
        best = yield fittest(trial_costs, trials)


def _attract(
    objective: Cost, fly: HostArray, brightest: HostArray, square_radius: float
) -> HostArray:
    """Move each centre toward its match in the brightest firefly, farther if the two are near."""
    backend = objective.backend
    squares = backend.to_host(backend.distances(*map(backend.to_device, (fly, brightest)))) ** 2
    matches = match(squares)
    apart = squares[np.arange(len(fly)), matches].mean()
    radii_apart = math.sqrt(apart / max(square_radius, 1e-200))
    return np.asarray(fly + math.exp(-0.25 * radii_apart) * (brightest[matches] - fly))


def match(squares: HostArray) -> HostArray:
    """Pair each row of a square table with a column, at a low total.

    The best pairing takes cubic time, so of many, those nearest to each other are paired first.
    """
    matches = np.arange(len(squares))
    rows, columns = matches.copy(), matches.copy()
    while len(rows) > _MOST_MATCHED:
        nearest = squares.argmin(axis=1)
        is_mutual = squares.argmin(axis=0)[nearest] == np.arange(len(rows))
        if is_mutual.sum() < len(rows) // 16:
            # Centres have collapsed, so any pairing is as good.
            is_mutual, nearest = np.ones(len(rows), bool), np.arange(len(rows))
        matches[rows[is_mutual]] = columns[nearest[is_mutual]]
        left = np.delete(np.arange(len(columns)), nearest[is_mutual])
        rows, columns, squares = rows[~is_mutual], columns[left], squares[~is_mutual][:, left]
    matches[rows] = columns[linear_sum_assignment(squares)[1]]
    return matches


def published_firefly(
    objective: Cost,
    flies: HostArray,
    log_unit: float,
    log_cost_unit: float,
    tol: float,
    rng: np.random.Generator,
) -> Optimiser[HostArray]:
    """LFAFCM from (P, k, d) fireflies. It depends on the units of the data and of the cost."""
    bounds = objective.bounds()
    costs = objective.costs(flies)
    yield fittest(costs, flies)
    for generation in itertools.count(1):
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            unit = np.exp(log_unit)
            alphas = flight_scales(generation, np.exp(-log_cost_unit) / costs)
            flies = move_fireflies(flies, costs, alphas / unit, unit, rng)
        flies = objective.project(np.clip(flies, *bounds))
        costs = objective.costs(flies)
        brightest = costs.argmin()
        costs[brightest], flies[brightest] = objective.converge(flies[brightest], tol)
        yield fittest(costs, flies)


def flight_scales(generation: int, brightness: HostArray) -> HostArray:
    """The published alpha, which is 0 for the brightest."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.nan_to_num(np.exp(-generation / (brightness.max() - brightness))))


def move_fireflies(
    flies: HostArray, costs: HostArray, alphas: HostArray, unit: float, rng: np.random.Generator
) -> HostArray:
    """Move each firefly toward every brighter one in turn, with a Levy step each time."""
    flies = flies.copy()
    for leader in np.argsort(-costs, kind="stable"):
        dimmer = np.flatnonzero(costs > costs[leader])
        gaps = flies[leader] - flies[dimmer]
        betas = np.exp(-unit * np.sqrt(np.square(gaps).sum(axis=(1, 2), keepdims=True)))
        # A Levy step is symmetric, so it includes the published random sign.
        steps = levy(rng.standard_normal((2, *gaps.shape)))
        flies[dimmer] += betas * gaps + alphas[dimmer, None, None] * steps
    return flies
