"""Comparing queries with the points of cells: the inner loop of the search in many dimensions.

A float32 matrix product, taken about the cell's centre and lowered by its worst rounding error,
bounds each squared distance from below. It only rules points out. The few that remain are
measured directly, so cancellation in the product can cost time but never accuracy.

The product is a register tile of our own rather than BLAS: the tiles are too small to repay
BLAS's packing, the test against the bound fuses with it, and there is no thread pool to manage.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray, Neighbors

_FEATURES = numba.config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
#: Queries and points in a tile, whose sums must all fit in the vector registers.
_ROWS, _LANES = (8, 32) if _HAS_AVX512 else (6, 16)
#: Coordinates packed at a time: few enough to stay in the second-level cache.
_PACKED_VALUES = 1 << 17
_EPSILON = float(np.finfo(np.float32).eps)
_SMALLEST = float(np.finfo(np.float32).tiny)
#: A float32 sum of squares below this may have lost terms to underflow.
_UNDERFLOW = 1e-30

# Nothing here allocates, and counting references to array views would cost more than the work.
_kernel = kernel(_nrt=False)
_helper = kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
_summing_helper = kernel(
    _nrt=False,
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    fastmath={"reassoc", "contract"},
)


class Cells(NamedTuple):
    """Points grouped into cells."""

    points: HostArray  # (n, d), cell after cell
    starts: HostArray  # (cells + 1,) where each cell begins
    centres: HostArray  # (cells, d)
    radii: HostArray  # (cells,) no point of a cell lies farther from its centre


class _Scratch(NamedTuple):
    panels: HostArray  # (panels, d, _LANES) -2 * (point - centre), feature-major
    point_norms: HostArray  # (panels, _LANES) lowered |point - centre|^2
    point: HostArray  # (d,) point - centre, on its way into a panel
    members: HostArray  # (_ROWS,) the queries in the tile
    shifted: HostArray  # (_ROWS, d) query - centre
    query_norms: HostArray  # (_ROWS,) lowered |query - centre|^2
    limits: HostArray  # (_ROWS,) a point is a candidate if its score is at most this
    scores: HostArray  # (_ROWS, _LANES)


def scan(
    cells: Cells,
    queries: HostArray,
    visits: HostArray,
    visitors: HostArray,
    skip: HostArray,
    best: Neighbors,
) -> None:
    """Improve each query's row of `best` with the points of the cells that it visits.

    A row (cell, first, last) of `visits` sends the queries `visitors[first:last]` to that cell,
    except those whose row of `skip` lists it. Of equally distant points, the first found stays.
    """
    n, d = cells.points.shape
    panels = max(min(_PACKED_VALUES // d, n, 1024) // _LANES, 1) + 1
    scratch = _Scratch(
        panels=_aligned_zeros(panels, d, _LANES),
        point_norms=_aligned_zeros(panels, _LANES),
        point=_aligned_zeros(d),
        members=np.zeros(_ROWS, np.int64),
        shifted=_aligned_zeros(_ROWS, d),
        query_norms=np.zeros(_ROWS),
        limits=np.zeros(_ROWS, np.float32),
        scores=_aligned_zeros(_ROWS, _LANES),
    )
    cells = Cells(*map(_read_only, cells))
    _scan(cells, _read_only(queries), visits, visitors, skip, best, scratch)


def _read_only(array: HostArray) -> HostArray:
    """Numba would compile once for writable arrays and again for read-only ones."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _aligned_zeros(*shape: int) -> HostArray:
    """Start on a cache line, since a vector load that straddles two costs double."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, np.float32)
    first = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[first : first + size].reshape(shape)


@intrinsic  # type: ignore[untyped-decorator]
def _score_tile(typing: Any, shifted: Any, panel: Any, norms: Any, scores: Any) -> Any:
    """Set `scores = norms + shifted @ panel`. LLVM does not find this register tiling itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        shifted, panel, norms, scores = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        d = builder.extract_value(shifted.shape, 1)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{_LANES}f32"
        )
        start = builder.load(_vector_at(builder, norms, d.type(0)), align=4)
        sums = [cgutils.alloca_once_value(builder, start) for _ in range(_ROWS)]
        with cgutils.for_range(builder, d) as feature:
            column = builder.load(_vector_at(builder, panel, feature.index), align=4)
            for row, total in enumerate(sums):
                offset = builder.add(builder.mul(d, d.type(row)), feature.index)
                value = _broadcast(builder, builder.load(builder.gep(shifted.data, [offset])))
                builder.store(
                    builder.call(multiply_add, [value, column, builder.load(total)]), total
                )
        for row, total in enumerate(sums):
            builder.store(builder.load(total), _vector_at(builder, scores, d.type(row)), align=4)

    return numba.void(shifted, panel, norms, scores), generate


