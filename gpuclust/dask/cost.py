"""The centroid methods' objective over a Dask array."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.centroids.chunked import Chunked, Merge, Result
from gpuclust.centroids.objective import Objective
from gpuclust.centroids.placing import place
from gpuclust.dask.passes import Data, Part
from gpuclust.dask.survey import Overview
from gpuclust.points import Frame, for_metric
from gpuclust.swarm.loop import Candidate
from gpuclust_backends import HOST
from gpuclust_backends.protocol import HostArray, Progress, Tally

_MOST_PASSES, _MOST_FUZZY_PASSES = 50, 15
#: A pass must gain this many times what a step on one machine must.
_STEPS_PER_PASS = 300
#: A descent crawls if a step gains more than this share of what the last one did.
_CRAWL = 0.2
_CELLS, _CELLS_PER_CENTRE = 8192, 32


class Placing(NamedTuple):
    """How a part's rows become weighted points."""

    frame: Frame
    dtype: DTypeLike
    weight_unit: float

    def objective(self, part: Part) -> Objective:
        """The part's points, on its device."""
        weights = part.weights if self.weight_unit == 1 else part.weights / self.weight_unit
        if self.weight_unit > 1:
            # A row that was counted must stay so, however light it is.
            np.maximum(weights, np.finfo(float).tiny, out=weights, where=part.weights > 0)
        points = place(self.frame, part.rows, self.dtype)
        return Objective(part.backend, points, part.backend.to_device(weights))


@dataclass(frozen=True)
class _Chunks:
    data: Data
    placing: Placing
    n_counted: int

    def reduce(self, work: Callable[[int, Objective], Result], merge: Merge[Result]) -> Result:
        return self.data.reduce(partial(_on_points, self.placing, work), merge)


def _on_points(placing: Placing, work: Callable[[int, Objective], Any], part: Part) -> Any:
    return work(part.first_counted, placing.objective(part)) if part.weights.any() else None


@dataclass(frozen=True, kw_only=True)
class DaskCost(Chunked):
    """A `Chunked` that spares the passes that it can."""

    pilot: Objective
    _last: dict[tuple[float, bytes], Tally] = field(default_factory=dict)

    def sample(self, size: int, rng: np.random.Generator) -> Objective:
        return self.over(self.pilot.points, self.pilot.weights)

    def tally(self, centres: HostArray) -> Tally:
        if (key := (self.m, centres.tobytes())) not in self._last:
            self._last.clear()
            self._last[key] = super().tally(centres)
        return self._last[key]

    def polish(self, centres: HostArray, tol: float, progress: Progress) -> Candidate[HostArray]:
        """Where fuzzy centres crawl, they descend between passes on cells that mimic the rows.

        That would do nothing for k-means, whose cost on cells is blind to small moves.
        """
        if self.m == 1:
            return self.converge(centres, tol, _MOST_PASSES, progress)
        best, cells, last_gain = Candidate(np.inf, centres), None, np.inf
        for _ in range(_MOST_FUZZY_PASSES):
            centres = self.project(centres).astype(self.dtype).astype(float)
            (moved,), (cost,), (gain,) = self.step(centres[None])
            progress(1)
            if (fall := best.cost - cost) <= 0:
                break
            best = Candidate(float(cost), moved)
            if min(gain, fall / _STEPS_PER_PASS) <= tol * cost:
                break
            if cells is None and gain > _CRAWL * last_gain:
                cells = self.over_cells(centres, max(_CELLS // len(centres), _CELLS_PER_CENTRE))
            if cells is not None:
                tilted = _Tilted.to_match(cells, centres, self.tally(centres[None]))
                moved = tilted.converge(moved, tol / 10).solution
            centres, last_gain = moved, gain
        return best


@dataclass(frozen=True, kw_only=True)
class _Tilted(Objective):
    """Cells, plus the linear term that gives them the rows' gradient at some centres."""

    origin: HostArray  # (k, d) those centres
    tilt: HostArray  # (k, d) half the gradient that the cells lack

    @classmethod
    def to_match(cls, cells: Objective, centres: HostArray, exact: Tally) -> Self:
        rough = cells.tally(centres[None])
        tilt = (exact.masses - rough.masses)[0, :, None] * centres - (exact.sums - rough.sums)[0]
        return cls(
            **{f.name: getattr(cells, f.name) for f in fields(cells)}, origin=centres, tilt=tilt
        )

    def tally(self, centres: HostArray) -> Tally:
        found = super().tally(centres)
        rise = 2 * (self.tilt * (centres - self.origin)).sum(axis=-1)
        return found._replace(sums=found.sums - self.tilt, errors=found.errors + rise)


def cost_over(
    overview: Overview, frame: Frame, weight_unit: float, dtype: DTypeLike, **kind: Any
) -> DaskCost:
    """The objective of all the rows. What is not a pass over them runs on this machine's CPU."""
    data, (rows, weights, _) = overview.data, overview.pilot
    points = place(frame, for_metric(rows, data.metric), dtype)
    return DaskCost(
        HOST,
        chunks=_Chunks(data, Placing(frame, dtype, weight_unit), overview.n_counted),
        n_features=rows.shape[1],
        precision=dtype,
        pilot=Objective(HOST, points, weights / weights.max()),
        **kind,
    )
