"""Finding the table in a grid of text: below titles, under its header, above footnotes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gpuclust.tables import numbers
from gpuclust.wording import counted
from gpuclust_backends.protocol import HostArray

#: The rows at either end of a file that show its layout.
SAMPLE_ROWS = 200
_DETAIL_ROWS = 20
_NOTE = r"(?i)^\s*([#*(`©\x1a]|\+--|(sources?|notes?|generated|exported|printed|copyright)\b)"
#: These fill a record's cell far more often than they name a column.
_NO_ANSWER = r"(?i)^\s*(unknown|unk|pending|refused|tb[acd]|n[./]?[dr]\.?|bdl|not? \p{L}+)\s*$"
_WRITTEN_GAP = r"^\s*(NA|(?i:n/a|nan|null|none|unknown)|\P{L}+)\s*$"


class Layout(NamedTuple):
    """A table, and where it lay in the grid."""

    header: list[str] | None
    header_line: int | None
    cells: pl.DataFrame
    lines: HostArray  # the grid row of each row of cells
    remarks: list[str]


class _Kinds(NamedTuple):
    """What each of some cells holds."""

    is_filled: HostArray
    is_number: HostArray
    is_text: HostArray  # neither a number nor a sign for a gap

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "_Kinds":
        cells = pl.concat(rows.get_columns(), rechunk=True)
        filled, number, missing = (
            flags.to_numpy().reshape(rows.width, -1).T
            for flags in (
                ~_is_blank(cells),
                numbers.looks_numeric(cells),
                numbers.is_missing(cells) | cells.str.contains(_NO_ANSWER),
            )
        )
        return cls(filled, number, ~number & ~missing)


def find_layout(grid: pl.DataFrame, has_header: bool | None, n_title_lines: int = 0) -> Layout:
    """Split a grid of text cells. With `has_header` None, the cells show whether there is one."""
    blanks = _rows_where_all(grid, [None] * grid.width)
    lines = np.delete(np.arange(grid.height), blanks)
    n_titles = int(np.searchsorted(lines, n_title_lines))
    lines = lines[n_titles:]
    if not lines.size:
        raise ValueError("it has no rows")
    head = grid[lines[:SAMPLE_ROWS]]
    kinds = _Kinds.of(head)
    lower = slice(min(head.height // 2, 50) if head.height > 10 else head.height // 3, None)
    counts = kinds.is_number[lower].sum(axis=0)
    is_numeric = (counts > 0) & (counts >= kinds.is_text[lower].sum(axis=0))

    header_row, first_row = _find_start(head, lines, kinds, is_numeric, has_header)
    start = lines[first_row - 1] + 1 if first_row else lines[0]
    is_kept = np.arange(len(lines)) >= first_row
    header = header_line = None
    n_repeats = 0
    if header_row is not None:
        header = [cell or "" for cell in head.row(header_row)]
        header_line = int(lines[header_row])
        if (kinds.is_text[header_row] & is_numeric).any():
            is_repeat = is_kept & np.isin(lines, _rows_where_all(grid, list(head.row(header_row))))
            is_kept &= ~is_repeat
            n_repeats = int(is_repeat.sum())
    lines = lines[is_kept]
    n_notes = _count_footnotes(grid, lines, is_numeric)
    lines = lines[: len(lines) - n_notes]
    if not lines.size:
        raise ValueError("it has a header but no rows")
    blanks = blanks[(blanks >= start) & (blanks < lines[-1])]
    if blanks.size and _are_records(len(blanks), grid[lines]):
        lines, blanks = np.union1d(lines, blanks), blanks[:0]

    skipped = (
        (n_titles + first_row - (header is not None), "line", "above the data"),
        (n_repeats, "repeat", "of the header"),
        (len(blanks), "blank row", "among the data"),
        (n_notes, "line", "below the data"),
    )
    remarks = [f"skipped {counted(count, noun)} {where}" for count, noun, where in skipped if count]
    is_unbroken = lines[-1] - lines[0] + 1 == len(lines)
    cells = grid.slice(int(lines[0]), len(lines)) if is_unbroken else grid[lines]
    return Layout(header, header_line, cells, lines, remarks if header else ["no header", *remarks])


def _is_blank(cells: pl.Series) -> pl.Series:
    return (cells.str.strip_chars() == "").fill_null(True)


def _are_records(n_blank_rows: int, others: pl.DataFrame) -> bool:
    """Where every column has gaps, a row can have nothing else. Dropping it would shift labels."""
    return all(_is_blank(cells).sum() >= n_blank_rows for cells in others)


def _rows_where_all(grid: pl.DataFrame, texts: list[str | None]) -> HostArray:
    """The rows that hold these texts, where None stands for a blank."""
    rows = np.arange(grid.height)
    for cells, text in zip(grid, texts, strict=True):
        if not rows.size:
            break
        left = cells if len(rows) == len(cells) else cells.gather(rows)
        rows = rows[(left.eq_missing(text) if text else _is_blank(left)).to_numpy()]
    return rows


def _find_start(
    head: pl.DataFrame,
    lines: HostArray,
    kinds: _Kinds,
    is_numeric: HostArray,
    has_header: bool | None,
) -> tuple[int | None, int]:
    """The header's row, if any, and the first row of data."""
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

    candidates = [
        row
        for row in range(first_full)
        if is_wide[row]
        and n_texts[row]
        and (n_texts[row] >= n_numbers[row] or _are_rising_integers(_values(head[row], is_numeric)))
    ]
    if not candidates and is_numeric.sum() > 1:
        # Details of the export can look like data. Distinct words in every column cannot.
        rows = np.flatnonzero(n_texts[:_DETAIL_ROWS] == is_numeric.sum()).tolist()
        candidates = [row for row in rows if _filled(head[row]).n_unique() >= usual][:1]
    if candidates and has_header is not False:
        header_row = _best_header(head, lines, candidates)
        first = header_row + 1
        if not kinds.is_filled[header_row, 0]:
            # pandas leaves the index blank in each row of names. Under two, it names the index.
            is_more_names = ~kinds.is_filled[:, 0] & (n_texts > 0) & (n_numbers == 0)
            first += int(is_more_names[first:].argmin()) if first < first_full else 0
            if 1 < first < first_full:
                first += int(n_filled[first] == 1 and kinds.is_text[first, 0])
        while (
            first < first_full and not n_numbers[first] and _is_subheading(head[first], is_numeric)
        ):
            first += 1
        return header_row, first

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
        has_header = _numbers_are_names(_values(head[first:], is_numeric))
    return (first, first + 1) if has_header else (None, first)


