"""Passes that give each point to its nearest centre."""

from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust_backends.cpu import lanes, strips
from gpuclust_backends.cpu.lane_math import WIDE, accumulate, load_wide, total
from gpuclust_backends.cpu.lanes import aligned_zeros, entry_kernel, inner_kernel
from gpuclust_backends.cpu.strips import WIDTH
from gpuclust_backends.cpu.threads import map_work, read_only
from gpuclust_backends.protocol import HostArray, Tally

_EPSILON = float(np.finfo(np.float32).eps)
#: A float32 square below this may have lost terms to underflow.
_UNDERFLOW = 1e-25
#: With a a distance and b its rounding error, (a + b)^2 <= (1 + this) (a^2 + b^2 / this).
_MARGIN = 1e-4


class _Scratch(NamedTuple):
    strip: HostArray  # (d, WIDTH)
    squares: HostArray  # (padded k, WIDTH)
    least: HostArray  # (2, WIDTH)
    labels: HostArray  # (WIDTH,)

    @classmethod
    def of(cls, rounded: HostArray) -> Self:
        k, d = rounded.shape[-2:]
        rows = aligned_zeros(d + k + 2, WIDTH, dtype=rounded.dtype)
        return cls(rows[:d], rows[d:-2], rows[-2:], np.empty(WIDTH, np.int32))


def assign(points: HostArray, centres: HostArray) -> tuple[HostArray, HostArray]:
    """See `Backend.assign`. float32 rules centres out, and float64 decides among the rest."""
    n, d = points.shape
    labels, squares = np.empty(n, np.int32), np.empty(n)
    exact = np.array(centres, np.float64, order="C")
    with np.errstate(over="ignore"):
        rounded = strips.in_groups(exact, np.float32)
        slacks = np.einsum("kd,kd->k", exact, exact) * (8 * _EPSILON**2 / _MARGIN) + _UNDERFLOW
    inputs = read_only(np.ascontiguousarray(points)), exact, rounded, slacks

    def work(start: int, stop: int) -> None:
        _assign(start, stop, *inputs, labels, squares, _Scratch.of(rounded))

    map_work(work, n, strips.point_cost(len(centres), d))
    return labels, squares


def tally(points: HostArray, weights: HostArray, centres: HostArray) -> Tally:
    """See `Backend.tally`, for m = 1."""
    rounded = strips.in_groups(centres, points.dtype)
    inputs = read_only(points), read_only(weights), rounded

    def add(start: int, stop: int, out: Tally) -> None:
        _tally(start, stop, *inputs, out, _Scratch.of(rounded))

    return strips.tally_blocks(add, len(points), centres.shape)


@entry_kernel
def _tally(
    start: int,
    stop: int,
    points: HostArray,
    weights: HostArray,
    centres: HostArray,
    out: Tally,
    scratch: _Scratch,
) -> None:
    sets, d = len(centres), points.shape[1]
    for first in range(start, stop, WIDTH):
        count = WIDTH if first + WIDTH < stop else stop - first
        strips.pack(points, first, count, scratch.strip)
        for member in range(sets):
            strips.two_nearest(scratch.strip, centres[member], scratch.labels, scratch.least)
            for lane in range(count):
                label, weight = np.uint32(scratch.labels[lane]), weights[first + lane]
                nearest, second = scratch.least[0, lane], scratch.least[1, lane]
                out.masses[member, label] += weight
                out.errors[member, label] += weight * nearest
                out.utilities[member, label] += weight * (second - nearest)
                for feature in range(0, d, WIDE):
                    values = load_wide(points, first + lane, feature)
                    accumulate(out.sums[member, label], feature, values, weight)


@inner_kernel
def _square(points: HostArray, row: int, centres: HostArray, centre: Any) -> Any:
    squares = lanes.full(WIDE, 0.0)
    for feature in range(0, points.shape[1], WIDE):
        gap = lanes.subtract(load_wide(points, row, feature), load_wide(centres, centre, feature))
        squares = lanes.add_product(squares, gap, gap)
    return total(squares)


@entry_kernel
def _assign(
    start: int,
    stop: int,
    points: HostArray,
    exact: HostArray,
    rounded: HostArray,
    slacks: HostArray,
    labels: HostArray,
    squares: HostArray,
    scratch: _Scratch,
) -> None:
    k, d = exact.shape
    growth = (1 + _MARGIN) * (1 + (d + 8) * _EPSILON) ** 2
    for first in range(start, stop, WIDTH):
        count, is_measured = WIDTH if first + WIDTH < stop else stop - first, False
        strips.pack(points, first, count, scratch.strip)
        strips.two_nearest(scratch.strip, rounded, scratch.labels, scratch.least)
        for lane in range(count):
            row, label = first + lane, np.uint32(scratch.labels[lane])
            square = _square(points, row, exact, label)
            # No nearer centre can seem farther than this, after rounding coordinates and sums.
            limit = np.float32(growth * (square + slacks[label]))
            if not scratch.least[1, lane] > limit:
                if not is_measured:
                    strips.measure(scratch.strip, rounded, scratch.squares)
                square, is_measured = np.inf, True
                for centre in range(k):
                    if not scratch.squares[centre, lane] > limit:
                        rival = _square(points, row, exact, centre)
                        if rival < square:
                            label, square = np.uint32(centre), rival
            labels[row], squares[row] = label, square
