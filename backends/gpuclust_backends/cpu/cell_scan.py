"""Comparing queries with the points of cells: the inner loop of the search in many dimensions.

A float32 matrix product, taken about the cell's centre and lowered by its worst rounding error,
bounds each squared distance from below. It only rules points out. The few that remain are
measured directly, so cancellation in the product can cost time but never accuracy.

The product is a register tile of our own rather than BLAS: the tiles are too small to repay
BLAS's packing, the test against the bound fuses with it, and there is no thread pool to manage.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray, Neighbors

#: The index in a slot that holds no neighbour yet.
EMPTY = -1

_FEATURES = numba.config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
#: Queries and points in a tile, whose sums must all fit in the vector registers.
_ROWS, _LANES = (8, 32) if _HAS_AVX512 else (6, 16)
#: Neighbours shifted by one vector instruction.
_SLOTS = _LANES // 2
#: Coordinates and points packed at a time: few enough to stay in the second-level cache.
_PACKED_VALUES, _PACKED_POINTS = 1 << 17, 1024
_EPSILON = float(np.finfo(np.float32).eps)
_SMALLEST = float(np.finfo(np.float32).tiny)
#: A float32 sum of squares below this may have lost terms to underflow.
_UNDERFLOW = 1e-30

# Nothing here allocates, and counting references to array views would cost more than the work.
_kernel = partial(kernel, _nrt=False)
_helper = partial(_kernel, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
#: Lets sums vectorise, and unlike full `fastmath` leaves infinities alone.
_ANY_ORDER = {"reassoc", "contract", "nsz"}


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
    panels = min(_PACKED_VALUES // d, _PACKED_POINTS, n) // _LANES + 1
    scratch = _Scratch(
        panels=aligned_zeros(panels, d, _LANES),
        point_norms=aligned_zeros(panels, _LANES),
        point=aligned_zeros(d),
        members=np.zeros(_ROWS, np.int64),
        shifted=aligned_zeros(_ROWS, d),
        query_norms=np.zeros(_ROWS),
        limits=np.zeros(_ROWS, np.float32),
        scores=aligned_zeros(_ROWS, _LANES),
    )
    cells = Cells(*map(_read_only, cells))
    _scan(cells, _read_only(queries), visits, visitors, skip, best, k, scratch)


def _read_only(array: HostArray) -> HostArray:
    """Numba would compile once for writable arrays and again for read-only ones."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> HostArray:
    """Start on a cache line, since a vector load that straddles two costs double."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, dtype)
    first = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[first : first + size].reshape(shape)


@intrinsic  # type: ignore[untyped-decorator]
def _score_tile(typing: Any, shifted: Any, panel: Any, norms: Any, scores: Any) -> Any:
    """Set `scores = norms + shifted @ panel`. LLVM does not find this register tiling itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        shifted, panel, norms, scores = _arrays(context, builder, signature, arguments)
        d = builder.extract_value(shifted.shape, 1)
        start = builder.load(_vector_at(builder, norms, d.type(0)), align=4)
        sums = [cgutils.alloca_once_value(builder, start) for _ in range(_ROWS)]
        with cgutils.for_range(builder, d) as feature:
            column = builder.load(_vector_at(builder, panel, feature.index), align=4)
            for row, total in enumerate(sums):
                offset = builder.add(builder.mul(d, d.type(row)), feature.index)
                value = _broadcast(builder, builder.load(builder.gep(shifted.data, [offset])))
                product = builder.fmul(value, column, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in enumerate(sums):
            builder.store(builder.load(total), _vector_at(builder, scores, d.type(row)), align=4)

    return numba.void(shifted, panel, norms, scores), generate


@intrinsic  # type: ignore[untyped-decorator]
def _lanes_within(typing: Any, scores: Any, limit: Any) -> Any:
    """Return a mask with bit i set where `scores[i] <= limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (scores,) = _arrays(context, builder, signature, arguments[:1])
        values = builder.load(_vector_at(builder, scores, ir.IntType(64)(0)), align=4)
        within = builder.fcmp_ordered("<=", values, _broadcast(builder, arguments[1]))
        return builder.zext(builder.bitcast(within, ir.IntType(_LANES)), ir.IntType(64))

    return numba.int64(scores, numba.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return numba.uint64(numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _insert(typing: Any, distances: Any, indices: Any, distance: Any, index: Any) -> Any:
    """Put a point in its place in an ascending row, dropping the last, without a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # Each list holds the distances' value, then the indices'.
        rows = _arrays(context, builder, signature, arguments[:2])
        new = [_broadcast(builder, value, _SLOTS) for value in arguments[2:]]
        carried = [cgutils.alloca_once_value(builder, vector) for vector in new]
        one_back = ir.VectorType(ir.IntType(32), _SLOTS)(list(range(_SLOTS - 1, 2 * _SLOTS - 1)))
        width = rows[0].nitems
        with cgutils.for_range(builder, builder.udiv(width, width.type(_SLOTS))) as part:
            places = [_vector_at(builder, row, part.index, _SLOTS) for row in rows]
            old = [builder.load(place, align=4) for place in places]
            before = [
                builder.shuffle_vector(builder.load(previous), vector, one_back)
                for previous, vector in zip(carried, old, strict=True)
            ]
            changes = builder.fcmp_ordered(">", old[0], new[0])
            moves_up = builder.fcmp_ordered(">", before[0], new[0])
            for i in (0, 1):
                incoming = builder.select(moves_up, before[i], new[i])
                builder.store(builder.select(changes, incoming, old[i]), places[i], align=4)
                builder.store(old[i], carried[i])

    return numba.void(distances, indices, distances.dtype, indices.dtype), generate


def _arrays(context: Any, builder: Any, signature: Any, leading: Any) -> list[Any]:
    pairs = zip(signature.args, leading, strict=False)
    return [context.make_array(kind)(context, builder, value) for kind, value in pairs]


def _vector_at(builder: Any, array: Any, row: Any, lanes: int = _LANES) -> Any:
    first = builder.gep(array.data, [builder.mul(row, row.type(lanes))])
    return builder.bitcast(first, ir.VectorType(array.data.type.pointee, lanes).as_pointer())


def _broadcast(builder: Any, value: Any, lanes: int = _LANES) -> Any:
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    vector = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), lanes)(None))


