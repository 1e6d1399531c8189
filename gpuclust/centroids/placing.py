"""Bringing rows into a frame, a chunk at a time, and judging whether float32 was enough."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.points import Frame
from gpuclust_backends.cpu.threads import map_blocks
from gpuclust_backends.protocol import HostArray, Progress, no_progress

#: Values in a chunk: few enough to stay in the cache, and to take one thread per chunk.
_CHUNK_VALUES = 1 << 17
#: `Frame.place` clips at just above 2^49.
_HEADROOM = 47
_FLOAT32 = np.finfo(np.float32)
#: Rounding may account for this share of the cost.
_ROUNDING_SHARE = 1e-7


def frame_for(rows: HostArray, metric: str) -> Frame:
    """A float64 frame that clips none of the rows, since a centre may lie on any of them."""
    if metric == "cosine":
        return Frame(np.zeros(rows.shape[1]), 0)
    origin, exponent = Frame.around(rows)
    largest = math.frexp(max(rows.max(), -rows.min()))[1]
    return Frame(origin.astype(np.float64), min(max(exponent, largest - _HEADROOM), largest + 1))


def place(frame: Frame, rows: HostArray, dtype: DTypeLike) -> HostArray:
    """The rows in the frame, with no temporary larger than a chunk. May return `rows`."""
    if rows.dtype == dtype and frame.exponent == 0 and not frame.origin.any():
        return rows
    points = np.empty(rows.shape, dtype)

    def work(start: int, stop: int) -> None:
        points[start:stop] = frame.place(rows[start:stop])

    map_blocks(work, len(rows), 1 + _CHUNK_VALUES // rows.shape[1])
    return points


def map_chunks(
    frame: Frame,
    rows: HostArray,
    width: int,
    work: Callable[[slice, HostArray], Any],
    progress: Progress = no_progress,
) -> list[Any]:
    """Call `work(where, float64 points)` on each chunk, which may make `width` values a row."""
    size, results = 1 + 16 * _CHUNK_VALUES // (rows.shape[1] + width), []
    for start in range(0, len(rows), size):
        where = slice(start, start + size)
        points = place(frame, rows[where], np.float64)
        results.append(work(where, points))
        progress(len(points))
    return results


def is_resolved(centres: HostArray, masses: HostArray, cost: float) -> bool:
    """Whether a cost lies far above what rounding coordinates to float32 could cause or hide."""
    rounding = float(_FLOAT32.eps) ** 2 * np.square(centres).sum(axis=1) + float(_FLOAT32.tiny)
    return bool(masses @ rounding < _ROUNDING_SHARE * cost)
