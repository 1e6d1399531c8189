"""How firmly each row belongs to the cluster that it is given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.affinity.estimator import TLBOAffinityPropagation
from gpuclust.centroids.fuzzy import FireflyFuzzyCMeans
from gpuclust.devices import backend_for_new_rows
from gpuclust.flinca.confidence import Densities
from gpuclust.flinca.estimator import FLINCA
from gpuclust.points import for_metric
from gpuclust.validation import check_model, check_rows
from gpuclust_backends import HOST, moved
from gpuclust_backends.protocol import Array, HostArray


def confidence(model: Any, points: ArrayLike, fitted: bool = False) -> HostArray:
    """Return (n,) values from 0 to 1. They rank rows within one model, and are not probabilities.

    FLINCA gives the spacing of rows at the cluster's densest place over the spacing at the row.
    K-means and affinity propagation give 1 minus the distance to the nearest centre over that to
    the next. Fuzzy c-means gives the largest membership.

    `fitted` says that `points` are the fitted rows, in order, which spares FLINCA a search.
    """
    check_model(model)
    rows = moved(check_rows(model, points, reset=False), HOST)
    if fitted and len(rows) != len(model.labels_):
        raise ValueError(f"The model was fitted on {len(model.labels_)} rows, not {len(rows)}.")
    if hasattr(model, "to_local"):
        # A Dask model's own rows are only a sample.
        model, fitted = model.to_local(), False
    if isinstance(model, FLINCA):
        return 1 - model.outlier_scores_ if fitted else Densities(model).label(points)[1]
    if model._metric != "precomputed":
        rows = for_metric(rows, model._metric)
    if model.n_clusters_ == 1:
        return np.ones(len(rows))
    return _by_centres(model, rows)


def _by_centres(model: Any, rows: HostArray) -> HostArray:
    values = np.empty(len(rows))
    width = 2 * (rows.shape[1] + model.n_clusters_)
    if model._metric == "precomputed":
        for block in HOST.batches(len(rows), width):
            # As in a fit, a similarity is read as a ceiling less a squared distance.
            similarities = rows[block].astype(float) / 2
            ceilings = similarities.max(axis=1, keepdims=True, initial=0)
            values[block] = _margins(np.sqrt(ceilings - similarities[:, model._exemplars]))
        return values

    backend = backend_for_new_rows(model, rows)
    has_exemplars = isinstance(model, TLBOAffinityPropagation)
    places = model._frame.place(model._exemplar_rows, float) if has_exemplars else model._centres
    centres = backend.to_device(places)

    def measure(block: slice) -> None:
        points = backend.to_device(model._frame.place(rows[block], float))
        if isinstance(model, FireflyFuzzyCMeans):
            found = backend.memberships(points, centres, model.m_).max(axis=1)
        else:
            found = _margins(backend.distances(points, centres), backend.xp)
        values[block] = backend.to_host(found)

    backend.map_batches(measure, len(rows), width)
    return values.clip(0, 1, out=values)


def _margins(distances: Array, xp: Any = np) -> Array:
    """1 - the least over the second least in each row, or 0 in a tie. Overwrites `distances`."""
    rows = xp.arange(len(distances))
    nearest = rows, distances.argmin(axis=1)
    least = distances[nearest]
    distances[nearest] = np.inf
    second = distances[rows, distances.argmin(axis=1)]
    return (second - least) / xp.where(second > 0, second, 1)