def _best_header(head: pl.DataFrame, lines: HostArray, candidates: list[int]) -> int:
    """Names differ more than titles, groups and units do. Of equals, the lowest is nearest."""

    def rank(row: int) -> tuple[int, bool]:
        cells = _filled(head[row])
        return cells.n_unique(), not _are_units(cells)

    ranks = {row: rank(row) for row in candidates}
    best = max(reversed(candidates), key=ranks.__getitem__)
    # An equal right below the names explains them, or is a record. Pairs may be `Author,Kim`.
    is_pair = ranks[best] <= (2, True) and ranks[best][1]
    while not is_pair and ranks.get(best - 1) == ranks[best] and lines[best] == lines[best - 1] + 1:
        best -= 1
    return best


def _filled(row: pl.DataFrame) -> pl.Series:
    cells = pl.Series(row.row(0), dtype=pl.String)
    return cells.filter(~_is_blank(cells))


def _are_units(cells: pl.Series) -> bool:
    return int(numbers.is_unit(cells).sum()) * 2 >= len(cells)


def _is_subheading(row: pl.DataFrame, is_numeric: HostArray) -> bool:
    """Whether a row with no numbers holds units, a rule or more names, and is no record."""
    cells, kinds = _filled(row), _Kinds.of(row)
    is_nameless = not kinds.is_filled[0, ~is_numeric].any()
    if cells.str.contains(r"^[\s:+=-]+$").all():
        return bool(cells.str.contains("--|==").any() or (is_nameless and not is_numeric.all()))
    if not (is_numeric & kinds.is_text[0]).any():
        return False
    words = _filled(row[:, np.flatnonzero(is_numeric & kinds.is_text[0]).tolist()])
    are_names = kinds.is_text[0, is_numeric].all() and (is_nameless or words.n_unique() > 1)
    return bool(are_names or _are_units(words))


