"""One FLINCA run over distinct, weighted points: the stages in order."""

from typing import NamedTuple

import numpy as np

from gpuclust.flinca import default, density, paper, rounding
from gpuclust.flinca.density import Field
from gpuclust.flinca.hierarchy import Hierarchy, choose_clusters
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


class Settings(NamedTuple):
    """The estimator's parameters, checked. None stands for "auto"."""

    is_paper: bool
    min_cluster_size: int | None
    significance: float
    max_neighbors: int | None
    neighbors: SearchMethod
    threshold: float
    omega: float
    frequency_gap: float
    rng: np.random.Generator
    verbose: bool


class Fitted(NamedTuple):
    """Host arrays, one entry per point in the order of `search.points`."""

    search: NeighborIndex
    places: HostArray  # where each input point is in that order
    weights: HostArray
    dimension: float
    k: HostArray
    density: HostArray
    brightness: HostArray
    guides: HostArray
    hierarchy: Hierarchy


def fit_points(
    backend: Backend, points: HostArray, weights: HostArray, log_unit: float, settings: Settings
) -> Fitted:
    """Cluster (n, d) distinct points, whose unit is exp(log_unit) of the user's."""
    to_host = backend.to_host
    index = backend.neighbor_index(backend.to_device(points), settings.neighbors, settings.rng)
    spread = None if settings.is_paper else rounding.unrounded(backend, points, index)
    working = index
    if spread is not None:
        working = backend.neighbor_index(
            backend.to_device(spread), settings.neighbors, settings.rng
        )

    graph = _neighbor_graph(working, settings)
    # Copies are no new evidence, so masses are counted in typical points.
    typical = float(np.median(weights))
    masses = backend.to_device(gather(weights, to_host(working.order)) / typical)
    least_mass = _least_mass(weights, typical, settings)

    with progress_bar("Clustering", 3, "stage", settings.verbose) as progress:
        field = _measure(backend, working.points, masses, graph, settings)
        progress(1)
        if settings.is_paper:
            brightness = paper.brightness_of(backend, field, settings.omega, log_unit)
            guides, groves = paper.group_trees(backend, field, brightness, settings.frequency_gap)
        else:
            brightness = to_host(field.density)
            grove_mass = None if settings.min_cluster_size is None else least_mass
            guides, groves = default.grow_groves(backend, field, grove_mass)
        are_few = not settings.is_paper and rounding.are_few_and_repeated(weights)
        if are_few:
            groves = rounding.group_few(points)[to_host(working.order)]
        progress(1)
        joins = default.join_groves(backend, field, groves, least_mass)
        grove_masses = np.bincount(groves, to_host(masses))
        significance = None if settings.is_paper or are_few else settings.significance
        hierarchy = choose_clusters(groves, grove_masses, joins, significance)
        progress(1)

    places = inverse(to_host(index.order))
    fitted = Fitted(
        index,
        places,
        to_host(masses),
        field.dimension,
        to_host(field.k),
        to_host(field.density),
        brightness,
        guides,
        hierarchy,
    )
    return fitted if working is index else _reordered(fitted, places[to_host(working.order)])


def _neighbor_graph(index: NeighborIndex, settings: Settings) -> Neighbors:
    n = len(index.points)
    usual_width = paper.TABLE_WIDTH if settings.is_paper else density.table_width(n)
    width = min(settings.max_neighbors or usual_width, n)
    with progress_bar("Neighbours", n, "rows", settings.verbose) as progress:
        return index.graph(width, np.float64 if settings.is_paper else np.float32, progress)


def _measure(
    backend: Backend, points: Array, masses: Array, graph: Neighbors, settings: Settings
) -> Field:
    if settings.is_paper:
        dimension, least_k = paper.two_nn_dimension(backend, graph), paper.LEAST_K
    else:
        dimension = density.dimension_at_table_scale(backend, graph, points.shape[1])
        least_k = default.LEAST_K
    return density.measure(backend, points, masses, graph, dimension, settings.threshold, least_k)


def _least_mass(weights: HostArray, typical: float, settings: Settings) -> float:
    """The least mass of a cluster, in typical points."""
    if settings.is_paper:
        return 0.0
    if settings.min_cluster_size is not None:
        # Rounding in the sums must not cost a cluster of exactly this size its place.
        return settings.min_cluster_size / typical * (1 - 1e-9)
    return default.LEAST_POINTS / (typical if rounding.are_few_and_repeated(weights) else 1.0)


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
