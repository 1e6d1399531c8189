"""The centroid methods' objective over a Dask array."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.centroids.chunked import Chunked, Merge
from gpuclust.centroids.objective import Objective
from gpuclust.centroids.placing import place
from gpuclust.dask.passes import Data, Part
from gpuclust.dask.survey import Overview
from gpuclust.points import Frame, for_metric
from gpuclust_backends import HOST
from gpuclust_backends.protocol import HostArray, Result, Tally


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

    most_steps: ClassVar[int] = 50

    pilot: Objective
    _last: dict[tuple[float, bytes], Tally] = field(default_factory=dict)

    def sample(self, size: int, rng: np.random.Generator) -> Objective:
        return self.over(self.pilot.points, self.pilot.weights)

    def tally(self, centres: HostArray) -> Tally:
        if (key := (self.m, centres.tobytes())) not in self._last:
            self._last.clear()
            self._last[key] = super().tally(centres)
        return self._last[key]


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
