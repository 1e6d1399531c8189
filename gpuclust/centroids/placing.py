"""From rows to the points of a fit, and whether float32 was enough for them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.centroids.fit import is_small
from gpuclust.points import Frame, collapse, even_sample, find_distinct
from gpuclust.validation import check_enough_points
from gpuclust_backends.protocol import HostArray, Progress, no_progress

_CHUNK_VALUES = 1 << 20
#: Spreads within this many powers of 2 from 1 are left alone, which often saves a copy.
_ORDINARY = 20
#: `Frame.place` clips at just above 2^49.
_HEADROOM = 47
#: The powers of 2 by which a value may exceed the usual ones: about 1e120, and 1e21 for fuzzy.
_HARD_RANGE, _FUZZY_RANGE = 400, 70
_FLOAT32 = np.finfo(np.float32)
#: Rounding may account for this share of the cost.
_ROUNDING_SHARE = 1e-7


class Chosen(NamedTuple):
    """The rows that a fit works on."""

    which: HostArray | None  # None for all
    weights: HostArray


def choose_points(rows: HostArray, weights: HostArray, k: int) -> Chosen:
    """Few rows, or rows that mostly repeat, become distinct points in an order of their own.

    Raises ValueError if fewer than k are distinct.
    """
    counted = np.flatnonzero(weights > 0)
    if not is_small(len(counted), k):
        sample = rows[even_sample(counted, max(4 * k, 64))]
        if len(find_distinct(sample).first_rows) >= k:
            return Chosen(None, weights)
    points = collapse(rows, weights)
    check_enough_points(k, len(points.first_rows), len(rows))
    return Chosen(points.first_rows, points.weights)


def frame_for(
    rows: HostArray, weights: HostArray, which: HostArray | None, metric: str, m: float
) -> Frame:
    """A float64 frame that clips no row of any weight, since a centre may lie on any of them.

    Raises ValueError if beside the farthest row, the others would all be one point.
    """
    if metric == "cosine":
        return Frame(np.zeros(rows.shape[1]), 0)
    origin, exponent = Frame.around(rows if which is None else rows[even_sample(which)])
    counted = True if weights.all() else weights[:, None] > 0
    farthest = max(rows.max(where=counted, initial=0), -rows.min(where=counted, initial=0))
    largest = math.frexp(farthest)[1]
    usual = max(exponent, math.frexp(np.abs(origin).max())[1] if origin.any() else exponent)
    if largest - usual > (_HARD_RANGE if m == 1 else _FUZZY_RANGE):
        row, column = np.argwhere((np.abs(rows) == farthest) & counted)[0]
        raise ValueError(
            f"X has {rows[row, column]:.3g} in row {row}, column {column}, too far from the other "
            "rows to measure both. If it marks a missing value, fill it in or drop the row."
        )
    exponent = min(0 if abs(exponent) <= _ORDINARY else exponent, largest + _ORDINARY)
    return Frame(origin.astype(np.float64), max(exponent, largest - _HEADROOM))


def place(
    frame: Frame, rows: HostArray, dtype: DTypeLike, which: HostArray | None = None
) -> HostArray:
    """`frame.place`, except that rows that would not change are not copied."""
    if which is None and rows.dtype == dtype and frame.exponent == 0 and not frame.origin.any():
        return rows
    return frame.place(rows, dtype, which)


def map_chunks(
    frame: Frame,
    rows: HostArray,
    width: int,
    work: Callable[[slice, HostArray], Any],
    progress: Progress = no_progress,
) -> list[Any]:
    """Call `work(where, float64 points)` on each chunk, which may make `width` values a row."""
    size, results = 1 + _CHUNK_VALUES // (rows.shape[1] + width), []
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
