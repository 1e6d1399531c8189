"""Searching a hierarchy of cells.

The levels run from coarse to fine. The first is a single cell, and the points of each level are
the centres of the cells of the next, so one level's neighbours are the next one's cells to probe.
A query's result depends on that query alone, never on the others in its block.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu.cell_scan import EMPTY, Cells, no_neighbors, scan
from gpuclust_backends.cpu.threads import map_blocks, thread_count
from gpuclust_backends.protocol import HostArray, Neighbors, Progress, no_progress

#: Which queries go on to the cells that they did not probe.
Sweep: TypeAlias = Literal["none", "unfilled", "all"]

#: Centres that a query is compared with on each level above the last.
ROUTING_BUDGET = 768
#: Queries in a block. The more there are, the more share the cost of packing a cell.
_MIN_BLOCK, _MAX_BLOCK, _MAX_SWEEPING_BLOCK = 256, 8192, 2048


def search(
    levels: Sequence[Cells],
    queries: HostArray,
    k: int,
    budget: int,
    sweep: Sweep,
    dtype: DTypeLike = np.float32,
    progress: Progress = no_progress,
    order: HostArray | None = None,
) -> Neighbors:
    """Find each query's k nearest among about `budget` points of the last level.

    Queries that follow one another in `order` should lie near one another, to share cells.
    """
    count = len(queries)
    found = Neighbors(np.empty((count, k), dtype), np.empty((count, k), np.int32))

    def search_block(start: int, stop: int) -> int:
        rows = slice(start, stop) if order is None else order[start:stop]
        block = np.ascontiguousarray(queries[rows])
        probes = _choose_probes(levels, block, budget)
        best = _search_cells(levels[-1], block, probes, k, sweep, dtype)
        found.distances[rows], found.indices[rows] = best
        return stop - start

    largest = _MAX_SWEEPING_BLOCK if sweep == "all" else _MAX_BLOCK
    block_size = min(max(-(-count // (2 * thread_count())), _MIN_BLOCK), largest)
    map_blocks(search_block, count, block_size, progress)
    return found


def nearest_centre(levels: Sequence[Cells], queries: HostArray) -> Neighbors:
    """Find the cell that `search` would probe first, if one more level followed."""
    return search(levels, queries, 1, ROUTING_BUDGET, "unfilled")


def _choose_probes(levels: Sequence[Cells], queries: HostArray, budget: int) -> HostArray:
    """List each query's nearest cells of the last level, until they hold `budget` points."""
    probes = np.zeros((len(queries), 1), np.int32)
    for depth in range(1, len(levels)):
        level = levels[depth]
        wanted = budget if depth == len(levels) - 1 else ROUTING_BUDGET
        sizes = np.diff(level.starts)
        count = min(-(-wanted * len(sizes) // len(level.points)), len(sizes))
        nearest = _search_cells(levels[depth - 1], queries, probes, count, "none").indices
        spent = sizes[nearest].cumsum(axis=1) - sizes[nearest]
        probes = np.where(spent < wanted, nearest, EMPTY)
    return probes


def _search_cells(
    cells: Cells,
    queries: HostArray,
    probes: HostArray,
    k: int,
    sweep: Sweep,
    dtype: DTypeLike = np.float32,
) -> Neighbors:
    """Search the probed cells, then the others for the queries that `sweep` selects."""
    best = no_neighbors(len(queries), k, dtype)
    cell_count = len(cells.centres)
    skip_nothing = np.empty((len(queries), 0), probes.dtype)
    scan(cells, queries, *_group_by_cell(probes, cell_count), skip_nothing, best, k)
    visitors = np.flatnonzero((best.indices[:, k - 1] == EMPTY) | (sweep == "all"))
    if sweep != "none" and len(visitors):
        visits = np.zeros((cell_count, 3), np.int64)
        visits[:, 0], visits[:, 2] = np.arange(cell_count), len(visitors)
        scan(cells, queries, visits, visitors, probes, best, k)
    return Neighbors(best.distances[:, :k], best.indices[:, :k])


def _group_by_cell(probes: HostArray, cell_count: int) -> tuple[HostArray, HostArray]:
    """Turn each query's cells into each cell's queries: the visits and visitors of `scan`."""
    count, ranks = probes.shape
    # Every query visits its nearest cell first, which tightens its bound for the others.
    rounds = np.minimum(np.arange(ranks), 1)
    keys = (rounds * cell_count + probes) << 32 | np.arange(count)[:, None]
    keys = np.sort(keys[probes != EMPTY])
    groups = keys >> 32
    firsts = np.flatnonzero(np.diff(groups, prepend=-1))
    lasts = np.append(firsts, len(keys))[1:]
    return np.column_stack([groups[firsts] % cell_count, firsts, lasts]), keys & 0xFFFFFFFF