@intrinsic  # type: ignore[untyped-decorator]
def _lanes_within(typing: Any, scores: Any, limit: Any) -> Any:
    """Return a mask with bit i set where `scores[i] <= limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scores = context.make_array(signature.args[0])(context, builder, arguments[0])
        values = builder.load(_vector_at(builder, scores, ir.IntType(64)(0)), align=4)
        within = builder.fcmp_ordered("<=", values, _broadcast(builder, arguments[1]))
        return builder.zext(builder.bitcast(within, ir.IntType(_LANES)), ir.IntType(64))

    return numba.int64(scores, numba.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return numba.uint64(numba.int64), generate


_VECTOR = ir.VectorType(ir.FloatType(), _LANES)


def _vector_at(builder: Any, array: Any, row: Any) -> Any:
    first = builder.gep(array.data, [builder.mul(row, row.type(_LANES))])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), _LANES)(None))


@_summing_helper
def _shift(point: HostArray, centre: HostArray, shifted: HostArray) -> Any:
    """Set `shifted = point - centre` and return its squared length."""
    total = np.float32(0)
    for feature in range(len(point)):
        value = np.float32(point[feature] - centre[feature])
        shifted[feature] = value
        total += value * value
    return total


@_summing_helper
def _distance(query: HostArray, point: HostArray, zero: Any) -> Any:
    """Measure in the precision of `zero` or better. Only equal rows are at distance 0."""
    total = zero
    for feature in range(len(query)):
        difference = type(zero)(type(zero + query[0])(query[feature]) - point[feature])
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


@_helper
def _insert(distances: HostArray, indices: HostArray, distance: Any, index: int) -> None:
    """Put a point in its place in an ascending row, dropping the last."""
    # Unsigned positions spare Numba's check for negative ones.
    one = np.uint64(1)
    slot = np.uint64(len(distances) - 1)
    while slot and distances[slot - one] > distance:
        distances[slot] = distances[slot - one]
        indices[slot] = indices[slot - one]
        slot -= one
    distances[slot] = distance
    indices[slot] = index


@_helper
def _pack(points: HostArray, centre: HostArray, lowering: float, scratch: _Scratch) -> None:
    panels, point_norms = scratch.panels, scratch.point_norms
    shifted = scratch.point
    for point in range(len(points)):
        panel, lane = point // _LANES, point % _LANES
        point_norms[panel, lane] = lowering * _shift(points[point], centre, shifted)
        for feature in range(len(centre)):
            panels[panel, feature, lane] = np.float32(-2) * shifted[feature]
    for point in range(len(points), -(-len(points) // _LANES) * _LANES):
        # No comparison with NaN holds, so spare lanes are never candidates.
        point_norms[point // _LANES, point % _LANES] = np.nan


@_helper
def _limit(reach: Any, query_norm: float) -> Any:
    return np.float32(reach * reach + _UNDERFLOW - query_norm)


@_helper
def _compare(
    points: HostArray,
    first: int,
    last: int,
    queries: HostArray,
    rows: int,
    best: Neighbors,
    scratch: _Scratch,
) -> None:
    """Offer the packed `points[first:last]` to the first `rows` queries of the tile."""
    limits, scores = scratch.limits, scratch.scores
    zero = best.distances.dtype.type(0)
    for panel in range(-((first - last) // _LANES)):
        _score_tile(scratch.shifted, scratch.panels[panel], scratch.point_norms[panel], scores)
        for row in range(rows):
            candidates = _lanes_within(scores[row], limits[row])
            while candidates:
                lane = np.int64(_lowest_bit(candidates))
                query, point = scratch.members[row], first + panel * _LANES + lane
                distances = best.distances[query]
                distance = _distance(queries[query], points[point], zero)
                if distance < distances[-1]:
                    _insert(distances, best.indices[query], distance, point)
                    limits[row] = _limit(distances[-1], scratch.query_norms[row])
                candidates &= candidates - 1
                candidates &= _lanes_within(scores[row], limits[row])


@_helper
def _lists(row: HostArray, cell: int) -> bool:
    found = False
    for column in range(len(row)):
        found |= row[column] == cell
    return found


@_kernel
def _scan(
    cells: Cells,
    queries: HostArray,
    visits: HostArray,
    visitors: HostArray,
    skip: HostArray,
    best: Neighbors,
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
                    reach = best.distances[query, -1]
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
                    _compare(cells.points, first, last, queries, rows, best, scratch)
