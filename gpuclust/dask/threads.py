"""Dask runs a task on each core, so a task's kernels should start no threads of their own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba


class _Limit:
    """The kernels' thread count belongs to the process, so the last task to end restores it."""

    def __init__(self) -> None:
        self._lock, self._tasks, self._usual = threading.Lock(), 0, 1

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._tasks:
                self._usual, numba.config.NUMBA_NUM_THREADS = numba.config.NUMBA_NUM_THREADS, 1
            self._tasks += 1
        try:
            yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks:
                    numba.config.NUMBA_NUM_THREADS = self._usual


one_thread = _Limit()
