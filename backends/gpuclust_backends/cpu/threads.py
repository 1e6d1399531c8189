"""Running serial kernels over blocks of work.

Numba's own threading layers either kill a forked child or abort under two calling threads.
A pool that lives for one call does neither.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numba
import numpy as np

from gpuclust_backends.protocol import HostArray, Result

_ROWS_PER_BLOCK = 1 << 15
#: Multiply-adds in about half a millisecond.
_LEAST_WORK = 2.5e7
_MOST_BLOCKS = 32
_IS_ALONE = ContextVar("is_alone", default=False)


def thread_count() -> int:
    """The usable cores, or NUMBA_NUM_THREADS, which joblib sets in its workers."""
    return 1 if _IS_ALONE.get() else int(numba.config.NUMBA_NUM_THREADS)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep the calling thread's kernels on it, for a caller that has a task on every core."""
    token = _IS_ALONE.set(True)
    try:
        yield
    finally:
        _IS_ALONE.reset(token)


def map_blocks(
    work: Callable[[int, int], Result],
    size: int,
    block: int,
    on_result: Callable[[Result], object] | None = None,
) -> list[Result]:
    """Call `work(start, stop)` on each block of `range(size)`; return the results in order.

    The blocks do not depend on the thread count, so neither do the results.
    `on_result` runs in the calling thread.
    """
    starts = range(0, size, block)
    waiting, results, unreported = iter(starts), {}, deque[Result]()

    def report() -> None:
        while on_result and unreported:
            on_result(unreported.popleft())

    def drain(after_each: Callable[[], None]) -> None:
        try:
            for start in waiting:
                results[start] = result = work(start, min(start + block, size))
                unreported.append(result)
                after_each()
        finally:
            # After an error or Ctrl-C, leave nothing for the other threads.
            list(waiting)

    if (others := min(thread_count(), len(starts)) - 1) < 1:
        drain(report)
    else:
        # The calling thread works too: waking only new threads takes as long as a short call.
        with ThreadPoolExecutor(others) as pool:
            futures = [pool.submit(drain, lambda: None) for _ in range(others)]
            drain(report)
        for future in futures:
            future.result()
        report()
    return [results[start] for start in starts]


def map_work(
    work: Callable[[int, int], Result], size: int, cost: float, least: int = 1
) -> list[Result]:
    """Like `map_blocks`, for items of `cost` multiply-adds each and calls of a millisecond.

    There are `least` items or more in a block, or else only two blocks.
    """
    blocks = min(int(size * cost / _LEAST_WORK), max(size // least, 2), _MOST_BLOCKS)
    if blocks < 2:
        return [work(0, size)]
    # An even count keeps two cores equally busy.
    return map_blocks(work, size, -(-size // (blocks - blocks % 2)))


def read_only(array: HostArray) -> HostArray:
    """Numba would compile once for writable arrays and again for read-only ones."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def fill_rows(kernel: Callable[..., None], out: HostArray, *arguments: object) -> HostArray:
    """Have `kernel(start, stop, out, *arguments)` fill all rows of `out`, and return `out`."""
    map_blocks(lambda start, stop: kernel(start, stop, out, *arguments), len(out), _ROWS_PER_BLOCK)
    return out


def gather(values: HostArray, rows: HostArray) -> HostArray:
    """`values[rows]` for valid rows, on all threads: scattered reads wait on memory."""

    def take(start: int, stop: int, out: HostArray) -> None:
        values.take(rows[start:stop], axis=0, out=out[start:stop], mode="clip")

    return fill_rows(take, np.empty((len(rows), *values.shape[1:]), values.dtype))
