"""The objective over points that are never on one device all at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.centroids.objective import Cost, Objective
from gpuclust_backends import HOST
from gpuclust_backends.protocol import CellMoments, HostArray, Result, Tally

#: Makes one result of several, which may themselves be merged ones.
Merge: TypeAlias = Callable[[Sequence[Result]], Result]


class Chunks(Protocol):
    """Weighted points in parts, none of them without weight."""

    @property
    def n_counted(self) -> int:
        """How many points have a weight above 0."""

    def reduce(self, work: Callable[[int, Objective], Result], merge: Merge[Result]) -> Result:
        """Merge the results of `work(counted points before the part, part)`, in order.

        Either function may be sent to another process, so neither may hold a backend.
        """


@dataclass(frozen=True, kw_only=True)
class Chunked(Cost):
    """A `Cost` whose every pass visits all chunks, and adds up what each gives."""

    chunks: Chunks
    n_features: int
    precision: DTypeLike

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_counted, self.n_features

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.precision)

    @property
    def n_counted(self) -> int:
        return self.chunks.n_counted

    def tally(self, centres: HostArray) -> Tally:
        return Tally(*self.chunks.reduce(partial(_tally, self.m, centres), added))

    def cells(self, centres: HostArray | None, count: int) -> CellMoments:
        # One chunk may hold all of the clusters, so each is given the full count.
        merge: Merge[CellMoments] = partial(_merge_cells, centres, count)
        return self.chunks.reduce(partial(_cells, centres, count), merge)

    def pick(self, places: HostArray) -> Objective:
        columns = self.chunks.reduce(partial(_pick, places), joined)
        return self.over(*map(self.backend.to_device, columns))

    def bounds(self) -> tuple[HostArray, HostArray]:
        lows, highs = self.chunks.reduce(_bounds, joined)
        return lows.min(axis=0), highs.max(axis=0)

    def whole(self) -> Objective:
        return self.pick(np.arange(self.n_counted))


def added(parts: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """Add up tuples, entry by entry."""
    return [np.sum(column, axis=0) for column in zip(*parts, strict=True)]


def joined(parts: Sequence[Sequence[HostArray]]) -> Sequence[HostArray]:
    """Concatenate tuples of arrays, entry by entry."""
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _tally(m: float, centres: HostArray, first: int, part: Objective) -> Sequence[HostArray]:
    return part.with_m(m).tally(centres)


def _cells(centres: HostArray | None, count: int, first: int, part: Objective) -> CellMoments:
    return part.cells(centres, count)


def _pick(places: HostArray, first: int, part: Objective) -> Sequence[HostArray]:
    start, stop = places.searchsorted([first, first + part.n_counted])
    return part.pick(places[start:stop] - first).on_host


def _bounds(first: int, part: Objective) -> Sequence[HostArray]:
    return [bound[None] for bound in part.bounds()]


def _merge_cells(
    centres: HostArray | None, count: int, parts: Sequence[CellMoments]
) -> CellMoments:
    """Cut the parts' cells into cells. Each keeps the errors of those that it holds."""
    fine = CellMoments(*joined(parts))
    if len(fine.masses) <= count:
        return fine
    cells, order, spans = Objective(HOST, fine.means, fine.masses).cut(centres, count)
    by_start = spans[:, 0].argsort()
    cells.errors[by_start] += np.add.reduceat(fine.errors[order], spans[by_start, 0])
    return cells
