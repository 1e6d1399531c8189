"""The cost of a set of centres, and local descent on it. K-means is the case m = 1."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from gpuclust.centroids.summary import Cut, cut_cells, split_cells
from gpuclust.points import even_sample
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

LEAST_CELLS = 256
_MOST_STEPS = 1000
#: A gain that is nearly the whole cost would cancel to rounding error, which bounds nothing.
_TRUSTED = 1 - 1e-4
#: Beyond a few dimensions, a point this many deviations out is a stray.
_FEW_DIMENSIONS, _STRAY = 8, 4
#: Cells are cut from a sample that gives each cluster's cost to about 1%.
_SAMPLE_PER_CENTRE, _LEAST_CENTRES = 5000, 10

#: Takes (k, d) centres down to a local optimum.
Refine: TypeAlias = Callable[[HostArray], Candidate[HostArray]]


class Step(NamedTuple):
    """P sets of centres after a Lloyd or fuzzy c-means step."""

    centres: HostArray  # (P, k, d)
    costs: HostArray  # (P,) upper bounds, which cost no further pass
    gains: HostArray  # (P,) how far below the cost before the step those lie


@dataclass(frozen=True)
class Cost(ABC):
    """Weighted points, wherever they are kept. Centres and results are float64, on the host."""

    #: In the last descent.
    most_steps: ClassVar[int] = _MOST_STEPS

    backend: Backend
    _: KW_ONLY
    m: float = 1.0
    is_spherical: bool = False  # centres have length 1

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of points and features."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """The points' precision."""

    @property
    @abstractmethod
    def n_counted(self) -> int:
        """How many points have a weight above 0."""

    @abstractmethod
    def tally(self, centres: HostArray) -> Tally:
        """Evaluate (P, k, d) centres in one pass."""

    @abstractmethod
    def cells(self, centres: HostArray | None, count: int) -> CellMoments:
        """Summarise the points by cells, within the clusters of any centres given."""

    @abstractmethod
    def pick(self, places: HostArray) -> "Objective":
        """Some of the points that have weight, by their ascending places among those."""

    @abstractmethod
    def bounds(self) -> tuple[HostArray, HostArray]:
        """The least and the greatest value of each feature, among the points that have weight."""

    @abstractmethod
    def whole(self) -> "Objective":
        """All the points at once, which is only for few of them."""

    def sample(self, size: int, rng: np.random.Generator) -> "Objective":
        """At least `size` random points that have weight."""
        return self.pick(np.sort(rng.integers(self.n_counted, size=size)))

    def over(self, points: Array, weights: Array, spreads: Array | None = None) -> "Objective":
        """The same objective over other points, which are on the device."""
        return Objective(
            self.backend, points, weights, m=self.m, is_spherical=self.is_spherical, spreads=spreads
        )

    def over_cells(self, centres: HostArray, per_centre: int) -> "Objective":
        """The same objective with `cells` for points."""
        cells = self.cells(centres, max(per_centre * len(centres), LEAST_CELLS))
        columns = cells.means.astype(self.dtype), cells.masses, cells.errors / cells.masses
        return self.over(*map(self.backend.to_device, columns))

    def with_m(self, m: float) -> Self:
        """The objective of the same points for another fuzziness."""
        return replace(self, m=m)

    def costs(self, centres: HostArray) -> HostArray:
        """The (P,) costs of (P, k, d) centres."""
        return np.asarray(self.tally(centres).errors.sum(axis=1))

    def project(self, centres: HostArray) -> HostArray:
        """The nearest allowed centres."""
        if not self.is_spherical:
            return centres
        lengths = np.linalg.norm(centres, axis=-1, keepdims=True)
        # Every direction is equally near the origin.
        fallback = np.full(centres.shape, centres.shape[-1] ** -0.5)
        return np.asarray(np.divide(centres, lengths, out=fallback, where=lengths > 0))

    def rounded(self, centres: HostArray) -> HostArray:
        """Allowed centres as a tally sees them. A step's bound is only sound from those."""
        return self.project(centres).astype(self.dtype).astype(np.float64)

    def step(self, centres: HostArray) -> Step:
        """Move (P, k, d) centres to the means of their points. One that has none stays."""
        centres = self.rounded(centres)
        return self.step_by(self.tally(centres), centres)

    def step_by(self, tally: Tally, centres: HostArray) -> Step:
        """The step from `rounded` centres whose tally is known."""
        masses, sums, errors, _ = tally
        means = np.divide(sums, masses[..., None], out=centres.copy(), where=masses[..., None] > 0)
        moved, gains = self.project(means), masses * _squared_lengths(centres - means)
        if self.is_spherical:
            gains -= masses * _squared_lengths(moved - means)
        # Far out, the rounding of a mean can pass for a gain larger than its cluster's error.
        gains = np.minimum(gains, errors).sum(axis=1)
        return Step(moved, errors.sum(axis=1) - _TRUSTED * gains, gains)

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


