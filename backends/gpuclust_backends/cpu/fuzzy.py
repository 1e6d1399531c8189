"""Passes that relate each point to every centre.

With D a squared distance, a centre's closeness is r = min(D) / D and its share t = r^(1/(m-1)).
Both lie in [0, 1], so nothing overflows for any m. With S the sum of a point's shares, the
membership is u = t / S, the point's cost min(D) S^(1-m), and u^m = u r S^(1-m).
"""

from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust_backends.cpu import lanes, strips
from gpuclust_backends.cpu.lane_math import add, divide, maximum, minimum, multiply, power, total
from gpuclust_backends.cpu.lanes import aligned_zeros, entry_kernel, inner_kernel
from gpuclust_backends.cpu.strips import WIDTH
from gpuclust_backends.cpu.threads import map_work, read_only
from gpuclust_backends.protocol import LEAST_REST, HostArray, Tally

#: Strips in a tile. Sums stay in lanes over one tile, and then go to float64.
_STRIPS = 8
#: Features of a tile that fit in the first-level cache.
_FEATURES = 16
#: Below this m u, (1 - u)^(1-m) - 1 is (m - 1) u to a part in 20,000, which saves a power.
_SLIGHT = 1e-4


class _Scratch(NamedTuple):
    strips: HostArray  # (strips, d, WIDTH)
    closeness: HostArray  # (strips, padded k, WIDTH) first D, then r, then w u^m
    shares: HostArray  # (strips, padded k, WIDTH) t
    weights: HostArray  # (strips, WIDTH) w, and 0 in spare lanes
    nearest: HostArray  # (strips, WIDTH) min(D)
    scales: HostArray  # (strips, WIDTH) 1 / S
    pulls: HostArray  # (strips, WIDTH) w S^(1-m)
    tiny: float

    @classmethod
    def of(cls, count: int, rounded: HostArray) -> Self:
        (k, d), dtype = rounded.shape[-2:], rounded.dtype
        packed = aligned_zeros(count, d, WIDTH, dtype=dtype)
        closeness, shares = aligned_zeros(2, count, k, WIDTH, dtype=dtype)
        weights, nearest, scales, pulls = aligned_zeros(4, count, WIDTH, dtype=dtype)
        tiny = float(np.finfo(dtype).tiny)
        return cls(packed, closeness, shares, weights, nearest, scales, pulls, tiny)


def tally(points: HostArray, weights: HostArray, centres: HostArray, m: float) -> Tally:
    """See `Backend.tally`, for m > 1."""
    rounded = strips.in_groups(centres, points.dtype)
    inputs = read_only(points), read_only(weights), rounded, float(m)

    def add_block(start: int, stop: int, out: Tally) -> None:
        _tally(start, stop, *inputs, out, _Scratch.of(_STRIPS, rounded))

    found = strips.tally_blocks(add_block, len(points), centres.shape, effort=3)
    # The kernel sums offsets from the centres.
    found.sums[:] += found.masses[:, :, None] * rounded[:, : centres.shape[1]]
    return found


def memberships(points: HostArray, centres: HostArray, m: float) -> HostArray:
    """See `Backend.memberships`."""
    table = np.empty((len(points), len(centres)), points.dtype)
    rounded = strips.in_groups(centres, points.dtype)

    def work(start: int, stop: int) -> None:
        scratch = _Scratch.of(1, rounded)
        _tabulate(start, stop, read_only(points), rounded, float(m), table, scratch)

    map_work(work, len(points), 4 * strips.point_cost(*centres.shape))
    return table


def distances(points: HostArray, centres: HostArray) -> HostArray:
    """See `Backend.distances`."""
    squares = memberships(points, centres, 0)
    return np.sqrt(squares, out=squares)


@inner_kernel
def _row(table: HostArray, row: int) -> Any:
    return lanes.load(table, row * WIDTH, WIDTH)


@inner_kernel
def _share_out(strip: int, k: int, m: float, scratch: _Scratch) -> None:
    """Turn a strip's squared distances into closeness and shares."""
    closeness, shares = scratch.closeness[strip], scratch.shares[strip]
    nearest = _row(closeness, 0)
    for centre in range(1, k):
        nearest = minimum(nearest, _row(closeness, centre))
    lanes.store(scratch.nearest, strip * WIDTH, nearest)
    is_off_centre = lanes.greater(nearest, 0)
    # With this floor a point on a centre has closeness 1 there, and next to 0 elsewhere.
    nearest, exponent = maximum(nearest, scratch.tiny), 1 / (m - 1)
    whole = lanes.full(WIDTH, shares.dtype.type(0))
    for centre in range(k):
        share = divide(nearest, maximum(_row(closeness, centre), scratch.tiny))
        lanes.store(closeness, centre * WIDTH, share)
        if m != 2:
            # A large m would blow "next to 0" up, so on a centre the share is the closeness.
            share = lanes.where(is_off_centre, power(maximum(share, scratch.tiny), exponent), share)
        lanes.store(shares, centre * WIDTH, share)
        whole = add(whole, share)
    lanes.store(
        scratch.scales, strip * WIDTH, divide(lanes.full(WIDTH, shares.dtype.type(1)), whole)
    )


