"""Which columns of a table are features."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuclust.tables.files import MISSING, Table, as_numbers
from gpuclust_backends.protocol import HostArray

_ID_NAME = re.compile(r"(?i:^|^index|^unnamed: 0|(^|[\W_])id)$|[a-z]I[dD]$")
#: Digits with separators, a sign, a unit or a currency: a measurement, though not a plain number.
_FORMATTED_NUMBER = (
    r"^\s*([^\p{L}\d\s#]{0,2}|[A-Z]{3} )\s?\d[\d.,'\s]*[%\p{Sc}°]?(\p{L}{1,3}|\))?\s*$"
)
_DOTTED_DATE = r"\d\.\d\d?\.\d"
_SAMPLE_ROWS = 1000


class Features(NamedTuple):
    """The numbers to cluster, and an account of the columns."""

    values: HostArray  # (n, d)
    used: list[str]
    left_out: dict[str, str]  # name: reason


def choose_features(table: Table, wanted: list[str] | None, ignored: list[str]) -> Features:
    """Take the `wanted` columns, or else all that hold measurements."""
    names = [name.strip() for name in table.names]
    for name in [*(wanted or []), *ignored]:
        if name not in names:
            raise ValueError(f"There is no column {name!r}. The columns are: {', '.join(names)}.")
    columns, used, left_out = [], [], {}
    for name, cells in zip(names, table.cells, strict=True):
        if name in ignored or (wanted and name not in wanted):
            continue
        numbers = as_numbers(cells)
        if not wanted and (reason := _why_not_a_feature(name, cells, numbers)):
            left_out[name or "unnamed"] = reason
            continue
        values = numbers.to_numpy()
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            cell = cells[int(bad[0])]
            raise ValueError(
                f"Column {name!r} has {repr(cell) if cell else 'a gap'} in data row {bad[0] + 1}, "
                "where a plain, finite number is needed. Mend it, or --ignore the column."
            )
        columns.append(values)
        used.append(name)
    if not columns:
        raise ValueError("No column holds measurements. The header must be the first line.")
    rows = np.column_stack(columns)
    if _ends_in_totals(rows):
        raise ValueError("The last row holds the totals of the others. Remove it.")
    return Features(rows, used, left_out)


def _ends_in_totals(rows: HostArray) -> bool:
    others = rows[:-1]
    if len(others) < 3:
        return False
    is_sum = np.isclose(rows[-1], others.sum(axis=0), rtol=1e-3, atol=0)
    return bool((is_sum & (np.abs(rows[-1]) > 2 * np.abs(others).max(axis=0))).any())


def _are_distinct_integers(numbers: pl.Series) -> bool:
    return numbers.n_unique() == len(numbers) and (numbers == numbers.round()).all()


def _why_not_a_feature(name: str, cells: pl.Series, numbers: pl.Series) -> str | None:
    if numbers.null_count() * 2 > len(numbers):
        unparsed = cells.filter(numbers.is_null()).drop_nulls()
        unparsed = unparsed.filter(~unparsed.str.strip_chars().str.to_lowercase().is_in(MISSING))
        if unparsed.is_empty() and not numbers.count():
            return "empty"
        sample = unparsed.head(_SAMPLE_ROWS).str
        looks_numeric = sample.contains(_FORMATTED_NUMBER) & ~sample.contains(_DOTTED_DATE)
        if len(unparsed) > 4 * numbers.count() and looks_numeric.sum() * 2 < len(looks_numeric):
            return "text"
    if _ID_NAME.search(name) or (name.lower().endswith("id") and _are_distinct_integers(numbers)):
        return "an id"
    if re.fullmatch("cluster(_new)*", name):
        return "earlier labels"
    if (
        len(numbers) > 2
        and numbers[0] in (0, 1)
        and (numbers.diff()[1:] == 1).all(ignore_nulls=False)
    ):
        return "row numbers"
    return None