@dataclass(frozen=True)
class Objective(Cost):
    """A `Cost` whose points are all on the device."""

    points: Array  # (n, d)
    weights: Array  # (n,)
    spreads: Array | None = None  # (n,) for cells, the mean squared distance from their mean

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points), self.points.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.points.dtype
        return dtype

    @cached_property
    def n_counted(self) -> int:
        return int(self.backend.xp.count_nonzero(self.weights))

    @cached_property
    def on_host(self) -> tuple[HostArray, HostArray]:
        """The points and weights, fetched once, for the steps that run on the CPU."""
        return self.backend.to_host(self.points), self.backend.to_host(self.weights)

    @cached_property
    def hidden_cost(self) -> float:
        """What must be added to a cost over cells to bound the cost over their points."""
        return 0.0 if self.spreads is None or self.m > 1 else float(self.weights @ self.spreads)

    @cached_property
    def _lifted_points(self) -> Array:
        # One more coordinate, 0 for all centres, adds a cell's spread to its squared distances.
        xp = self.backend.xp
        lifted = xp.column_stack((self.points, xp.sqrt(self.spreads).astype(self.dtype)))
        return xp.ascontiguousarray(lifted)

    def tally(self, centres: HostArray) -> Tally:
        backend, points, d = self.backend, self.points, centres.shape[2]
        if self.spreads is not None and self.m > 1:
            points = self._lifted_points
            centres = np.concatenate((centres, np.zeros((*centres.shape[:2], 1))), axis=2)
        found = backend.tally(points, self.weights, backend.to_device(centres), self.m)
        masses, sums, errors, utilities = map(backend.to_host, found)
        return Tally(masses, sums[:, :, :d], errors, utilities)

    def assign(self, centres: HostArray) -> tuple[Array, Array]:
        """Each point's nearest of (k, d) centres and its squared distance, on the device."""
        return self.backend.assign(self.points, self.backend.to_device(centres))

    def cells(self, centres: HostArray | None, count: int) -> CellMoments:
        if centres is None:
            return self.cut(centres, count).cells
        groups, squares = self._groups(centres)
        size = _SAMPLE_PER_CENTRE * max(len(centres), _LEAST_CENTRES)
        weights = self._thinned(groups, squares, size)
        return split_cells(self.backend, self.points, weights, count, groups)

    def cut(self, centres: HostArray | None, count: int) -> Cut:
        """The `cells`, and the points of each."""
        groups = None if centres is None else self._groups(centres)[0]
        return cut_cells(self.backend, self.points, self.weights, count, groups)

    def _thinned(self, groups: Array, squares: Array, size: int) -> Array:
        """Weights for a sample of about `size` points, if that is far fewer than all.

        Half is spread evenly over the groups, and half by cost, so no far or small cluster is lost.
        """
        backend, n = self.backend, self.n_counted
        if n < 2 * size or not (usual := float(np.median(backend.to_host(even_sample(squares))))):
            return self.weights
        sizes = backend.xp.maximum(backend.xp.bincount(groups), 1)
        rate = size / 2 / float(self.weights.sum())
        return backend.thin(
            self.weights, groups, squares, rate * n / len(sizes) / sizes, rate / usual
        )

    def _groups(self, centres: HostArray) -> tuple[Array, Array]:
        """Each point's group, and its squared distance from its centre."""
        (k, d), xp = centres.shape, self.backend.xp
        groups, squares = self.assign(centres)
        # A cluster's strays get a cell of their own. They may be a small cluster that has no
        # centre yet, and in many dimensions no cut through the noise would set them apart.
        if d > _FEW_DIMENSIONS:
            sizes = xp.maximum(xp.bincount(groups, None, k), 1)
            # A squared distance in Gaussian noise deviates by sqrt(2 / d) of its mean.
            limits = xp.bincount(groups, squares, k) / sizes * (1 + _STRAY * math.sqrt(2 / d))
            groups += groups + (squares > limits[groups])
        return groups, squares

    def pick(self, places: HostArray) -> "Objective":
        if self.n_counted == len(self.points):
            rows = self.backend.to_device(places)
        else:
            rows = self.backend.take(self.weights.nonzero()[0], places)
        return self.over(self.points[rows], self.weights[rows])

    def bounds(self) -> tuple[HostArray, HostArray]:
        points = self.points if self.weights.all() else self.points[self.weights > 0]
        low, high = map(self.backend.to_host, (points.min(axis=0), points.max(axis=0)))
        return low.astype(float), high.astype(float)

    def whole(self) -> "Objective":
        return self


def _squared_lengths(shifts: HostArray) -> HostArray:
    return np.asarray(np.vecdot(shifts, shifts))