@entry_kernel
def _tabulate(
    start: int,
    stop: int,
    points: HostArray,
    centres: HostArray,
    m: float,
    table: HostArray,
    scratch: _Scratch,
) -> None:
    """Fill in memberships, or squared distances if m is 0."""
    k = table.shape[1]
    for first in range(start, stop, WIDTH):
        count = WIDTH if first + WIDTH < stop else stop - first
        strips.pack(points, first, count, scratch.strips[0])
        strips.measure(scratch.strips[0], centres, scratch.closeness[0])
        if m:
            _share_out(0, k, m, scratch)
        values = scratch.shares[0] if m else scratch.closeness[0]
        for lane in range(count):
            scale = scratch.scales[0, lane] if m else 1.0
            for centre in range(k):
                table[first + lane, centre] = scale * values[centre, lane]


@inner_kernel
def _add_centre(
    count: int, member: int, centre: int, m: float, out: Tally, scratch: _Scratch
) -> None:
    """Tally one centre over `count` strips, and leave their pulls on it in `closeness`."""
    zero = masses = errors = utilities = lanes.full(WIDTH, scratch.shares.dtype.type(0))
    one = add(zero, 1)
    for strip in range(count):
        membership = multiply(_row(scratch.shares[strip], centre), _row(scratch.scales, strip))
        pull = _row(scratch.pulls, strip)
        cost = multiply(pull, _row(scratch.nearest, strip))
        pull = multiply(multiply(pull, membership), _row(scratch.closeness[strip], centre))
        lanes.store(scratch.closeness[strip], centre * WIDTH, pull)
        masses = add(masses, pull)
        errors = lanes.add_product(errors, cost, membership)
        rest = maximum(lanes.subtract(one, membership), LEAST_REST)
        if m == 2:
            rise = divide(membership, rest)
        elif not lanes.bits(lanes.greater(multiply(membership, m), _SLIGHT)):
            rise = multiply(membership, m - 1)
        else:
            rise = minimum(lanes.subtract(power(rest, 1 - m), 1), 1 / LEAST_REST)
        utilities = lanes.add_product(utilities, cost, rise)
    out.masses[member, centre] += total(masses)
    out.errors[member, centre] += total(errors)
    out.utilities[member, centre] += total(utilities)
    for strip in range(count, _STRIPS):
        lanes.store(scratch.closeness[strip], centre * WIDTH, zero)


@inner_kernel
def _add_moments(centres: HostArray, moments: HostArray, scratch: _Scratch) -> None:
    """Add each centre's pulls times offsets, which keep their precision in a float32 sum."""
    (k, _), d, pulls = moments.shape, centres.shape[1], scratch.closeness
    for first in range(0, d, _FEATURES):
        for centre in range(k):
            # Only separate values stay in registers.
            held = (
                _row(pulls[0], centre),
                _row(pulls[1], centre),
                _row(pulls[2], centre),
                _row(pulls[3], centre),
                _row(pulls[4], centre),
                _row(pulls[5], centre),
                _row(pulls[6], centre),
                _row(pulls[7], centre),
            )
            for feature in range(first, first + _FEATURES if first + _FEATURES < d else d):
                moment = lanes.full(WIDTH, centres.dtype.type(0))
                for strip in range(_STRIPS):
                    offsets = lanes.subtract(
                        _row(scratch.strips[strip], feature), centres[centre, feature]
                    )
                    moment = lanes.add_product(moment, offsets, held[strip])
                moments[centre, feature] += total(moment)


@entry_kernel
def _tally(
    start: int,
    stop: int,
    points: HostArray,
    weights: HostArray,
    centres: HostArray,
    m: float,
    out: Tally,
    scratch: _Scratch,
) -> None:
    sets, k = out.masses.shape
    for tile in range(start, stop, _STRIPS * WIDTH):
        count, first = 0, tile
        while count < _STRIPS and first < stop:
            size = WIDTH if first + WIDTH < stop else stop - first
            strips.pack(points, first, size, scratch.strips[count])
            for lane in range(WIDTH):
                scratch.weights[count, lane] = weights[first + lane] if lane < size else 0.0
            count, first = count + 1, first + WIDTH
        for member in range(sets):
            for strip in range(count):
                strips.measure(scratch.strips[strip], centres[member], scratch.closeness[strip])
                _share_out(strip, k, m, scratch)
                pull = _row(scratch.scales, strip)
                pull = pull if m == 2 else power(pull, m - 1)
                lanes.store(
                    scratch.pulls, strip * WIDTH, multiply(pull, _row(scratch.weights, strip))
                )
            for centre in range(k):
                _add_centre(count, member, centre, m, out, scratch)
            _add_moments(centres[member], out.sums[member], scratch)
