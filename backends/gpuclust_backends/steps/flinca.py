"""FLINCA's steps for one point of a neighbour table. `Backend` describes each of them."""

import math

from gpuclust_backends.protocol import Array


def adaptive_k(
    i: int, k: Array, distances: Array, indices: Array, ratio_limits: Array, least: int
) -> None:
    last = indices.shape[1] - 1
    k[i] = last
    was_alike = False
    for c in range(1, last):
        j, limit = indices[i, c], ratio_limits[c]
        was_alike = was_alike or not _differ(distances[i, c], distances[j, c], limit)
        if c >= least and was_alike and _differ(distances[i, c + 1], distances[j, c + 1], limit):
            k[i] = c
            break


def _differ(first: float, second: float, ratio_limit: float) -> bool:
    return max(first, second) >= ratio_limit * min(first, second)


def log_density(
    i: int,
    density: Array,
    distances: Array,
    indices: Array,
    weights: Array,
    k: Array,
    dimension: float,
    shortest: float,
) -> None:
    mass = weights[i]
    for c in range(1, k[i]):
        mass += weights[indices[i, c]]
    density[i] = math.log(mass) - dimension * math.log(max(distances[i, k[i]], shortest))


def vote(i: int, winners: Array, indices: Array, weights: Array, groups: Array, say: Array) -> None:
    winner, most, uncounted = groups[i], 0.0, 0.0
    for c in range(len(say)):
        j = indices[i, c]
        votes, is_own = say[c] * weights[j], groups[j] == winner
        most += votes * is_own
        uncounted += votes * (not is_own)
    for first in range(1, len(say)):
        if most >= uncounted:
            break
        rival = groups[indices[i, first]]
        if rival == groups[i] or rival == winner:
            continue
        # A rival met before gets a part of its count here, which cannot win.
        count = 0.0
        for c in range(first, len(say)):
            j = indices[i, c]
            count += say[c] * weights[j] * (groups[j] == rival)
        uncounted -= say[first] * weights[indices[i, first]]
        if count > most:
            winner, most = rival, count
    winners[i] = winner


def measure_link(
    i: int, j: int, length: float, say: float, weights: Array, reach: Array
) -> tuple[float, float]:
    """A link's stretch and strength."""
    stretch = length / min(reach[i], reach[j])
    # Close to exp(-stretch^2), at a fraction of its cost, and never 0.
    fade = 1.0 + 0.25 * stretch * stretch
    return stretch, min(weights[i], weights[j]) * say / (fade * fade) ** 2


def link_level(dimmer_end: float, stretch: float) -> float:
    """A link's brightness."""
    return dimmer_end - 4.0 * math.log(stretch) if stretch > 1 else dimmer_end
