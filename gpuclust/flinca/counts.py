"""Weights as evidence: how far to trust them, and what to do when they are all there is."""

import math

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from gpuclust.flinca.default import LEAST_POINTS
from gpuclust.flinca.density import close_neighbors
from gpuclust.flinca.rounding import rounding_steps
from gpuclust.labels import without_gaps
from gpuclust.points import even_sample
from gpuclust_backends.protocol import Array, Backend, HostArray, Neighbors

_SAMPLE = 1 << 14
#: Neighbours say nothing about density among this few points, or this few heavy ones off a grid.
_FEW_POINTS, _FEW_HEAVY_POINTS = 64, 25
#: Distances this many times longer than the next shorter ones are gaps.
_GAP_RATIO = 3
#: Standard errors by which a count must top a valley's to be a peak of its own.
_PEAK_ERRORS = 3


def trusted(backend: Backend, graph: Neighbors, weights: HostArray) -> HostArray:
    """Weights raised to the power of their correlation with their neighbours' weights.

    Counts on a grid vary smoothly and keep their say. Weights that vary at random from point to
    point, as the repeats in a log do, would only add false peaks to the density.
    """
    if weights.min() == weights.max():
        return weights
    columns = close_neighbors(*graph.indices.shape) + 1
    logs = np.log(weights[backend.to_host(even_sample(graph.indices, _SAMPLE)[:, :columns])])
    (own, shared), (_, nearby) = np.cov(logs[:, 0], logs[:, 1:].mean(axis=1))
    return weights ** (shared / math.sqrt(own * nearby) if min(own, shared, nearby) > 0 else 0.0)


def group_by_counts(backend: Backend, points: Array, counts: HostArray) -> HostArray | None:
    """Group a few points that hold many rows each; None if the points are not like that."""
    is_heavy = counts >= LEAST_POINTS
    if (
        len(points) > _FEW_POINTS
        or is_heavy.sum() < 2
        or np.average(is_heavy, weights=counts) < 0.8
    ):
        return None
    points = backend.to_host(points)
    heavy = points[is_heavy].astype(float)
    if (steps := rounding_steps(heavy, most_levels=len(heavy))).any():
        groups = _climb_grid(heavy / np.where(steps > 0, steps, steps.max()), counts[is_heavy])
    elif len(heavy) <= _FEW_HEAVY_POINTS:
        groups = _cut_at_clearest_gap(heavy)
    else:
        return None
    return without_gaps(groups[cdist(points, heavy).argmin(axis=1)])


def _cut_at_clearest_gap(points: HostArray) -> HostArray:
    """Without a clear gap, each point stands alone."""
    tree = linkage(points)
    lengths = tree[:, 2]
    ratios = lengths[1:] / np.maximum(lengths[:-1], np.finfo(np.float32).tiny)
    if ratios.max(initial=0) < _GAP_RATIO:
        return np.arange(len(points))
    return np.asarray(fcluster(tree, lengths[ratios.argmax()], "distance"))


def _climb_grid(cells: HostArray, counts: HostArray) -> HostArray:
    """Give each cell, in units of the grid, the peak of the histogram that it lies under."""
    touches = cdist(cells, cells, "chebyshev") < 1.5
    peaks = np.full(len(cells), -1)
    for cell in np.argsort(-counts, kind="stable"):
        higher = np.flatnonzero(touches[cell] & (peaks >= 0))
        if not higher.size:
            peaks[cell] = cell
            continue
        peaks[cell] = peaks[higher[counts[higher].argmax()]]
        met = np.unique(peaks[higher])
        for peak in met:
            if counts[peak] - counts[cell] < _PEAK_ERRORS * math.sqrt(counts[peak] + counts[cell]):
                peaks[peaks == peak] = met[counts[met].argmax()]
    return peaks
