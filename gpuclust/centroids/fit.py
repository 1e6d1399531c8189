"""The stages of a fit, which k-means and fuzzy c-means share."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.centroids.hartigan import settle
from gpuclust.centroids.objective import LEAST_CELLS, Cost, Objective
from gpuclust.centroids.polish import polish
from gpuclust.centroids.summary import split_cells
from gpuclust.progress import progress_bar
from gpuclust.swarm.firefly import firefly, published_firefly
from gpuclust.swarm.fruit_fly import fruit_fly, published_fruit_fly
from gpuclust.swarm.loop import Candidate, Outcome, Stopping, search
from gpuclust_backends.protocol import HostArray

#: Cells per centre are this over d, within limits. In many dimensions more would hide no less.
_CELL_VALUES, _FEWEST_CELLS, _MOST_CELLS = 64, 4, 16
#: With more points per cell, searching is cheap beside a pass, so it gets finer and more patient.
_POINTS_PER_CELL, _MOST_EFFORT = 150, 4
#: Points per centre in the sample that seeds.
_SAMPLE = 48
#: Cells that hide more than this times the cost that they show may hide structure too.
_HIDDEN_RATIO = 1 / 3
#: The last step may gain this share of the cost, in units of `tol`.
_POLISH, _FUZZY_POLISH = 1e-3, 1e-8
_COSTLY_PASS = 2e8
#: Up to this n k d, Hartigan's moves end every generation, and the fit.
_CHEAP_MOVES, _FINAL_MOVES = 150_000, 2_000_000
_MOST_ROUNDS = 8
#: A round costs several passes over all points, so it must bring this many generations' gains.
_ROUND_GAINS = 5
_STEPS_PER_ROUND = 3
_PATIENCE = 12
#: `tol` is in units of an average cluster's cost, or of one part in this many if that is more.
_MOST_SHARES = 100


class Settings(NamedTuple):
    """The checked parameters."""

    k: int
    is_paper: bool
    population_size: int
    max_iter: int
    tol: float
    rng: np.random.Generator
    verbose: bool
    log_unit: float = 0.0  # of the points' frame
    log_cost_unit: float = 0.0

    @property
    def gain(self) -> float:
        """The share of the cost that is worth searching for."""
        return self.tol / min(self.k, _MOST_SHARES)


def usual_population(k: int) -> int:
    """One set of many centres tries many moves by itself, so it needs fewer beside it."""
    return min(4, math.ceil(400 / k))


def is_small(n_points: int, k: int) -> bool:
    """Whether the points are so few that a summary would save little."""
    return n_points <= max(_SAMPLE * k, 8 * LEAST_CELLS)


def fit_centres(
    data: Cost, settings: Settings, start: HostArray | None = None
) -> Outcome[HostArray]:
    """Seed, search and polish. The history holds bounds on the cost, or estimates of bounds."""
    if settings.is_paper:
        return _fit_as_published(data, settings)
    centres = _seed(data, settings) if start is None else start
    if is_small(data.shape[0], settings.k):
        data = data.whole()
        found, history = _search(data, centres, settings)
    else:
        found, history = _search_cells(data, centres, settings)
    with progress_bar("Polishing", None, "steps", settings.verbose) as progress:
        # Cheap steps are worth taking for smaller gains.
        expense = min(math.prod(data.shape) * settings.k / _COSTLY_PASS, 1)
        tol = settings.tol * (_FUZZY_POLISH if data.m > 1 else _POLISH * expense)
        best = polish(data, found.solution, tol, progress)
    if _allows_moves(data, settings.k, _FINAL_MOVES):
        best = settle(data.whole(), best.solution, _POLISH**2 * settings.tol)
    return Outcome(best, np.minimum.accumulate([*history, best.cost]).tolist())


def _seed(data: Cost, settings: Settings) -> HostArray:
    """Start from the means of k cells of a sample. In many dimensions, points are poor seeds."""
    k, n = settings.k, data.shape[0]
    if is_small(n, k):
        sample = data.with_m(1).whole()
    else:
        size = min(_SAMPLE * max(k, _SAMPLE // 3), n // 4)
        sample = data.with_m(1).sample(size, settings.rng)
    means = split_cells(data.backend, sample.points, sample.weights, k).means
    start = np.resize(means, (1, k, means.shape[1]))
    return np.asarray(sample.descend(start, _STEPS_PER_ROUND).centres[0])


def _search(
    objective: Objective, start: HostArray, settings: Settings, effort: int = 1
) -> Outcome[HostArray]:
    gain = settings.gain
    if objective.hidden_cost:
        # A gain counts against the whole cost, of which cells show only a part.
        shown = objective.costs(start[None])[0]
        gain *= 1 + objective.hidden_cost / max(shown, 1e-3 * objective.hidden_cost)

    def refine(centres: HostArray) -> Candidate[HostArray]:
        if _allows_moves(objective, settings.k, _CHEAP_MOVES):
            return settle(objective, centres, gain)
        return objective.converge(centres, gain / effort**2)

    optimiser = fruit_fly if objective.m == 1 else firefly
    generations = optimiser(objective, start, settings.population_size, refine, settings.rng)
    # Few centres allow few different relocations, and one allows none.
    stopping = Stopping(settings.max_iter, min(_PATIENCE * effort, 2 * (settings.k - 1)), gain)
    return search(generations, stopping, settings.verbose)


def _search_cells(data: Cost, centres: HostArray, settings: Settings) -> Outcome[HostArray]:
    """Search on cells. While they hide much of the cost, cut them anew along the clusters found."""
    history, gain = [], settings.gain
    per_centre = min(max(_CELL_VALUES // centres.shape[1], _FEWEST_CELLS), _MOST_CELLS)
    effort = data.shape[0] // (_POINTS_PER_CELL * max(per_centre * settings.k, 4 * LEAST_CELLS))
    effort = min(max(effort, 1), _MOST_EFFORT)
    for _ in range(_MOST_ROUNDS):
        cells = data.over_cells(centres, per_centre * effort)
        best, costs = _search(cells, centres, settings, effort)
        history += [cost + cells.hidden_cost for cost in costs]
        hard = cells.with_m(1)
        is_faithful = hard.hidden_cost <= _HIDDEN_RATIO * hard.costs(best.solution[None])[0]
        if is_faithful or costs[0] - costs[-1] <= _ROUND_GAINS * gain * history[-1]:
            break
        centres = data.converge(best.solution, gain, _STEPS_PER_ROUND).solution
    return Outcome(best, history)


def _allows_moves(data: Cost, k: int, most_work: int) -> bool:
    return data.m == 1 and not data.is_spherical and math.prod(data.shape) * k <= most_work


def _fit_as_published(data: Cost, settings: Settings) -> Outcome[HostArray]:
    (low, high), rng = data.bounds(), settings.rng
    flies = data.project(rng.uniform(low, high, (settings.population_size, settings.k, len(low))))
    if data.m == 1:
        generations = published_fruit_fly(data, flies, high - low, rng)
    else:
        units = settings.log_unit, settings.log_cost_unit
        generations = published_firefly(data, flies, *units, _FUZZY_POLISH * settings.tol, rng)
    return search(generations, Stopping(settings.max_iter, math.inf), settings.verbose)
