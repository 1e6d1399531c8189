"""Searching a k-d tree, 16 boxes or 16 points at a time.

A query gathers every point within a radius guessed from the query before it, and sorts them once.
If too many turn up, the radius shrinks on the way; if too few, the query starts again with a wider
one. The guess changes only the time taken: the result is always the first k points in order of
(key, row), where a key is a squared distance.

That holds for a `share` of 1. With less, boxes beyond that share of the limit are skipped. They are
most of those visited in five dimensions or more, yet hold few of the neighbours.

Gaps are taken and squared in the dtype of the layout, and only their sum is rounded to the dtype of
the result. So near points keep their precision however far from the origin they lie.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu import lanes
from gpuclust_backends.cpu.kdtree_build import Layout
from gpuclust_backends.cpu.lanes import LANES, entry_kernel, inner_kernel
from gpuclust_backends.protocol import HostArray

_LEVEL_BITS = LANES.bit_length() - 1
_MAX_LEVELS = 8  # enough for int32 rows
_NO_ROW = np.iinfo(np.int32).max

# The guess is the last query's k-th key plus a margin. The best margin depends on k and on the
# data's own dimension, so it adapts, and settles where about one guess in ten falls short.
_FIRST_MARGIN = 0.25
_MIN_MARGIN = 0.001
_MAX_MARGIN = 16.0
_MARGIN_GROWTH = 1.2
_MARGIN_DECAY = 0.98


class Entries(NamedTuple):
    """A list of points or of cells. A cell's id is its first row plus its level."""

    keys: HostArray
    ids: HostArray

    @classmethod
    def allocate(cls, size: int, dtype: DTypeLike) -> "Entries":
        return cls(np.zeros(size, dtype), np.zeros(size, np.int32))


class Workspace(NamedTuple):
    """One thread's scratch."""

    pending: Entries  # a stack of the cells still to visit
    found: Entries
    ranked: Entries  # `found`, sorted
    ranks: HostArray

    @classmethod
    def allocate(cls, k: int, dtype: DTypeLike) -> "Workspace":
        # 2 k points, the leaf that overflows them, and the rest of the last vector.
        size = 2 * k + 3 * LANES
        return cls(
            pending=Entries.allocate(_MAX_LEVELS * LANES, dtype),
            found=Entries.allocate(size, dtype),
            ranked=Entries.allocate(size, dtype),
            ranks=np.empty(size, np.int32),
        )


@entry_kernel
def search(
    layout: Layout,
    queries: HostArray,
    targets: HostArray,
    share: float,
    work: Workspace,
    distances: HostArray,
    indices: HostArray,
) -> int:
    """Write each query's neighbours to its target row, and return the number of leaves read.

    It is fastest with queries in k-d order.
    """
    k, leaves_read = distances.shape[1], 0
    kth_key, margin = math.inf, _FIRST_MARGIN
    for row in range(len(queries)):
        guess = kth_key * (1 + margin)
        for limit in (guess, guess * (1 + margin), math.inf):
            count, leaves = _gather(layout, queries[row], k, limit, share, work)
            leaves_read += leaves
            if count >= k:
                break
            margin = margin * _MARGIN_GROWTH if margin < _MAX_MARGIN else margin
        margin = margin * _MARGIN_DECAY if margin > _MIN_MARGIN else margin
        _sort(work, count)
        kth_key = work.ranked.keys[k - 1]
        target = targets[row]
        for column in range(k):
            distances[target, column] = math.sqrt(work.ranked.keys[column])
        for column in range(k):
            indices[target, column] = work.ranked.ids[column]
    return leaves_read


