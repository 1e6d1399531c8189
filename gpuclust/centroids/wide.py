"""Few points with many features, which a rotation brings into as many features as points."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import qr

from gpuclust.centroids.fit import Settings
from gpuclust.centroids.objective import Cost
from gpuclust.swarm.loop import Candidate
from gpuclust_backends.protocol import HostArray

#: With more points for each centre, finding the rotation takes longer than it saves.
_MOST_PER_CENTRE = 64


class Span(NamedTuple):
    """The space that holds the points, and so all means of them. Distances in it are the same."""

    data: Cost  # the points to search on
    basis: HostArray | None  # (d, n), or None if they are not rotated

    @classmethod
    def of(cls, data: Cost, settings: Settings) -> Self:
        n, d = data.shape
        if settings.is_paper or d < 3 * n or n > _MOST_PER_CENTRE * settings.k:
            return cls(data, None)
        whole = data.whole()
        basis, columns = qr(whole.on_host[0].T.astype(float), mode="economic", check_finite=False)
        points = data.backend.to_device(np.ascontiguousarray(columns.T, data.dtype))
        return cls(data.over(points, whole.weights), basis)

    def restore(self, best: Candidate[HostArray], data: Cost) -> Candidate[HostArray]:
        """Centres in the features of `data`. A step there removes the rotation's rounding."""
        if self.basis is None:
            return best
        centres = data.step((best.solution @ self.basis.T)[None]).centres
        return Candidate(float(data.costs(centres)[0]), centres[0])
