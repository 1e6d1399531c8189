"""The command line. Each command is a module with `run(options)`.

It is imported only when run, so that `--help` is instant.
"""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gpuclust.cli.console import complain
from gpuclust.cli.parser import build_parser
from gpuclust.cli.signals import termination_as_interrupt


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    try:
        with termination_as_interrupt(), warnings.catch_warnings():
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


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return str(error) or "Out of memory."
    if isinstance(error, ImportError | OSError | RuntimeError | ValueError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error} (PYTHONDEVMODE=1 shows where)"
