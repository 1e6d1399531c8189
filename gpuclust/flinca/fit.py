"""One FLINCA run over distinct, weighted points: the stages in order."""

from typing import NamedTuple

import numpy as np

from gpuclust.flinca import counts, default, density, paper, rounding
from gpuclust.flinca.density import Field
from gpuclust.flinca.hierarchy import Hierarchy, choose_clusters
from gpuclust.flinca.lookup import Lookup
from gpuclust.labels import inverse
from gpuclust.progress import progress_bar
from gpuclust_backends.cpu.threads import gather
from gpuclust_backends.protocol import (
    Array,
    Backend,
    HostArray,
    NeighborIndex,
    Neighbors,
    SearchMethod,
)

#: Weights this many times above or below the median are as good as infinite or nil.
_WEIGHT_RANGE = 1e30


class Settings(NamedTuple):
    """The estimator's parameters, checked. None stands for "auto"."""

    is_paper: bool
    min_cluster_size: float | None
    significance: float
    max_neighbors: int | None
    neighbors: SearchMethod
    threshold: float
    omega: float
    frequency_gap: float
    seed: int
    verbose: bool


class Fitted(NamedTuple):
    """Host arrays, one entry per point in the order of `lookup.points`."""

    lookup: Lookup
    places: HostArray  # where each input point is in that order
    weights: HostArray
    dimension: float
    k: HostArray
    density: HostArray
    brightness: HostArray
    guides: HostArray
    hierarchy: Hierarchy


class _Grown(NamedTuple):
    """What a variant hands to the hierarchy."""

    field: Field
    brightness: HostArray
    guides: HostArray
    groves: HostArray
    sizes: HostArray  # what each point adds to the size of its cluster
    least_size: float
    significance: float | None  # None if the groves are the clusters


def device_bytes(rows: Array, settings: Settings) -> int:
    """About what a fit holds on a GPU at once: copies of the rows, the table, and a few columns."""
    entry = 12 if settings.is_paper else 8
    return int(4 * rows.nbytes + len(rows) * (entry * _table_width(len(rows), settings) + 128))


def fit_points(
    backend: Backend, points: Array, weights: HostArray, log_unit: float, settings: Settings
) -> Fitted:
    """Cluster (n, d) distinct points, whose unit is exp(log_unit) of the user's."""
    to_host = backend.to_host
    index = _index(backend, points, settings)
    lookup = Lookup(to_host(index.points), to_host(index.order), index.is_exact, settings.seed)
    lookup.indexes[backend.name] = index, None
    groups = None if settings.is_paper else counts.group_by_counts(backend, points, weights)
    may_spread = groups is None and not settings.is_paper
    spread = rounding.unrounded(backend, points, index) if may_spread else None
    # The fit works on the spread points, if any, but new rows are looked up among the real ones.
    working = index if spread is None else _index(backend, spread, settings)
    order = lookup.order if working is index else to_host(working.order)

    graph = _neighbor_graph(working, settings)
    weights = gather(weights, order)
    # Copies are no new evidence, so masses are counted in typical points.
    typical = float(np.median(weights))
    masses = weights.clip(typical / _WEIGHT_RANGE, typical * _WEIGHT_RANGE) / typical

    with progress_bar("Clustering", 2, "stage", settings.verbose) as progress:
        if settings.is_paper:
            grown = _grow_as_published(backend, working.points, masses, log_unit, graph, settings)
        else:
            grown = _grow(backend, working.points, masses, typical, graph, settings)
        if groups is not None:
            least = grown.least_size if settings.min_cluster_size else 0.0
            groups = groups[order]
            grown = grown._replace(groves=groups, least_size=least, significance=None)
        progress(1)
        field, groves = grown.field, grown.groves
        on_host = lookup.points if working is index else to_host(working.points)
        joins = default.join_groves(backend, field, on_host, groves, grown.sizes, grown.least_size)
        grove_sizes = np.bincount(groves, grown.sizes)
        hierarchy = choose_clusters(groves, grove_sizes, joins, grown.significance)
        progress(1)

    places = inverse(lookup.order)
    fitted = Fitted(
        lookup,
        places,
        masses,
        field.dimension,
        to_host(field.k),
        to_host(field.density),
        grown.brightness,
        grown.guides,
        hierarchy,
    )
    return fitted if working is index else _reordered(fitted, places[order])


def _index(backend: Backend, points: Array, settings: Settings) -> NeighborIndex:
    rng = np.random.default_rng(settings.seed)
    return backend.neighbor_index(points, settings.neighbors, rng)


def _table_width(n: int, settings: Settings) -> int:
    usual_width = paper.TABLE_WIDTH if settings.is_paper else density.table_width(n)
    return min(settings.max_neighbors or usual_width, n)


def _neighbor_graph(index: NeighborIndex, settings: Settings) -> Neighbors:
    n = len(index.points)
    width = _table_width(n, settings)
    with progress_bar("Neighbours", n, "rows", settings.verbose) as progress:
        return index.graph(width, np.float64 if settings.is_paper else np.float32, progress)


def _grow(
    backend: Backend,
    points: Array,
    masses: HostArray,
    typical: float,
    graph: Neighbors,
    settings: Settings,
) -> _Grown:
    dimension = density.dimension_at_table_scale(backend, graph, points.shape[1])
    trusted = backend.to_device(counts.trusted(backend, graph, masses))
    field = density.measure(
        backend, points, trusted, graph, dimension, settings.threshold, default.LEAST_K
    )
    brightness = backend.to_host(field.density)
    if settings.min_cluster_size is None:
        # However light, a distinct point counts as one.
        sizes, least = np.maximum(masses, 1), float(default.LEAST_POINTS)
        usual = max(least, default.usual_grove_size(len(masses)))
    else:
        # Rounding in the sums must not cost a cluster of exactly this size its place.
        sizes, least = masses, settings.min_cluster_size / typical * (1 - 1e-9)
        usual = least
    guides, groves = default.grow_groves(backend, field, brightness, sizes, least, usual)
    return _Grown(field, brightness, guides, groves, sizes, least, settings.significance)


def _grow_as_published(
    backend: Backend,
    points: Array,
    masses: HostArray,
    log_unit: float,
    graph: Neighbors,
    settings: Settings,
) -> _Grown:
    dimension = paper.two_nn_dimension(backend, graph)
    weights = backend.to_device(masses)
    field = density.measure(
        backend, points, weights, graph, dimension, settings.threshold, paper.LEAST_K
    )
    brightness = paper.brightness_of(backend, field, settings.omega, log_unit)
    guides, groups = paper.group_trees(backend, field, brightness, settings.frequency_gap)
    return _Grown(field, brightness, guides, groups, masses, 0.0, None)


def _reordered(fitted: Fitted, places: HostArray) -> Fitted:
    """Move the results of each point i to `places[i]`."""
    order = inverse(places)
    return fitted._replace(
        weights=fitted.weights[order],
        k=fitted.k[order],
        density=fitted.density[order],
        brightness=fitted.brightness[order],
        guides=places[fitted.guides[order]],
        hierarchy=fitted.hierarchy._replace(groves=fitted.hierarchy.groves[order]),
    )
