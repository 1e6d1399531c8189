"""The stages of a fit, which k-means and fuzzy c-means share."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.centroids.objective import Objective
from gpuclust.centroids.summary import split_cells
from gpuclust.progress import progress_bar
from gpuclust.swarm.firefly import firefly, published_firefly
from gpuclust.swarm.fruit_fly import fruit_fly, published_fruit_fly
from gpuclust.swarm.loop import Candidate, Outcome, Stopping, search
from gpuclust_backends.protocol import HostArray

#: Cells per centre in the first summary, and in those that are cut along the clusters found.
_FIRST_CELLS, _LATER_CELLS = 16, 4
_LEAST_CELLS = 512
#: Cells that hide more than this share of the cost may hide structure too.
_HIDDEN_SHARE = 0.25
_MOST_ROUNDS = 8
_STEPS_PER_ROUND = 3
_PATIENCE = 12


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


def is_small(n_points: int, k: int) -> bool:
    """Whether the points are so few that a summary would save little."""
    return n_points <= 3 * max(_FIRST_CELLS * k, _LEAST_CELLS)


def cells_of(
    data: Objective, per_centre: int, k: int, centres: HostArray | None = None
) -> Objective:
    """Summarise the points, by cells within the clusters of `centres` if those are given."""
    groups = None if centres is None else data.assign(centres)[0]
    count = max(per_centre * k, _LEAST_CELLS)
    return data.over_cells(split_cells(data.backend, data.points, data.weights, count, groups))


def fit_centres(
    data: Objective, settings: Settings, start: HostArray | None = None
) -> Outcome[HostArray]:
    """Search and polish. The history holds upper bounds on the cost over all points."""
    if settings.is_paper:
        return _fit_as_published(data, settings)
    k, history = settings.k, []
    gain = settings.tol / k

    def search_on(objective: Objective, start: HostArray) -> Candidate[HostArray]:
        optimiser = fruit_fly if data.m == 1 else firefly
        generations = optimiser(objective, start, settings.population_size, gain, settings.rng)
        stopping = Stopping(settings.max_iter if k > 1 else 0, _PATIENCE, gain)
        outcome = search(generations, stopping, settings.verbose)
        history.extend(cost + objective.hidden_cost for cost in outcome.history)
        return outcome.best

    whole = is_small(len(data.points), k)
    cells = data if whole else cells_of(data, _FIRST_CELLS, k, start)
    centres = search_on(cells, _seed(cells, k) if start is None else start).solution
    if cells.spreads is not None:
        hard = cells.with_m(1)
        if hard.hidden_cost > _HIDDEN_SHARE * (hard.hidden_cost + hard.costs(centres[None])[0]):
            for _ in range(_MOST_ROUNDS):
                centres = data.converge(centres, gain, _STEPS_PER_ROUND).solution
                first = len(history)
                centres = search_on(cells_of(data, _LATER_CELLS, k, centres), centres).solution
                DEBUG and print(len(history), history[first], history[-1])
                if history[first] - history[-1] <= gain * history[-1]:
                    break

    with progress_bar("Polishing", None, "steps", settings.verbose) as progress:
        tol = (0 if whole else 1e-3) if data.m == 1 else 1e-8
        best = data.converge(centres, tol * settings.tol, progress=progress)
    return Outcome(best, np.minimum.accumulate([*history, best.cost]).tolist())


DEBUG = False


def _seed(objective: Objective, k: int) -> HostArray:
    """Start from the means of k cells. In many dimensions single points are poor seeds."""
    cells = split_cells(objective.backend, objective.points, objective.weights, k)
    return np.resize(cells.means, (k, cells.means.shape[1]))


def _fit_as_published(data: Objective, settings: Settings) -> Outcome[HostArray]:
    points, rng = data.points, settings.rng
    low, high = (
        data.backend.to_host(bound).astype(float) for bound in (points.min(0), points.max(0))
    )
    flies = data.project(rng.uniform(low, high, (settings.population_size, settings.k, len(low))))
    if data.m == 1:
        generations = published_fruit_fly(data, flies, high - low, rng)
    else:
        units = settings.log_unit, settings.log_cost_unit
        generations = published_firefly(data, flies, *units, 1e-8 * settings.tol, rng)
    return search(generations, Stopping(settings.max_iter, math.inf), settings.verbose)
