"""Comparing queries with the points of cells: the inner loop of the search in many dimensions.

A float32 matrix product, taken about the cell's centre and lowered by its worst rounding error,
bounds each squared distance from below. It only rules points out. The few that remain are
measured directly, so cancellation in the product can cost time but never accuracy.

The product is a register tile of our own rather than BLAS: the tiles are too small to repay
BLAS's packing, the test against the bound fuses with it, and there is no thread pool to manage.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu import lanes
from gpuclust_backends.cpu.lanes import aligned_zeros, entry_kernel, inner_kernel, summing_kernel
from gpuclust_backends.cpu.threads import read_only
from gpuclust_backends.protocol import HostArray, Neighbors

#: The index in a slot that holds no neighbour yet.
EMPTY = -1

#: Queries and points in a tile, whose sums must all fit in the vector registers.
_ROWS, _COLUMNS = (8, 32) if lanes.HAS_AVX512 else (6, 16)
#: Neighbours shifted by one vector instruction.
_SLOTS = _COLUMNS // 2
#: Coordinates and points packed at a time: few enough to stay in the second-level cache.
_PACKED_VALUES, _PACKED_POINTS = 1 << 17, 1024
_EPSILON = float(np.finfo(np.float32).eps)
_SMALLEST = float(np.finfo(np.float32).tiny)
#: A float32 sum of squares below this may have lost terms to underflow.
_UNDERFLOW = 1e-30


class Cells(NamedTuple):
    """Points grouped into cells."""

    points: HostArray  # (n, d), cell after cell
    starts: HostArray  # (cells + 1,) where each cell begins
    centres: HostArray  # (cells, d)
    radii: HostArray  # (cells,) no point of a cell lies farther from its centre


class _Scratch(NamedTuple):
    panels: HostArray  # (panels, d, _COLUMNS) -2 * (point - centre), feature-major
    point_norms: HostArray  # (panels, _COLUMNS) lowered |point - centre|^2
    point: HostArray  # (d,) point - centre, on its way into a panel
    members: HostArray  # (_ROWS,) the queries in the tile
    shifted: HostArray  # (8, d) query - centre; `_score_tile` names all 8 rows
    query_norms: HostArray  # (_ROWS,) lowered |query - centre|^2
    limits: HostArray  # (_ROWS,) a point is a candidate if its score is at most this
    scores: HostArray  # (_ROWS, _COLUMNS)


def no_neighbors(count: int, k: int, dtype: DTypeLike) -> Neighbors:
    """Make empty rows for `scan`. They fill whole vectors; only the first k columns count."""
    shape = (count, -(-k // _SLOTS) * _SLOTS)
    best = Neighbors(aligned_zeros(*shape, dtype=dtype), aligned_zeros(*shape, dtype=np.int32))
    best.distances[:], best.indices[:] = np.inf, EMPTY
    return best


def scan(
    cells: Cells,
    queries: HostArray,
    visits: HostArray,
    visitors: HostArray,
    skip: HostArray,
    best: Neighbors,
    k: int,
) -> None:
    """Improve each query's row of `best` with the points of the cells that it visits.

    A row (cell, first, last) of `visits` sends the queries `visitors[first:last]` to that cell,
    except those whose row of `skip` lists it. Of equally distant points, the first found stays.
    """
    n, d = cells.points.shape
    panels = min(_PACKED_VALUES // d, _PACKED_POINTS, n) // _COLUMNS + 1
    scratch = _Scratch(
        panels=aligned_zeros(panels, d, _COLUMNS),
        point_norms=aligned_zeros(panels, _COLUMNS),
        point=aligned_zeros(d),
        members=np.zeros(_ROWS, np.int64),
        shifted=aligned_zeros(8, d),
        query_norms=np.zeros(_ROWS),
        limits=np.zeros(_ROWS, np.float32),
        scores=aligned_zeros(_ROWS, _COLUMNS),
    )
    cells = Cells(*map(read_only, cells))
    _scan(cells, read_only(queries), visits, visitors, skip, best, k, scratch)


@inner_kernel
def _score_tile(shifted: HostArray, panel: HostArray, norms: HostArray, scores: HostArray) -> None:
    """Set `scores = norms + shifted[:_ROWS] @ panel`."""
    # Only separate variables stay in registers. The compiler drops those beyond `_ROWS`.
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = lanes.load(norms, 0, _COLUMNS)
    for feature in range(len(panel)):
        column = lanes.load(panel, feature * _COLUMNS, _COLUMNS)
        s0 = lanes.add_product(s0, column, shifted[0, feature])
        s1 = lanes.add_product(s1, column, shifted[1, feature])
        s2 = lanes.add_product(s2, column, shifted[2, feature])
        s3 = lanes.add_product(s3, column, shifted[3, feature])
        s4 = lanes.add_product(s4, column, shifted[4, feature])
        s5 = lanes.add_product(s5, column, shifted[5, feature])
        s6 = lanes.add_product(s6, column, shifted[6, feature])
        s7 = lanes.add_product(s7, column, shifted[7, feature])
    sums = (s0, s1, s2, s3, s4, s5, s6, s7)
    for row in range(_ROWS):
        lanes.store(scores, row * _COLUMNS, sums[row])


@inner_kernel
def _lanes_within(scores: HostArray, limit: float) -> Any:
    """Return an integer with bit i set where `scores[i] <= limit`."""
    return lanes.bits(lanes.at_most(lanes.load(scores, 0, _COLUMNS), limit))


@inner_kernel
def _insert(distances: HostArray, indices: HostArray, distance: float, index: int) -> None:
    """Put a point in its place in an ascending row, dropping the last, without a branch."""
    last_distances = lanes.full(_SLOTS, distances.dtype.type(distance))
    last_indices = lanes.full(_SLOTS, np.int32(index))
    for part in range(len(distances) // _SLOTS):
        start = part * _SLOTS
        old_distances = lanes.load(distances, start, _SLOTS)
        old_indices = lanes.load(indices, start, _SLOTS)
        left_distances = lanes.shift_in(last_distances, old_distances)
        left_indices = lanes.shift_in(last_indices, old_indices)
        # A farther slot takes the entry on its left if that is farther too, or else the point.
        changes = lanes.greater(old_distances, distance)
        moves_up = lanes.greater(left_distances, distance)
        new_distances = lanes.where(moves_up, left_distances, distance)
        new_indices = lanes.where(moves_up, left_indices, index)
        lanes.store(distances, start, lanes.where(changes, new_distances, old_distances))
        lanes.store(indices, start, lanes.where(changes, new_indices, old_indices))
        last_distances, last_indices = old_distances, old_indices


@summing_kernel
def _shift(point: HostArray, centre: HostArray, shifted: HostArray) -> Any:
    """Set `shifted = point - centre` and return its squared length."""
    total = np.float32(0)
    for feature in range(len(point)):
        value = np.float32(point[feature] - centre[feature])
        shifted[feature] = value
        total += value * value
    return total


@summing_kernel
def _distance(query: HostArray, point: HostArray, zero: Any) -> Any:
    """Measure in the precision of `zero`. Only equal rows are at distance 0."""
    total = zero
    for feature in range(len(query)):
        # Adding `zero` widens before the subtraction, and the cast narrows only after it.
        difference = type(zero)((query[feature] + zero) - point[feature])
        total += difference * difference
    if total > _UNDERFLOW:
        return math.sqrt(total)
    wide_total, differs = 0.0, False
    for feature in range(len(query)):
        wide_difference = np.float64(query[feature]) - point[feature]
        wide_total += wide_difference * wide_difference
        differs |= wide_difference != 0
    distance = type(zero)(math.sqrt(wide_total))
    return type(zero)(_SMALLEST) if differs and distance == 0 else distance


@inner_kernel
def _pack(points: HostArray, centre: HostArray, lowering: float, scratch: _Scratch) -> None:
    """Lay the points out in panels for `_score_tile`."""
    panels, point_norms = scratch.panels, scratch.point_norms
    shifted = scratch.point
    for point in range(len(points)):
        panel, lane = point // _COLUMNS, point % _COLUMNS
        point_norms[panel, lane] = lowering * _shift(points[point], centre, shifted)
        for feature in range(len(centre)):
            panels[panel, feature, lane] = np.float32(-2) * shifted[feature]
    for point in range(len(points), -(-len(points) // _COLUMNS) * _COLUMNS):
        # No comparison with NaN holds, so spare lanes are never candidates.
        point_norms[point // _COLUMNS, point % _COLUMNS] = np.nan


@inner_kernel
def _limit(reach: Any, query_norm: float) -> Any:
    """The highest score that a point within `reach` of the query can have."""
    return np.float32(reach * reach + _UNDERFLOW - query_norm)


@inner_kernel
def _compare(
    points: HostArray,
    first: int,
    last: int,
    queries: HostArray,
    rows: int,
    best: Neighbors,
    k: int,
    scratch: _Scratch,
) -> None:
    """Offer the packed `points[first:last]` to the first `rows` queries of the tile."""
    limits, scores = scratch.limits, scratch.scores
    zero = best.distances.dtype.type(0)
    for panel in range(-((first - last) // _COLUMNS)):
        _score_tile(scratch.shifted, scratch.panels[panel], scratch.point_norms[panel], scores)
        for row in range(rows):
            candidates = _lanes_within(scores[row], limits[row])
            if not candidates:
                continue
            query = scratch.members[row]
            distances, indices = best.distances[query], best.indices[query]
            while candidates:
                point = first + panel * _COLUMNS + lanes.lowest_bit(candidates)
                _insert(distances, indices, _distance(queries[query], points[point], zero), point)
                candidates &= candidates - 1
                # Waiting for the new limit stalls the next measurement. That pays only for k = 1.
                if k == 1 or not candidates:
                    limits[row] = _limit(distances[k - 1], scratch.query_norms[row])
                    candidates &= _lanes_within(scores[row], limits[row])


@inner_kernel
def _lists(row: HostArray, cell: int) -> bool:
    found = False
    for column in range(len(row)):
        found |= row[column] == cell
    return found


@entry_kernel
def _scan(
    cells: Cells,
    queries: HostArray,
    visits: HostArray,
    visitors: HostArray,
    skip: HostArray,
    best: Neighbors,
    k: int,
    scratch: _Scratch,
) -> None:
    # Covers the rounding of the shifts, both norms, the product and the direct measurement.
    lowering = 1 - (2 * queries.shape[1] + 16) * _EPSILON
    capacity = scratch.point_norms.size
    for visit in range(len(visits)):
        cell, stop = visits[visit, 0], visits[visit, 2]
        centre, end = cells.centres[cell], cells.starts[cell + 1]
        for first in range(cells.starts[cell], end, capacity):
            last = first + capacity if first + capacity < end else end
            position, packed = visits[visit, 1], False
            while position < stop:
                rows = 0
                while position < stop and rows < _ROWS:
                    query = visitors[position]
                    position += 1
                    reach = best.distances[query, k - 1]
                    norm = lowering * _shift(queries[query], centre, scratch.shifted[rows])
                    span = reach + cells.radii[cell]
                    if reach == 0 or norm > span * span + _UNDERFLOW or _lists(skip[query], cell):
                        continue
                    scratch.members[rows] = query
                    scratch.query_norms[rows] = norm
                    scratch.limits[rows] = _limit(reach, norm)
                    rows += 1
                if rows:
                    if not packed:
                        _pack(cells.points[first:last], centre, lowering, scratch)
                        packed = True
                    _compare(cells.points, first, last, queries, rows, best, k, scratch)
