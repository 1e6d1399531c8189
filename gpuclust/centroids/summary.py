"""Standing in for many points by the weighted means of compact cells."""

from typing import NamedTuple

import numpy as np

from gpuclust_backends.protocol import Array, Backend, CellMoments, HostArray

#: A round splits the cells whose error is at least this share of the largest.
_SPLIT_SHARE = 0.4


class Summary(NamedTuple):
    """Cells as points, in float64 on the host."""

    means: HostArray  # (cells, d)
    weights: HostArray  # (cells,) all above 0


def summarize(backend: Backend, points: Array, weights: Array, n_cells: int) -> Summary:
    """Summarise (n, d) points in a `Frame`, by fewer cells only if fewer points are distinct.

    Unlike a uniform sample, cells keep small, distant clusters.
    """
    cells = split_cells(backend, points, weights, n_cells)
    return Summary(cells.means, cells.masses)


def split_cells(
    backend: Backend, points: Array, weights: Array, n_cells: int, groups: Array | None = None
) -> CellMoments:
    """Halve the cells of largest error until there are `n_cells`. Returns host arrays.

    The first cells are the (n,) `groups`, if given, so that no cell straddles two of them.
    """
    order, starts = backend.sort_into_cells(weights, groups)
    edges = np.unique(backend.to_host(starts))
    spans = np.column_stack((edges[:-1], edges[1:]))
    first = backend.cell_moments(points, weights, order, backend.to_device(spans))
    count, room = len(spans), max(n_cells, len(spans))
    spans = np.resize(spans, (room, 2))
    cells = CellMoments(*(np.resize(backend.to_host(a), (room, *a.shape[1:])) for a in first))
    urges = cells.errors.copy()

    while count < n_cells and (largest := urges[:count].max()) > 0:
        chosen = np.flatnonzero(urges[:count] >= _SPLIT_SHARE * largest)
        chosen = chosen[np.argsort(-urges[chosen], kind="stable")[: n_cells - count]]
        middles, halves = backend.bisect(
            points, weights, order, *map(backend.to_device, (spans[chosen], cells.means[chosen]))
        )
        middles = backend.to_host(middles)
        is_split = (spans[chosen, 0] < middles) & (middles < spans[chosen, 1])
        urges[chosen] = 0
        lower, middles = chosen[is_split], middles[is_split]
        upper = count + np.arange(len(lower))
        spans[upper] = spans[lower]
        spans[lower, 1] = spans[upper, 0] = middles
        both = np.column_stack((lower, upper))
        for column, new in zip(cells, halves, strict=True):
            column[both] = backend.to_host(new)[is_split]
        # Rounding can cancel the error of a cell that is tiny beside its parent.
        is_single = spans[both, 1] - spans[both, 0] == 1
        floor = 1e-14 * largest
        urges[both] = np.where(is_single, 0, np.maximum(cells.errors[both], floor))
        count += len(lower)
    return CellMoments(*(column[:count] for column in cells))
