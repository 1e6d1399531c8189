"""Passes that relate each point to every centre, in the terms of `cpu/fuzzy.py`.

One kernel finds what each point's shares add up to, and a second sums over points for each centre.
Measuring every distance again is quicker than storing it.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust_backends.cuda.gpu import Gpu, thread
from gpuclust_backends.cuda.tiles import (
    HAS_PRODUCTS,
    WIDTH,
    Tile,
    direct_square,
    hold,
    product_square,
    square_to,
    tiles_of,
)
from gpuclust_backends.protocol import LEAST_REST, Array

#: Sums stay in the points' dtype over this many points, and then go to float64.
_RUN = 256
_THREADS = 1 << 18


class _Fuzziness(NamedTuple):
    """Numbers in the points' dtype, since a literal would turn the arithmetic into float64."""

    less_one: Any  # m - 1
    exponent: Any  # 1 / (m - 1)
    one: Any
    tiny: Any
    least_rest: Any

    @classmethod
    def of(cls, m: float, dtype: Any) -> Self:
        return cls(*map(dtype.type, (m - 1, 1 / (m - 1), 1, np.finfo(dtype).tiny, LEAST_REST)))


def tally(gpu: Gpu, points: Array, weights: Array, centres: Array, m: float) -> Array:
    """See `Backend.tally`, for m > 1. Returns (P, k, d + 3): sums, masses, errors, utilities."""
    (sets, k, d), xp = centres.shape, gpu.xp
    flat, fuzziness = centres.reshape(-1, d).astype(points.dtype), _Fuzziness.of(m, points.dtype)
    total = xp.zeros((len(flat), d + 3))
    threads = gpu.batches(_THREADS, 8 * (d + 3))[0].stop
    bytes_each = (3 * sets + 1) * points.itemsize
    for rows, tile in tiles_of(gpu, points, flat, bytes_each, widened=True):
        shares = _share_out(gpu, tile, sets, fuzziness)
        slabs = min(-(-len(tile.points) // _RUN), threads // len(flat) + 1)
        width = 0 if tile.statics["HAS_PRODUCTS"] else d
        sums = xp.zeros((slabs, len(flat), width + 3))
        known = tile, weights[rows].astype(points.dtype), shares, fuzziness
        gpu.each(_add_slab, slabs * len(flat), sums, *known, **tile.statics)
        sums = sums.sum(axis=0)
        if width:
            sums[:, :d] += sums[:, d : d + 1] * flat
        else:
            total[:, :d] += tile.products.astype(np.float64) @ tile.points.astype(np.float64)
        total[:, d - width :] += sums
    if k == 1:
        total[:, -1] = 0
    return total.reshape(sets, k, d + 3)


def memberships(gpu: Gpu, points: Array, centres: Array, m: float) -> Array:
    """See `Backend.memberships`."""
    table, fuzziness = _squares(gpu, points, centres), _Fuzziness.of(m, points.dtype)
    gpu.each(_to_shares, table.size, table, table.min(axis=1), fuzziness)
    table /= table.sum(axis=1)[:, None]
    return table


def distances(gpu: Gpu, points: Array, centres: Array) -> Array:
    """See `Backend.distances`."""
    table = _squares(gpu, points, centres)
    return gpu.xp.sqrt(table, out=table)


def _squares(gpu: Gpu, points: Array, centres: Array) -> Array:
    table = gpu.xp.empty((len(points), len(centres)), points.dtype)
    for rows, tile in tiles_of(gpu, points, centres.astype(points.dtype)):
        block, has_products = table[rows], tile.statics["HAS_PRODUCTS"]
        gpu.each(_measure_pair, block.size, block, tile, HAS_PRODUCTS=has_products)
    return table


def _measure_pair(item: int, table: Array, tile: Tile) -> None:
    point, centre = divmod(item, table.shape[1])
    if HAS_PRODUCTS:
        table[point, centre] = product_square(tile, point, centre)
    else:
        table[point, centre] = direct_square(tile.points[point], tile.centres[centre])


def _to_shares(item: int, table: Array, nearest: Array, fuzziness: _Fuzziness) -> None:
    point, centre = divmod(item, table.shape[1])
    table[point, centre] = _share(table[point, centre], nearest[point], fuzziness)[1]


def _share(square: Any, nearest: Any, fuzziness: _Fuzziness) -> tuple[Any, Any]:
    """A centre's closeness to a point, and its share of it."""
    # With this floor a point on a centre has closeness 1 there, and next to 0 elsewhere.
    closeness = max(nearest, fuzziness.tiny) / max(square, nearest, fuzziness.tiny)
    # A large m would blow "next to 0" up, so on a centre the share is the closeness.
    if fuzziness.exponent == fuzziness.one or not nearest:
        return closeness, closeness
    return closeness, math.pow(max(closeness, fuzziness.tiny), fuzziness.exponent)


def _share_out(gpu: Gpu, tile: Tile, sets: int, fuzziness: _Fuzziness) -> Array:
    """For each set and point, (P, n, 3): min(D), 1 / S and S^(1-m)."""
    shares = gpu.xp.empty((sets, len(tile.points), 3), tile.points.dtype)
    gpu.each(_sum_shares, sets * len(tile.points), shares, tile, fuzziness, **tile.statics)
    return shares


def _sum_shares(item: int, shares: Array, tile: Tile, fuzziness: _Fuzziness) -> None:
    member, point = divmod(item, shares.shape[1])
    k = len(tile.centres) // len(shares)
    held = thread.local.array(WIDTH, shares.dtype)
    hold(held, tile.points[point])
    nearest, whole = shares.dtype.type(math.inf), shares.dtype.type(0)
    for centre in range(member * k, member * k + k):
        nearest = min(nearest, square_to(tile, point, centre, held, tile.centres[centre]))
    for centre in range(member * k, member * k + k):
        square = square_to(tile, point, centre, held, tile.centres[centre])
        whole += _share(square, nearest, fuzziness)[1]
    shares[member, point, 0] = nearest
    shares[member, point, 1] = fuzziness.one / whole
    shares[member, point, 2] = math.pow(whole, -fuzziness.less_one)


def _add_slab(
    item: int, sums: Array, tile: Tile, weights: Array, shares: Array, fuzziness: _Fuzziness
) -> None:
    """Tally one centre over a slab. A tile with products gets the pulls w u^m in their place."""
    slab, centre = divmod(item, len(tile.centres))
    member, n, zero = (
        centre // (len(tile.centres) // len(shares)),
        len(weights),
        weights.dtype.type(0),
    )
    held, moments = (
        thread.local.array(WIDTH, weights.dtype),
        thread.local.array(WIDTH, weights.dtype),
    )
    hold(held, tile.centres[centre])
    out, stop = sums[slab, centre], (slab + 1) * n // len(sums)
    for first in range(slab * n // len(sums), stop, _RUN):
        mass = error = utility = zero
        for feature in range(WIDTH):
            moments[feature] = zero
        for point in range(first, min(first + _RUN, stop)):
            row, known = tile.points[point], shares[member, point]
            closeness, share = _share(
                square_to(tile, point, centre, held, row), known[0], fuzziness
            )
            membership, scale = share * known[1], weights[point] * known[2]
            pull, cost = scale * membership * closeness, scale * known[0]
            mass += pull
            error += cost * membership
            utility += cost * _rise(membership, fuzziness)
            if HAS_PRODUCTS:
                tile.products[centre, point] = pull
            else:
                # Offsets keep their precision in a float32 sum.
                for feature in range(WIDTH):
                    moments[feature] += pull * (row[feature] - held[feature])
        if not HAS_PRODUCTS:
            for feature in range(WIDTH):
                out[feature] += moments[feature]
        out[len(out) - 3] += mass
        out[len(out) - 2] += error
        out[len(out) - 1] += utility


def _rise(membership: Any, fuzziness: _Fuzziness) -> Any:
    """By what share a point's cost would rise without a centre."""
    one, rest = fuzziness.one, max(fuzziness.one - membership, fuzziness.least_rest)
    if fuzziness.less_one == one:
        return membership / rest
    # Capping the base's power from below cannot overflow.
    return one / max(math.pow(rest, fuzziness.less_one), fuzziness.least_rest) - one
