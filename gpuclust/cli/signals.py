"""What Ctrl-C and `kill` do during a run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


def termination_as_interrupt() -> AbstractContextManager[None]:
    """Let `kill` and `timeout` unwind the stack as Ctrl-C does, which removes unfinished files."""
    return _handling(signal.default_int_handler, signal.SIGTERM)


def uninterrupted() -> AbstractContextManager[None]:
    """The run is all but done, and stopping between two moves would mix old files with new."""
    return _handling(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM)


@contextmanager
def _handling(handler: Any, *stops: signal.Signals) -> Iterator[None]:
    may_set = threading.current_thread() is threading.main_thread()
    previous = {stop: signal.signal(stop, handler) for stop in stops if may_set}
    try:
        yield
    finally:
        for stop, earlier in previous.items():
            signal.signal(stop, earlier)
