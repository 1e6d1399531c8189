"""FLINCA's labels and confidence for new rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.devices import backend_for_new_rows
from gpuclust.flinca.density import close_neighbors
from gpuclust_backends import HOST, moved
from gpuclust_backends.protocol import HostArray, no_progress, slices

_SEARCH_VALUES = 1 << 23


@dataclass(frozen=True)
class Densities:
    """Gives a row the nearest fitted point's confidence, less if it lies beyond that one's reach.

    A point's reach is the same for every batch of rows, so it is looked up only once.
    """

    model: Any

    @cached_property
    def _reaches(self) -> HostArray:
        return np.full(len(self.model._weights), np.nan)

    @cached_property
    def _confidences(self) -> HostArray:
        of_point = np.zeros(len(self.model._weights))
        of_point[self.model._point_of_row] = 1 - self.model.outlier_scores_
        return of_point

    def label(self, X: ArrayLike) -> tuple[HostArray, HostArray]:
        """Each row's cluster and confidence."""
        rows = moved(self.model._check_new_rows(X), HOST)
        model, reaches, known = self.model, self._reaches, self.model._lookup.points
        n_close = close_neighbors(len(known), len(known))
        backend = backend_for_new_rows(model, rows)

        def neighbor(queries: HostArray, rank: int) -> tuple[HostArray, HostArray]:
            held = backend.to_device(queries)
            found = model._lookup.nearest(backend, held, rank + 1, no_progress)[:, rank]
            return found, np.linalg.norm(np.subtract(queries, known[found], dtype=float), axis=1)

        nearest, gaps = np.empty(len(rows), np.int32), np.empty(len(rows))
        for block in slices(len(rows), _SEARCH_VALUES // rows.shape[1] + 1):
            nearest[block], gaps[block] = neighbor(model._frame.place(rows[block]), 0)
        is_new = gaps > 0
        hosts = np.unique(nearest[is_new & np.isnan(reaches[nearest])])
        for block in slices(len(hosts), _SEARCH_VALUES // (rows.shape[1] + n_close) + 1):
            reaches[hosts[block]] = neighbor(known[hosts[block]], n_close)[1]
        values = self._confidences[nearest]
        values[is_new] *= np.minimum(reaches[nearest[is_new]] / gaps[is_new], 1)
        return model._point_labels[nearest], values
