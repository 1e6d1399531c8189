"""The loop that runs every optimiser: stopping, the best so far, history and progress."""

import math
from collections.abc import Generator
from contextlib import closing
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from gpuclust.progress import progress_bar
from gpuclust_backends.protocol import HostArray

Solution = TypeVar("Solution")


class Candidate(NamedTuple, Generic[Solution]):
    """A solution and its cost. Lower is better."""

    cost: float
    solution: Solution


#: Yields the best candidate of each generation, and is sent the best of all so far.
Optimiser: TypeAlias = Generator[Candidate[Solution], Candidate[Solution], None]


class Stopping(NamedTuple):
    """When a search ends, unless the optimiser returns first."""

    max_iter: int  # generations after the initial population
    patience: float = math.inf  # generations in a row without a gain
    tol: float = 0.0  # a gain is a fall of more than this share of the cost


class Outcome(NamedTuple, Generic[Solution]):
    """The end of a search."""

    best: Candidate[Solution]
    history: list[float]  # the best cost at the start and after each generation


def fittest(costs: HostArray, population: HostArray) -> Candidate[HostArray]:
    """A copy of the member of least cost."""
    member = costs.argmin()
    return Candidate(float(costs[member]), population[member].copy())


def search(
    optimiser: Optimiser[Solution],
    stopping: Stopping,
    verbose: bool = False,
    title: str = "Searching",
) -> Outcome[Solution]:
    """Run an optimiser, whose first yield is the best of its initial population.

    The optimiser must not write to a solution that it has yielded.
    """
    with closing(optimiser), progress_bar(title, stopping.max_iter, "gen", verbose) as progress:
        best = next(optimiser)
        history, idle = [best.cost], 0
        while len(history) <= stopping.max_iter and idle < stopping.patience:
            try:
                candidate = optimiser.send(best)
            except StopIteration:
                break
            has_gained = best.cost - candidate.cost > stopping.tol * abs(candidate.cost)
            idle = 0 if has_gained else idle + 1
            if candidate.cost < best.cost:
                best = candidate
            history.append(best.cost)
            progress(1)
    return Outcome(best, history)
