"""The command line. Each command is a module with `run(options)`.

It is imported only when run, so that `--help` is instant.
"""

import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from gpuclust.cli.console import complain
from gpuclust.cli.parser import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    try:
        with _termination_as_interrupt(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            import_module(f"{__name__}.{options.command}").run(options)
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except BaseException as error:  # a panic in Polars is no Exception
        if sys.flags.dev_mode or isinstance(error, SystemExit):
            raise
        complain(f"error: {_describe(error)}")
        return 1
    return 0


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Let `kill` and `timeout` unwind the stack as Ctrl-C does, which removes unfinished files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return str(error) or "Out of memory."
    if isinstance(error, ImportError | OSError | RuntimeError | ValueError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error} (PYTHONDEVMODE=1 shows where)"
