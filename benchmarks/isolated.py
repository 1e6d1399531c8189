"""Measuring a piece of work in a process of its own, under caps on time and memory."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import psutil
from numba.core import event

#: Prepares and warms up. Returns the work to time, and what gives figures from the work's result.
Setup = Callable[[], tuple[Callable[[], Any], Callable[[Any], dict[str, float]]]]

_THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
#: For imports, data and compiling, on top of the cap.
_SETUP_SECONDS = 120
#: Work is repeated, and its least time kept, up to this often or until this long has passed.
_REPEATS, _SECONDS = 20, 1.0
_POLL_SECONDS, _EXIT_SECONDS = 0.005, 0.5


def measure(setup: Setup, threads: int, cap: float) -> dict[str, Any]:
    """Return a `status`. If that is "ok", also `seconds`, peak extra `mebibytes` and figures."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    context = _context(threads)
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(setup, theirs))
    child.start()
    theirs.close()
    process, result, before, peak = psutil.Process(child.pid), {}, 0, 0
    deadline, room = (
        time.monotonic() + _SETUP_SECONDS + cap,
        0.8 * psutil.virtual_memory().available,
    )
    try:
        while "status" not in result:
            if ours.poll(_POLL_SECONDS):
                result |= ours.recv()
                if "seconds" not in result and not before:
                    before = peak = result.pop("resident", 0)
                    deadline = time.monotonic() + cap + _SECONDS
                elif "status" not in result:
                    deadline, result["mebibytes"] = (
                        deadline + _SETUP_SECONDS,
                        (peak - before) / 2**20,
                    )
                continue
            peak = max(peak, resident := process.memory_info().rss)
            if time.monotonic() > deadline or resident > room:
                result = {"status": "over memory" if resident > room else f"over {cap:g} s"}
        child.join(_EXIT_SECONDS)
    except (EOFError, psutil.NoSuchProcess):
        result = {"status": "crashed"}
    finally:
        if child.is_alive():
            for descendant in process.children(recursive=True):
                descendant.kill()
        child.kill()
        child.join()
    return result


def _context(threads: int) -> Any:
    """Forking from a server saves the imports, but libraries fix their threads when imported."""
    if threads != os.cpu_count() or "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["__main__", "cases", "gpuclust.confidence"])
    return multiprocessing.get_context("forkserver")


def _work(setup: Setup, parent: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        work, judge = setup()
        parent.send({"resident": psutil.Process().memory_info().rss})
        times, cpu_times = [], []
        while len(times) < _REPEATS and sum(times) < _SECONDS:
            found = None
            start, cpu_start = time.perf_counter(), time.process_time()
            with event.install_recorder("numba:compile") as compiled:
                found = work()
            # A warm-up on few rows does not reach every kernel.
            if not compiled.buffer:
                times.append(time.perf_counter() - start)
                cpu_times.append(time.process_time() - cpu_start)
        parent.send({"seconds": min(times), "cpu_seconds": min(cpu_times)})
        parent.send({"status": "ok", **judge(found)})
    except Exception as error:
        # A method that cannot do a case is a result like any other.
        parent.send({"status": f"{type(error).__name__}: {error}"[:120]})
