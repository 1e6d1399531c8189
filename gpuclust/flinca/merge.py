"""Joining groves, least separated first, into a hierarchy. Runs on the CPU for every backend.

docs/methods/flinca.md explains the terms of the separation.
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
#: Separations of groves with no link between them start here.
_UNLINKED = 1e4
_TINY = 1e-300
#: Taken off the separation of a cluster that is too light to stand alone.
_TOO_LIGHT = 1e6
#: Only the joins of such clusters score below this.
ALWAYS_JOINED = -_TOO_LIGHT / 2
#: A cluster's contacts are all scored again each time that it has grown by this factor.
_RESCORE_GROWTH = 1.2
#: A contact may be taken out of turn by this much. Without slack, a hub is quadratic.
_SLACK = 0.02


class Clusters(NamedTuple):
    """What is known of each grove: enough to work out the same for a join of two."""

    masses: HostArray
    peaks: HostArray  # the greatest brightness
    strengths: HostArray  # of all links, inner ones too
    log_reaches: HostArray  # weighted sum of ln reach
    centres: HostArray  # (g, d)
    scatters: HostArray  # weighted sum of squared distances from the centre


class Joins(NamedTuple):
    """Row t joins two nodes into node g + t; nodes below g are the groves."""

    children: HostArray  # (g - 1, 2)
    separations: HostArray  # (g - 1,)
    is_two_hills: HostArray  # (g - 1,) whether the two are clearly hills of their own


class _Graph(NamedTuple):
    """Contacts between clusters. End 2e and end 2e + 1 belong to contact e."""

    clusters: HostArray  # (2c,) the cluster at each end, or -1 once the contact is spent
    following: HostArray  # (2c,) the next end at the same cluster, or -1
    first: HostArray  # (g,) each cluster's first end, or -1
    levels: HostArray
    flows: HostArray
    scores: HostArray  # the separation last put on the heap


def describe(
    groves: HostArray,
    points: HostArray,
    weights: HostArray,
    brightness: HostArray,
    log_reach: HostArray,
    strengths: HostArray,
) -> Clusters:
    """Sum up the points of each grove, given the strength of the links that start in it."""
    count = len(strengths)
    clusters = Clusters(
        masses=np.zeros(count),
        peaks=np.full(count, -np.inf),
        # A flow counts the links from both sides of a contact.
        strengths=2 * strengths,
        log_reaches=np.zeros(count),
        centres=np.zeros((count, points.shape[1])),
        scatters=np.zeros(count),
    )
    _describe(groves, points, weights, brightness, log_reach, clusters)
    return clusters


@kernel()
def _describe(
    groves: HostArray,
    points: HostArray,
    weights: HostArray,
    brightness: HostArray,
    log_reach: HostArray,
    clusters: Clusters,
) -> None:
    masses, peaks, _, log_reaches, centres, scatters = clusters
    for i in range(len(groves)):
        if not weights[i]:
            continue
        grove, square = groves[i], 0.0
        share = weights[i] / (masses[grove] + weights[i])
        # A running mean loses nothing when the grove lies far from the origin.
        for column in range(points.shape[1]):
            offset = points[i, column] - centres[grove, column]
            centres[grove, column] += share * offset
            square += offset * offset
        scatters[grove] += share * masses[grove] * square
        masses[grove] += weights[i]
        peaks[grove] = max(peaks[grove], brightness[i])
        log_reaches[grove] += weights[i] * log_reach[i]


def join_all(groves: Clusters, contacts: Contacts, flow_prior: float, least_mass: float) -> Joins:
    """Build the hierarchy. `contacts` must connect all groves; a bridge has no flow."""
    count, size = len(groves.masses), len(contacts.levels)
    joins = Joins(
        np.empty((count - 1, 2), np.int64), np.empty(count - 1), np.zeros(count - 1, bool)
    )
    graph = _Graph(
        np.column_stack((contacts.sources, contacts.targets)).astype(np.int64).ravel(),
        np.full(2 * size, -1),
        np.full(count, -1),
        contacts.levels.copy(),
        contacts.flows.copy(),
        np.empty(size),
    )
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
    masses, peaks, _, _, centres, _ = clusters
    square = _square_distance(centres, a, b)
    if graph.flows[contact] > 0:
        depth = min(peaks[a], peaks[b]) - graph.levels[contact]
        expected = min(_open_flow(clusters, a, square), _open_flow(clusters, b, square))
        neck = math.log((expected + flow_prior) / (graph.flows[contact] + flow_prior))
        separation = depth + neck + min(abs(peaks[a] - peaks[b]) / _FULL_CONTRAST, 1.0)
    else:
        separation = _UNLINKED + math.log(square + _TINY) / 2
    if min(masses[a], masses[b]) < least_mass:
        separation -= _TOO_LIGHT
    return float(separation)


@kernel()
def _open_flow(clusters: Clusters, cluster: int, square_distance: float) -> float:
    """The flow to a neighbour with no gap between: reach / length of the cluster's links cross."""
    mass = clusters.masses[cluster]
    reach = math.exp(clusters.log_reaches[cluster] / mass)
    square_radius = clusters.scatters[cluster] / mass + reach * reach / 2
    # A ring shares its centre with its core. A small cluster is far from a large one's centre,
    # which would let the large one swallow it whatever lies between them.
    length = math.sqrt(min(max(square_distance, square_radius / 4), 16 * square_radius))
    return float(clusters.strengths[cluster] * reach / length)


@kernel()
def _square_distance(centres: HostArray, a: int, b: int) -> float:
    total = 0.0
    for column in range(centres.shape[1]):
        total += (centres[a, column] - centres[b, column]) ** 2
    return total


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
    masses, peaks, strengths, log_reaches, centres, scatters = clusters
    share = masses[gone] / (masses[kept] + masses[gone])
    scatters[kept] += scatters[gone] + share * masses[kept] * _square_distance(centres, kept, gone)
    masses[kept] += masses[gone]
    peaks[kept] = max(peaks[kept], peaks[gone])
    strengths[kept] += strengths[gone]
    log_reaches[kept] += log_reaches[gone]
    for column in range(centres.shape[1]):
        centres[kept, column] += share * (centres[gone, column] - centres[kept, column])
