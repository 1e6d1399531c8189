"""Wild values: the few that lie so far from the rest of a column that they would flatten it."""

import numpy as np

from gpuclust.points import even_sample
from gpuclust_backends.protocol import HostArray

#: At most this share of a column's values is wild at either end.
_TAIL = 0.05
#: They lie beyond an empty stretch this many times as long as the rest. A heavy tail has none.
_GAP = 4
_FEWEST_VALUES = 20
_BLOCK_VALUES = 1 << 12


def tame_range(table: HostArray) -> tuple[HostArray, HostArray]:
    """The least and the greatest value that is not wild, in each column. NaN if it has none."""
    lows, highs = (_reduced(table, extreme).astype(float) for extreme in (np.fmin, np.fmax))
    samples = np.sort(even_sample(table).T.astype(float))
    # Distinct values count too, or all but the zeros of a sparse column would be wild.
    distinct = samples.copy()
    distinct[:, 1:][samples[:, 1:] == samples[:, :-1]] = np.nan
    (low, high), (least, most) = _bulk(samples), _bulk(np.sort(distinct))
    low, high = np.minimum(low, least), np.maximum(high, most)
    with np.errstate(over="ignore", invalid="ignore"):
        is_suspect = (low < high) & (_GAP * (high - low) < np.maximum(highs - high, low - lows))
        for at in np.flatnonzero(is_suspect & (np.isfinite(samples).sum(axis=1) >= _FEWEST_VALUES)):
            values = table[:, at].astype(float)
            highs[at] = _last_tame(values[values > high[at]], low[at], high[at])
            lows[at] = -_last_tame(-values[values < low[at]], -highs[at], -low[at])
    return lows, highs


def _reduced(table: HostArray, extreme: np.ufunc) -> HostArray:
    """NumPy reduces a few long rows many times faster than many short ones."""
    n_rows, width = table.shape
    joined = _BLOCK_VALUES // width
    if table.flags.c_contiguous and 1 < joined < n_rows:
        end = n_rows - n_rows % joined
        folded = extreme.reduce(table[:end].reshape(-1, joined * width))
        table = np.vstack((folded.reshape(-1, width), table[end:]))
    return np.asarray(extreme.reduce(table))


def _bulk(ordered: HostArray) -> tuple[HostArray, HostArray]:
    """The ends of each sorted row, once its tails and its NaN are cut off."""
    last = np.count_nonzero(~np.isnan(ordered), axis=1) - 1
    cut, rows = np.ceil(_TAIL * last).astype(int), np.arange(len(ordered))
    return ordered[rows, cut], ordered[rows, last - cut]


def _last_tame(tail: HostArray, low: float, high: float) -> float:
    ordered = np.append(high, np.sort(tail))
    return float(ordered[np.append(np.diff(ordered) > _GAP * (ordered[:-1] - low), True).argmax()])
