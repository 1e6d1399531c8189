"""The cost of a set of centres, and local descent on it. K-means is the case m = 1."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from gpuclust.swarm.loop import Candidate
from gpuclust_backends.protocol import (
    Array,
    Backend,
    CellMoments,
    HostArray,
    Progress,
    Tally,
    no_progress,
)

_MOST_STEPS = 1000

#: Takes (k, d) centres down to a local optimum.
Refine: TypeAlias = Callable[[HostArray], Candidate[HostArray]]


class Step(NamedTuple):
    """P sets of centres after a Lloyd or fuzzy c-means step."""

    centres: HostArray  # (P, k, d)
    costs: HostArray  # (P,) upper bounds, which cost no further pass
    gains: HostArray  # (P,) how far below the cost before the step those lie


@dataclass(frozen=True)
class Objective:
    """Weighted points on a device. Centres and results are float64, on the host."""

    backend: Backend
    points: Array  # (n, d)
    weights: Array  # (n,)
    m: float = 1.0
    is_spherical: bool = False  # centres have length 1
    spreads: Array | None = None  # (n,) for cells, the mean squared distance from their mean

    def over_cells(self, cells: CellMoments) -> Self:
        """The objective with cells for points."""
        columns = cells.means.astype(self.points.dtype), cells.masses, cells.errors / cells.masses
        points, weights, spreads = map(self.backend.to_device, columns)
        return replace(self, points=points, weights=weights, spreads=spreads)

    def with_m(self, m: float) -> Self:
        """The objective of the same points for another fuzziness."""
        return replace(self, m=m)

    @cached_property
    def hidden_cost(self) -> float:
        """What must be added to a cost over cells to bound the cost over their points."""
        return 0.0 if self.spreads is None or self.m > 1 else float(self.weights @ self.spreads)

    @cached_property
    def _lifted_points(self) -> Array:
        # One more coordinate, 0 for all centres, adds a cell's spread to its squared distances.
        xp = self.backend.xp
        return xp.column_stack((self.points, xp.sqrt(self.spreads).astype(self.points.dtype)))

    def tally(self, centres: HostArray) -> Tally:
        """Evaluate (P, k, d) centres in one pass."""
        backend, points, d = self.backend, self.points, centres.shape[2]
        if self.spreads is not None and self.m > 1:
            points = self._lifted_points
            centres = np.concatenate((centres, np.zeros((*centres.shape[:2], 1))), axis=2)
        found = backend.tally(points, self.weights, backend.to_device(centres), self.m)
        masses, sums, errors, utilities = map(backend.to_host, found)
        return Tally(masses, sums[:, :, :d], errors, utilities)

    def costs(self, centres: HostArray) -> HostArray:
        """The (P,) costs of (P, k, d) centres."""
        return np.asarray(self.tally(centres).errors.sum(axis=1))

    def assign(self, centres: HostArray) -> tuple[Array, Array]:
        """Each point's nearest of (k, d) centres and its squared distance, on the device."""
        return self.backend.assign(self.points, self.backend.to_device(centres))

    def project(self, centres: HostArray) -> HostArray:
        """The nearest allowed centres."""
        if not self.is_spherical:
            return centres
        lengths = np.linalg.norm(centres, axis=-1, keepdims=True)
        # Every direction is equally near the origin.
        fallback = np.full(centres.shape, centres.shape[-1] ** -0.5)
        return np.asarray(np.divide(centres, lengths, out=fallback, where=lengths > 0))

    def step(self, centres: HostArray) -> Step:
        """Move (P, k, d) centres to the means of their points. One that has none stays."""
        # The tally sees rounded centres, and the bound is only sound if this does too.
        centres = self.project(centres).astype(self.points.dtype).astype(np.float64)
        masses, sums, errors, _ = self.tally(centres)
        means = np.divide(sums, masses[..., None], out=centres.copy(), where=masses[..., None] > 0)
        gains = _inertia(masses, centres - means)
        moved = self.project(means)
        if self.is_spherical:
            gains -= _inertia(masses, moved - means)
        return Step(moved, np.maximum(errors.sum(axis=1) - gains, 0), gains)

    def descend(self, centres: HostArray, steps: int) -> Step:
        """Take one step or more."""
        for _ in range(steps - 1):
            centres = self.step(centres).centres
        return self.step(centres)

    def converge(
        self,
        centres: HostArray,
        tol: float,
        most_steps: int = _MOST_STEPS,
        progress: Progress = no_progress,
    ) -> Candidate[HostArray]:
        """Step (k, d) centres until that gains no more than `tol` times the cost.

        Nesterov's momentum shortens the long crawl where clusters overlap. It is dropped, with
        the step that it spoilt, whenever the cost rises.
        """
        best, previous, streak = Candidate(np.inf, centres), centres, 0
        for _ in range(most_steps):
            momentum = max(streak - 1, 0) / (streak + 2)
            step = self.step((best.solution + momentum * (best.solution - previous))[None])
            progress(1)
            cost = float(step.costs[0])
            if cost < best.cost:
                previous, best, streak = best.solution, Candidate(cost, step.centres[0]), streak + 1
                if step.gains[0] <= tol * cost:
                    break
            elif momentum:
                streak = 1
            else:
                return Candidate(best.cost, step.centres[0])
        return best


def _inertia(masses: HostArray, shifts: HostArray) -> HostArray:
    return np.asarray(np.einsum("pk,pk->p", masses, np.einsum("pkd,pkd->pk", shifts, shifts)))
