"""Affinity propagation's sweep, as `Backend` describes it.

A team of threads takes a row at a time. It updates the availabilities, agrees on the row's best
two offers, and updates the responsibilities while the row is still in cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust_backends.cuda.gpu import MOST_THREADS, Gpu, thread
from gpuclust_backends.protocol import Array, Messages
from gpuclust_backends.steps.affinity import ALMOST_ZERO, sum_backing

#: Blocks of rows in each run. They fix the order of the sums.
_MOST_BLOCKS, _LEAST_ROWS = 256, 4
_COLUMNS_PER_MEMBER = 8
#: Values of each row that a member asks for at once. One at a time would leave memory idle.
_AHEAD = 4
#: The members that condense the team's offers, so that each need read only theirs.
_LEADERS = 16
#: Rows of the shared table: each member's best two sums, and each leader's.
_FIRST, _SECOND, _LEADING_FIRST, _LEADING_SECOND = range(4)


class _Sweep(NamedTuple):
    similarities: Array
    messages: Messages
    preferences: Array
    damping: Array
    active: Array
    backing: Array  # (blocks, active runs, w) each block's sums of positive responsibilities


def sweep(
    gpu: Gpu,
    similarities: Array,
    messages: Messages,
    preferences: Array,
    damping: Array,
    active: Array,
) -> None:
    """See `Backend.affinity_sweep`."""
    n, width = similarities.shape
    blocks = min(math.ceil(n / _LEAST_ROWS), _MOST_BLOCKS)
    backing = gpu.xp.zeros((blocks, len(active), width), np.float32)
    size = min(max(1 << (width // _COLUMNS_PER_MEMBER).bit_length(), 32), MOST_THREADS)
    state = _Sweep(similarities, messages, preferences, damping, active, backing)
    phases = _offer, _condense, _respond
    gpu.in_teams(phases, blocks * len(active), size, math.ceil(n / blocks), state)
    gpu.each(sum_backing, len(active) * n, messages, damping, active, backing)


def _task(team: int, turn: int, state: _Sweep) -> tuple[int, int, int, int]:
    """A team's block, slot, run and row. Teams side by side share their row of similarities."""
    block, slot = divmod(team, len(state.active))
    return block, slot, state.active[slot], turn * len(state.backing) + block


def _ranked(first: Any, second: Any, value: Any) -> tuple[Any, Any]:
    return max(first, value), max(second, min(first, value))


def _fetch(values: Array, row: Array, start: int, size: int) -> None:
    """Read a member's next few columns. Unsigned indices spare the check for negative ones."""
    for place in range(_AHEAD):
        k = start + place * size
        values[place] = row[np.uint32(k if k < len(row) else start)]


def _offer(team: int, turn: int, member: int, size: int, shared: Array, state: _Sweep) -> None:
    _, _, run, i = _task(team, turn, state)
    first = second = np.float32(-math.inf)
    if i < len(state.similarities):
        messages, step = state.messages, np.float32(1) - state.damping[run]
        row, supports = state.similarities[i], messages.supports[run]
        sent, offered = messages.responsibilities[run, i], messages.availabilities[run, i]
        held = thread.local.array((4, _AHEAD), np.float32)
        for start in range(member, len(row), _AHEAD * size):
            _fetch(held[0], row, start, size)
            _fetch(held[1], sent, start, size)
            _fetch(held[2], offered, start, size)
            _fetch(held[3], supports, start, size)
            for place in range(_AHEAD):
                if start + place * size < len(row):
                    given, availability = max(held[1, place], np.float32(0)), held[2, place]
                    target = min(held[3, place] - given, np.float32(ALMOST_ZERO))
                    availability += (target - availability) * step
                    offered[np.uint32(start + place * size)] = availability
                    first, second = _ranked(first, second, availability + held[0, place])
    shared[_FIRST, member], shared[_SECOND, member] = first, second


def _best_two(firsts: Array, seconds: Array, start: int, stop: int, stride: int) -> tuple[Any, Any]:
    first = second = np.float32(-math.inf)
    for member in range(start, stop, stride):
        first, second = _ranked(first, max(second, seconds[member]), firsts[member])
    return first, second


def _condense(team: int, turn: int, member: int, size: int, shared: Array, state: _Sweep) -> None:
    if member < _LEADERS:
        first, second = _best_two(shared[_FIRST], shared[_SECOND], member, size, _LEADERS)
        shared[_LEADING_FIRST, member], shared[_LEADING_SECOND, member] = first, second


def _respond(team: int, turn: int, member: int, size: int, shared: Array, state: _Sweep) -> None:
    block, slot, run, i = _task(team, turn, state)
    if i >= len(state.similarities):
        return
    messages, step = state.messages, np.float32(1) - state.damping[run]
    first, second = _best_two(shared[_LEADING_FIRST], shared[_LEADING_SECOND], 0, _LEADERS, 1)
    preference, own = state.preferences[run, i], messages.own_responsibilities[run]
    if member == 0:
        own[i] += step * (preference - first - own[i])
    first, second = _ranked(first, second, preference + messages.own_availabilities[run, i])

    row, backing = state.similarities[i], state.backing[block, slot]
    sent, offered = messages.responsibilities[run, i], messages.availabilities[run, i]
    # Only the member that made the best offer need read the availabilities again.
    has_best = shared[_FIRST, member] == first
    held = thread.local.array((2, _AHEAD), np.float32)
    for start in range(member, len(row), _AHEAD * size):
        _fetch(held[0], row, start, size)
        _fetch(held[1], sent, start, size)
        for place in range(_AHEAD):
            k = np.uint32(start + place * size)
            if k < len(row):
                similarity, responsibility = held[0, place], held[1, place]
                rival = second if has_best and offered[k] + similarity == first else first
                responsibility += (similarity - rival - responsibility) * step
                sent[k] = responsibility
                if responsibility > np.float32(0):
                    backing[k] += responsibility
