"""Checks on what users pass in, with errors that name the cause."""

import math
import re
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust.devices import has_room, imported, is_instance
from gpuclust.errors import RowError
from gpuclust_backends import HOST, home_of, moved
from gpuclust_backends.protocol import Array, HostArray

#: How the names of pandas' and Polars' types for dates and spans of time begin.
_TEMPORAL = re.compile("date|time|duration|period", re.IGNORECASE)


def check_model(model: Any) -> None:
    """Raise unless it is a fitted clusterer."""
    if is_instance(model, "sklearn.pipeline", "Pipeline"):
        raise TypeError("Pass the pipeline's last step, pipeline[-1], not the pipeline.")
    check_is_fitted(model, "labels_")


def check_rows(estimator: Any, X: Any, *, reset: bool) -> Array:
    """Return X as finite (n, d) float32 or float64 rows. The result may be X: do not write.

    Rows on a GPU stay there, if the estimator may use it.
    """
    if reset:
        # If this fit fails, the last one's results must not be used with the new columns.
        vars(estimator).pop("labels_", None)
    X = imported(X, gpu_allowed=estimator.backend != "numpy")
    if hasattr(X, "__cuda_array_interface__") and not _can_convert_on_device(X):
        X = moved(X, HOST)
    if hasattr(X, "__cuda_array_interface__"):
        rows = _check_on_device(estimator, X, reset)
    else:
        if any(is_instance(X, library, "DataFrame") for library in ("pandas", "polars")):
            _refuse_times(X)
        if np.ma.is_masked(X):
            X = np.ma.filled(np.ma.asarray(X, float), np.nan)
        # scikit-learn cannot see the dtype of a Polars frame, and converts to the first listed.
        is_narrow = is_instance(X, "polars", "DataFrame") and {*map(str, X.dtypes)} == {"Float32"}
        dtypes = [np.float32] if is_narrow else [np.float64, np.float32]
        options = {"dtype": dtypes, "order": "C", "ensure_all_finite": False}
        rows = validate_data(estimator, X, reset=reset, **options)
    check_finite(rows, getattr(estimator, "feature_names_in_", None))
    return rows


def _refuse_times(frame: Any) -> None:
    """Polars would pass them on as microseconds, which drown all other columns."""
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if _TEMPORAL.match(str(dtype)):
            refuse_column(name, dtype)


def refuse_column(name: object, dtype: object) -> NoReturn:
    """Say that a data frame's column does not hold numbers."""
    raise ValueError(f"Column {name!r} holds {dtype}, not numbers. Drop or encode it.")


def check_finite(rows: Array, names: HostArray | None) -> None:
    """Refuse NaN and infinity, and name the place."""
    xp = home_of(rows).xp
    if not all(home_of(rows).map_batches(lambda some: xp.isfinite(rows[some]).all(), *rows.shape)):
        row, column = divmod(int(xp.isfinite(rows).argmin()), rows.shape[1])
        value = "NaN" if math.isnan(float(rows[row, column])) else "infinity"
        name = column if names is None else repr(names[column])
        advice = "Fill it in or drop the row."
        raise RowError(f"X contains {value} in row ", row, f", column {name}. {advice}")


def _can_convert_on_device(X: Array) -> bool:
    X = home_of(X).xp.asarray(X)
    is_ready = X.dtype in (np.float32, np.float64) and X.flags.c_contiguous
    return is_ready or has_room(home_of(X), 16 * X.size)


def _check_on_device(estimator: Any, X: Array, reset: bool) -> Array:
    # scikit-learn checks a stand-in of the same shape and dtype, which takes no memory.
    stand_in = np.broadcast_to(np.zeros((), X.dtype), X.shape)
    validate_data(estimator, stand_in, reset=reset, ensure_all_finite=False)
    X = home_of(X).to_device(X)
    return X if X.dtype == np.float32 else X.astype(np.float64, copy=False)


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> HostArray:
    """Return (n,) finite, non-negative float64 weights, not all zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights: HostArray = check_array(
        imported(sample_weight), dtype=np.float64, ensure_2d=False, ensure_all_finite=False
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    check_total_weight(total_weight(weights))
    return weights


def total_weight(weights: HostArray) -> float:
    """Check each of the weights, and add them up."""
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        fault = f"sample_weight is {weights[bad[0]]} in row "
        raise RowError(fault, bad[0], "; it must be finite and at least 0.")
    with np.errstate(over="ignore"):
        return float(weights.sum())


def check_total_weight(total: float) -> None:
    """Require some weight, and no more than float64 holds."""
    if not total:
        raise ValueError("sample_weight is zero in every row.")
    if not math.isfinite(total):
        raise ValueError("sample_weight adds up to more than float64 holds. Scale it down.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Require one of the given words."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: object, least: int, *others: str | None) -> None:
    """Require a whole number of at least `least`, or one of `others`."""
    if isinstance(value, str | None) and value in others:
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        allowed = " or ".join([f"a whole number of at least {least}", *map(repr, others)])
        raise ValueError(f"{name} must be {allowed}, not {value!r}.")


def check_number(name: str, value: object, *, zero_allowed: bool = False) -> None:
    """Require a finite positive number."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not (0 < number < math.inf or (zero_allowed and number == 0)):
        bound = "of at least 0" if zero_allowed else "above 0"
        raise ValueError(f"{name} must be a finite number {bound}, not {value!r}.")


def check_enough_points(n_clusters: int | None, n_points: int, n_rows: int) -> None:
    """Require at least as many distinct rows as clusters."""
    if n_clusters is not None and n_clusters > n_points:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {n_points} distinct rows "
            f"(n_samples={n_rows})."
        )


def as_generator(random_state: Any) -> np.random.Generator:
    """Turn scikit-learn's kinds of `random_state`, or a Generator, into a Generator."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
