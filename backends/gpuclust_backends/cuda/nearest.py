"""Passes that give each point to its nearest centre."""

import math

import numpy as np

from gpuclust_backends.cuda.gpu import Gpu, thread
from gpuclust_backends.cuda.tiles import (
    CANCELLATION,
    NARROW,
    WIDTH,
    Tile,
    direct_square,
    hold,
    product_square,
    square_to,
    tiles_of,
)
from gpuclust_backends.protocol import Array

#: A slab of points has sums of its own. There are few enough that adding those up is cheap.
_LEAST_SLAB, _MOST_SLABS, _MOST_SUMS = 256, 1024, 1 << 23
_THREADS_PER_SLAB = 512


def assign(gpu: Gpu, points: Array, centres: Array) -> tuple[Array, Array]:
    """See `Backend.assign`."""
    (n, d), xp = points.shape, gpu.xp
    labels, squares = xp.empty(n, np.int32), xp.empty(n)
    for rows, tile in tiles_of(gpu, points, centres.astype(np.float64), 24):
        found, least = _two_nearest(gpu, tile, 1)
        if d > NARROW:
            doubt = 1 + 4 * CANCELLATION * (d + 8) * float(np.finfo(float).eps)
            gpu.each(_settle, len(tile.points), tile, found, least, doubt)
        labels[rows], squares[rows] = found[0], least[0, 0]
    return labels, squares


def tally(gpu: Gpu, points: Array, weights: Array, centres: Array) -> Array:
    """See `Backend.tally`, for m = 1. Returns (P, k, d + 3): sums, masses, errors, utilities."""
    (sets, k, d), xp = centres.shape, gpu.xp
    total = xp.zeros((sets, k, d + 3))
    # Each thread of a slab owns one column of a share of the centres, so none needs an atomic.
    shares = 1 << max(min(_THREADS_PER_SLAB // (d + 3), k), 1).bit_length() - 1
    flat = centres.reshape(-1, d).astype(points.dtype)
    most_slabs = min(_MOST_SLABS, gpu.batches(_MOST_SUMS, 8)[0].stop // total.size + 1)
    for rows, tile in tiles_of(gpu, points, flat, sets * (4 + 2 * points.itemsize)):
        slabs = min(-(-len(tile.points) // _LEAST_SLAB), most_slabs)
        sums = xp.zeros((slabs, *total.shape))
        known = tile.points, weights[rows], *_two_nearest(gpu, tile, sets)
        gpu.each(_add_slab, slabs * sets * shares * (d + 3), sums, *known, shares)
        total += sums.sum(axis=0)
    return total


def _two_nearest(gpu: Gpu, tile: Tile, sets: int) -> tuple[Array, Array]:
    """The (P, n) nearest centres, and the (2, P, n) least two squares."""
    labels = gpu.xp.empty((sets, len(tile.points)), np.int32)
    least = gpu.xp.empty((2, *labels.shape), tile.centres.dtype)
    gpu.each(_find_two_nearest, labels.size, tile, labels, least, **tile.statics)
    return labels, least


def _find_two_nearest(item: int, tile: Tile, labels: Array, least: Array) -> None:
    member, point = divmod(item, labels.shape[1])
    k = len(tile.centres) // len(labels)
    held = thread.local.array(WIDTH, least.dtype)
    hold(held, tile.points[point])
    first = second = least.dtype.type(math.inf)
    label = member * k
    for centre in range(member * k, member * k + k):
        square = square_to(tile, point, centre, held, tile.centres[centre])
        second = min(second, max(first, square))
        if square < first:
            first, label = square, centre
    labels[member, point] = label - member * k
    least[0, member, point] = first
    least[1, member, point] = second if k > 1 else first


def _settle(point: int, tile: Tile, labels: Array, least: Array, doubt: float) -> None:
    """Measure the nearest centre directly, and any that the product's rounding may have hidden."""
    limit, label = least[0, 0, point] * doubt, labels[0, point]
    square = direct_square(tile.points[point], tile.centres[label])
    if least[1, 0, point] <= limit:
        for centre in range(len(tile.centres)):
            if product_square(tile, point, centre) <= limit:
                rival = direct_square(tile.points[point], tile.centres[centre])
                if rival < square or (rival == square and centre < label):
                    label, square = centre, rival
    labels[0, point], least[0, 0, point] = label, square


def _add_slab(
    item: int, sums: Array, points: Array, weights: Array, labels: Array, least: Array, shares: int
) -> None:
    n, d = points.shape
    rest, column = divmod(item, d + 3)
    rest, share = divmod(rest, shares)
    slab, member = divmod(rest, len(labels))
    own = labels[member]
    for point in range(slab * n // len(sums), (slab + 1) * n // len(sums)):
        # An unsigned index spares the check for a negative one.
        label = own[np.uint64(point)]
        if label & (shares - 1) != share:
            continue
        if column < d:
            value = points[point, column]
        elif column == d:
            value = points.dtype.type(1)
        elif column == d + 1:
            value = least[0, member, point]
        else:
            value = least[1, member, point] - least[0, member, point]
        sums[slab, member, label, column] += weights[point] * value