@_helper(fastmath=_ANY_ORDER)
def _shift(point: HostArray, centre: HostArray, shifted: HostArray) -> Any:
    """Set `shifted = point - centre` and return its squared length."""
    total = np.float32(0)
    for feature in range(len(point)):
        value = np.float32(point[feature] - centre[feature])
        shifted[feature] = value
        total += value * value
    return total


@_helper(fastmath=_ANY_ORDER)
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


@_helper()
def _pack(points: HostArray, centre: HostArray, lowering: float, scratch: _Scratch) -> None:
    """Lay the points out in panels for `_score_tile`."""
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


@_helper()
def _limit(reach: Any, query_norm: float) -> Any:
    """The highest score that a point within `reach` of the query can have."""
    return np.float32(reach * reach + _UNDERFLOW - query_norm)


@_helper()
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
    for panel in range(-((first - last) // _LANES)):
        _score_tile(scratch.shifted, scratch.panels[panel], scratch.point_norms[panel], scores)
        for row in range(rows):
            candidates = _lanes_within(scores[row], limits[row])
            if not candidates:
                continue
            query = scratch.members[row]
            distances, indices = best.distances[query], best.indices[query]
            while candidates:
                point = first + panel * _LANES + np.int64(_lowest_bit(candidates))
                _insert(distances, indices, _distance(queries[query], points[point], zero), point)
                candidates &= candidates - 1
                # Waiting for the new limit stalls the next measurement. That pays only for k = 1.
                if k == 1 or not candidates:
                    limits[row] = _limit(distances[k - 1], scratch.query_norms[row])
                    candidates &= _lanes_within(scores[row], limits[row])


@_helper()
def _lists(row: HostArray, cell: int) -> bool:
    found = False
    for column in range(len(row)):
        found |= row[column] == cell
    return found


@_kernel()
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
