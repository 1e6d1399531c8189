"""What users pass in, as Dask arrays whose chunks are whole rows. No values are read here."""

import threading
from numbers import Real
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
from sklearn.utils.validation import validate_data

from gpuclust.devices import imported
from gpuclust.validation import check_rows, refuse_column

DaskArray: TypeAlias = Any

_CONFIGURING = threading.Lock()


def lazy_rows(estimator: Any, X: Any, *, reset: bool) -> DaskArray:
    """X as an (n, d) array. Its columns are recorded in the estimator, or checked against it."""
    if not dask.is_dask_collection(X):
        return da.from_array(check_rows(estimator, X, reset=reset), ("auto", -1), name=False)
    if getattr(X, "ndim", None) != 2:
        raise ValueError(
            "X must be a Dask array or data frame of 2 dimensions, with a row for each sample. "
            "For a single feature use X[:, None] or X.to_frame()."
        )
    if not isinstance(X, da.Array):
        return _as_array(X.astype(_precision(estimator, X, reset)))
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {X.dtype}.")
    if np.isnan(X.shape[1]):
        X = _measured(X)
    validate_data(estimator, np.zeros((1, X.shape[1])), reset=reset)
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _precision(estimator: Any, X: Any, reset: bool) -> type[np.floating]:
    """Check a frame's columns, and choose a type for them all."""
    import pandas as pd

    for name, dtype in X.dtypes.items():
        if dtype.kind not in "biuf":
            refuse_column(name, dtype)
    validate_data(estimator, pd.DataFrame(0.0, [0], list(X.columns)), reset=reset)
    is_single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in X.dtypes)
    return np.float32 if is_single else np.float64


def _as_array(frame: Any) -> DaskArray:
    # Tuning merges partitions by the share of columns read, so chunks would not match the frame's.
    with _CONFIGURING, dask.config.set({"optimization.tune.active": False}):
        return frame.to_dask_array()


def weighted_rows(
    estimator: Any, X: Any, weights: Any, *, reset: bool
) -> tuple[DaskArray, DaskArray | None]:
    """As `lazy_rows`, with any weights as one column with the same chunks."""
    are_frames = all(hasattr(given, "to_dask_array") for given in (X, weights))
    if not (are_frames and (X.ndim, weights.ndim, X.npartitions) == (2, 1, weights.npartitions)):
        return _with_weights(lazy_rows(estimator, X, reset=reset), weights)
    # Converted apart, each would get a shuffle of its own, with its own order of rows.
    dtype = _precision(estimator, X, reset)
    X, weights = X.astype(np.float64), weights.astype(np.float64)
    table = _as_array(X.map_partitions(_beside, weights, meta=_beside(X._meta, weights._meta)))
    return table[:, :-1].astype(dtype), table[:, -1:]


def _beside(rows: Any, weights: Any) -> Any:
    if len(rows) != len(weights):
        raise ValueError(
            f"A partition has {len(rows)} rows in X but {len(weights)} in sample_weight."
        )
    return rows.assign(gpuclust_weight=weights.values)


def _with_weights(X: DaskArray, weights: Any) -> tuple[DaskArray, DaskArray | None]:
    if weights is None:
        return X, None
    if isinstance(weights, Real):
        column = (X.chunks[0], (1,))
        return X, X.map_blocks(_constant, weights, chunks=column, meta=np.empty((0, 1)))
    if hasattr(weights, "to_dask_array"):
        weights = _as_array(weights.astype(np.float64))
    elif not isinstance(weights, da.Array):
        weights = da.from_array(np.asarray(imported(weights), np.float64), name=False)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight has shape {weights.shape}, but must have 1 dimension.")
    # Arrays that were filtered alike have chunks that match, which the first pass checks.
    if not (np.isnan([X.shape[0], weights.size]).all() and X.numblocks[0] == weights.numblocks[0]):
        X, weights = _measured(X), _measured(weights)
        if len(weights) != len(X):
            raise ValueError(f"sample_weight has shape {weights.shape}, but X has {len(X)} rows.")
        weights = weights.rechunk(X.chunks[:1])
    return X, weights[:, None]


def _measured(array: DaskArray) -> DaskArray:
    # Dask writes the sizes into the array, which must not be the caller's.
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _constant(rows: Any, weight: float) -> Any:
    return np.broadcast_to(float(weight), (len(rows), 1))
