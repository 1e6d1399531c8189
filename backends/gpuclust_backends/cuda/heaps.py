"""Each query's nearest points so far, as a heap with the farthest on top."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.protocol import Array, Neighbors

#: The index in a slot that no point has filled.
EMPTY = -1


class Heaps(NamedTuple):
    """A column per query, so that neighbouring threads read neighbouring memory."""

    squares: Array  # (k, q)
    indices: Array  # (k, q) int32

    @classmethod
    def empty(cls, gpu: Gpu, k: int, count: int, dtype: DTypeLike) -> Self:
        """Heaps that any point can enter."""
        return cls(gpu.xp.full((k, count), np.inf, dtype), gpu.xp.full((k, count), EMPTY, np.int32))


def no_neighbors(gpu: Gpu, count: int, k: int, dtype: DTypeLike) -> Neighbors:
    """Room for the results of a search."""
    return Neighbors(gpu.xp.empty((count, k), dtype), gpu.xp.empty((count, k), np.int32))


def write_sorted(gpu: Gpu, heaps: Heaps, found: Neighbors, rows: slice) -> None:
    """Fill `rows` of the results with the heaps' nearest. In a tie the lower index comes first."""
    gpu.each(_rank, heaps.squares.size, heaps, found.distances[rows], found.indices[rows])


def replace_top(heaps: Heaps, query: int, square: Any, index: int) -> Any:
    """Put a point in the place of the farthest, and return the square of the new farthest."""
    squares, indices = heaps
    slot, child = 0, 1
    while child < len(squares):
        if child + 1 < len(squares) and squares[child + 1, query] > squares[child, query]:
            child += 1
        if squares[child, query] <= square:
            break
        squares[slot, query], indices[slot, query] = squares[child, query], indices[child, query]
        slot, child = child, 2 * child + 1
    squares[slot, query], indices[slot, query] = square, index
    return squares[0, query]


def _rank(item: int, heaps: Heaps, distances: Array, indices: Array) -> None:
    query, slot = divmod(item, len(heaps.squares))
    square, index, rank = heaps.squares[slot, query], heaps.indices[slot, query], 0
    for other in range(len(heaps.squares)):
        rival, rival_index = heaps.squares[other, query], heaps.indices[other, query]
        comes_first = rival_index < index or (rival_index == index and other < slot)
        if rival < square or (rival == square and comes_first):
            rank += 1
    if rank < distances.shape[1]:
        distances[query, rank], indices[query, rank] = math.sqrt(square), index
