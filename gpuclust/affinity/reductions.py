"""Reductions over pairs of points: by the backend's own primitives, or lazily by KeOps."""

import numpy as np

from gpuclust.affinity.matrix import LEAST_SIMILARITY, row_blocks
from gpuclust.affinity.preferences import Gains
from gpuclust_backends.protocol import Array, Backend, HostArray

REDUCTIONS = ("auto", "builtin", "keops")


class Builtin:
    """Reductions by the backend's primitives. Arrays are on the device, and places are float64."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def nearest(self, points: Array, places: Array) -> tuple[Array, Array]:
        """Each point's nearest place, the first in a tie, and its squared distance."""
        return self.backend.assign(points, places)

    def nearest_other(self, points: Array, places: Array, own: Array) -> Array:
        """The squared distance from each float64 point to the nearest place but its own."""
        xp = self.backend.xp
        least = xp.empty(len(points))
        for rows in row_blocks(self.backend, len(points), len(places)):
            distances = self.backend.distances(points[rows], places)
            distances[xp.arange(len(distances)), own[rows]] = np.inf
            least[rows] = distances.min(axis=1)
        return least**2

    def gains(self, matrix: Array, places: Array, weights: HostArray) -> Gains:
        """The gains of the weighted places that the matrix was built from."""
        return Gains(self.backend, matrix)


class Lazy(Builtin):
    """The same by KeOps, in float64."""

    def nearest(self, points: Array, places: Array) -> tuple[Array, Array]:
        xp = self.backend.xp
        labels, squares = xp.empty(len(points), np.int32), xp.empty(len(points))
        for rows in self.backend.batches(len(points), points.shape[1] + 8):
            # Finding two, as below, saves compiling another formula.
            least, nearest = self.backend.keops().nearest(points[rows], places, 2)
            labels[rows], squares[rows] = nearest[:, 0], least[:, 0]
        return labels, squares

    def nearest_other(self, points: Array, places: Array, own: Array) -> Array:
        least, nearest = self.backend.keops().nearest(points, places, 2)
        return self.backend.xp.where(nearest[:, 0] == own, least[:, 1], least[:, 0])

    def gains(self, matrix: Array, places: Array, weights: HostArray) -> Gains:
        return _LazyGains(self.backend, matrix, places, weights)


class _LazyGains(Gains):
    """Sums that measure the places again, in place of reading the matrix."""

    def __init__(self, backend: Backend, matrix: Array, places: Array, weights: HostArray) -> None:
        super().__init__(backend, matrix)
        self._places, self._weights = places, weights

    def totals(self) -> HostArray:
        return self._sums(self.everyone, np.zeros(len(self.everyone)), LEAST_SIMILARITY)

    def over(self, rows: HostArray, best: HostArray) -> HostArray:
        return self._sums(rows, -best[rows], 0.0) if len(rows) else np.zeros(len(best))

    def _sums(self, rows: HostArray, offsets: HostArray, floor: float) -> HostArray:
        backend = self.backend
        weights, offsets = map(backend.to_device, (self._weights[rows], offsets))
        served = backend.take(self._places, rows)
        return backend.to_host(backend.keops().gains(self._places, served, weights, offsets, floor))


def reductions_for(backend: Backend, name: str, n: int, d: int) -> Builtin:
    """The engine for one of `REDUCTIONS` and n points of d features."""
    is_lazy = name == "keops" or (name == "auto" and backend.suits_keops(n, d))
    return Lazy(backend) if is_lazy else Builtin(backend)
