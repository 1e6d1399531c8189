"""Rows that sum up other rows."""

import numpy as np
import polars as pl

from gpuclust.tables.columns import Column, Kind
from gpuclust_backends.protocol import HostArray

_LABEL = (
    r"(?i)\b((grand |sub-? ?)?totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*|average|mean"
    r"|all|итого)\b|合计|合計|总计"
)
#: Labels are looked for in this many leading columns.
_LABEL_COLUMNS = 3
_LAST_ROWS = 4


def find_totals(columns: list[Column], n_rows: int) -> HostArray:
    """The rows of totals, subtotals and averages. A label alone is no proof: Total is a firm."""
    measured = [column.values for column in columns if column.kind is Kind.NUMBERS]
    if not measured or n_rows < 4:
        return np.empty(0, int)
    labelled = _labelled_rows(columns[:_LABEL_COLUMNS])
    if len(labelled) * 3 > n_rows:
        labelled = labelled[:0]  # a category, as in the breakdowns of official statistics
    suspects = np.union1d(labelled, [n_rows - 1])
    is_labelled = np.isin(suspects, labelled)
    is_at_end = (suspects >= n_rows - _LAST_ROWS) | (suspects == 0)
    n_filled, n_sums, n_means, n_beyond = np.zeros((4, len(suspects)), int)
    for values in measured:
        claimed = values[suspects]
        others = np.where(np.isnan(values), 0.0, values.astype(float, copy=False))
        others[suspects] = 0
        largest = np.abs(others).max()
        with np.errstate(over="ignore", invalid="ignore"):
            total = others.sum()
            # Each section runs from one suspect to the next.
            above = np.add.reduceat(others, np.concatenate(([0], suspects)))[:-1]
            count = max(np.count_nonzero(~np.isnan(values)) - np.isfinite(claimed).sum(), 1)
            is_sum = np.isclose(claimed, total, rtol=1e-3, atol=0) & (abs(claimed) > largest)
            is_sum |= is_labelled & np.isclose(claimed, above, rtol=1e-3, atol=0) & (claimed != 0)
            n_means += np.isclose(claimed, total / count, rtol=1e-2, atol=0)
        n_filled += np.isfinite(claimed)
        n_sums += is_sum & (is_labelled | (abs(claimed) / 2 > largest))
        n_beyond += abs(claimed) > largest

    is_labelled_total = (n_sums * 3 >= n_filled) | (
        is_at_end & ((n_means * 2 >= n_filled) | (n_beyond == n_filled) | (n_sums > 0))
    )
    # A column of mixed signs adds up to little, so only those that stand out must agree.
    is_bare_total = (n_sums > 0) & (n_sums * 2 >= n_beyond)
    return np.asarray(suspects[np.where(is_labelled, is_labelled_total, is_bare_total)])


def _labelled_rows(columns: list[Column]) -> HostArray:
    found = [np.empty(0, int)]
    for column in columns:
        if column.cells.dtype != pl.String:
            continue
        if column.kind is Kind.NUMBERS:
            is_label = column.cells.gather(column.words).str.contains(_LABEL)
            found.append(column.words[is_label.to_numpy()])
        else:
            is_short = column.cells.str.len_bytes() < 40
            found.append((is_short & column.cells.str.contains(_LABEL)).arg_true().to_numpy())
    return np.unique(np.concatenate(found))
