"""Which of a grid's first rows is the header, and where the data starts."""

import numpy as np
import polars as pl

from gpuclust.tables import numbers
from gpuclust.tables.cell_kinds import CellKinds, is_blank
from gpuclust_backends.protocol import HostArray

#: Details of an export take at most this many rows.
_DETAIL_ROWS = 20
_WRITTEN_GAP = r"^\s*(NA|(?i:n/a|nan|null|none|unknown)|\P{L}+)\s*$"


def find_start(
    head: pl.DataFrame,
    lines: HostArray,
    kinds: CellKinds,
    is_numeric: HostArray,
    has_header: bool | None,
) -> tuple[int | None, int]:
    """The header's row, if any, and the first row of data. `is_numeric` flags the columns."""
    n_filled = kinds.is_filled.sum(axis=1)
    usual = np.median(n_filled[-max(len(n_filled) // 2, 1) :])
    # A pandas index has no name, so an empty first cell counts.
    is_wide = (n_filled + (~kinds.is_filled[:, 0] & kinds.is_filled[-1, 0])) * 2 > usual
    n_numbers = kinds.is_number[:, is_numeric].sum(axis=1)
    n_texts = kinds.is_text[:, is_numeric].sum(axis=1)
    is_caption = head.to_series().str.contains(r"^\s*# |:\s*$").fill_null(False).to_numpy()
    is_caption = is_caption & (is_caption.mean() < 0.5)
    is_data = (n_numbers > 0) & (n_texts == 0) & ~is_caption
    is_full = is_data & (n_filled >= 0.75 * usual)
    if not is_full.any():
        first = int(is_wide.argmax())
        is_header = not kinds.is_number[first].any() if has_header is None else has_header
        return (first, first + 1) if is_header else (None, first)

    first_full = int(is_full.argmax())
    numeric = head[:, np.flatnonzero(is_numeric).tolist()]
    candidates = [
        row
        for row in range(first_full)
        if is_wide[row]
        and n_texts[row]
        and (n_texts[row] >= n_numbers[row] or _are_ordered_integers(_values(numeric[row])))
    ]
    if not candidates and is_numeric.sum() > 1:
        # Details of the export can look like data. Distinct words in every column cannot.
        rows = np.flatnonzero(n_texts[:_DETAIL_ROWS] == is_numeric.sum()).tolist()
        candidates = [row for row in rows if _filled(head[row]).n_unique() >= usual][:1]
    if candidates and has_header is not False:
        header_row = _best_header(head, lines, candidates, n_numbers)
        return header_row, _below_headings(head, kinds, is_numeric, header_row, first_full)

    has_numbers = (n_numbers > 0) & ~is_caption
    first = int((has_numbers & is_wide).argmax())
    if first and not candidates and kinds.is_filled[first - 1].all() and not is_caption[first - 1]:
        # Names such as `Na` or `pending` pass for gaps, but programs spell theirs in few ways.
        first -= 1
        is_record = _filled(head[first]).str.contains(_WRITTEN_GAP).any()
        has_header = not is_record if has_header is None else has_header
    if has_header is False and candidates:
        first = min(first, candidates[-1])
    # Rows with many gaps are data, unless a label opens them, as in `Year,2024`.
    has_label = kinds.is_text[:, 0]
    while first and is_data[first - 1] and not (has_label[first - 1] and n_filled[first - 1] == 2):
        first -= 1
    if has_header is None:
        rows_below = numeric[first:]
        has_header = _only_the_top_has_units(rows_below) or _numbers_are_names(_values(rows_below))
    return (first, first + 1) if has_header else (None, first)


def _below_headings(
    head: pl.DataFrame, kinds: CellKinds, is_numeric: HostArray, header_row: int, limit: int
) -> int:
    """The first row under the header and any units or further names. `limit` is surely data."""
    row, has_numbers = header_row + 1, kinds.is_number[:, is_numeric].sum(axis=1) > 0
    if not kinds.is_filled[header_row, 0]:
        # pandas leaves the index blank in each row of names. Under two, a third names the index.
        is_names = ~kinds.is_filled[:, 0] & kinds.is_text[:, is_numeric].any(axis=1) & ~has_numbers
        while row < limit and is_names[row]:
            row += 1
        if 1 < row < limit and kinds.is_filled[row].sum() == 1 and kinds.is_text[row, 0]:
            row += 1
    while row < limit and not has_numbers[row] and _is_subheading(head[row], is_numeric):
        row += 1
    return row


def _best_header(
    head: pl.DataFrame, lines: HostArray, candidates: list[int], n_numbers: HostArray
) -> int:
    """Names differ more than titles, groups and units do. Of equals, the lowest is nearest."""

    def rank(row: int) -> tuple[int, bool]:
        cells = _filled(head[row])
        return cells.n_unique(), not _are_units(cells)

    ranks = {row: rank(row) for row in candidates}
    best = max(reversed(candidates), key=ranks.__getitem__)
    # An equal right below the names explains them, or is a record. Pairs may be `Author,Kim`.
    is_pair = ranks[best] <= (2, True) and ranks[best][1] and not n_numbers[best]
    while not is_pair and ranks.get(best - 1) == ranks[best] and lines[best] == lines[best - 1] + 1:
        best -= 1
    return best


def _filled(row: pl.DataFrame) -> pl.Series:
    cells = pl.Series(row.row(0), dtype=pl.String)
    return cells.filter(~is_blank(cells))


def _are_units(cells: pl.Series) -> bool:
    return int(numbers.is_unit(cells).sum()) * 2 >= len(cells)


def _is_subheading(row: pl.DataFrame, is_numeric: HostArray) -> bool:
    """Whether a row with no numbers holds units, a rule or more names, and is no record."""
    cells, kinds = _filled(row), CellKinds.of(row)
    is_nameless = not kinds.is_filled[0, ~is_numeric].any()
    if cells.str.contains(r"^[\s:+=-]+$").all():
        return bool(cells.str.contains("--|==").any() or (is_nameless and not is_numeric.all()))
    if not (is_numeric & kinds.is_text[0]).any():
        return False
    words = _filled(row[:, np.flatnonzero(is_numeric & kinds.is_text[0]).tolist()])
    are_names = kinds.is_text[0, is_numeric].all() and (is_nameless or words.n_unique() > 1)
    return bool(are_names or _are_units(words))


def _only_the_top_has_units(rows: pl.DataFrame) -> bool:
    """Whether names such as `24h` or `95%` stand above plain numbers, in every column."""
    has_unit = (
        cells.str.contains(r"[\p{L}%--eE]").fill_null(False) & ~numbers.is_missing(cells)
        for cells in rows
    )
    return rows.height > 2 and all(flags[0] and flags.sum() == 1 for flags in has_unit)


def _values(rows: pl.DataFrame) -> HostArray:
    """A rough reading of the numeric columns, good enough to tell names from measurements."""
    cells = pl.concat(rows.get_columns(), rechunk=True)
    values = cells.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    return values.to_numpy().reshape(-1, rows.height).T


def _are_ordered_integers(values: HostArray) -> bool:
    """Whether they rise, or fall as years do in accounts."""
    known = values[np.isfinite(values)]
    steps = np.diff(known)
    is_ordered = (steps > 0).all() or ((steps < 0).all() and _could_be_years(known).all())
    return bool(known.size and (known % 1 == 0).all() and is_ordered)


def _numbers_are_names(values: HostArray) -> bool:
    """Whether a first row of numbers names the columns, as years or wavelengths do."""
    is_known = np.isfinite(values)
    compared = is_known[0] & is_known[1:].any(axis=0)
    tops, below = values[0, compared], np.ma.masked_invalid(values[1:, compared])
    steps = np.diff(tops)
    is_rising = (steps > 0).all()
    if not tops.size or not (is_rising or (steps < 0).all()):
        return False
    is_odd = abs(tops - below.mean(axis=0)) > 2 * np.ma.ptp(below, axis=0)
    is_odd |= (tops % 1 == 0) & ((below % 1 != 0).mean(axis=0) > 0.8)
    is_odd_row = bool(is_odd.all()) and len(below) >= 5
    is_even = len(tops) > 1 and np.allclose(steps, steps[0], rtol=0.01)
    if is_even and (np.diff(below[:1], axis=1) == steps).all():
        return False  # the next row climbs in the same way
    is_counted = is_even and tops[0] in (0, 1) and steps[0] == 1
    is_pandas = is_counted and tops[0] == 0 and (len(tops) > 2 or not is_known[0, 0])
    are_years = len(tops) > 1 and _could_be_years(tops).all()
    are_only_years = are_years and abs(steps).max() <= 10 and _could_be_years(below).mean() < 0.5
    if is_pandas or are_only_years or (is_even and len(tops) >= 5 and (is_rising or is_odd_row)):
        return True
    if (is_counted or are_years) and is_odd_row:
        return True
    could_be_counts = is_counted and (tops[0] == 0 or len(tops) > 2)
    recurs = (below == tops).all(axis=1).any()
    could_be_names = is_odd_row and (len(tops) > 2 or _are_ordered_integers(tops))
    if could_be_names or (could_be_counts and not recurs):
        raise ValueError("its first line could be names or data. Pass --header or --no-header")
    return False


def _could_be_years(values: HostArray) -> HostArray:
    return np.asarray((values >= 1800) & (values <= 2200) & (values % 1 == 0))