def _values(rows: pl.DataFrame, is_numeric: HostArray) -> HostArray:
    """A rough reading of the numeric columns, good enough to tell names from measurements."""
    cells = pl.concat(rows[:, np.flatnonzero(is_numeric).tolist()].get_columns(), rechunk=True)
    values = cells.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    return values.to_numpy().reshape(-1, rows.height).T


def _are_rising_integers(values: HostArray) -> bool:
    known = values[np.isfinite(values)]
    return bool(known.size and (known % 1 == 0).all() and (np.diff(known) > 0).all())


def _numbers_are_names(values: HostArray) -> bool:
    """Whether a first row of numbers names the columns, as years or wavelengths do."""
    is_known = np.isfinite(values)
    compared = is_known[0] & is_known[1:].any(axis=0)
    tops, below = values[0, compared], np.ma.masked_invalid(values[1:, compared])
    steps = np.diff(tops)
    if not tops.size or not (steps > 0).all():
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
    are_only_years = are_years and steps.max() <= 10 and _could_be_years(below).mean() < 0.5
    if is_pandas or are_only_years or (is_even and len(tops) >= 5):
        return True
    if (is_counted or are_years) and is_odd_row:
        return True
    could_be_counts = is_counted and (tops[0] == 0 or len(tops) > 2)
    recurs = (below == tops).all(axis=1).any()
    if (is_odd_row and _are_rising_integers(tops)) or (could_be_counts and not recurs):
        raise ValueError("its first line could be names or data. Pass --header or --no-header")
    return False


def _could_be_years(values: HostArray) -> HostArray:
    return np.asarray((values >= 1800) & (values <= 2200) & (values % 1 == 0))


def _count_footnotes(grid: pl.DataFrame, lines: HostArray, is_numeric: HostArray) -> int:
    """The last rows that hold one piece of text. A record with only its name filled in is kept."""
    tail = lines[-SAMPLE_ROWS:]
    if len(tail) < 2 or not is_numeric.any():
        return 0
    rows = grid[tail]
    kinds = _Kinds.of(rows)
    first_cells = rows.to_series()

    def opens_with(pattern: str) -> HostArray:
        is_match = first_cells.str.contains(pattern).fill_null(False).to_numpy()
        return np.asarray(is_match & (is_match.mean() < 0.5))

    is_set_apart = np.diff(tail, prepend=tail[0]) > 1
    is_set_apart &= is_set_apart.mean() < 0.5
    is_prose = opens_with(r"\p{L}.* .*\S") & is_numeric[0] & (grid.width > 1)
    is_alone = (kinds.is_filled.sum(axis=1) == 1) & kinds.is_text.any(axis=1)
    is_note = opens_with(r":\s*$") & (is_set_apart | (kinds.is_filled.sum(axis=1) <= 2))
    is_note |= opens_with(_NOTE) & (is_alone | is_prose | is_set_apart)
    is_note |= is_alone & (is_prose | is_set_apart)
    could_be = is_alone | is_note | opens_with(_NOTE)
    in_last_run = np.logical_and.accumulate(could_be[::-1])[::-1]
    return int(np.logical_or.accumulate(in_last_run & is_note).sum())
