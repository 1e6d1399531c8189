"""Squared distances between a batch of points and some centres, for bodies to use as they need.

In few dimensions a thread holds its point or centre in registers and sums squared differences.
In many, a matrix product does most of the work. Its cancellation would lose a tight cluster far
from the origin, so a pair that is near for its place is measured again directly.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.protocol import Array

#: The most features that a thread holds.
NARROW = 32
#: A product is trusted if the square is at least the two squared lengths over this.
CANCELLATION = 16
_MEDIAN_ROWS = 64
#: Statics: the features that a thread holds, unless the tile has products.
WIDTH, HAS_PRODUCTS = 1, True


class Tile(NamedTuple):
    """Points and centres. Without products, the last three are placeholders."""

    points: Array  # (n, d)
    centres: Array  # (c, d), whose dtype is that of the arithmetic
    products: Array  # (c, n) of the offsets from an origin
    point_lengths: Array  # (n,) squared, from that origin
    centre_lengths: Array  # (c,)

    @property
    def statics(self) -> dict[str, int]:
        """What `Gpu.each` needs for a body that calls `square_to`."""
        d = self.points.shape[1]
        return {"WIDTH": d if d <= NARROW else 1, "HAS_PRODUCTS": d > NARROW}


def tiles_of(
    gpu: Gpu, points: Array, centres: Array, bytes_each: int = 0, widened: bool = False
) -> Iterator[tuple[slice, Tile]]:
    """Batches of the points, leaving room for the caller's own `bytes_each` per point.

    With `widened`, there is also room for float64 copies of the points and products.
    """
    (c, d), xp = centres.shape, gpu.xp
    if d <= NARROW:
        nothing = xp.empty((1, 1), centres.dtype)
        for rows in gpu.batches(len(points), max(bytes_each, 1)):
            yield rows, Tile(points[rows], centres, nothing, nothing[0], nothing[0])
        return
    origin = middle_of(gpu, centres)
    # The last tile lives on while the next is made.
    bytes_each += (c + d) * (2 * centres.itemsize + 8 * widened)
    for rows in gpu.batches(len(points), bytes_each):
        yield rows, with_products(gpu, points[rows], centres, origin)


def middle_of(gpu: Gpu, points: Array) -> Array:
    """The median of a sample: outliers would drag a mean away from all other points."""
    sample = gpu.xp.sort(points[:: 1 + len(points) // _MEDIAN_ROWS], axis=0)
    return sample[len(sample) // 2]


def with_products(gpu: Gpu, points: Array, centres: Array, origin: Array) -> Tile:
    """A tile whose products are taken about the (d,) origin."""
    left, right = centres - origin, points - origin
    products = gpu.xp.ascontiguousarray(left @ right.T)
    left *= left
    right *= right
    return Tile(points, centres, products, right.sum(axis=1), left.sum(axis=1))


def direct_square(first: Array, second: Array) -> Any:
    """The squared distance between two rows, in the dtype of the second."""
    total = second.dtype.type(0)
    for feature in range(len(second)):
        gap = first[feature] - second[feature]
        total += gap * gap
    return total


def product_square(tile: Tile, point: int, centre: int) -> Any:
    """A squared distance in a tile that has products."""
    lengths = tile.point_lengths[point] + tile.centre_lengths[centre]
    product = tile.products[centre, point]
    square = lengths - product - product
    if square * tile.centres.dtype.type(CANCELLATION) <= lengths:
        square = direct_square(tile.points[point], tile.centres[centre])
    return square


def hold(held: Array, row: Array) -> None:
    """Copy a row's first `WIDTH` features into registers."""
    for feature in range(WIDTH):
        held[feature] = row[feature]


def held_square(held: Array, row: Array) -> Any:
    """The squared distance from a held row. The loop's fixed length keeps that in registers."""
    total = held.dtype.type(0)
    for feature in range(WIDTH):
        gap = held[feature] - row[feature]
        total += gap * gap
    return total


def square_to(tile: Tile, point: int, centre: int, held: Array, other: Array) -> Any:
    """A squared distance, where `held` is the point or the centre, and `other` is the other."""
    return product_square(tile, point, centre) if HAS_PRODUCTS else held_square(held, other)
