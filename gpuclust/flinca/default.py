"""The default variant: from brightness to groves, and from groves to a hierarchy."""

import math

import numpy as np

from gpuclust.flinca.bridges import with_bridges
from gpuclust.flinca.density import Field, close_neighbors
from gpuclust.flinca.forest import find_guides, groves_of, trees_of
from gpuclust.flinca.hills import two_hill_gain
from gpuclust.flinca.merge import Joins, describe, join_all
from gpuclust.labels import without_gaps
from gpuclust_backends.protocol import Array, Backend, Contacts, HostArray, Neighbors

#: The fewest typical points that make a cluster, unless the user says otherwise.
LEAST_POINTS = 5
LEAST_K = 5
#: The most mass that a grove is asked to have, so that many small clusters can be found.
_GROVE_CAP = 100
_VOTING_ROUNDS = 3
#: How much a join's two-hill gain adds to its separation.
_HILLS = 0.6


def grow_groves(
    backend: Backend, field: Field, least_mass: float | None
) -> tuple[HostArray, HostArray]:
    """Return each point's guide, and its grove: the smallest unit that can be a cluster."""
    to_host = backend.to_host
    n, width = field.graph.indices.shape
    columns = close_neighbors(n, width) + 1
    close = Neighbors(*(to_host(table)[:, :columns] for table in field.graph))
    brightness, weights = to_host(field.density), to_host(field.weights)
    guides = find_guides(close, brightness, np.full(n, columns, np.int32), to_host(field.reach))
    trees, leaders = trees_of(guides)

    contacts, _ = _contacts(backend, field, trees)
    # The more neighbourhoods there are, the higher the tallest chance peak.
    errors = max(0.5, 0.3 * math.log(n / 1000))
    noise = errors * np.sqrt(2 / to_host(field.k)[leaders].clip(min=1))
    if least_mass is None:
        least_mass = min(max(0.3 * math.sqrt(n), LEAST_POINTS), _GROVE_CAP)
    masses = np.bincount(trees, weights)
    groves = groves_of(contacts, brightness[leaders], noise, masses, least_mass)[trees]

    # One guide per point leaves ragged borders, above all in many dimensions.
    voted, say = backend.to_device(groves), _say(backend, field)
    for _ in range(_VOTING_ROUNDS):
        voted = backend.vote(field.graph, field.weights, voted, say)
    return guides, without_gaps(to_host(voted))


def join_groves(backend: Backend, field: Field, groves: HostArray, least_mass: float) -> Joins:
    """Join the groves, least separated first, and score each join."""
    points, weights, brightness, reach = map(
        backend.to_host, (field.points, field.weights, field.density, field.reach)
    )
    contacts, strengths = _contacts(backend, field, groves)
    clusters = describe(groves, points, weights, brightness, reach, strengths)
    contacts = with_bridges(contacts, clusters.centres)
    children, separations = join_all(clusters, contacts, least_mass)
    return Joins(
        children, separations + _HILLS * two_hill_gain(children, groves, points, brightness)
    )


def _say(backend: Backend, field: Field) -> Array:
    """How much each column of the neighbour table counts."""
    n, width = field.graph.indices.shape
    return backend.to_device(np.exp(-2 * np.arange(width) / max(close_neighbors(n, width), 1)))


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
