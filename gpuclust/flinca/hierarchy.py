"""Reading clusters off the hierarchy of groves."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from gpuclust.flinca.merge import ALWAYS_JOINED, Joins
from gpuclust.labels import without_gaps
from gpuclust_backends.cpu.grouping import rows_by_group
from gpuclust_backends.cpu.threads import gather
from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray

#: Lifetimes are measured within this range around the significance level. Below it all joins are
#: noise alike, and above it a gap is a gap.
_LIFETIME_RANGE = (-0.5, 4.5)


class Hierarchy(NamedTuple):
    """Groves, how they join, and which joins the chosen clusters keep."""

    groves: HostArray  # (n,) the grove of each point
    children: HostArray  # (g - 1, 2); row t makes node g + t
    order: HostArray  # (g - 1,) the joins, in the order that coarser cuts make them
    n_chosen: int

    def cut(self, n_clusters: int, points: HostArray, weights: HostArray) -> HostArray:
        """The cluster of each point, for any count up to the number of points."""
        count = len(self.children) + 1
        if n_clusters > count:
            return _halve_widest(self.groves, n_clusters, points, weights)
        is_made = np.zeros(count - 1, bool)
        is_made[self.order[: count - n_clusters]] = True
        tops = np.arange(2 * count - 1)
        _find_tops(self.children, is_made, tops)
        return np.asarray(without_gaps(tops[:count])[self.groves])


def choose_clusters(
    groves: HostArray, masses: HostArray, joins: Joins, significance: float | None
) -> Hierarchy:
    """Keep the clusters with the most evidence: lifetime, in separation, times root mass.

    By mass itself, one far outlying group would make all the rest a single cluster.
    With no significance level, each grove that is heavy enough is a cluster.
    """
    count = len(masses)
    heights = np.concatenate((np.full(count, -np.inf), joins.separations))
    masses = np.concatenate((masses, np.zeros(count - 1)))
    _accumulate(joins.children, heights, masses)
    if significance is None:
        is_made = heights[count:] <= ALWAYS_JOINED
    else:
        is_made = heights[count:] <= significance
        births = np.clip(heights - significance, *_LIFETIME_RANGE)
        _choose(joins.children, joins.is_two_hills, births, masses, np.zeros(len(masses)), is_made)
    order = np.lexsort((heights[count:], ~is_made))
    return Hierarchy(groves, joins.children, order, count - int(is_made.sum()))


@kernel()
def _accumulate(children: HostArray, heights: HostArray, masses: HostArray) -> None:
    """Sum the masses upward, and lift each join to the height of those below it."""
    count = len(children) + 1
    for join in range(count - 1):
        for child in children[join]:
            heights[count + join] = max(heights[count + join], heights[child])
            masses[count + join] += masses[child]


@kernel()
def _choose(
    children: HostArray,
    is_two_hills: HostArray,
    births: HostArray,
    masses: HostArray,
    best_below: HostArray,
    is_made: HostArray,
) -> None:
    """Also make each join, but of two hills, with more evidence than the best clusters below."""
    count = len(children) + 1
    for join in range(count - 1):
        node = count + join
        for child in children[join]:
            own = math.sqrt(masses[child]) * (births[node] - births[child])
            is_open = child >= count and not is_made[child - count]
            if is_open and (own <= best_below[child] or is_two_hills[child - count]):
                best_below[node] += best_below[child]
                continue
            best_below[node] += own
            if child >= count:
                is_made[child - count] = True
    for join in range(count - 2, -1, -1):
        for child in children[join]:
            if is_made[join] and child >= count:
                is_made[child - count] = True


@kernel()
def _find_tops(children: HostArray, is_made: HostArray, tops: HostArray) -> None:
    count = len(children) + 1
    for join in range(count - 2, -1, -1):
        if is_made[join]:
            tops[children[join, 0]] = tops[children[join, 1]] = tops[count + join]


def _halve_widest(
    groves: HostArray, n_clusters: int, points: HostArray, weights: HostArray
) -> HostArray:
    """No valley is left below the groves, so split by scatter, across the widest feature."""

    def entry(cluster: int, rows: HostArray) -> tuple[float, int, HostArray, HostArray]:
        offsets, masses = gather(points, rows).astype(float), weights[rows]
        offsets -= masses @ offsets / masses.sum()
        scatters = masses @ offsets**2
        priority = -scatters.sum() if len(rows) > 1 else np.inf
        along = offsets[:, scatters.argmax()]
        is_lower = along <= 0
        if is_lower.all() or not is_lower.any():
            # Rounding has put the mean at an end.
            is_lower = np.arange(len(rows)) == along.argmin()
        return priority, cluster, rows[is_lower], rows[~is_lower]

    rows, starts = rows_by_group(groves)
    heap = [entry(grove, part) for grove, part in enumerate(np.split(rows, starts[1:-1]))]
    heapq.heapify(heap)
    clusters = groves.copy()
    for new in range(len(heap), n_clusters):
        _, old, staying, leaving = heapq.heappop(heap)
        clusters[leaving] = new
        heapq.heappush(heap, entry(old, staying))
        heapq.heappush(heap, entry(new, leaving))
    return clusters
