"""Squared distances from a strip of points to all centres: the inner loop of the centroid passes.

A strip has one point in each lane, so any number of features fills the vectors. Distances are
sums of squared differences. A matrix product would save the subtraction, but would lose tight
clusters far from the origin to cancellation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cpu import lane_math, lanes
from gpuclust_backends.cpu.lanes import inner_kernel
from gpuclust_backends.cpu.threads import map_work
from gpuclust_backends.protocol import HostArray, Tally

#: Points in a strip, and centres measured at once. Their sums must fit in the vector registers.
WIDTH, GROUP = (32 if lanes.HAS_AVX512 else 16), 4


def in_groups(centres: HostArray, dtype: DTypeLike) -> HostArray:
    """Copy (..., k, d) centres, filling the last group with ones that are infinitely far."""
    *sets, k, d = centres.shape
    padded = np.empty((*sets, -(-k // GROUP) * GROUP, d), dtype)
    padded[..., :k, :], padded[..., k:, :] = centres, np.inf
    return padded


def point_cost(k: int, d: int) -> int:
    """Roughly the multiply-adds that one point takes, for `threads.map_work`."""
    return (k + 32) * (d + 4)


def tally_blocks(
    add: Callable[[int, int, Tally], None], n: int, shape: tuple[int, ...], effort: int = 1
) -> Tally:
    """Have `add(start, stop, tally)` fill an empty tally for each block, and sum them in order."""
    sets, k, d = shape

    def work(start: int, stop: int) -> Tally:
        masses, errors, utilities = np.zeros((3, sets, k))
        sums = lanes.aligned_zeros(sets, k, lane_math.padded(d), dtype=np.float64)
        tally = Tally(masses, sums, errors, utilities)
        add(start, stop, tally)
        return tally

    # Long blocks keep their tallies, taken together, far smaller than the points.
    total, *others = map_work(work, n, effort * sets * point_cost(k, d), least=8 * sets * k)
    for other in others:
        for column, part in zip(total, other, strict=True):
            column += part
    if k == 1:
        total.utilities[:] = 0
    return total._replace(sums=total.sums[:, :, :d])


@inner_kernel
def pack(points: HostArray, first: int, count: int, strip: HostArray) -> None:
    """Lay `count` points out feature by feature in a (d, WIDTH) strip. Spare lanes stay finite."""
    for lane in range(count):
        for feature in range(len(strip)):
            strip[feature, lane] = points[first + lane, feature]


@inner_kernel
def _add_square(total: Any, column: Any, coordinate: float) -> Any:
    difference = lanes.subtract(column, coordinate)
    return lanes.add_product(total, difference, difference)


@inner_kernel
def _squares(strip: HostArray, centres: HostArray, first: int) -> tuple[Any, Any, Any, Any]:
    """The squared distances to the group of centres that starts at `first`."""
    s0 = s1 = s2 = s3 = lanes.full(WIDTH, strip.dtype.type(0))
    for feature in range(len(strip)):
        column = lanes.load(strip, feature * WIDTH, WIDTH)
        s0 = _add_square(s0, column, centres[first, feature])
        s1 = _add_square(s1, column, centres[first + 1, feature])
        s2 = _add_square(s2, column, centres[first + 2, feature])
        s3 = _add_square(s3, column, centres[first + 3, feature])
    return s0, s1, s2, s3


@inner_kernel
def measure(strip: HostArray, centres: HostArray, squares: HostArray) -> None:
    """Fill (len(centres), WIDTH) `squares`, for centres from `in_groups`."""
    for group in range(len(centres) // GROUP):
        found = _squares(strip, centres, group * GROUP)
        for place in range(GROUP):
            lanes.store(squares, (group * GROUP + place) * WIDTH, found[place])


@inner_kernel
def two_nearest(strip: HostArray, centres: HostArray, labels: HostArray, least: HostArray) -> None:
    """Put each lane's nearest centre in `labels`, and its two least squares in `least`'s rows."""
    first = second = lanes.full(WIDTH, strip.dtype.type(np.inf))
    label = lanes.full(WIDTH, np.int32(0))
    for group in range(len(centres) // GROUP):
        found = _squares(strip, centres, group * GROUP)
        for place in range(GROUP):
            square, centre = found[place], lanes.full(WIDTH, np.int32(group * GROUP + place))
            label = lanes.where(lanes.less(square, first), centre, label)
            second = lane_math.minimum(second, lane_math.maximum(first, square))
            first = lane_math.minimum(first, square)
    lanes.store(labels, 0, label)
    lanes.store(least, 0, first)
    lanes.store(least, WIDTH, second)
