"""Finding the fitted points nearest to new ones, on whichever device asks."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuclust.labels import inverse
from gpuclust_backends.cpu.threads import gather
from gpuclust_backends.protocol import Array, Backend, HostArray, NeighborIndex, Progress


@dataclass(frozen=True, eq=False)
class Lookup:
    """The fitted points. Indexes are rebuilt on demand, so a copy needs no particular device."""

    points: HostArray  # (n, d), in the order of the fit's results
    order: HostArray  # (n,) where each was when the fit's index was built
    is_exact: bool
    seed: int
    #: By backend: an index, and its points' rows in `points` unless they are the same.
    indexes: dict[str, tuple[NeighborIndex, HostArray | None]] = field(default_factory=dict)

    def nearest(self, backend: Backend, queries: Array, k: int, progress: Progress) -> HostArray:
        """The (q, k) rows of `points` that are nearest to each query."""
        if backend.name not in self.indexes:
            self.indexes[backend.name] = self._index(backend)
        index, rows = self.indexes[backend.name]
        found = backend.to_host(index.query(queries, k, progress=progress).indices)
        return found if rows is None else rows[found]

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, indexes={}))

    def _index(self, backend: Backend) -> tuple[NeighborIndex, HostArray]:
        # The same input and seed give the same index, and so the same ties and approximations.
        places = inverse(self.order)
        index = backend.neighbor_index(
            backend.to_device(gather(self.points, places)),
            "exact" if self.is_exact else "approximate",
            np.random.default_rng(self.seed),
        )
        return index, gather(places, backend.to_host(index.order))
