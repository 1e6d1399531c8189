"""The last descent of a fit, on all points."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from gpuclust.centroids.objective import Cost, Objective
from gpuclust.swarm.loop import Candidate
from gpuclust_backends.protocol import HostArray, Progress, Tally

_MOST_LEAPS = 15
#: A leap must gain this many times what a single step must.
_STEPS_PER_LEAP = 300
#: A descent crawls if a step gains more than this share of what the last one did.
_CRAWL = 0.2
_FLAT = 1e4
_MOST_CELLS, _CELLS_PER_CENTRE = 8192, 32
#: The usual number of points in a cell, and the least at which cells repay their making.
_POINTS_PER_CELL, _LEAST_POINTS_PER_CELL = 64, 16


def polish(data: Cost, centres: HostArray, tol: float, progress: Progress) -> Candidate[HostArray]:
    """Descend from (k, d) centres until a step gains no more than `tol` times the cost.

    Where fuzzy centres crawl, they leap between passes, by descending on cells that mimic the
    points. That would do nothing for k-means, whose cost on cells is blind to small moves.
    """
    n, k = data.shape[0], len(centres)
    per_centre = max(min(n // _POINTS_PER_CELL, _MOST_CELLS) // k, _CELLS_PER_CENTRE)
    if data.m == 1 or n < _LEAST_POINTS_PER_CELL * per_centre * k:
        return data.converge(centres, tol, data.most_steps, progress)
    best, cells, last_gain = Candidate(np.inf, centres), None, np.inf
    for _ in range(_MOST_LEAPS):
        centres = data.rounded(centres)
        exact = data.tally(centres[None])
        (moved,), (cost,), (gain,) = data.step_by(exact, centres[None])
        progress(1)
        fall, least_fall = best.cost - cost, _STEPS_PER_LEAP * tol * cost
        if fall < -least_fall:
            break
        if fall > 0:
            best = Candidate(float(cost), moved)
        if fall <= least_fall or gain <= tol * cost:
            return best
        if cells is None and gain > _CRAWL * last_gain:
            cells = data.over_cells(centres, per_centre)
        if cells is not None:
            moved = _Tilted.to_match(cells, centres, exact).converge(moved, tol / 10).solution
        centres, last_gain = moved, gain
    # The cells mislead where the cost is all but flat, and there tiny gains would never end.
    return data.converge(best.solution, _FLAT * tol, data.most_steps, progress)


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
