"""The primitives that are one body over rows."""

from abc import ABC, abstractmethod
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.bodies import Body
from gpuclust_backends.protocol import Array, Neighbors
from gpuclust_backends.steps import flinca
from gpuclust_backends.steps import rows as row_steps


class SharedSteps(ABC):
    """The part of a backend that needs only a way to run bodies. `Backend` describes each."""

    xp: ModuleType

    @abstractmethod
    def fill(self, body: Body, out: Array, *arguments: object) -> Array:
        """Call `body(i, out, *arguments)` for each row of `out`, and return `out`."""

    def directions(self, rows: Array) -> Array:
        return self.fill(row_steps.to_unit_length, self.xp.empty(rows.shape, np.float32), rows)

    def project(self, rows: Array, direction: Array) -> Array:
        return self.fill(row_steps.project, self.xp.empty(len(rows)), rows, direction)

    def place(
        self, rows: Array, origin: Array, exponent: int, dtype: DTypeLike, which: Array | None
    ) -> Array:
        points = self.xp.empty((len(rows if which is None else which), rows.shape[1]), dtype)
        # One factor might not fit in float64.
        factors = 2.0 ** -(exponent // 2), 2.0 ** (exponent // 2 - exponent)
        if which is None:
            return self.fill(row_steps.place, points, rows, origin, factors)
        return self.fill(row_steps.place_chosen, points, rows, origin, factors, which)

    def thin(
        self, weights: Array, groups: Array, squares: Array, rates: Array, slope: float
    ) -> Array:
        kept = self.xp.empty(len(weights))
        return self.fill(row_steps.thin, kept, weights, groups, squares, rates, slope)

    def adaptive_k(self, graph: Neighbors, ratio_limits: Array, least: int) -> Array:
        k = self.xp.empty(len(graph.indices), np.int32)
        return self.fill(flinca.adaptive_k, k, *graph, ratio_limits, least)

    def log_density(
        self, graph: Neighbors, weights: Array, k: Array, dimension: float, shortest: float
    ) -> Array:
        density = self.xp.empty(len(k))
        return self.fill(flinca.log_density, density, *graph, weights, k, dimension, shortest)

    def vote(self, graph: Neighbors, weights: Array, groups: Array, say: Array) -> Array:
        winners = self.xp.empty(len(groups), groups.dtype)
        return self.fill(flinca.vote, winners, graph.indices, weights, groups, say)
