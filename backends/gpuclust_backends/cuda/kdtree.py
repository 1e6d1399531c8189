"""Exact nearest neighbours in few dimensions: a k-d tree with no pointers, walked with no stack.

Node 1 is the root, node i has the children 2 i and 2 i + 1, and a leaf is an aligned run of rows.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cuda.gpu import Gpu, thread
from gpuclust_backends.cuda.heaps import Heaps, no_neighbors, replace_top, write_sorted
from gpuclust_backends.cuda.tiles import WIDTH, held_square, hold
from gpuclust_backends.index import BaseIndex
from gpuclust_backends.protocol import Array, Neighbors, Progress

_LEAF = 16
_AXIS_SAMPLE = 64


@dataclass(frozen=True, eq=False)
class KDTree(BaseIndex):
    """A `NeighborIndex` whose results are exact."""

    gpu: Gpu
    points: Array
    order: Array
    boxes: Array  # (2 leaves, 2, d) each node's lower and upper limits; empty ones are inside out
    is_exact = True

    @classmethod
    def build(cls, gpu: Gpu, points: Array) -> Self:
        """Index (n, d) finite float32 or float64 points, none beyond 1e15."""
        xp, leaves = gpu.xp, 1 << ((len(points) - 1) // _LEAF).bit_length()
        order = _kd_order(gpu, points, leaves * _LEAF)
        points = points[order]
        boxes = xp.zeros((2 * leaves, 2, points.shape[1]), points.dtype)
        gpu.each(_enclose_leaf, leaves * points.shape[1], boxes[leaves:], points)
        while leaves := leaves // 2:
            left, right = (boxes[2 * leaves + side : 4 * leaves : 2] for side in range(2))
            boxes[leaves : 2 * leaves, 0] = xp.minimum(left[:, 0], right[:, 0])
            boxes[leaves : 2 * leaves, 1] = xp.maximum(left[:, 1], right[:, 1])
        return cls(gpu, points, order, boxes)

    @property
    def xp(self) -> ModuleType:
        return self.gpu.xp

    def _search(self, queries: Array, k: int, dtype: DTypeLike, progress: Progress) -> Neighbors:
        gpu, d, precision = (
            self.gpu,
            self.points.shape[1],
            np.promote_types(self.points.dtype, dtype),
        )
        tree = [array.astype(precision, copy=False) for array in (self.points, self.boxes)]
        found = no_neighbors(gpu, len(queries), k, dtype)
        for rows in gpu.batches(len(queries), (k + d) * (precision.itemsize + 4)):
            block = queries[rows].astype(precision, copy=False)
            heaps = Heaps.empty(gpu, k, len(block), precision)
            gpu.each(_search, len(block), heaps, block, *tree, WIDTH=d)
            write_sorted(gpu, heaps, found, rows)
            progress(len(block))
        return found


def _kd_order(gpu: Gpu, points: Array, span: int) -> Array:
    """Halve all cells of a level with one sort, by cell and then by rank along the cell's axis."""
    (n, d), xp = points.shape, gpu.xp
    ranks, order = xp.empty((d, n), np.int32), xp.arange(n)
    for axis in range(d):
        ranks[axis, xp.argsort(points[:, axis], kind="stable")] = order.astype(np.int32)
    keys = xp.empty(n, np.int64)
    while span > _LEAF:
        axes = xp.empty(-(-n // span), np.int32)
        gpu.each(_choose_axis, len(axes), axes, points, order, span)
        gpu.each(_make_key, n, keys, ranks, order, axes, span)
        order = order[xp.argsort(keys)]
        span //= 2
    return order


def _choose_axis(cell: int, axes: Array, points: Array, order: Array, span: int) -> None:
    """The axis of greatest variance, judged from a sample in a large cell."""
    start = cell * span
    size = min(span, len(order) - start)
    draws, real = min(size, _AXIS_SAMPLE), points.dtype.type
    widest, widest_spread = 0, real(0)
    for axis in range(points.shape[1]):
        total = squares = real(0)
        for draw in range(draws):
            row = order[start + draw * size // draws]
            offset = points[row, axis] - points[order[start], axis]
            total += offset
            squares += offset * offset
        spread = squares * real(draws) - total * total
        if spread > widest_spread:
            widest, widest_spread = axis, spread
    axes[cell] = widest


def _make_key(place: int, keys: Array, ranks: Array, order: Array, axes: Array, span: int) -> None:
    cell = place // span
    keys[place] = cell * len(order) + np.int64(ranks[axes[cell], order[place]])


def _enclose_leaf(item: int, boxes: Array, points: Array) -> None:
    leaf, axis = divmod(item, points.shape[1])
    lower, upper = points.dtype.type(math.inf), points.dtype.type(-math.inf)
    for row in range(leaf * _LEAF, min(leaf * _LEAF + _LEAF, len(points))):
        lower, upper = min(lower, points[row, axis]), max(upper, points[row, axis])
    boxes[leaf, 0, axis], boxes[leaf, 1, axis] = lower, upper


def _search(query: int, heaps: Heaps, queries: Array, points: Array, boxes: Array) -> None:
    held = thread.local.array(WIDTH, queries.dtype)
    hold(held, queries[query])
    farthest = heaps.squares[0, query]
    # Finding the leaf in a loop of its own lets a warp's threads scan their leaves together.
    node, trail = _next_leaf(1, 0, held, farthest, boxes)
    while node:
        start = (node - len(boxes) // 2) * _LEAF
        for row in range(start, min(start + _LEAF, len(points))):
            square = held_square(held, points[row])
            if square < farthest:
                farthest = replace_top(heaps, query, square, row)
        node, trail = _backtrack(node, trail)
        node, trail = _next_leaf(node, trail, held, farthest, boxes)


def _next_leaf(node: int, trail: int, held: Array, farthest: Any, boxes: Array) -> tuple[int, int]:
    """Go on from a node, nearer child first, to a leaf that could hold a nearer point, or to 0.

    The trail has a bit for each level, set while the sibling there is still to come.
    """
    while node:
        if _box_square(held, boxes[node]) >= farthest:
            node, trail = _backtrack(node, trail)
        elif 2 * node >= len(boxes):
            break
        else:
            node, trail = 2 * node, 2 * trail + 1
            if _box_square(held, boxes[node + 1]) < _box_square(held, boxes[node]):
                node += 1
    return node, trail


def _backtrack(node: int, trail: int) -> tuple[int, int]:
    """The deepest sibling that is still to come, or 0."""
    if not trail:
        return 0, 0
    while not trail & 1:
        node, trail = node >> 1, trail >> 1
    return node ^ 1, trail ^ 1


def _box_square(held: Array, box: Array) -> Any:
    total = zero = held.dtype.type(0)
    for axis in range(WIDTH):
        gap = max(box[0, axis] - held[axis], held[axis] - box[1, axis], zero)
        total += gap * gap
    return total