@inner_kernel
def _gather(
    layout: Layout, query: HostArray, k: int, guess: float, share: float, work: Workspace
) -> tuple[int, int]:
    """Find the k nearest points within the guess, and perhaps others; count them and the leaves."""
    pending, found = work.pending, work.found
    limit, last_row = found.keys.dtype.type(guess), _NO_ROW
    pending.keys[0], pending.ids[0] = 0, len(layout.level_starts)
    height, count, leaves = 1, 0, 0
    while height:
        height -= 1
        key, cell = _entry(pending, height)
        if _is_beyond(key, cell, share * limit, last_row):
            continue
        base, level = height, cell % LANES
        height = _push_children(layout, cell, query, share * limit, pending, base)
        # Once there is a limit, putting leaves in order costs more than it saves.
        if level > 1 or limit == math.inf:
            _put_nearest_on_top(pending, base, height)
        while level == 1 and height > base:
            height -= 1
            key, leaf = _entry(pending, height)
            if _is_beyond(key, leaf, share * limit, last_row):
                continue
            keys, leaves = _leaf_keys(layout.leaves, leaf // LANES, query), leaves + 1
            count = lanes.append_within(found.keys, found.ids, count, keys, limit, leaf, 1)
            if count > 2 * k:
                limit, last_row = _keep_nearest(work, count, k)
                count = k
    return count, leaves


@inner_kernel
def _entry(entries: Entries, place: int) -> tuple[float, int]:
    # An unsigned index spares Numba's test for a negative one.
    return entries.keys[np.uintp(place)], entries.ids[np.uintp(place)]


@inner_kernel
def _is_beyond(key: float, cell: int, limit: float, last_row: int) -> bool:
    """Without the test on rows, every copy of a repeated point would visit all the others."""
    return key > limit or (key == limit and cell - cell % LANES > last_row)


@inner_kernel
def _push_children(
    layout: Layout, cell: int, query: HostArray, limit: float, pending: Entries, height: int
) -> int:
    """Stack the children whose boxes come within the limit, and return the new height.

    A box's key takes the same steps as a point's, so rounding never lifts it above one inside.
    """
    level = cell % LANES
    child_bits = level * _LEVEL_BITS
    node = layout.level_starts[level - 1] + (cell >> (child_bits + _LEVEL_BITS))
    keys = lanes.full(LANES, layout.boxes.dtype.type(0))
    for axis in range(len(query)):
        offset = (node * len(query) + axis) * 2 * LANES
        lower = lanes.load(layout.boxes, offset, LANES)
        upper = lanes.load(layout.boxes, offset + LANES, LANES)
        gaps = lanes.subtract(_clip(query[axis], lower, upper), query[axis])
        keys = lanes.add_product(keys, gaps, gaps)
    first_child = cell - 1
    new_height: int = lanes.append_within(
        pending.keys, pending.ids, height, keys, limit, first_child, 1 << child_bits
    )
    return new_height


@inner_kernel
def _clip(value: float, lower: Any, upper: Any) -> Any:
    """NaN where `upper` is NaN, so a missing child is never within a limit."""
    clipped = lanes.full(LANES, value)
    clipped = lanes.where(lanes.greater(clipped, lower), clipped, lower)
    return lanes.where(lanes.less(clipped, upper), clipped, upper)


@inner_kernel
def _leaf_keys(leaves: HostArray, leaf: int, query: HostArray) -> Any:
    keys = lanes.full(LANES, leaves.dtype.type(0))
    for axis in range(len(query)):
        coordinates = lanes.load(leaves, (leaf * len(query) + axis) * LANES, LANES)
        gaps = lanes.subtract(coordinates, query[axis])
        keys = lanes.add_product(keys, gaps, gaps)
    return keys


@inner_kernel
def _put_nearest_on_top(stack: Entries, base: int, height: int) -> None:
    """An insertion sort. Of cells equally near, the one with the lowest rows comes off first."""
    for place in range(base + 1, height):
        key, cell = _entry(stack, place)
        while place > base and stack.keys[place - 1] <= key:
            stack.keys[place], stack.ids[place] = _entry(stack, place - 1)
            place -= 1
        stack.keys[place], stack.ids[place] = key, cell


@inner_kernel
def _keep_nearest(work: Workspace, count: int, k: int) -> tuple[float, int]:
    """Cut the points found down to the nearest k, and return the last of them."""
    _sort(work, count)
    for place in range(k):
        work.found.keys[place], work.found.ids[place] = _entry(work.ranked, place)
    return _entry(work.ranked, k - 1)


@inner_kernel
def _sort(work: Workspace, count: int) -> None:
    """Fill `ranked` by counting the points that come before each point found.

    That is count ** 2 comparisons, but a vector at a time and with no branch to mispredict.
    """
    _count_smaller(work.found.keys, count, work.ranks)
    # Equal keys share a rank, which leaves the sum short.
    if _place_by_rank(work, count) < count * (count - 1) // 2:
        _add_earlier_ties(work.found, count, work.ranks)
        _place_by_rank(work, count)


@inner_kernel
def _count_smaller(keys: HostArray, count: int, ranks: HostArray) -> None:
    for start in range(0, count, LANES):
        own_keys = lanes.load(keys, start, LANES)
        smaller = lanes.full(LANES, ranks.dtype.type(0))
        for other in range(count):
            smaller = lanes.increment(smaller, lanes.greater(own_keys, keys[other]))
        lanes.store(ranks, start, smaller)


@inner_kernel
def _add_earlier_ties(found: Entries, count: int, ranks: HostArray) -> None:
    for start in range(0, count, LANES):
        own_keys = lanes.load(found.keys, start, LANES)
        own_rows = lanes.load(found.ids, start, LANES)
        before = lanes.load(ranks, start, LANES)
        for other in range(count):
            key, row = _entry(found, other)
            is_earlier_tie = lanes.both(lanes.equal(own_keys, key), lanes.greater(own_rows, row))
            before = lanes.increment(before, is_earlier_tie)
        lanes.store(ranks, start, before)


@inner_kernel
def _place_by_rank(work: Workspace, count: int) -> int:
    """Copy each point found to its place in `ranked`, and return the sum of the ranks."""
    total = 0
    for place in range(count):
        total += work.ranks[place]
        rank = np.uint32(work.ranks[place])
        work.ranked.keys[rank], work.ranked.ids[rank] = _entry(work.found, place)
    return total
