"""Joining groves, least separated first, into a hierarchy. Runs on the CPU for every backend.

docs/flinca.md explains the terms of the separation.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import Contacts, HostArray

#: Peaks this far apart in brightness add 1 to the separation. More adds nothing, or the far
#: tail of a cluster would split off.
_FULL_CONTRAST = 1.5
#: Added to both flows, in points' worth, so that a narrow neck cannot look empty by chance.
_FLOW_PRIOR = 0.37
#: Separations of groves with no link between them start here.
_UNLINKED = 1e4
#: Taken off the separation of a cluster that is too light to stand alone.
_TOO_LIGHT = 1e6
#: Only the joins of such clusters score below this.
ALWAYS_JOINED = -_TOO_LIGHT / 2
#: A cluster's contacts are all scored again each time that it has grown by this factor.
_RESCORE_GROWTH = 1.2
#: A contact may be taken out of turn by this much. Without slack, a hub is quadratic.
_SLACK = 0.02


class Clusters(NamedTuple):
    """What is known of each grove. All but the peak add up when two are joined."""

    masses: HostArray
    peaks: HostArray  # the greatest brightness
    strengths: HostArray  # of all links, inner ones too
    log_reaches: HostArray  # weighted sum of ln reach
    sums: HostArray  # (g, d) weighted sum of points


class Joins(NamedTuple):
    """Row t joins two nodes into node g + t; nodes below g are the groves."""

    children: HostArray  # (g - 1, 2)
    separations: HostArray  # (g - 1,)


class _Graph(NamedTuple):
    """Contacts between clusters. End 2e and end 2e + 1 belong to contact e."""

    clusters: HostArray  # (2c,) the cluster at each end, or -1 once the contact is spent
    following: HostArray  # (2c,) the next end at the same cluster, or -1
    first: HostArray  # (g,) each cluster's first end, or -1
    levels: HostArray
    flows: HostArray
    scores: HostArray  # the separation last put on the heap


def join_all(groves: Clusters, contacts: Contacts, least_mass: float) -> Joins:
    """Build the hierarchy. `contacts` must connect all groves; a bridge has no flow."""
    count, size = len(groves.masses), len(contacts.levels)
    joins = Joins(np.empty((count - 1, 2), np.int64), np.empty(count - 1))
    graph = _Graph(
        np.column_stack((contacts.sources, contacts.targets)).astype(np.int64).ravel(),
        np.full(2 * size, -1),
        np.full(count, -1),
        contacts.levels.copy(),
        contacts.flows.copy(),
        np.empty(size),
    )
    flow_prior = _FLOW_PRIOR * groves.strengths.sum() / groves.masses.sum()
    clusters = Clusters(*(column.copy() for column in groves))
    _join_all(
        clusters, graph, flow_prior, least_mass, np.arange(count), groves.masses.copy(), joins
    )
    return joins


@kernel()
def _join_all(
    clusters: Clusters,
    graph: _Graph,
    flow_prior: float,
    least_mass: float,
    nodes: HostArray,
    scored_masses: HostArray,
    joins: Joins,
) -> None:
    count = len(nodes)
    contact_of_pair = {-1: -1}
    heap = [(np.inf, -1)]
    for end in range(len(graph.clusters)):
        if end % 2 == 0 and _attach(graph, contact_of_pair, end) == end // 2:
            _link(graph, end + 1)
    for contact in range(len(graph.scores)):
        if graph.clusters[2 * contact] >= 0:
            _queue(heap, clusters, graph, contact, flow_prior, least_mass)

    done = 0
    while done < count - 1:
        score, contact = heapq.heappop(heap)
        kept, gone = graph.clusters[2 * contact], graph.clusters[2 * contact + 1]
        if kept < 0 or score != graph.scores[contact]:
            continue
        separation = _separation(clusters, graph, contact, flow_prior, least_mass)
        if separation > score + _SLACK:
            _queue(heap, clusters, graph, contact, flow_prior, least_mass)
            continue
        if clusters.masses[kept] < clusters.masses[gone]:
            kept, gone = gone, kept
        joins.children[done, 0], joins.children[done, 1] = nodes[kept], nodes[gone]
        joins.separations[done] = separation
        nodes[kept] = count + done
        done += 1
        _add(clusters, kept, gone)
        graph.clusters[2 * contact] = graph.clusters[2 * contact + 1] = -1

        rescore_all = clusters.masses[kept] >= _RESCORE_GROWTH * scored_masses[kept]
        end = graph.first[gone]
        while end >= 0:
            following = graph.following[end]
            if graph.clusters[end] >= 0:
                graph.clusters[end] = kept
                moved = _attach(graph, contact_of_pair, end)
                if not rescore_all:
                    _queue(heap, clusters, graph, moved, flow_prior, least_mass)
            end = following
        if rescore_all:
            scored_masses[kept] = clusters.masses[kept]
            end = graph.first[kept]
            while end >= 0:
                if graph.clusters[end] >= 0:
                    _queue(heap, clusters, graph, end // 2, flow_prior, least_mass)
                end = graph.following[end]


@kernel()
def _separation(
    clusters: Clusters, graph: _Graph, contact: int, flow_prior: float, least_mass: float
) -> float:
    a, b = graph.clusters[2 * contact], graph.clusters[2 * contact + 1]
    masses, peaks, strengths, log_reaches, sums = clusters
    reach_a, reach_b = math.exp(log_reaches[a] / masses[a]), math.exp(log_reaches[b] / masses[b])
    square = reach_a * reach_b / 4
    for column in range(sums.shape[1]):
        square += (sums[a, column] / masses[a] - sums[b, column] / masses[b]) ** 2

    if graph.flows[contact] > 0:
        depth = min(peaks[a], peaks[b]) - graph.levels[contact]
        # With no gap between them, about reach / distance of a cluster's links would cross.
        expected = min(strengths[a] * reach_a, strengths[b] * reach_b) / math.sqrt(square)
        neck = math.log((expected + flow_prior) / (graph.flows[contact] + flow_prior))
        separation = depth + neck + min(abs(peaks[a] - peaks[b]) / _FULL_CONTRAST, 1.0)
    else:
        separation = _UNLINKED + math.log(square) / 2
    if min(masses[a], masses[b]) < least_mass:
        separation -= _TOO_LIGHT
    return float(separation)


@kernel()
def _queue(
    heap: list[tuple[float, int]],
    clusters: Clusters,
    graph: _Graph,
    contact: int,
    flow_prior: float,
    least_mass: float,
) -> None:
    graph.scores[contact] = _separation(clusters, graph, contact, flow_prior, least_mass)
    heapq.heappush(heap, (graph.scores[contact], contact))


@kernel()
def _attach(graph: _Graph, contact_of_pair: dict[int, int], end: int) -> int:
    """List an end under its cluster, or fold it into its pair's contact; return the contact."""
    a, b, contact = graph.clusters[end], graph.clusters[end ^ 1], end // 2
    pair = min(a, b) * len(graph.first) + max(a, b)
    if pair not in contact_of_pair:
        contact_of_pair[pair] = contact
        _link(graph, end)
        return contact
    known = contact_of_pair[pair]
    graph.levels[known] = max(graph.levels[known], graph.levels[contact])
    graph.flows[known] += graph.flows[contact]
    graph.clusters[end] = graph.clusters[end ^ 1] = -1
    return known


@kernel()
def _link(graph: _Graph, end: int) -> None:
    graph.following[end] = graph.first[graph.clusters[end]]
    graph.first[graph.clusters[end]] = end


@kernel()
def _add(clusters: Clusters, kept: int, gone: int) -> None:
    masses, peaks, strengths, log_reaches, sums = clusters
    masses[kept] += masses[gone]
    peaks[kept] = max(peaks[kept], peaks[gone])
    strengths[kept] += strengths[gone]
    log_reaches[kept] += log_reaches[gone]
    for column in range(sums.shape[1]):
        sums[kept, column] += sums[gone, column]
