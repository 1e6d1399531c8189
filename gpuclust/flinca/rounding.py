"""Rounded and heavily repeated values, whose gaps are not valleys of any density."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from gpuclust.flinca.default import LEAST_POINTS
from gpuclust.flinca.density import close_neighbors, table_width
from gpuclust.labels import without_gaps
from gpuclust.points import even_sample
from gpuclust_backends.protocol import Backend, HostArray, NeighborIndex

#: Fewer evenly spaced values than this are categories, and the gaps between them are real.
_LEAST_LEVELS = 5
_PROBES = 128
#: A step this large a part of the neighbours' reach starts to cut the data into stripes.
_COARSE = 0.75
#: No density can be estimated from this few distinct points.
_FEW_POINTS = 25
#: Distances this many times longer than the next shorter ones are gaps.
_GAP_RATIO = 3


def rounding_steps(points: HostArray) -> HostArray:
    """The spacing of each column whose values are mostly evenly spaced, and 0 for the others."""
    values = np.sort(even_sample(points, 512), axis=0)
    gaps = np.sort(np.diff(values, axis=0), axis=0)
    n_gaps = (gaps > 0).sum(axis=0)
    if not n_gaps.any():
        return np.zeros(points.shape[1])
    steps = gaps[-1 - n_gaps // 2, np.arange(points.shape[1])]
    n_even = (np.abs(gaps - steps) < 0.05 * steps).sum(axis=0)
    return np.where((n_even >= _LEAST_LEVELS - 1) & (2 * n_even > n_gaps), steps, 0.0)


def unrounded(backend: Backend, points: HostArray, index: NeighborIndex) -> HostArray | None:
    """The points spread over their rounding cells, or None where rounding cuts no link.

    The spread is the same on every run, as it follows the order of the distinct points.
    """
    steps, n = rounding_steps(points), len(points)
    if not steps.any():
        return None
    probes = backend.to_device(np.ascontiguousarray(even_sample(points, _PROBES)))
    nearest = index.query(probes, close_neighbors(n, min(table_width(n), n)) + 1)
    dense_reach = np.quantile(backend.to_host(nearest.distances)[:, -1], 0.1)
    coarse = np.flatnonzero(steps > _COARSE * dense_reach)
    if not coarse.size:
        return None
    spread = points.copy()
    spread[:, coarse] += (
        np.random.default_rng(0).uniform(-0.5, 0.5, (n, len(coarse))) * steps[coarse]
    )
    return spread


def are_few_and_repeated(weights: HostArray) -> bool:
    """Whether the points are too few for a density, but each is heavy enough to be a cluster."""
    return 1 < len(weights) <= _FEW_POINTS and bool(np.median(weights) >= LEAST_POINTS)


def group_few(points: HostArray) -> HostArray:
    """Cut at the clearest gap. Without one, a grid is one group and other points stand alone."""
    tree = linkage(points)
    lengths = tree[:, 2]
    ratios = lengths[1:] / np.maximum(lengths[:-1], np.finfo(np.float32).tiny)
    if ratios.max(initial=0) >= _GAP_RATIO:
        return without_gaps(fcluster(tree, lengths[ratios.argmax()], "distance"))
    is_grid = rounding_steps(points).any()
    return np.zeros(len(points), np.int32) if is_grid else np.arange(len(points), dtype=np.int32)
