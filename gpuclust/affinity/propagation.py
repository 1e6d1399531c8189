"""Message passing for a batch of preferences over one similarity matrix."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gpuclust.affinity.matrix import nearest_exemplars
from gpuclust.affinity.preferences import Gains
from gpuclust.devices import MEMORY_SHARE
from gpuclust.points import even_sample
from gpuclust_backends import HOST
from gpuclust_backends.cpu.threads import map_blocks, one_thread
from gpuclust_backends.protocol import Array, Backend, HostArray, Messages, Progress, slices

#: Preferences are lowered by up to this share of their size, so that no two points tie.
_TIE_BREAK = 1e-5
#: A run oscillates if its cluster count changed in two thirds of this many sweeps.
_WINDOW = 40
#: Or if it lost all its exemplars this many times, in swings too slow for that test.
_COLLAPSES = 10
#: The rows that the usual cost of joining a near point is judged from.
_PROBES = 64
_DAMPING_STEP = 0.05
_MAX_DAMPING = 0.99
#: Message passing is inexact, so only a change that would halve a cost counts as unsettled.
_SLACK = 0.5


class Schedule(NamedTuple):
    """How runs are damped and when they stop."""

    damping: float
    raises_damping: bool
    max_sweeps: int
    stable_sweeps: int


class Run(NamedTuple):
    """The outcome of one preference."""

    exemplars: HostArray  # ascending; may be empty if the run did not converge
    converged: bool
    sweeps: int


def propagate(
    backend: Backend,
    similarities: Array,
    preferences: HostArray,
    jitter: HostArray,
    schedule: Schedule,
    progress: Progress,
) -> list[Run]:
    """Run each row of the (P, n) preferences, in batches that fit in memory.

    `jitter` is (n,), in [0, 1), and decides ties.
    """
    # A preference of 0 has no size, so the cost of joining a near point stands in.
    nearest = backend.to_host(even_sample(similarities, _PROBES).max(axis=1))
    sizes = np.maximum(np.abs(preferences), np.median(np.abs(nearest)))
    preferences = (preferences - _TIE_BREAK * sizes * jitter).astype(np.float32, order="C")
    room, size = MEMORY_SHARE * backend.free_memory(), similarities.nbytes
    if is_cached := 3 * size <= backend.cache_bytes:
        # Runs that stay in the cache from sweep to sweep gain more than sharing the matrix would.
        room = min(room, backend.cache_bytes - size)
    batch = max(int(room / (2 * size)), 1)

    def run_some(start: int, stop: int) -> list[Run]:
        return _run_batch(backend, similarities, preferences[start:stop], schedule, progress)

    def run_alone(start: int, stop: int) -> list[Run]:
        with one_thread():
            return run_some(start, stop)

    if is_cached and backend is HOST and len(preferences) > batch:
        # Such a sweep is too short to share among threads, so each takes whole batches.
        batches = map_blocks(run_alone, len(preferences), batch)
    else:
        batches = [run_some(some.start, some.stop) for some in slices(len(preferences), batch)]
    return [run for runs in batches for run in runs]


def _run_batch(
    backend: Backend,
    similarities: Array,
    preferences: HostArray,
    schedule: Schedule,
    progress: Progress,
) -> list[Run]:
    count = len(preferences)
    messages = Messages.zeros(backend.xp, count, len(similarities))
    on_device = backend.to_device(preferences)
    watches = [_Watch(schedule) for _ in range(count)]
    active = np.arange(count)
    while len(active):
        damping = np.array([watch.damping for watch in watches], np.float32)
        runs = backend.to_device(damping), backend.to_device(active)
        backend.affinity_sweep(similarities, messages, on_device, *runs)
        is_exemplar = backend.to_host(
            messages.own_responsibilities + messages.own_availabilities > 0
        )
        for run in active:
            watch = watches[run]
            watch.record(is_exemplar[run])
            if watch.is_stable:
                watch.conclude(
                    _holds(Gains(backend, similarities), preferences[run], is_exemplar[run])
                )
        active = active[[not watches[run].is_over for run in active]]
        progress(1)
    return [
        Run(np.flatnonzero(row), w.converged, w.sweeps)
        for row, w in zip(is_exemplar, watches, strict=True)
    ]


def _holds(gains: Gains, preferences: HostArray, is_exemplar: HostArray) -> bool:
    """Whether no exemplar without members would rather join another, and none is missing.

    Under a very low preference, a run can dwell for long with every point an exemplar. And a far
    or heavy point is one from the first sweep, long before the others have chosen theirs.
    """
    exemplars = np.flatnonzero(is_exemplar)
    nearest, best = nearest_exemplars(gains.backend, gains.matrix, exemplars)
    is_alone = np.bincount(nearest[~is_exemplar], minlength=len(exemplars)) == 0
    loners, slack = exemplars[is_alone], _SLACK * np.abs(preferences)
    if (best > preferences + slack)[loners].any():
        return False
    members = np.flatnonzero(~is_exemplar)
    return not (gains.over(members, best) > 2 * slack - preferences)[members].any()


class _Watch:
    """Follows one run's exemplars, to raise its damping and to stop it."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.damping = schedule, schedule.damping
        self.sweeps, self.converged = 0, False
        self._exemplars, self._count, self._stable = b"", 0, 0
        self._changes: deque[bool] = deque(maxlen=_WINDOW)
        self._collapses = 0

    @property
    def is_stable(self) -> bool:
        return self._count > 0 and self._stable >= self.schedule.stable_sweeps

    @property
    def is_over(self) -> bool:
        return self.converged or self.sweeps >= self.schedule.max_sweeps

    def conclude(self, converged: bool) -> None:
        self.converged, self._stable = converged, 0

    def record(self, is_exemplar: HostArray) -> None:
        exemplars, count = is_exemplar.tobytes(), int(np.count_nonzero(is_exemplar))
        self.sweeps += 1
        self._stable = self._stable + 1 if exemplars == self._exemplars else 1
        self._changes.append(count != self._count)
        self._collapses += count == 0 < self._count
        self._exemplars, self._count = exemplars, count
        oscillates = 3 * self._changes.count(True) >= 2 * _WINDOW or self._collapses >= _COLLAPSES
        if self.schedule.raises_damping and oscillates:
            self._changes.clear()
            self._collapses = 0
            if self.damping + _DAMPING_STEP < _MAX_DAMPING:
                self.damping += _DAMPING_STEP
