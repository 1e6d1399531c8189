"""Whether two hills explain the brightness of a join better than one."""

import math

import numpy as np

from gpuclust.labels import inverse
from gpuclust_backends.cpu.grouping import rows_by_group
from gpuclust_backends.cpu.threads import map_blocks
from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray

_SAMPLE = 256
#: No fit is trusted to leave less than this share of the variance unexplained.
_RESIDUE = 0.02
_NODES_PER_BLOCK = 512


def two_hill_gain(
    children: HostArray,
    groves: HostArray,
    is_used: HostArray,
    points: HostArray,
    brightness: HostArray,
) -> HostArray:
    """Per join, how much better than the parent its less hill-like child is described as a hill.

    Two touching blobs gain, two halves of a blob lose, and pieces of a long shape do neither.
    """
    count = len(children) + 1
    sizes, starts = np.zeros((2, 2 * count - 1), np.int64)
    sizes[:count] = np.bincount(groves, is_used)
    _lay_out(children, sizes, starts)
    rows, _ = rows_by_group(inverse(np.argsort(starts[:count]))[groves])
    if not is_used.all():
        rows = rows[is_used[rows]]
    fits = np.empty(len(sizes))

    def fit_block(first: int, stop: int) -> None:
        nodes, centre = slice(first, stop), np.empty(points.shape[1])
        _fit_hills(rows, starts[nodes], sizes[nodes], points, brightness, centre, fits[nodes])

    map_blocks(fit_block, len(fits), _NODES_PER_BLOCK)
    return np.asarray(fits[children].min(axis=1) - fits[count:])


@kernel()
def _lay_out(children: HostArray, sizes: HostArray, starts: HostArray) -> None:
    """Give each node a range of places that holds its children's."""
    count = len(children) + 1
    for join in range(count - 1):
        sizes[count + join] = sizes[children[join, 0]] + sizes[children[join, 1]]
    for join in range(count - 2, -1, -1):
        starts[children[join, 0]] = starts[count + join]
        starts[children[join, 1]] = starts[count + join] + sizes[children[join, 0]]


@kernel(fastmath={"reassoc", "contract"})
def _fit_hills(
    rows: HostArray,
    starts: HostArray,
    sizes: HostArray,
    points: HostArray,
    brightness: HostArray,
    centre: HostArray,
    fits: HostArray,
) -> None:
    """-ln of the share of brightness variance that distance from the centre leaves unexplained."""
    for node in range(len(fits)):
        start, size = starts[node], sizes[node]
        n = min(size, _SAMPLE)
        origin = rows[start]
        for column in range(len(centre)):
            centre[column] = 0.0
        for step in range(n):
            row = rows[start + step * size // n]
            for column in range(len(centre)):
                centre[column] += points[row, column] - points[origin, column]
        for column in range(len(centre)):
            centre[column] = centre[column] / n + points[origin, column]

        x = y = xx = yy = xy = 0.0
        for step in range(n):
            row, square = rows[start + step * size // n], 0.0
            for column in range(len(centre)):
                square += (points[row, column] - centre[column]) ** 2
            distance, dimming = math.sqrt(square), brightness[origin] - brightness[row]
            x, y = x + distance, y + dimming
            xx, yy, xy = xx + square, yy + dimming**2, xy + distance * dimming
        covariance, variances = xy - x * y / n, (xx - x * x / n) * (yy - y * y / n)
        explained = min(covariance**2 / variances, 1.0) if min(covariance, variances) > 0 else 0.0
        fits[node] = -math.log(1 + _RESIDUE - explained)
