"""Fuzzy centres that merge.

In many dimensions all centres are about equally far from a point. Above some m the objective's
true minimum then has several centres in one place, so only a lower m can help.
"""

from collections.abc import Iterator

import numpy as np

from gpuclust.centroids.fit import Settings, fit_centres, is_small, usual_population
from gpuclust.centroids.objective import Cost
from gpuclust_backends.protocol import HostArray

#: Centres nearer than this many cluster radii count as one.
_APART = 0.1
#: The values of m to fall back on.
_LADDER = (2.0, 1.7, 1.5, 1.35, 1.25, 1.18, 1.12, 1.08, 1.05, 1.03, 1.02, 1.01, 1.005, 1.001)
_TRIAL_STEPS, _TRIAL_TOL, _TRIAL_CELLS = 100, 1e-7, 8


def count_distinct(objective: Cost, centres: HostArray) -> int:
    """How many of the (k, d) centres lie apart from all before them."""
    backend = objective.backend
    masses, _, errors, _ = objective.tally(centres[None])
    radii = np.sqrt(errors[0] / np.maximum(masses[0], np.finfo(float).tiny))
    gaps = backend.to_host(backend.distances(*(backend.to_device(centres),) * 2))
    is_near = gaps <= _APART * np.minimum(radii, radii[:, None])
    return int((is_near.argmax(axis=1) == np.arange(len(centres))).sum())


def lower_ms(data: Cost, settings: Settings) -> Iterator[tuple[float, HostArray]]:
    """Yield falling values of m below `data.m` that should hold, each with centres to start from.

    An m holds if the k-means centres stay apart under it. The first to do so is left out, as a
    margin: the search may still find a collapsed optimum there.
    """
    hard = data.with_m(1)
    usual = settings._replace(is_paper=False, population_size=usual_population(settings.k))
    start = fit_centres(hard, usual).best.solution
    if not is_small(data.shape[0], settings.k):
        hard = hard.over_cells(start, _TRIAL_CELLS)
    *trials, last = [m for m in _LADDER if m < data.m] or [(1 + data.m) / 2]
    has_held = False
    for m in trials:
        if has_held:
            yield m, start
        else:
            trial = hard.with_m(m)
            centres = trial.converge(start, _TRIAL_TOL, _TRIAL_STEPS).solution
            has_held = count_distinct(trial, centres) == settings.k
    yield last, start
