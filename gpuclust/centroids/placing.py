"""From rows to the points of a fit, and whether float32 was enough for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.centroids.chunked import Chunked, Merge
from gpuclust.centroids.fit import is_small
from gpuclust.centroids.objective import Cost, Objective
from gpuclust.devices import has_room
from gpuclust.errors import RowError
from gpuclust.points import Frame, collapse, even_sample, find_distinct, rows_on_host
from gpuclust.validation import check_enough_points
from gpuclust_backends import home_of, moved
from gpuclust_backends.protocol import Array, Backend, HostArray, Progress, Result, no_progress

#: What a point takes on a GPU beside its coordinates, in float64 values, at a summary's peak.
_WORKING_VALUES = 16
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


def choose_points(rows: Array, weights: HostArray, k: int) -> Chosen:
    """Few rows, or rows that mostly repeat, become distinct points in an order of their own.

    Raises ValueError if fewer than k are distinct.
    """
    counted = range(len(weights)) if weights.all() else np.flatnonzero(weights)
    if not is_small(len(counted), k):
        sample = rows_on_host(rows, np.asarray(even_sample(counted, max(4 * k, 64))))
        if len(find_distinct(sample).first_rows) >= k:
            return Chosen(None, weights)
    points = collapse(rows, weights)
    check_enough_points(k, len(points.first_rows), len(rows))
    return Chosen(points.first_rows, points.weights)


def frame_for(
    rows: Array, weights: HostArray, which: HostArray | None, metric: str, m: float
) -> Frame:
    """A float64 frame that clips no row of any weight, since a centre may lie on any of them.

    Raises ValueError if beside the farthest row, the others would all be one point.
    """
    if metric == "cosine":
        return Frame(np.zeros(rows.shape[1]), 0)
    origin, exponent = Frame.around(
        rows if which is None else rows_on_host(rows, even_sample(which))
    )
    farthest = _farthest(rows, weights)
    largest = math.frexp(farthest)[1]
    usual = max(exponent, math.frexp(np.abs(origin).max())[1] if origin.any() else exponent)
    if largest - usual > (_HARD_RANGE if m == 1 else _FUZZY_RANGE):
        rows = home_of(rows).to_host(rows)
        row, column = np.argwhere((np.abs(rows) == farthest) & (weights[:, None] > 0))[0]
        raise RowError(
            f"X has {rows[row, column]:.3g} in row ",
            row,
            f", column {column}, too far from the other rows to measure both. "
            "If it marks a missing value, fill it in or drop the row.",
        )
    exponent = min(0 if abs(exponent) <= _ORDINARY else exponent, largest + _ORDINARY)
    return Frame(origin.astype(np.float64), max(exponent, largest - _HEADROOM))


def _farthest(rows: Array, weights: HostArray) -> float:
    """The largest magnitude in the rows that have weight."""
    backend = home_of(rows)

    def measure(where: slice) -> float:
        some = rows[where]
        if not weights[where].all():
            some = backend.take(some, np.flatnonzero(weights[where]))
        return max(float(some.max()), -float(some.min())) if len(some) else 0.0

    return max(backend.map_batches(measure, *rows.shape))


def is_plain(frame: Frame) -> bool:
    """Whether the frame leaves rows as they are."""
    return frame.exponent == 0 and not frame.origin.any()


def place(frame: Frame, rows: Array, dtype: DTypeLike, which: HostArray | None = None) -> Array:
    """`frame.place`, except that rows that would not change are not copied."""
    if which is None and rows.dtype == dtype and is_plain(frame):
        return rows
    return frame.place(rows, dtype, which)


def working_bytes(shape: tuple[int, int], dtype: DTypeLike) -> int:
    """What a fit holds on a GPU for points of this shape."""
    return shape[0] * (shape[1] * np.dtype(dtype).itemsize + 8 * _WORKING_VALUES)


def cost_of(
    backend: Backend, frame: Frame, rows: Array, chosen: Chosen, dtype: DTypeLike, **kind: Any
) -> Cost:
    """The chosen points on the device or, if they would not fit, brought there for each pass."""
    (which, weights), d = chosen, rows.shape[1]

    def load(where: slice) -> Objective:
        if which is None:
            points = place(frame, moved(rows[where], backend), dtype)
        else:
            points = moved(place(frame, rows, dtype, which[where]), backend)
        return Objective(backend, points, backend.to_device(weights[where]), **kind)

    upload = 0 if home_of(rows) is backend else rows.nbytes
    if has_room(backend, upload + working_bytes((len(weights), d), dtype)):
        return load(slice(None))
    batches = backend.batches(len(weights), 2 * d + _WORKING_VALUES)
    batches = [where for where in batches if weights[where].any()]
    counts = np.array([np.count_nonzero(weights[where]) for where in batches])
    chunks = _Streamed(load, batches, counts)
    return Chunked(backend, chunks=chunks, n_features=d, precision=dtype, **kind)


@dataclass(frozen=True)
class _Streamed:
    """`Chunks` that are loaded one at a time."""

    load: Callable[[slice], Objective]
    batches: list[slice]
    counts: HostArray

    @property
    def n_counted(self) -> int:
        return int(self.counts.sum())

    def reduce(self, work: Callable[[int, Objective], Result], merge: Merge[Result]) -> Result:
        parts = zip(self.counts.cumsum() - self.counts, self.batches, strict=True)
        return merge([work(first, self.load(where)) for first, where in parts])


def map_chunks(
    backend: Backend,
    frame: Frame,
    rows: Array,
    width: int,
    work: Callable[[slice, Array], Any],
    progress: Progress = no_progress,
    dtype: DTypeLike = np.float64,
) -> list[Any]:
    """Call `work(where, points)` on the device. A row may make `width` values."""

    def run(where: slice) -> Any:
        return work(where, place(frame, moved(rows[where], backend), dtype))

    return backend.map_batches(run, len(rows), rows.shape[1] + width, progress)


def is_resolved(centres: HostArray, masses: HostArray, cost: float) -> bool:
    """Whether a cost lies far above what rounding coordinates to float32 could cause or hide."""
    rounding = float(_FLOAT32.eps) ** 2 * np.square(centres).sum(axis=1) + float(_FLOAT32.tiny)
    return bool(masses @ rounding < _ROUNDING_SHARE * cost)
