"""FLINCA's contacts between groups, as `Backend.contacts` describes them."""

import math

import numpy as np

from gpuclust_backends.cpu.grouping import rows_by_group
from gpuclust_backends.cpu.loops import inlined
from gpuclust_backends.cpu.threads import map_blocks
from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import Contacts, HostArray, Neighbors
from gpuclust_backends.steps.flinca import link_level, measure_link

_CONTACT_BLOCKS = 32
_MIN_BLOCK_ROWS = 1 << 13
_measure_link, _link_level = inlined(measure_link), inlined(link_level)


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
                stretch, strength = _measure_link(i, j, distances[i, c], say[c], weights, reach)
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
                    levels[slot] = max(levels[slot], _link_level(level, stretch))
        strengths[group] = total
    return used
