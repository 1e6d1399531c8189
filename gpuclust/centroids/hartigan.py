"""Hartigan's moves, which lower the cost where Lloyd's step cannot.

A point pulls its own centre toward it, so in a small cluster it can be nearest to that centre
and still do better elsewhere. Moves depend on each other, so they run on the host.
"""

import numpy as np

from gpuclust.centroids.objective import Objective
from gpuclust.swarm.loop import Candidate
from gpuclust_backends.cpu.lanes import entry_kernel, inner_kernel
from gpuclust_backends.cpu.threads import read_only
from gpuclust_backends.protocol import HostArray

_MOST_SWEEPS = 30
#: A move must gain this much, so that rounding cannot send a point back and forth.
_MARGIN = 1e-9


def settle(objective: Objective, centres: HostArray, tol: float = 0.0) -> Candidate[HostArray]:
    """Move single points between the clusters of (k, d) k-means centres while that gains.

    It ends after a sweep over the points that gains no more than `tol` times the cost.
    """
    points, weights = map(read_only, objective.on_host)
    columns = np.array(centres.T, order="C")
    labels, squares = map(objective.backend.to_host, objective.assign(centres))
    enough = tol * float(weights @ squares)
    cost = _sweep(points, weights, labels, columns, enough, *np.zeros((2, len(centres))))
    return Candidate(cost, np.array(columns.T, order="C"))


@entry_kernel
def _sweep(
    points: HostArray,
    weights: HostArray,
    labels: HostArray,
    columns: HostArray,
    enough: float,
    masses: HostArray,
    squares: HostArray,
) -> float:
    """Update the labels and the (d, k) centres in place, and return the cost."""
    (d, k), cost = columns.shape, 0.0
    for point in range(len(points)):
        _shift(points[point], weights[point], labels[point], columns, masses)
    for _ in range(_MOST_SWEEPS):
        gain = 0.0
        for point in range(len(points)):
            own, weight = labels[point], weights[point]
            if masses[own] - weight <= _MARGIN * masses[own]:
                continue
            for centre in range(k):
                squares[centre] = 0
            for feature in range(d):
                for centre in range(k):
                    gap = points[point, feature] - columns[feature, centre]
                    squares[centre] += gap * gap
            saved = squares[own] * masses[own] / (masses[own] - weight)
            best, least = own, (1 - _MARGIN) * saved
            for centre in range(k):
                joined = masses[centre] + weight
                if squares[centre] * masses[centre] < least * joined and centre != own:
                    best, least = centre, squares[centre] * masses[centre] / joined
            if best != own:
                _shift(points[point], -weight, own, columns, masses)
                _shift(points[point], weight, best, columns, masses)
                labels[point], gain = best, gain + weight * (saved - least)
        if gain <= enough:
            break
    for point in range(len(points)):
        for feature in range(d):
            gap = points[point, feature] - columns[feature, labels[point]]
            cost += weights[point] * gap * gap
    return cost


@inner_kernel
def _shift(
    point: HostArray, weight: float, centre: int, columns: HostArray, masses: HostArray
) -> None:
    """Add a point to a running mean, or take it out with a negative weight."""
    was_empty = masses[centre] == 0
    masses[centre] += weight
    share = 1.0 if was_empty else weight / masses[centre]
    for feature in range(len(point)):
        old = 0.0 if was_empty else columns[feature, centre]
        columns[feature, centre] = old + share * (point[feature] - old)
