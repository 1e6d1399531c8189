"""The default variant: from brightness to groves, and from groves to a hierarchy."""

import math
from collections.abc import Iterable

import numpy as np

from gpuclust.flinca.bridges import with_bridges
from gpuclust.flinca.density import Field, close_neighbors, say_by_rank
from gpuclust.flinca.forest import find_guides, groves_of, trees_of
from gpuclust.flinca.hills import two_hill_gain
from gpuclust.flinca.merge import Joins, describe, join_all
from gpuclust.flinca.strays import without_strays
from gpuclust.labels import without_gaps
from gpuclust_backends import HOST
from gpuclust_backends.protocol import Array, Backend, Contacts, HostArray, Neighbors

#: The fewest typical points that make a cluster, unless the user says otherwise.
LEAST_POINTS = 5
LEAST_K = 5
#: The most mass that a grove is asked to have, so that many small clusters can be found.
_GROVE_CAP = 100
_VOTING_ROUNDS = 3
#: Most points find a guide in this many columns, so only the others' whole rows leave a GPU.
_FIRST_COLUMNS = 6
#: How much a join's two-hill gain adds to its separation.
_HILLS = 0.6
#: Beyond this gain, a significant gap lies between two blobs, and is no chance gap in one shape.
_CLEAR_HILLS = 0.6
#: Added to both flows, in points' worth, so that a narrow neck cannot look empty by chance.
_FLOW_PRIOR = 0.7
#: Below this dimension data is like a line, and separations are discounted at this rate.
_THIN, _LINE_ALLOWANCE = 1.5, 0.35


def usual_grove_size(n: int) -> float:
    """The size, in typical points, that a grove needs unless it lies far from all others."""
    return min(0.3 * math.sqrt(n), _GROVE_CAP)


def grow_groves(
    backend: Backend,
    field: Field,
    brightness: HostArray,
    sizes: HostArray,
    least_size: float,
    usual_size: float,
) -> tuple[HostArray, HostArray]:
    """Return each point's guide, and its grove: the smallest unit that can be a cluster."""
    to_host = backend.to_host
    guides = _guides(backend, field, brightness)
    trees, leaders = trees_of(guides)

    contacts, _ = _contacts(backend, field, trees)
    # The more neighbourhoods there are, the higher the tallest chance peak.
    standard_errors = max(0.5, 0.3 * math.log(len(guides) / 1000))
    noise = standard_errors * np.sqrt(2 / to_host(field.k)[leaders].clip(min=1))
    tree_sizes = np.bincount(trees, sizes)
    peaks = brightness[leaders]
    groves = groves_of(contacts, peaks, noise, tree_sizes, least_size, usual_size)[trees]

    # One guide per point leaves ragged borders, above all in many dimensions.
    voted, votes, say = backend.to_device(groves), backend.to_device(sizes), _say(backend, field)
    for _ in range(_VOTING_ROUNDS):
        voted = backend.vote(field.graph, votes, voted, say)
    return guides, without_gaps(to_host(voted))


def join_groves(
    backend: Backend,
    field: Field,
    points: HostArray,
    groves: HostArray,
    sizes: HostArray,
    least_size: float,
) -> Joins:
    """Join the groves, least separated first, and score each join."""
    brightness, log_reach = backend.to_host(field.density), np.log(backend.to_host(field.reach))
    sizes = without_strays(groves, sizes, log_reach)
    contacts, strengths = _contacts(backend, field, groves)
    clusters = describe(groves, points, sizes, brightness, log_reach, strengths)
    contacts = with_bridges(contacts, clusters.centres)
    flow_prior = _FLOW_PRIOR * clusters.strengths.sum() / float(field.weights.sum())
    children, separations, _ = join_all(clusters, contacts, flow_prior, least_size)
    gains = two_hill_gain(children, groves, sizes > 0, points, brightness)
    separations += _HILLS * gains
    # One chance gap cuts a line in two, and the widest of them grows with the number of points.
    separations -= (
        _LINE_ALLOWANCE * max(_THIN - field.dimension, 0) * max(math.log(len(groves) / 100), 0)
    )
    return Joins(children, separations, gains > _CLEAR_HILLS)


def _guides(backend: Backend, field: Field, brightness: HostArray) -> HostArray:
    reach, close = backend.to_host(field.reach), close_neighbors(*field.graph.indices.shape) + 1

    def search(tables: Iterable[Array], columns: int) -> HostArray:
        graph = Neighbors(*(backend.to_host(table[:, :columns]) for table in tables))
        return find_guides(graph, brightness, np.full(len(graph.indices), columns, np.int32), reach)

    if backend is HOST or close <= _FIRST_COLUMNS:
        return search(field.graph, close)
    guides = search(field.graph, _FIRST_COLUMNS)
    rest = np.flatnonzero(guides == np.arange(len(guides), dtype=np.int32))
    guides[rest] = search((backend.take(table, rest) for table in field.graph), close)
    return guides


def _say(backend: Backend, field: Field) -> Array:
    """How much each column of the neighbour table counts."""
    n, width = field.graph.indices.shape
    return backend.to_device(say_by_rank(width, close_neighbors(n, width)))


def _contacts(backend: Backend, field: Field, groups: HostArray) -> tuple[Contacts, HostArray]:
    contacts, strengths = backend.contacts(
        field.graph,
        field.weights,
        backend.to_device(groups),
        field.density,
        field.reach,
        _say(backend, field),
    )
    return Contacts(*map(backend.to_host, contacts)), backend.to_host(strengths)
