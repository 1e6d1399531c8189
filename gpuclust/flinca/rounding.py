"""Rounded values, whose gaps are not valleys of any density."""

import numpy as np

from gpuclust.flinca.density import close_neighbors, table_width
from gpuclust.points import even_sample
from gpuclust_backends.protocol import Array, Backend, HostArray, NeighborIndex

#: Fewer evenly spaced values than this are categories, and the gaps between them are real.
_LEAST_LEVELS = 5
_PROBES = 128
#: A step this large a part of the neighbours' reach starts to cut the data into stripes.
_COARSE = 0.75


def rounding_steps(points: HostArray, most_levels: int) -> HostArray:
    """The spacing of each column of few, mostly evenly spaced values, and 0 for the others."""
    gaps = np.sort(np.diff(np.sort(points, axis=0), axis=0), axis=0)
    n_gaps = (gaps > 0).sum(axis=0)
    if not n_gaps.any():
        return np.zeros(points.shape[1])
    steps = gaps[-1 - n_gaps // 2, np.arange(points.shape[1])]
    n_even = (np.abs(gaps - steps) < 0.05 * steps).sum(axis=0)
    is_even = (n_even >= _LEAST_LEVELS - 1) & (2 * n_even > n_gaps)
    return np.where(is_even & (n_gaps < most_levels), steps, 0.0)


def unrounded(backend: Backend, points: Array, index: NeighborIndex) -> Array | None:
    """The points spread over their rounding cells, or None where rounding cuts no link.

    The spread is the same on every run, as it follows the order of the distinct points.
    """
    sample, n = backend.to_host(even_sample(points)), len(points)
    # Without repeats, even spacing may be only that of the sample.
    steps = rounding_steps(sample, most_levels=len(sample) // 2)
    if not steps.any():
        return None
    probes = backend.xp.ascontiguousarray(even_sample(points, _PROBES))
    nearest = index.query(probes, close_neighbors(n, min(table_width(n), n)) + 1)
    dense_reach = np.quantile(backend.to_host(nearest.distances)[:, -1], 0.1)
    is_coarse = steps > _COARSE * dense_reach
    # A step wider than the whole of the finer columns separates groups, however even it is.
    if (fine_extent := np.ptp(sample, axis=0)[~is_coarse].max(initial=0)) > 0:
        is_coarse &= steps < fine_extent
    if not (coarse := np.flatnonzero(is_coarse)).size:
        return None
    spread = points.copy()
    shifts = np.random.default_rng(0).uniform(-0.5, 0.5, (n, len(coarse))) * steps[coarse]
    spread[:, backend.to_device(coarse)] += backend.to_device(shifts)
    return spread
