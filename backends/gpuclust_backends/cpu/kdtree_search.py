"""Searching a k-d tree, 16 boxes or 16 points at a time.

A query gathers every point within a radius guessed from the query before it, and sorts them once.
If too many turn up, the radius shrinks on the way; if too few, the query starts again with no
limit. The guess changes only the time taken: the result is always the first k points in order of
(squared distance, row).

Gaps are taken and squared in the dtype of the cells, and only their sum is rounded to the dtype of
the result. So near points keep their precision however far from the origin they lie.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu import lanes
from gpuclust_backends.cpu.kdtree_build import Cells
from gpuclust_backends.cpu.lanes import LANES
from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray

_LEVEL_BITS = LANES.bit_length() - 1
_MAX_LEVELS = 8
_NO_ROW = np.iinfo(np.int32).max

# These kernels allocate nothing, so they can do without reference counts.
_entry = kernel(_nrt=False, no_cfunc_wrapper=True)
_helper = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)


class Workspace(NamedTuple):
    """One thread's scratch. A key is a squared distance."""

    keys: HostArray  # of the points gathered so far
    rows: HostArray
    ranks: HostArray
    sorted_keys: HostArray
    sorted_rows: HostArray
    cell_keys: HostArray  # a stack of the cells still to visit
    cell_ids: HostArray  # a cell's first row, a multiple of LANES, plus its level

    @classmethod
    def allocate(cls, k: int, dtype: DTypeLike) -> "Workspace":
        found = 2 * k + 6 * LANES
        pending = _MAX_LEVELS * LANES
        return cls(
            keys=np.zeros(found, dtype),
            rows=np.empty(found, np.int32),
            ranks=np.empty(found, np.int32),
            sorted_keys=np.zeros(found, dtype),
            sorted_rows=np.zeros(found, np.int32),
            cell_keys=np.empty(pending, dtype),
            cell_ids=np.empty(pending, np.int32),
        )


@_entry
def search(
    cells: Cells,
    queries: HostArray,
    targets: HostArray,
    work: Workspace,
    distances: HostArray,
    indices: HostArray,
) -> None:
    """Write each query's neighbours to its target row. Fastest with queries in k-d order."""
    k = distances.shape[1]
    guess, slack = math.inf, 1.25
    for row in range(len(queries)):
        for limit in (guess, math.inf):
            count = _gather(cells, queries[row], k, limit, work)
            if count >= k:
                break
            slack = 1 + (slack - 1) * 1.2 + 0.001
        slack = 1 + (slack - 1) * 0.99
        _sort(work, count)
        guess = work.sorted_keys[k - 1] * slack
        target = targets[row]
        for column in range(k):
            distances[target, column] = math.sqrt(work.sorted_keys[column])
        for column in range(k):
            indices[target, column] = work.sorted_rows[column]


@_helper
def _gather(cells: Cells, query: HostArray, k: int, guess: float, work: Workspace) -> int:
    """Gather the k nearest points within the guess, and perhaps others; return how many."""
    keys, rows, cell_keys, cell_ids = work.keys, work.rows, work.cell_keys, work.cell_ids
    limit, last_row = keys.dtype.type(guess), _NO_ROW
    full = 2 * k
    cell_keys[0], cell_ids[0] = 0, len(cells.level_starts)
    pending, count = 1, 0
    while pending:
        pending -= 1
        key, cell = cell_keys[np.uintp(pending)], cell_ids[np.uintp(pending)]
        level = cell % LANES
        first = cell - level
        # Without the test on rows, every copy of a repeated point would visit all the others.
        if key > limit or (key == limit and first > last_row):
            continue
        if level:
            shift = level * _LEVEL_BITS
            node = cells.level_starts[level - 1] + (first >> (shift + _LEVEL_BITS))
            bounds = _box_keys(cells.boxes, node, query)
            base = pending
            pending = lanes.append_within(
                cell_keys, cell_ids, base, bounds, limit, cell - 1, 1 << shift
            )
            if level > 1 or limit == math.inf:
                _nearest_on_top(cell_keys, cell_ids, base, pending)
            continue
        found = _leaf_keys(cells.leaves, first >> _LEVEL_BITS, query)
        count = lanes.append_within(keys, rows, count, found, limit, first, 1)
        if count > full:
            _sort(work, count)
            for place in range(k):
                keys[place], rows[place] = work.sorted_keys[place], work.sorted_rows[place]
            count, limit, last_row = k, keys[k - 1], rows[k - 1]
    return count


@_helper
def _box_keys(boxes: HostArray, node: int, query: HostArray) -> object:
    total = lanes.zeros(boxes)
    for axis in range(len(query)):
        offset = (node * len(query) + axis) * 2 * LANES
        lower, upper = lanes.load(boxes, offset), lanes.load(boxes, offset + LANES)
        total = lanes.add_squared_gap(total, lanes.clip(query[axis], lower, upper), query[axis])
    return total


@_helper
def _leaf_keys(leaves: HostArray, leaf: int, query: HostArray) -> object:
    total = lanes.zeros(leaves)
    for axis in range(len(query)):
        coordinates = lanes.load(leaves, (leaf * len(query) + axis) * LANES)
        total = lanes.add_squared_gap(total, coordinates, query[axis])
    return total


@_helper
def _nearest_on_top(keys: HostArray, ids: HostArray, start: int, stop: int) -> None:
    for place in range(start + 1, stop):
        key, cell = keys[place], ids[place]
        while place > start and keys[place - 1] <= key:
            keys[place], ids[place] = keys[place - 1], ids[place - 1]
            place -= 1
        keys[place], ids[place] = key, cell


@_helper
def _sort(work: Workspace, count: int) -> None:
    keys, rows, ranks = work.keys, work.rows, work.ranks
    for start in range(0, count, 3 * LANES):
        a, b, c = (
            lanes.load(keys, start),
            lanes.load(keys, start + LANES),
            lanes.load(keys, start + 2 * LANES),
        )
        ra = rb = rc = lanes.zeros(ranks)
        for other in range(count):
            ra = lanes.add_greater(ra, a, keys[other])
            rb = lanes.add_greater(rb, b, keys[other])
            rc = lanes.add_greater(rc, c, keys[other])
        lanes.store(ranks, start, ra)
        lanes.store(ranks, start + LANES, rb)
        lanes.store(ranks, start + 2 * LANES, rc)
    total = 0
    for place in range(count):
        rank = np.uint32(ranks[place])
        total += rank
        work.sorted_keys[rank], work.sorted_rows[rank] = keys[place], rows[place]
    if total != count * (count - 1) // 2:
        for place in range(count):
            rank = ranks[place]
            for other in range(count):
                rank += (keys[other] == keys[place]) & (rows[other] < rows[place])
            work.sorted_keys[rank], work.sorted_rows[rank] = keys[place], rows[place]
