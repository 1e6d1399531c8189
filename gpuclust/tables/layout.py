"""Finding the table in a grid of text: below titles, under its header, above footnotes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gpuclust.tables.cell_kinds import CellKinds, is_blank
from gpuclust.tables.header import find_start
from gpuclust.wording import counted
from gpuclust_backends.protocol import HostArray

#: The rows at either end of a file that show its layout.
SAMPLE_ROWS = 200
_NOTE = r"(?i)^\s*([#*(`©\x1a]|\+--|(sources?|notes?|generated|exported|printed|copyright)\b)"


class Layout(NamedTuple):
    """A table, and where it lay in the grid."""

    header: list[str] | None
    header_line: int | None
    cells: pl.DataFrame
    lines: HostArray  # the grid row of each row of cells
    remarks: list[str]


def find_layout(grid: pl.DataFrame, has_header: bool | None, n_title_lines: int = 0) -> Layout:
    """Split a grid of text cells. With `has_header` None, the cells show whether there is one."""
    blanks = _rows_where_all(grid, [None] * grid.width)
    lines = np.delete(np.arange(grid.height), blanks)
    n_titles = int(np.searchsorted(lines, n_title_lines))
    lines = lines[n_titles:]
    if not lines.size:
        raise ValueError("it has no rows")
    head = grid[lines[:SAMPLE_ROWS]]
    kinds = CellKinds.of(head)
    lower = slice(min(head.height // 2, 50) if head.height > 10 else head.height // 3, None)
    counts = kinds.is_number[lower].sum(axis=0)
    is_numeric = (counts > 0) & (counts >= kinds.is_text[lower].sum(axis=0))

    header_row, first_row = find_start(head, lines, kinds, is_numeric, has_header)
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


def _are_records(n_blank_rows: int, others: pl.DataFrame) -> bool:
    """Where every column has gaps, a row can have nothing else. Dropping it would shift labels."""
    return all(is_blank(cells).sum() >= n_blank_rows for cells in others)


def _rows_where_all(grid: pl.DataFrame, texts: list[str | None]) -> HostArray:
    """The rows that hold these texts, where None stands for a blank."""
    rows = np.arange(grid.height)
    for cells, text in zip(grid, texts, strict=True):
        if not rows.size:
            break
        left = cells if len(rows) == len(cells) else cells.gather(rows)
        rows = rows[(left.eq_missing(text) if text else is_blank(left)).to_numpy()]
    return rows


def _count_footnotes(grid: pl.DataFrame, lines: HostArray, is_numeric: HostArray) -> int:
    """The last rows that hold one piece of text. A record with only its name filled in is kept."""
    tail = lines[-SAMPLE_ROWS:]
    if len(tail) < 2 or not is_numeric.any():
        return 0
    rows = grid[tail]
    kinds = CellKinds.of(rows)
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
