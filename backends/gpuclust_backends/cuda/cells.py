"""Exact and approximate nearest neighbours in many dimensions, by matrix products.

The points are grouped into k-means cells. Each cell is multiplied with the queries that probe it,
about the cell's own centre, where products lose least to cancellation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cuda import nearest
from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.cuda.heaps import EMPTY, Heaps, no_neighbors, replace_top, write_sorted
from gpuclust_backends.cuda.segments import edges_of
from gpuclust_backends.cuda.tiles import (
    Tile,
    direct_square,
    middle_of,
    product_square,
    with_products,
)
from gpuclust_backends.index import BaseIndex
from gpuclust_backends.protocol import (
    Array,
    HostArray,
    Neighbors,
    Progress,
)

#: A cell costs several launches, so cells are large, and larger as the points grow.
_LEAST_CELL, _CELL_PER_ROOT = 1024, 2
_SAMPLES_PER_CENTRE, _LLOYD_ROUNDS = 64, 3
#: An approximate search looks at about this many average cells' worth of points.
_PROBES = 16
#: Products may misplace near ties, so this many more neighbours are kept, and all are measured.
_SPARE = 4


@dataclass(frozen=True, eq=False)
class CellIndex(BaseIndex):
    """A `NeighborIndex` that compares queries with the nearest cells or, if exact, with all."""

    gpu: Gpu
    points: Array
    order: Array
    centres: Array  # (cells, d)
    edges: HostArray  # (cells + 1,) where each cell's points begin
    is_exact: bool

    @classmethod
    def build(cls, gpu: Gpu, points: Array, exact: bool, rng: np.random.Generator) -> Self:
        """Index a copy of the (n, d) float32 or float64 points."""
        n, xp = len(points), gpu.xp
        count = n // max(_LEAST_CELL, _CELL_PER_ROOT * math.isqrt(n))
        if count < 2:
            return cls._one_cell(gpu, points)
        # The cells decide the order and break ties, which no seed should change in an exact search.
        centres = _k_means(gpu, points, count, np.random.default_rng(0) if exact else rng)
        # Each point goes where a search for it looks first, so a search finds the point itself.
        homes = cls._one_cell(gpu, centres).query(points, 1).indices[:, 0]
        order = xp.argsort(homes, kind="stable")
        edges = gpu.to_host(edges_of(gpu, xp.bincount(homes, minlength=count)))
        return cls(gpu, points[order], order, centres, edges, exact or count <= _PROBES)

    @classmethod
    def _one_cell(cls, gpu: Gpu, points: Array) -> Self:
        centres, edges = middle_of(gpu, points)[None], np.array([0, len(points)])
        return cls(gpu, points, gpu.xp.arange(len(points)), centres, edges, True)

    @property
    def xp(self) -> ModuleType:
        return self.gpu.xp

    def _search(self, queries: Array, k: int, dtype: DTypeLike, progress: Progress) -> Neighbors:
        gpu, (n, d) = self.gpu, self.points.shape
        precision, width = np.promote_types(self.points.dtype, dtype), min(k + _SPARE, n)
        found = no_neighbors(gpu, len(queries), k, dtype)
        bytes_each = (
            (width + d) * precision.itemsize + 4 * width + 48 * _PROBES * (not self.is_exact)
        )
        for rows in gpu.batches(len(queries), bytes_each):
            block = queries[rows].astype(precision, copy=False)
            heaps = Heaps.empty(gpu, width, len(block), precision)
            for cell, visitors in self._visits(block, width):
                self._scan(cell, block, visitors, heaps)
            gpu.each(_measure, heaps.squares.size, heaps, block, self.points)
            write_sorted(gpu, heaps, found, rows)
            progress(len(block))
        return found

    def _visits(self, queries: Array, k: int) -> Iterator[tuple[int, Array]]:
        """Yield cells, each with queries that probe it. Every query meets at least k points."""
        gpu, xp, sizes = self.gpu, self.gpu.xp, np.diff(self.edges)
        cells, everywhere = np.flatnonzero(sizes), xp.arange(len(queries))
        if not self.is_exact:
            routing = self._one_cell(gpu, self.centres)
            probes = routing.query(queries, min(2 * _PROBES, len(sizes))).indices
            met = gpu.to_device(sizes)[probes]
            is_lost = met.sum(axis=1) < k
            is_probed = met.cumsum(axis=1) - met < max(_PROBES * int(sizes.mean()), 64 * k)
            visitors, ranks = xp.nonzero(is_probed & ~is_lost[:, None])
            probes, everywhere = probes[visitors, ranks], xp.flatnonzero(is_lost)
            order = xp.argsort(probes, kind="stable")
            firsts = xp.searchsorted(probes[order], xp.arange(len(sizes) + 1, dtype=np.int32))
            visitors, edges = visitors[order], gpu.to_host(firsts).tolist()
            yield from ((cell, visitors[edges[cell] : edges[cell + 1]]) for cell in cells.tolist())
        yield from ((cell, everywhere) for cell in cells.tolist())

    def _scan(self, cell: int, queries: Array, visitors: Array, heaps: Heaps) -> None:
        if not len(visitors):
            return
        gpu, (start, stop) = self.gpu, self.edges[cell : cell + 2].tolist()
        points = self.points[start:stop].astype(queries.dtype, copy=False)
        origin = self.centres[cell].astype(queries.dtype, copy=False)
        for some in gpu.batches(len(visitors), (len(points) + 2 * len(origin)) * queries.itemsize):
            tile = with_products(gpu, queries[visitors[some]], points, origin)
            gpu.each(_select, len(tile.points), heaps, tile, visitors[some], start)


def _k_means(gpu: Gpu, points: Array, count: int, rng: np.random.Generator) -> Array:
    """Place centres by a few Lloyd steps on a sample."""
    n, d = points.shape
    sample = points[
        gpu.to_device(rng.choice(n, min(count * _SAMPLES_PER_CENTRE, n), replace=False))
    ]
    # In many dimensions a single point is a poor seed: those nearest the mean take everything.
    near = CellIndex._one_cell(gpu, sample).query(sample[:count], min(16, len(sample) // count))
    centres, weights = (
        sample[near.indices].astype(np.float64).mean(axis=1),
        gpu.xp.ones(len(sample)),
    )
    for _ in range(_LLOYD_ROUNDS):
        sums = nearest.tally(gpu, sample, weights, centres[None])[0]
        masses = sums[:, d : d + 1]
        centres = gpu.xp.where(masses > 0, sums[:, :d] / gpu.xp.maximum(masses, 1), centres)
    return gpu.to_device(centres.astype(points.dtype))


def _select(item: int, heaps: Heaps, tile: Tile, visitors: Array, start: int) -> None:
    query = visitors[item]
    farthest = heaps.squares[0, query]
    for point in range(len(tile.centres)):
        square = product_square(tile, item, point)
        if square < farthest:
            farthest = replace_top(heaps, query, square, start + point)


def _measure(item: int, heaps: Heaps, queries: Array, points: Array) -> None:
    query, slot = divmod(item, len(heaps.squares))
    index = heaps.indices[slot, query]
    if index != EMPTY:
        heaps.squares[slot, query] = direct_square(points[index], queries[query])
