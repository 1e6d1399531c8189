"""The objective over points that are never on the device all at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.centroids.objective import Cost, Objective
from gpuclust_backends.protocol import CellMoments, HostArray, Tally

Result = TypeVar("Result")


class Chunks(Protocol):
    """Weighted points in parts, none of them without weight."""

    @property
    def counts(self) -> HostArray:
        """How many points of each part have a weight above 0."""

    def map(self, work: Callable[[int, Objective], Result]) -> list[Result]:
        """Call `work(number, part)` on each part, and return the results in order."""


@dataclass(frozen=True, kw_only=True)
class Chunked(Cost):
    """A `Cost` whose every pass visits the chunks in turn, and adds up what each gives."""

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
        return int(self.chunks.counts.sum())

    def tally(self, centres: HostArray) -> Tally:
        m = self.m
        parts = self.chunks.map(lambda _, part: part.with_m(m).tally(centres))
        return Tally(*(np.sum(column, axis=0) for column in zip(*parts, strict=True)))

    def cells(self, centres: HostArray, count: int) -> CellMoments:
        # Chunks may cover the same ground or each their own, so this is between the two shares.
        each = math.ceil(count / math.sqrt(len(self.chunks.counts)))
        parts = self.chunks.map(lambda _, part: part.cells(centres, each))
        return CellMoments(*map(np.concatenate, zip(*parts, strict=True)))

    def pick(self, places: HostArray) -> Objective:
        firsts = np.append(0, self.chunks.counts.cumsum())
        edges = places.searchsorted(firsts)
        parts = self.chunks.map(
            lambda i, part: part.pick(places[edges[i] : edges[i + 1]] - firsts[i]).on_host
        )
        columns = map(np.concatenate, zip(*parts, strict=True))
        return self.over(*map(self.backend.to_device, columns))

    def bounds(self) -> tuple[HostArray, HostArray]:
        lows, highs = zip(*self.chunks.map(lambda _, part: part.bounds()), strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def whole(self) -> Objective:
        return self.pick(np.arange(self.n_counted))
