"""Standing in for many points by the weighted means of compact cells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust_backends.protocol import Array, Backend, CellMoments, HostArray

#: A round splits the cells whose error is at least this share of the largest.
_SPLIT_SHARE = 0.4
#: A half with less of the error may have lost its moments to cancellation, so it is measured anew.
_RELIABLE_SHARE = 1e-9


class Summary(NamedTuple):
    """Cells as points, in float64 on the host."""

    means: HostArray  # (cells, d)
    weights: HostArray  # (cells,) all above 0


class Cut(NamedTuple):
    """Cells, and which points each holds."""

    cells: CellMoments  # on the host
    order: Array  # the points that have weight, cell by cell, on the device
    spans: HostArray  # (cells, 2) where each cell starts and stops in `order`


def summarize(backend: Backend, points: Array, weights: Array, n_cells: int) -> Summary:
    """Summarise (n, d) points in a `Frame`, by fewer cells only if fewer points are distinct.

    Unlike a uniform sample, cells keep small, distant clusters.
    """
    cells = split_cells(backend, points, weights, n_cells)
    return Summary(cells.means, cells.masses)


def split_cells(
    backend: Backend, points: Array, weights: Array, n_cells: int, groups: Array | None = None
) -> CellMoments:
    """The moments of `cut_cells`."""
    return cut_cells(backend, points, weights, n_cells, groups).cells


def cut_cells(
    backend: Backend, points: Array, weights: Array, n_cells: int, groups: Array | None = None
) -> Cut:
    """Halve the cells of largest error until there are `n_cells`.

    The first cells are the (n,) `groups`, if given, so that no cell straddles two of them.
    """
    order, starts = backend.sort_into_cells(weights, groups)
    edges = np.unique(backend.to_host(starts))
    spans = np.column_stack((edges[:-1], edges[1:]))

    def measure(spans: HostArray) -> Iterator[HostArray]:
        found = backend.cell_moments(points, weights, order, backend.to_device(spans))
        return map(backend.to_host, found)

    count, room = len(spans), max(n_cells, len(spans))
    cells = CellMoments(
        *(np.resize(column, (room, *column.shape[1:])) for column in measure(spans))
    )
    spans, urges = np.resize(spans, (room, 2)), cells.errors.copy()

    while count < n_cells and (largest := urges[:count].max()) > 0:
        chosen = np.flatnonzero(urges[:count] >= _SPLIT_SHARE * largest)
        chosen = chosen[np.argsort(-urges[chosen], kind="stable")[: n_cells - count]]
        parents = map(backend.to_device, (spans[chosen], cells.means[chosen]))
        middles, halves = backend.bisect(points, weights, order, *parents)
        middles = backend.to_host(middles)
        is_split = (spans[chosen, 0] < middles) & (middles < spans[chosen, 1])
        urges[chosen] = 0

        lower = chosen[is_split]
        upper = count + np.arange(len(lower))
        count += len(lower)
        spans[upper] = spans[lower]
        spans[lower, 1] = spans[upper, 0] = middles[is_split]
        both = np.column_stack((lower, upper))
        for column, new in zip(cells, halves, strict=True):
            column[both] = backend.to_host(new)[is_split]
        if (blurred := both[cells.errors[both] < _RELIABLE_SHARE * largest]).size:
            for column, new in zip(cells, measure(spans[blurred]), strict=True):
                column[blurred] = new
        urges[both] = cells.errors[both]
    return Cut(CellMoments(*(column[:count] for column in cells)), order, spans[:count])
