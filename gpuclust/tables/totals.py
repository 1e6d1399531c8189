"""Rows that sum up other rows."""

from typing import NamedTuple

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


class _Signs(NamedTuple):
    """For each suspect row, how many of its values there are of each kind."""

    filled: HostArray
    sums: HostArray  # equal to the sum of all other rows
    clear_sums: HostArray  # and far beyond each of them
    subtotals: HostArray  # equal to the sum since the last suspect
    means: HostArray
    beyond: HostArray  # far beyond all other rows


def find_totals(columns: list[Column], n_rows: int) -> HostArray:
    """The rows of totals, subtotals and averages. A label alone is no proof: Total is a firm."""
    measured = [column.values for column in columns if column.kind is Kind.NUMBERS]
    if not measured or n_rows < 4:
        return np.empty(0, int)
    labelled = _labelled_rows(columns[:_LABEL_COLUMNS])
    # If the label is common, it is a category, as in the breakdowns of official statistics.
    if 0 < len(labelled) * 3 <= n_rows:
        n = _count_signs(measured, labelled)
        is_at_end = (labelled >= n_rows - _LAST_ROWS) | (labelled == 0)
        sums_up_all = (n.clear_sums > 0) | (np.maximum(n.means, n.beyond) * 2 >= n.filled)
        is_subtotal = (n.subtotals > 0) & (n.subtotals * 3 >= n.filled)
        # Small whole numbers often add up by chance, but not in most of the rows with a label.
        is_subtotal &= is_subtotal[~is_at_end].sum() * 2 >= np.count_nonzero(~is_at_end)
        is_total = is_subtotal | ((n.filled > 0) & is_at_end & sums_up_all)
        if is_total.any():
            return np.asarray(labelled[is_total])
    last = np.array([n_rows - 1])
    n = _count_signs(measured, last)
    texts = [column.cells for column in columns if column.kind in (Kind.TEXT, Kind.DATES)]
    is_nameless = bool(texts) and all(cells[-1] is None for cells in texts)
    # In a column of mostly zeros, one record can equal the sum of the others.
    return np.asarray(last[(n.clear_sums > 0) & (is_nameless | (n.sums * 2 > n.filled))])


def _count_signs(measured: list[HostArray], suspects: HostArray) -> _Signs:
    counts = np.zeros((len(_Signs._fields), len(suspects)), int)
    for values in measured:
        claimed, is_other = values[suspects], ~np.isnan(values)
        is_other[suspects] = False
        others = np.where(is_other, values, np.float64(0))
        with np.errstate(over="ignore", invalid="ignore"):
            total = others.sum()
            parts = np.add.reduceat(others, np.concatenate(([0], suspects)))[:-1]
            is_beyond = abs(claimed) / 2 > max(others.max(), -others.min())
            is_sum = np.isclose(claimed, total, rtol=1e-3, atol=0) & (claimed != 0)
            counts += (
                np.isfinite(claimed),
                is_sum,
                is_sum & is_beyond,
                np.isclose(claimed, parts, rtol=1e-3, atol=0) & (claimed != 0),
                np.isclose(claimed, total / max(is_other.sum(), 1), rtol=1e-2, atol=0),
                is_beyond,
            )
    return _Signs(*counts)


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
