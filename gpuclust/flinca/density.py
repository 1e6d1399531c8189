"""Intrinsic dimension, adaptive neighbourhoods and brightness."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from gpuclust_backends.protocol import Array, Backend, HostArray, Neighbors

#: Stands in for a distance too short for float32 to tell from 0.
SHORTEST = 1e-18
#: A dimension is estimated from at most twice this many points.
_DIMENSION_SAMPLE = 1 << 15


class Field(NamedTuple):
    """The points and what is known of the density around them, on the backend's device."""

    points: Array  # (n, d)
    weights: Array  # (n,), with a median of 1
    graph: Neighbors
    dimension: float
    k: Array  # (n,) adaptive neighbour counts
    density: Array  # (n,) its logarithm, up to a constant
    reach: Array  # (n,) the distance to the last close neighbour


def table_width(n: int) -> int:
    """The default number of neighbours per point, the point itself included."""
    return min(max(int(1.5 * n**0.4), 6) + 1, 32)


def close_neighbors(n: int, width: int) -> int:
    """How many neighbours count as close: about what keeps a random cloud connected."""
    return min(max(min(round(1.8 * math.log(n)), n // 4), 1), width - 1)


def say_by_rank(count: int, close: int) -> HostArray:
    """How much each of the nearest `count` neighbours counts, when `close` of them are close."""
    return np.exp(-2 * np.arange(count) / max(close, 1))


def measure(
    backend: Backend,
    points: Array,
    weights: Array,
    graph: Neighbors,
    dimension: float,
    threshold: float,
    least_k: int,
) -> Field:
    """Estimate the density at each point as the mass of its adaptive ball over radius^D."""
    k = _adaptive_k(backend, graph, dimension, threshold, least_k)
    density = backend.log_density(graph, weights, k, dimension, SHORTEST)
    reach = backend.xp.maximum(
        graph.distances[:, close_neighbors(*graph.distances.shape)], SHORTEST
    )
    return Field(points, weights, graph, dimension, k, density, reach)


def dimension_at_table_scale(backend: Backend, graph: Neighbors, n_features: int) -> float:
    """Compare the last column with the middle one; two neighbours see a thin tube as solid."""
    n, width = graph.distances.shape
    far, near = width - 1, (width - 1) // 2
    if near == 0:
        return 1.0
    sample = backend.to_host(graph.distances[:: max(n // _DIMENSION_SAMPLE, 1), near :: far - near])
    radii = np.log(np.maximum(sample, SHORTEST), dtype=float)
    # A table that spans a gap, or a lattice's ties, must not give an absurd dimension.
    growth = max((radii[:, 1] - radii[:, 0]).mean(), SHORTEST)
    return float(np.clip((digamma(far) - digamma(near)) / growth, 1, n_features))


def _adaptive_k(
    backend: Backend, graph: Neighbors, dimension: float, threshold: float, least: int
) -> Array:
    """Grow each neighbourhood until a likelihood-ratio test finds two densities in it.

    The test, 4c ln cosh(D ln(r_i / r_j) / 2) >= threshold, is solved for r_i / r_j beforehand.
    """
    columns = np.arange(graph.distances.shape[1]).clip(min=1)
    with np.errstate(over="ignore"):
        ratio_limits = np.exp(2 * np.arccosh(np.exp(threshold / (4 * columns))) / dimension)
    return backend.adaptive_k(graph, backend.to_device(ratio_limits), least)
