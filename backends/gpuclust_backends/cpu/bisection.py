"""Cutting cells of points in two. A cell is a span of a permutation, so no point is copied."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_backends.cpu import lanes
from gpuclust_backends.cpu.grouping import rows_by_group
from gpuclust_backends.cpu.lane_math import WIDE, accumulate, load_wide, padded, prefetch, total
from gpuclust_backends.cpu.lanes import aligned_zeros, entry_kernel, inner_kernel
from gpuclust_backends.cpu.threads import map_work, read_only
from gpuclust_backends.protocol import CUT_SAMPLE, CUT_STEPS, CellMoments, HostArray

#: What a coordinate costs here, in the multiply-adds of a distance tile.
_COST = 16
#: Rows lie scattered, so each is requested one batch early.
_BATCH = 32


class _Scratch(NamedTuple):
    anchor: HostArray  # (padded d,) offsets are taken from here, to keep their precision
    normal: HostArray  # (padded d,) of the cutting plane
    sums: HostArray  # (2, padded d + WIDE) for each side, weighted offsets and their squares
    spare: HostArray  # rows of the upper half


def sort_into_cells(weights: HostArray, groups: HostArray | None) -> tuple[HostArray, HostArray]:
    """See `Backend.sort_into_cells`."""
    counted = np.flatnonzero(weights > 0).astype(np.int32)
    if groups is None:
        return counted, np.array([0, len(counted)])
    if len(counted) == len(weights):
        return rows_by_group(groups)
    rows, starts = rows_by_group(groups[counted])
    return counted[rows], starts


def cell_moments(
    points: HostArray, weights: HostArray, order: HostArray, spans: HostArray
) -> CellMoments:
    """See `Backend.cell_moments`."""
    anchors = points[order[spans[:, 0]]].astype(np.float64)
    halves = _run(points, weights, order, spans, anchors, steps=0)[1]
    return CellMoments(*(column[:, 0] for column in halves))


def bisect(
    points: HostArray, weights: HostArray, order: HostArray, spans: HostArray, means: HostArray
) -> tuple[HostArray, CellMoments]:
    """See `Backend.bisect`."""
    return _run(points, weights, order, spans, means, CUT_STEPS)


def _run(
    points: HostArray,
    weights: HostArray,
    order: HostArray,
    spans: HostArray,
    anchors: HostArray,
    steps: int,
) -> tuple[HostArray, CellMoments]:
    count, d = anchors.shape
    middles = np.empty(count, np.int64)
    halves = CellMoments(np.zeros((count, 2, d)), np.zeros((count, 2)), np.zeros((count, 2)))
    sizes = spans[:, 1] - spans[:, 0]
    inputs = read_only(points), read_only(weights), order, spans, anchors

    def work(start: int, stop: int) -> None:
        anchor, normal = aligned_zeros(2, padded(d), dtype=np.float64)
        sums = aligned_zeros(2, padded(d) + WIDE, dtype=np.float64)
        scratch = _Scratch(anchor, normal, sums, np.empty(sizes[start:stop].max(), np.int32))
        _bisect(start, stop, *inputs, steps, middles, halves, scratch)

    map_work(work, count, _COST * (d + 16) * sizes.mean())
    return middles, halves


@inner_kernel
def _offset(points: HostArray, row: int, feature: int, anchor: HostArray) -> Any:
    return lanes.subtract(load_wide(points, row, feature), lanes.load(anchor, feature, WIDE))


@inner_kernel
def _aim(points: HostArray, rows: HostArray, stride: int, scratch: _Scratch) -> bool:
    """Point the normal at the farthest of every `stride`-th row. Say whether those rows differ."""
    d, farthest, most, differ = points.shape[1], rows[0], 0.0, False
    for place in range(0, len(rows), stride):
        squares = lanes.full(WIDE, 0.0)
        for feature in range(0, d, WIDE):
            offset = _offset(points, rows[place], feature, scratch.anchor)
            squares = lanes.add_product(squares, offset, offset)
        if total(squares) > most:
            farthest, most = rows[place], total(squares)
        if not differ:
            for feature in range(d):
                differ |= points[rows[place], feature] != points[rows[0], feature]
    for feature in range(d):
        scratch.normal[feature] = points[farthest, feature] - scratch.anchor[feature]
    return differ


@inner_kernel
def _cut(
    points: HostArray,
    weights: HostArray,
    rows: HostArray,
    stride: int,
    level: float,
    masses: HostArray,
    scratch: _Scratch,
) -> int:
    """Sum up every `stride`-th row by its side of the plane. Return how many lie below it.

    With a stride of 1, those rows move to the front.
    """
    anchor, normal, sums, spare = scratch
    d, end, lower, upper = points.shape[1], len(anchor), 0, 0
    for side in range(2):
        masses[side] = 0
        for feature in range(end + WIDE):
            sums[side, feature] = 0
    # Finding a batch's sides before using them lets the CPU overlap the work on several rows.
    for first in range(0, len(rows), _BATCH * stride):
        last = first + _BATCH * stride if first + _BATCH * stride < len(rows) else len(rows)
        sides = 0
        for turn, place in enumerate(range(first, last, stride)):
            coming = rows[place + _BATCH * stride if place + _BATCH * stride < len(rows) else place]
            prefetch(weights, coming)
            heights = lanes.full(WIDE, 0.0)
            for feature in range(0, d, WIDE):
                prefetch(points, coming * d + feature)
                offset = _offset(points, rows[place], feature, anchor)
                heights = lanes.add_product(heights, offset, lanes.load(normal, feature, WIDE))
            sides |= int(total(heights) > level) << turn
        for place in range(first, last, stride):
            row, side, sides = rows[place], sides & 1, sides >> 1
            weight, squares = weights[row], lanes.full(WIDE, 0.0)
            masses[side] += weight
            for feature in range(0, d, WIDE):
                offset = _offset(points, row, feature, anchor)
                squares = lanes.add_product(squares, offset, offset)
                accumulate(sums[side], feature, offset, weight)
            accumulate(sums[side], end, squares, weight)
            if stride == 1:
                # Both lists get the row and only one keeps it: no branch to mispredict.
                rows[lower] = spare[upper] = row
                lower, upper = lower + 1 - side, upper + side
    for place in range(upper):
        rows[lower + place] = spare[place]
    for side in range(2):
        for feature in range(d):
            sums[side, feature] *= 1 / masses[side] if masses[side] else 0.0
    return lower


@entry_kernel
def _bisect(
    start: int,
    stop: int,
    points: HostArray,
    weights: HostArray,
    order: HostArray,
    spans: HostArray,
    anchors: HostArray,
    steps: int,
    middles: HostArray,
    halves: CellMoments,
    scratch: _Scratch,
) -> None:
    """With no steps the normal stays 0, and the whole cell is the lower half."""
    anchor, normal, shifts, _ = scratch
    d = points.shape[1]
    for cell in range(start, stop):
        rows, masses = order[spans[cell, 0] : spans[cell, 1]], halves.masses[cell]
        for feature in range(d):
            anchor[feature] = anchors[cell, feature]
        stride, level, lower = 1 + len(rows) // (CUT_SAMPLE + 2 * d), 0.0, 0
        while steps and not _aim(points, rows, stride, scratch) and stride > 1:
            stride = 1
        for left in range(steps, -1, -1):
            lower = _cut(points, weights, rows, stride if left else 1, level, masses, scratch)
            if left:
                # The next cut is halfway between the halves' means; an empty half's is the anchor.
                level = 0.0
                for feature in range(d):
                    normal[feature] = shifts[1, feature] - shifts[0, feature]
                    level += normal[feature] * (shifts[1, feature] + shifts[0, feature]) / 2

        middles[cell] = spans[cell, 0] + lower
        for side in range(2):
            error = total(lanes.load(shifts[side], len(anchor), WIDE))
            for feature in range(d):
                error -= masses[side] * shifts[side, feature] * shifts[side, feature]
                halves.means[cell, side, feature] = anchor[feature] + shifts[side, feature]
            halves.errors[cell, side] = error if error > 0 else 0.0
