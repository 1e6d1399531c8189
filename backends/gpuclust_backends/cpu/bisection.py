"""Cutting cells of points in two. A cell is a span of a permutation, so no point is copied."""

import numpy as np

from gpuclust_backends.cpu.grouping import rows_by_group
from gpuclust_backends.cpu.lanes import entry_kernel, inner_kernel, summing_kernel
from gpuclust_backends.cpu.threads import map_work, read_only
from gpuclust_backends.protocol import CellMoments, HostArray

#: A cut is chosen by this many 2-means steps on a sample of at least `_SAMPLE` + 2 d points.
_STEPS, _SAMPLE = 3, 48
#: What a coordinate costs here, in the multiply-adds of a distance tile.
_COST = 32


def sort_into_cells(weights: HostArray, groups: HostArray | None) -> tuple[HostArray, HostArray]:
    """See `Backend.sort_into_cells`."""
    counted = np.arange(len(weights), dtype=np.int32)
    if not weights.all():
        counted = counted[weights > 0]
    if groups is None:
        return counted, np.array([0, len(counted)])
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
    return _run(points, weights, order, spans, means, _STEPS)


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
        spare = np.empty(sizes[start:stop].max(), np.int32)
        _bisect(start, stop, *inputs, steps, middles, halves, np.zeros(d), spare)

    map_work(work, count, _COST * (d + 16) * sizes.mean())
    return middles, halves


@summing_kernel
def _height(point: HostArray, anchor: HostArray, normal: HostArray) -> tuple[float, float]:
    """Return how far along `normal` the point lies, and its squared distance, from `anchor`."""
    height = square = 0.0
    for feature in range(len(anchor)):
        offset = point[feature] - anchor[feature]
        height += offset * normal[feature]
        square += offset * offset
    return height, square


@inner_kernel
def _aim(
    points: HostArray, rows: HostArray, stride: int, anchor: HostArray, normal: HostArray
) -> bool:
    """Point `normal` at the farthest of every `stride`-th row. Say whether those rows differ."""
    farthest, most, differ = rows[0], 0.0, False
    for place in range(0, len(rows), stride):
        square = _height(points[rows[place]], anchor, normal)[1]
        if square > most:
            farthest, most = rows[place], square
        if not differ:
            for feature in range(len(anchor)):
                differ |= points[rows[place], feature] != points[rows[0], feature]
    for feature in range(len(anchor)):
        normal[feature] = points[farthest, feature] - anchor[feature]
    return differ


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
    normal: HostArray,
    spare: HostArray,
) -> None:
    """With no steps the normal stays 0, and the whole cell is the lower half."""
    d = len(normal)
    for cell in range(start, stop):
        rows, anchor = order[spans[cell, 0] : spans[cell, 1]], anchors[cell]
        shifts, masses, errors = halves.means[cell], halves.masses[cell], halves.errors[cell]
        stride, level, lower = 1 + len(rows) // (2 * _SAMPLE + 4 * d), 0.0, 0
        while steps and not _aim(points, rows, stride, anchor, normal) and stride > 1:
            stride = 1

        for step in range(steps + 1):
            is_last, lower, upper = step == steps, 0, 0
            for side in range(2):
                masses[side] = errors[side] = 0
                for feature in range(d):
                    shifts[side, feature] = 0
            for place in range(0, len(rows), 1 if is_last else stride):
                row = rows[place]
                height, square = _height(points[row], anchor, normal)
                side, weight = int(height > level), weights[row]
                masses[side] += weight
                errors[side] += weight * square
                for feature in range(d):
                    shifts[side, feature] += weight * (points[row, feature] - anchor[feature])
                if is_last:
                    # Both lists get the row and only one keeps it: no branch to mispredict.
                    rows[lower] = spare[upper] = row
                    lower += 1 - side
                    upper += side
            for place in range(upper):
                rows[lower + place] = spare[place]
            for side in range(2):
                for feature in range(d):
                    shifts[side, feature] /= masses[side] if masses[side] else 1.0

            if not is_last:
                # The next cut is halfway between the halves' means; an empty half's is the anchor.
                level = 0.0
                for feature in range(d):
                    normal[feature] = shifts[1, feature] - shifts[0, feature]
                    level += normal[feature] * (shifts[1, feature] + shifts[0, feature]) / 2

        middles[cell] = spans[cell, 0] + lower
        for side in range(2):
            for feature in range(d):
                errors[side] -= masses[side] * shifts[side, feature] * shifts[side, feature]
                shifts[side, feature] += anchor[feature]
            errors[side] = errors[side] if errors[side] > 0 else 0.0
