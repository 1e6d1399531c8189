"""Bodies: plain functions that do the work of one item, for any device to compile into its loop.

A body takes the item's number, then arrays and numbers. It may call other plain functions. Its
statics are globals that the caller sets, so that each value gets machine code of its own.
"""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias

Body: TypeAlias = Callable[..., Any]

_PACKAGE = Path(__file__).parent


def checksum(*patterns: str) -> str:
    """A mark of the package's files that match. A frozen application has none."""
    paths = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in paths)):08x}"


_CHECKSUM = checksum("bodies.py", "steps/*.py", "cuda/*.py")


def linked(function: Body, compile_helper: Callable[[Body], Any], **given: Any) -> Body:
    """Copy a function, with the `given` globals replaced and every plain helper compiled."""
    names = {**function.__globals__, **given}
    for name in set(function.__code__.co_names) & names.keys():
        if isinstance(helper := names[name], FunctionType) and "gpuclust" in helper.__module__:
            names[name] = compile_helper(linked(helper, compile_helper, **given))
    return FunctionType(function.__code__, names)


def cache_name(body: Body, statics: Mapping[str, int]) -> str:
    """What to call a loop over a body: Numba's cache tells functions apart by name alone."""
    values = "".join(f"_{int(value)}" for _, value in sorted(statics.items()))
    return f"{body.__module__.rpartition('.')[2]}_{body.__name__}{values}_{_CHECKSUM}"
