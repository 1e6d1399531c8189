"""Spreadsheets, read by calamine."""

import datetime
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gpuclust.tables import numbers
from gpuclust.tables.layout import SAMPLE_ROWS, find_layout
from gpuclust.tables.table import Reading, Table
from gpuclust.wording import listed

#: A sheet with fewer rows of numbers than this, beside a much longer one, holds notes.
_FEWEST_ROWS = 10

Rows = Sequence[Sequence[object]]


def read_workbook(path: Path, reading: Reading) -> Table:
    """Read the named sheet, or else the only one that holds a table of numbers."""
    try:
        with path.open("rb") as file:
            sheets = _sheets(CalamineWorkbook.from_filelike(file), reading.part)
    except CalamineError as error:
        raise ValueError(
            f"it is not a readable workbook ({error}). If it is an archive, unpack it"
        ) from error
    grids = {name: _as_text(rows) for name, rows in sheets.items() if rows}
    if not grids:
        raise ValueError("it has no rows")
    name = _choose_sheet(grids)
    layout = find_layout(grids[name], reading.header)
    rows = [sheets[name][line] for line in layout.lines]
    stored_as_numbers = frozenset(
        position
        for position in range(layout.cells.width)
        if any(isinstance(row[position], float) and row[position] % 1 for row in rows)
    )
    remarks = [f"sheet {name!r} of {len(sheets)}"] if len(sheets) > 1 else []
    return Table(
        "workbook", layout.header, layout.cells, remarks + layout.remarks, "", stored_as_numbers
    )


def _sheets(book: CalamineWorkbook, wanted: str | None) -> dict[str, Rows]:
    if wanted is not None and wanted not in book.sheet_names:
        raise ValueError(f"it has no sheet {wanted!r}. The sheets are: {listed(book.sheet_names)}")
    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    names = visible if wanted is None else [wanted]
    return {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in names
    }


def _as_text(rows: Rows) -> pl.DataFrame:
    return pl.DataFrame(
        pl.Series(str(position), [_text(cell) for cell in cells], pl.String)
        for position, cells in enumerate(zip(*rows, strict=True))
    )


def _text(cell: object) -> str | None:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell) or None


def _choose_sheet(grids: dict[str, pl.DataFrame]) -> str:
    sizes = {name: _rows_of_numbers(grid) for name, grid in grids.items()}
    longest = max(sizes, key=sizes.__getitem__)
    enough = max(min(_FEWEST_ROWS, sizes[longest] / 3), 1)
    if len(tables := [repr(name) for name, size in sizes.items() if size >= enough]) > 1:
        raise ValueError(f"several sheets hold tables: {listed(tables)}. Choose one with --sheet")
    return longest


def _rows_of_numbers(grid: pl.DataFrame) -> int:
    flags = pl.DataFrame(numbers.looks_numeric(cells) for cells in grid.head(SAMPLE_ROWS))
    return int(flags.select(pl.any_horizontal(pl.all()).sum()).item())
