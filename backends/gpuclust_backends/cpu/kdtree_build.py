"""Putting points in k-d order, and bounding each run of them with a box.

Every split falls on a power of two, so the tree needs no pointers: any aligned run of 2 ** i rows
is a cell. A leaf is 16 rows, and a node of level L has 16 children of 16 ** L rows each.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu.lanes import LANES, aligned_zeros, entry_kernel, inner_kernel
from gpuclust_backends.cpu.threads import map_blocks
from gpuclust_backends.protocol import HostArray

#: A cell of this many rows stays in cache while one thread splits it all the way down.
_CACHED_ROWS = 1 << 14
_AXIS_SAMPLE = 64


class Layout(NamedTuple):
    """What a search reads. The last axis is one vector, with NaN for a missing point or child."""

    leaves: HostArray  # (leaves, d, LANES) coordinates
    boxes: HostArray  # (nodes, d, 2, LANES) lower and upper limits of each node's children
    level_starts: HostArray  # entry L - 1 is the row of `boxes` where level L begins


def kd_sort(points: HostArray) -> tuple[HostArray, HostArray]:
    """Return a copy of the points in k-d order, and the rows that they came from."""
    points = np.array(points, order="C")
    order = np.arange(len(points))

    def split(span: int, final_span: int, start: int, stop: int) -> None:
        keys = np.empty((3, stop - start), points.dtype)  # two rows to select in, one to keep
        strays = np.empty((2, span // 2 + 1), np.uint32)
        _split_cells(points[start:stop], order[start:stop], span, final_span, keys, strays)

    span = 1 << (len(points) - 1).bit_length()
    while span > LANES:
        final_span = span // 2 if span > _CACHED_ROWS else LANES
        map_blocks(partial(split, span, final_span), len(points), span)
        span = final_span
    return points, order


def lay_out(points: HostArray, dtype: DTypeLike) -> Layout:
    """Lay out points that are in k-d order for a search that computes in `dtype`."""
    n, d = points.shape
    sizes = [-(-n // LANES)]
    while len(sizes) < 2 or sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // LANES))
    level_starts = np.cumsum([0, *sizes[1:]])
    leaves = aligned_zeros(sizes[0], d, LANES, dtype=dtype)
    boxes = aligned_zeros(int(level_starts[-1]), d, 2, LANES, dtype=dtype)
    leaves[-1] = boxes[level_starts[1:] - 1] = np.nan
    _transpose_leaves(points, leaves)
    children = leaves.reshape(-1, d, 1, LANES)
    for parents in np.split(boxes, level_starts[1:-1]):
        _enclose(children, parents)
        children = parents
    return Layout(leaves, boxes, level_starts[:-1])


@entry_kernel
def _transpose_leaves(points: HostArray, leaves: HostArray) -> None:
    for row in range(len(points)):
        for axis in range(points.shape[1]):
            leaves[row // LANES, axis, row % LANES] = points[row, axis]


@entry_kernel
def _enclose(children: HostArray, parents: HostArray) -> None:
    for child in range(len(children)):
        for axis in range(children.shape[1]):
            lower, upper = children[child, axis, 0, 0], children[child, axis, -1, 0]
            for lane in range(1, LANES):
                low, high = children[child, axis, 0, lane], children[child, axis, -1, lane]
                lower = low if low < lower else lower
                upper = high if high > upper else upper
            parents[child // LANES, axis, 0, child % LANES] = lower
            parents[child // LANES, axis, 1, child % LANES] = upper


@entry_kernel
def _split_cells(
    points: HostArray,
    order: HostArray,
    span: int,
    final_span: int,
    keys: HostArray,
    strays: HostArray,
) -> None:
    """Halve the cells of `span` rows until they have `final_span`."""
    column = keys[2]
    while span > final_span:
        half = span // 2
        for start in range(0, len(points) - half, span):
            cell = points[start : start + span]
            axis = _widest_axis(cell)
            for row in range(len(cell)):
                column[row] = keys[0, row] = cell[row, axis]
            cut = _select(keys, len(cell), half)
            for pair in range(_pair_strays(column, half, len(cell), cut, strays)):
                _swap_rows(cell, order[start:], strays[0, pair], strays[1, pair])
        span = half


@inner_kernel
def _swap_rows(points: HostArray, order: HostArray, a: int, b: int) -> None:
    order[a], order[b] = order[b], order[a]
    for axis in range(points.shape[1]):
        points[a, axis], points[b, axis] = points[b, axis], points[a, axis]


@inner_kernel
def _scatter(draw: int, size: int) -> int:
    """A place in `range(size)`. Golden-ratio steps do not fall in with sorted or periodic rows."""
    return ((draw * 0x9E3779B9 & 0xFFFFFFFF) * size) >> 32


@inner_kernel
def _widest_axis(cell: HostArray) -> int:
    """The axis of greatest variance, judged from a sample in a large cell."""
    size = len(cell)
    draws = size if size < _AXIS_SAMPLE else _AXIS_SAMPLE
    widest, widest_spread = 0, 0.0
    for axis in range(cell.shape[1]):
        total = squares = 0.0
        for draw in range(draws):
            row = draw if draws == size else _scatter(draw, size)
            offset = cell[row, axis] - cell[0, axis]
            total += offset
            squares += offset * offset
        spread = squares * draws - total * total
        if spread > widest_spread:
            widest, widest_spread = axis, spread
    return widest


@inner_kernel
def _select(keys: HostArray, size: int, rank: int) -> float:
    """`sorted(keys[0, :size])[rank]`, by a quickselect with no branch on a key.

    Each pass deals the keys below and above the pivot into `keys[0]` and `keys[1]`.
    """
    side = draw = 0
    while True:
        pivot = _draw_pivot(keys[side, :size], draw)
        draw += 3
        below = above = 0
        for place in range(size):
            key = keys[side, place]
            keys[0, np.uintp(below)] = keys[1, np.uintp(above)] = key
            below += key < pivot
            above += key > pivot
        if rank < below:
            side, size = 0, below
        elif rank >= size - above:
            side, size, rank = 1, above, rank - (size - above)
        else:
            return pivot


@inner_kernel
def _draw_pivot(keys: HostArray, draw: int) -> float:
    """The median of three."""
    a: float = keys[_scatter(draw + 1, len(keys))]
    b: float = keys[_scatter(draw + 2, len(keys))]
    c: float = keys[_scatter(draw + 3, len(keys))]
    return b if (a < b) == (b < c) else c if (a < c) == (c < b) else a


@inner_kernel
def _pair_strays(column: HostArray, half: int, size: int, cut: float, strays: HostArray) -> int:
    """List the rows of each half that belong in the other, and return how many pairs there are."""
    left = right = 0
    for row in range(half):
        strays[0, left] = row
        left += column[row] > cut
    for row in range(half, size):
        strays[1, right] = row
        right += column[row] < cut
    # Rows that lie on the cut may go either way, and make up the shorter list.
    side, count, pairs, row = (0, left, right, 0) if left < right else (1, right, left, half)
    while count < pairs:
        strays[side, count] = row
        count += not (column[row] < cut or column[row] > cut)  # as `_select` counts them
        row += 1
    return pairs
