"""Affinity propagation's sweep, as `Backend` describes it."""

import math
from typing import Any

import numpy as np

from gpuclust_backends.cpu import lanes
from gpuclust_backends.cpu.lane_math import add, maximum, minimum
from gpuclust_backends.cpu.lanes import entry_kernel, inner_kernel
from gpuclust_backends.cpu.loops import loop_over
from gpuclust_backends.cpu.threads import map_blocks
from gpuclust_backends.protocol import AFFINITY_PADDING as WIDTH
from gpuclust_backends.protocol import HostArray, Messages
from gpuclust_backends.steps.affinity import ALMOST_ZERO, sum_backing

#: Less work than this does not repay a thread.
_PAIRS_PER_BLOCK = 1 << 19
_MAX_BLOCKS = 32


def sweep(
    similarities: HostArray,
    messages: Messages,
    preferences: HostArray,
    damping: HostArray,
    active: HostArray,
) -> None:
    n, width = similarities.shape
    # The blocks fix the order of the sums, so they must not depend on which runs are active.
    block = math.ceil(n / min(math.ceil(n * n / _PAIRS_PER_BLOCK), _MAX_BLOCKS))
    backing = np.zeros((math.ceil(n / block), len(active), width), np.float32)

    def sweep_rows(start: int, stop: int) -> None:
        runs = (preferences, damping, active, backing[start // block])
        _sweep_rows(start, stop, similarities, messages, *runs, np.empty(2 * WIDTH, np.float32))

    map_blocks(sweep_rows, n, block)
    loop_over(sum_backing)(0, len(active) * n, (messages, damping, active, backing))


@entry_kernel
def _sweep_rows(
    start: int,
    stop: int,
    similarities: HostArray,
    messages: Messages,
    preferences: HostArray,
    damping: HostArray,
    active: HostArray,
    backing: HostArray,
    tops: HostArray,
) -> None:
    """Read and write each message once: a row's availabilities are updated just before use."""
    for i in range(start, stop):
        for slot in range(len(active)):
            run = active[slot]
            step, preference = np.float32(1) - damping[run], preferences[run, i]
            row, sent = similarities[i], messages.responsibilities[run, i]
            offered = messages.availabilities[run, i]
            first, second = _offer(row, sent, offered, messages.supports[run], step, tops)

            own = messages.own_responsibilities[run]
            own[i] += step * (preference - first - own[i])
            staying = preference + messages.own_availabilities[run, i]
            first, second = max(first, staying), max(second, min(first, staying))
            _respond(row, sent, offered, backing[slot], step, first, second)


@inner_kernel
def _offer(
    row: HostArray,
    sent: HostArray,
    offered: HostArray,
    supports: HostArray,
    step: Any,
    tops: HostArray,
) -> tuple[Any, Any]:
    """Update a row of availabilities; return its two best sums with the similarities."""
    zero, lowest = lanes.full(WIDTH, np.float32(0)), np.float32(-np.inf)
    ceiling = lanes.full(WIDTH, np.float32(ALMOST_ZERO))
    firsts = seconds = lanes.full(WIDTH, lowest)
    for k in range(0, len(row), WIDTH):
        given = maximum(lanes.load(sent, k, WIDTH), zero)
        target = minimum(lanes.subtract(lanes.load(supports, k, WIDTH), given), ceiling)
        availability = _damp(offered, k, target, step)
        worth = add(availability, lanes.load(row, k, WIDTH))
        firsts, seconds = maximum(firsts, worth), maximum(seconds, minimum(firsts, worth))
    lanes.store(tops, 0, firsts)
    lanes.store(tops, WIDTH, seconds)
    first = second = lowest
    for value in tops:
        first, second = max(first, value), max(second, min(first, value))
    return first, second


@inner_kernel
def _respond(
    row: HostArray,
    sent: HostArray,
    offered: HostArray,
    backing: HostArray,
    step: Any,
    first: Any,
    second: Any,
) -> None:
    """Update a row of responsibilities, and add the positive ones to `backing`."""
    zero = lanes.full(WIDTH, np.float32(0))
    firsts, seconds = lanes.full(WIDTH, first), lanes.full(WIDTH, second)
    for k in range(0, len(row), WIDTH):
        similarity = lanes.load(row, k, WIDTH)
        worth = add(lanes.load(offered, k, WIDTH), similarity)
        rival = lanes.where(lanes.equal(worth, firsts), seconds, firsts)
        given = maximum(_damp(sent, k, lanes.subtract(similarity, rival), step), zero)
        lanes.store(backing, k, add(lanes.load(backing, k, WIDTH), given))


@inner_kernel
def _damp(messages: HostArray, k: int, target: Any, step: Any) -> Any:
    old = lanes.load(messages, k, WIDTH)
    new = lanes.add_product(old, lanes.subtract(target, old), step)
    lanes.store(messages, k, new)
    return new
