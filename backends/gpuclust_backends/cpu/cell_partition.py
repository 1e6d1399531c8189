"""Dividing points into a hierarchy of compact cells, by k-means on samples."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from gpuclust_backends.cpu.cell_scan import Cells
from gpuclust_backends.cpu.cell_search import ROUTING_BUDGET, nearest_centre, search
from gpuclust_backends.cpu.lanes import aligned_zeros
from gpuclust_backends.protocol import HostArray

#: Mean points per cell on the last level, and mean centres per cell on the others.
_CELL_SIZE = 320
_BRANCHING = 64
_SAMPLES_PER_CENTRE = 48
_SEED_NEIGHBORS = 16
_LLOYD_ROUNDS = 2
_LLOYD_BUDGET = 256
_MEDIAN_ROWS = 32
#: Widens radii beyond the rounding of a float32 distance.
_RADIUS_MARGIN = 1.01


def partition(points: HostArray, rng: np.random.Generator) -> tuple[list[Cells], HostArray]:
    """Return the levels, coarsest first, and the row of `points` behind each point of the last."""
    levels: list[Cells] = []
    for count in _centre_counts(len(points)):
        size = min(count * _SAMPLES_PER_CENTRE, len(points))
        sample = points[np.sort(rng.choice(len(points), size, replace=False))]
        centres = _k_means(levels, sample, count, rng)
        if not levels:
            centres = centres[_chain(centres)]
        levels.append(_arrange(levels, centres)[0])
    last, order = _arrange(levels, points)
    return [*levels, last], order


def _centre_counts(n: int) -> list[int]:
    """The number of centres on each level above the last."""
    if n <= ROUTING_BUDGET:
        return []
    counts = [n // _CELL_SIZE]
    while counts[0] > ROUTING_BUDGET:
        counts.insert(0, counts[0] // _BRANCHING)
    return counts


def _chain(centres: HostArray) -> list[int]:
    """Step from each centre to the nearest one left, so that near cells lie near in memory."""
    distances = squareform(pdist(centres, "sqeuclidean"))
    chain = [0]
    while len(chain) < len(centres):
        distances[:, chain[-1]] = np.inf
        chain.append(int(distances[chain[-1]].argmin()))
    return chain


def _arrange(levels: Sequence[Cells], points: HostArray) -> tuple[Cells, HostArray]:
    """Make the level that follows `levels`.

    Each point goes where a search for it looks first, so a search always finds the point itself.
    """
    if not levels:
        # Outliers would drag a mean away, and the bounds in `scan` loosen far from the centre.
        centre = np.median(points[:: 1 + len(points) // _MEDIAN_ROWS], axis=0, keepdims=True)
        whole = Cells(points.copy(), np.array([0, len(points)]), centre, np.array([np.inf]))
        return whole, np.arange(len(points))
    centres = levels[-1].points
    distances, homes = (column.ravel() for column in nearest_centre(levels, points))
    order = np.argsort(homes, kind="stable")
    starts = np.append(0, np.bincount(homes, minlength=len(centres)).cumsum())
    radii = np.zeros(len(centres))
    np.maximum.at(radii, homes, distances.astype(np.float64))
    arranged = aligned_zeros(*points.shape, dtype=points.dtype)
    # The default mode would buffer a second copy.
    np.take(points, order, axis=0, out=arranged, mode="clip")
    return Cells(arranged, starts, centres, radii * _RADIUS_MARGIN), order


def _k_means(
    levels: Sequence[Cells], sample: HostArray, count: int, rng: np.random.Generator
) -> HostArray:
    """Place up to `count` centres, using the coarser `levels` to find near ones quickly."""
    cells = _arrange(levels, sample)[0]
    sample = cells.points
    # In many dimensions a single point is a poor seed: those nearest the mean take everything.
    seeds = sample[np.sort(rng.choice(len(sample), count, replace=False))]
    near = search([*levels, cells], seeds, _SEED_NEIGHBORS, ROUTING_BUDGET, "unfilled").indices
    centres = _means(sample, np.repeat(np.arange(count), _SEED_NEIGHBORS), near.ravel())
    for _ in range(_LLOYD_ROUNDS):
        level = _arrange(levels, centres)[0]
        homes = search([*levels, level], sample, 1, _LLOYD_BUDGET, "unfilled").indices
        centres = _means(sample, homes.ravel(), np.arange(len(sample)))
    return centres


def _means(points: HostArray, groups: HostArray, rows: HostArray) -> HostArray:
    """Average `points[rows]` within each group that has any."""
    _, firsts, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    # Summing offsets from a member keeps the precision of groups far from the origin.
    origins = points[rows[firsts]]
    offsets = points[rows]
    offsets -= origins[groups]
    weights = (1 / sizes[groups]).astype(points.dtype)
    averaging = sparse.csr_array((weights, (groups, np.arange(len(rows)))))
    return np.asarray(origins + averaging @ offsets)
