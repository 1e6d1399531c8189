"""Cutting all cells in two at once, by the planes that `cpu/bisection.py` would choose."""

from typing import NamedTuple

import numpy as np

from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.cuda.segments import (
    Visit,
    edges_of,
    pieces_of,
    reduce_runs,
    reduce_short_runs,
    visit,
)
from gpuclust_backends.cuda.tiles import direct_square
from gpuclust_backends.protocol import CUT_SAMPLE, CUT_STEPS, Array, CellMoments


class _Cells(NamedTuple):
    points: Array
    weights: Array
    order: Array
    anchors: Array  # (cells, d) offsets are taken from here, to keep their precision


def sort_into_cells(gpu: Gpu, weights: Array, groups: Array | None) -> tuple[Array, Array]:
    """See `Backend.sort_into_cells`."""
    xp = gpu.xp
    counted = xp.flatnonzero(weights > 0).astype(np.int32)
    if groups is None:
        return counted, xp.arange(2) * len(counted)
    groups = groups[counted]
    return counted[xp.argsort(groups, kind="stable")], edges_of(gpu, xp.bincount(groups))


def cell_moments(
    gpu: Gpu, points: Array, weights: Array, order: Array, spans: Array
) -> CellMoments:
    """See `Backend.cell_moments`."""
    cells = _Cells(points, weights, order, points[order[spans[:, 0]]].astype(np.float64))
    whole = visit(gpu, spans[:, 0], spans[:, 1], 1)
    halves = _measure(gpu, cells, whole, gpu.xp.zeros(len(whole.places), np.int32))
    return CellMoments(cells.anchors + halves.means[:, 0], halves.masses[:, 0], halves.errors[:, 0])


def bisect(
    gpu: Gpu, points: Array, weights: Array, order: Array, spans: Array, means: Array
) -> tuple[Array, CellMoments]:
    """See `Backend.bisect`."""
    cells, starts, stops = _Cells(points, weights, order, means), spans[:, 0], spans[:, 1]
    sample, normals = _aim(gpu, cells, starts, stops)
    levels = gpu.xp.zeros(len(spans))
    for _ in range(CUT_STEPS):
        shifts = _measure(gpu, cells, sample, _sides(gpu, cells, sample, normals, levels)).means
        # The next cut is halfway between the halves' means; an empty half's is the anchor.
        normals = shifts[:, 1] - shifts[:, 0]
        levels = (normals * (shifts[:, 1] + shifts[:, 0])).sum(axis=1) / 2

    whole = visit(gpu, starts, stops, 1)
    sides = _sides(gpu, cells, whole, normals, levels)
    halves = _measure(gpu, cells, whole, sides)
    uppers = edges_of(gpu, sides)
    middles = stops - (uppers[whole.edges[1:]] - uppers[whole.edges[:-1]])
    gpu.each(_move, len(sides), order, order[whole.places], whole, uppers, middles)
    return middles, halves._replace(means=means[:, None] + halves.means)


def _aim(gpu: Gpu, cells: _Cells, starts: Array, stops: Array) -> tuple[Visit, Array]:
    """Sample each cell, or take all of it if the sample's rows are equal. Point at the farthest."""
    xp = gpu.xp
    strides = 1 + (stops - starts) // (CUT_SAMPLE + 2 * cells.points.shape[1])
    while True:
        sample = visit(gpu, starts, stops, strides)
        squares, differs = xp.empty((2, len(sample.places)))
        gpu.each(_compare, len(squares), squares, differs, cells, sample)
        is_blind = (reduce_runs(gpu, differs, sample.edges) == 0) & (strides > 1)
        if not is_blind.any():
            break
        strides = xp.where(is_blind, 1, strides)
    is_farthest = squares == reduce_runs(gpu, squares, sample.edges, True)[sample.spans]
    firsts = -reduce_runs(gpu, xp.where(is_farthest, -sample.places, -np.inf), sample.edges, True)
    return sample, cells.points[cells.order[firsts.astype(np.int64)]] - cells.anchors


def _compare(item: int, squares: Array, differs: Array, cells: _Cells, sample: Visit) -> None:
    cell = sample.spans[item]
    row = cells.points[cells.order[sample.places[item]]]
    first = cells.points[cells.order[sample.places[sample.edges[cell]]]]
    squares[item], differs[item] = direct_square(row, cells.anchors[cell]), 0
    for feature in range(len(row)):
        if row[feature] != first[feature]:
            differs[item] = 1
            break


def _sides(gpu: Gpu, cells: _Cells, rows: Visit, normals: Array, levels: Array) -> Array:
    sides = gpu.xp.empty(len(rows.places), np.int32)
    gpu.each(_find_side, len(sides), sides, cells, rows, gpu.to_device(normals), levels)
    return sides


def _find_side(
    item: int, sides: Array, cells: _Cells, rows: Visit, normals: Array, levels: Array
) -> None:
    cell, row, height = rows.spans[item], cells.points[cells.order[rows.places[item]]], 0.0
    for feature in range(len(row)):
        height += (row[feature] - cells.anchors[cell, feature]) * normals[cell, feature]
    sides[item] = height > levels[cell]


def _measure(gpu: Gpu, cells: _Cells, rows: Visit, sides: Array) -> CellMoments:
    """The moments of each cell's two sides, with means as shifts from the anchors."""
    xp, d = gpu.xp, cells.points.shape[1]
    pieces, edges = pieces_of(gpu, rows.edges, len(sides))
    sums = xp.empty((len(pieces) - 1, 2, 2, d + 1))
    gpu.each(_add_piece, len(sums) * (d + 1), sums, cells, rows, sides, pieces)
    sums = reduce_short_runs(gpu, sums.reshape(len(sums), -1), edges).reshape(-1, 2, 2, d + 1)
    offsets, squares, masses = sums[:, :, 0, :d], sums[:, :, 1, :d], sums[:, :, 0, d]
    shifts = offsets / xp.where(masses > 0, masses, 1)[:, :, None]
    return CellMoments(shifts, masses, xp.maximum((squares - offsets * shifts).sum(axis=2), 0))


def _add_piece(
    item: int, sums: Array, cells: _Cells, rows: Visit, sides: Array, pieces: Array
) -> None:
    """Sum weighted offsets and their squares in one feature. One more, all 1, gives the mass."""
    d = cells.points.shape[1]
    piece, feature = divmod(item, d + 1)
    anchor = cells.anchors[rows.spans[pieces[piece]], feature] if feature < d else 0.0
    lower = lower_squares = upper = upper_squares = 0.0
    for step in range(pieces[piece], pieces[piece + 1]):
        row = cells.order[rows.places[step]]
        offset = cells.points[row, feature] - anchor if feature < d else 1.0
        moment = cells.weights[row] * offset
        if sides[step]:
            upper, upper_squares = upper + moment, upper_squares + moment * offset
        else:
            lower, lower_squares = lower + moment, lower_squares + moment * offset
    sums[piece, 0, 0, feature], sums[piece, 0, 1, feature] = lower, lower_squares
    sums[piece, 1, 0, feature], sums[piece, 1, 1, feature] = upper, upper_squares


def _move(
    item: int, order: Array, rows: Array, whole: Visit, uppers: Array, middles: Array
) -> None:
    """Put a row in its half, after those that came before it. `uppers` counts the upper ones."""
    cell = whole.spans[item]
    earlier = uppers[item] - uppers[whole.edges[cell]]
    is_upper = uppers[item + 1] > uppers[item]
    order[middles[cell] + earlier if is_upper else whole.places[item] - earlier] = rows[item]
