"""FLINCA's per-point steps over a neighbour table. `Backend` describes each of them."""

import math

import numpy as np

from gpuclust_backends.cpu.grouping import rows_by_group
from gpuclust_backends.cpu.threads import fill_rows, map_blocks
from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import Contacts, HostArray, Neighbors

_CONTACT_BLOCKS = 32
_MIN_BLOCK_ROWS = 1 << 13


def adaptive_k(graph: Neighbors, ratio_limits: HostArray, least: int) -> HostArray:
    k = np.empty(len(graph.indices), np.int32)
    return fill_rows(_adaptive_k, k, *graph, ratio_limits, least)


@kernel()
def _adaptive_k(
    start: int,
    stop: int,
    k: HostArray,
    distances: HostArray,
    indices: HostArray,
    ratio_limits: HostArray,
    least: int,
) -> None:
    last = indices.shape[1] - 1
    for i in range(start, stop):
        k[i] = last
        was_alike = False
        for c in range(1, last):
            j, limit = indices[i, c], ratio_limits[c]
            was_alike = was_alike or not _differ(distances[i, c], distances[j, c], limit)
            if (
                c >= least
                and was_alike
                and _differ(distances[i, c + 1], distances[j, c + 1], limit)
            ):
                k[i] = c
                break


@kernel()
def _differ(first: float, second: float, ratio_limit: float) -> bool:
    return max(first, second) >= ratio_limit * min(first, second)


def log_density(
    graph: Neighbors, weights: HostArray, k: HostArray, dimension: float, shortest: float
) -> HostArray:
    return fill_rows(_log_density, np.empty(len(k)), *graph, weights, k, dimension, shortest)


@kernel()
def _log_density(
    start: int,
    stop: int,
    density: HostArray,
    distances: HostArray,
    indices: HostArray,
    weights: HostArray,
    k: HostArray,
    dimension: float,
    shortest: float,
) -> None:
    for i in range(start, stop):
        mass = weights[i]
        for c in range(1, k[i]):
            mass += weights[indices[i, c]]
        density[i] = math.log(mass) - dimension * math.log(max(distances[i, k[i]], shortest))


def vote(graph: Neighbors, weights: HostArray, groups: HostArray, say: HostArray) -> HostArray:
    return fill_rows(_vote, np.empty_like(groups), graph.indices, weights, groups, say)


@kernel()
def _vote(
    start: int,
    stop: int,
    winners: HostArray,
    indices: HostArray,
    weights: HostArray,
    groups: HostArray,
    say: HostArray,
) -> None:
    for i in range(start, stop):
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


def contacts(
    graph: Neighbors,
    weights: HostArray,
    groups: HostArray,
    brightness: HostArray,
    reach: HostArray,
    say: HostArray,
) -> tuple[Contacts, HostArray]:
    rows, starts = rows_by_group(groups)
    count = len(starts) - 1
    strengths = np.empty(count)

    def scan(first: int, stop: int) -> list[HostArray]:
        room = min((starts[stop] - starts[first]) * len(say), (stop - first) * count)
        found = Contacts(*(np.empty(room, t) for t in (np.int32, np.int32, float, float)))
        slots = np.full(count, -1)
        table = (*graph, weights, groups, brightness, reach, say)
        used = _scan_groups(first, stop, rows, starts, *table, slots, found, strengths)
        return [column[:used].copy() for column in found]

    blocks = min(_CONTACT_BLOCKS, math.ceil(len(rows) / _MIN_BLOCK_ROWS))
    parts = map_blocks(scan, count, math.ceil(count / blocks))
    return Contacts(*map(np.concatenate, zip(*parts, strict=True))), strengths


@kernel()
def _scan_groups(
    first: int,
    stop: int,
    rows: HostArray,
    starts: HostArray,
    distances: HostArray,
    indices: HostArray,
    weights: HostArray,
    groups: HostArray,
    brightness: HostArray,
    reach: HostArray,
    say: HostArray,
    slots: HostArray,
    found: Contacts,
    strengths: HostArray,
) -> int:
    """Fill `found` and return its length. `slots[g]` is the latest entry whose target is g."""
    sources, targets, levels, flows = found
    used = 0
    for group in range(first, stop):
        opened, total = used, 0.0
        for i in rows[starts[group] : starts[group + 1]]:
            for c in range(1, len(say)):
                j = indices[i, c]
                stretch = distances[i, c] / min(reach[i], reach[j])
                # Close to exp(-stretch^2), at a fraction of its cost, and never 0.
                fade = 1.0 + 0.25 * stretch * stretch
                strength = min(weights[i], weights[j]) * say[c] / (fade * fade) ** 2
                total += strength
                other = groups[j]
                if other == group:
                    continue
                if slots[other] < opened:
                    slots[other] = used
                    sources[used], targets[used] = group, other
                    levels[used], flows[used] = -np.inf, 0.0
                    used += 1
                slot = slots[other]
                flows[slot] += strength
                level = min(brightness[i], brightness[j])
                if level > levels[slot]:
                    if stretch > 1:
                        level -= 4.0 * math.log(stretch)
                    levels[slot] = max(levels[slot], level)
        strengths[group] = total
    return used
