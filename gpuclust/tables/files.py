"""Reading tables and matrices, and writing labels."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuclust_backends.protocol import HostArray

#: Cells that stand for no value, in lower case.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "?")
_SNIFFED_ROWS = 1000


class Table(NamedTuple):
    """A table's cells as text, exactly as they came."""

    names: list[str]  # may repeat or be empty
    cells: pl.DataFrame


def read_matrix(path: Path) -> HostArray:
    """Map a .npy file of rows by features. A vector is one feature."""
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers: {error}") from error
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "biuf" or not matrix.size:
        raise ValueError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}, not rows of numbers."
        )
    return matrix.reshape(len(matrix), -1)


def read_csv(path: Path, has_header: bool | None) -> Table:
    """Read comma-separated UTF-8 text. With `has_header` None, tell from the first line."""
    try:
        cells = pl.read_csv(path.read_bytes(), has_header=False, infer_schema=False)
    except pl.exceptions.PolarsError as error:
        raise ValueError(
            f"{path} is not comma-separated UTF-8 text with the same columns on every line "
            f"and no title above them: {str(error).splitlines()[0]}."
        ) from error
    cells = cells.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    if cells.is_empty():
        raise ValueError(f"{path} has no rows.")
    first = [cell or "" for cell in cells.row(0)]
    last = "".join(cell or "" for cell in cells.row(-1))
    for separator, name in ((";", "semicolons"), ("\t", "tabs"), ("|", "bars"), ("\r", "bare CRs")):
        if min("".join(first).count(separator), last.count(separator)) >= max(len(first) - 2, 1):
            raise ValueError(f"{path} is separated by {name}. Save it as an ordinary CSV file.")
    if cells.width == 1 and last.split()[1:]:
        raise ValueError(f"{path} is separated by spaces. Save it as an ordinary CSV file.")
    if not (_is_header(first, cells[1:_SNIFFED_ROWS]) if has_header is None else has_header):
        return Table([f"column_{number + 1}" for number in range(cells.width)], cells)
    if cells.height == 1:
        raise ValueError(f"{path} has a header but no rows.")
    return Table(first, cells[1:])


def as_numbers(cells: pl.Series) -> pl.Series:
    """Each cell's value, or null if it is not a number."""
    numbers = cells.cast(pl.Float64, strict=False)
    return (
        cells.str.strip_chars().cast(pl.Float64, strict=False) if numbers.has_nulls() else numbers
    )


def _is_header(first: list[str], below: pl.DataFrame) -> bool:
    """A header has text above numbers. Raises if its numbers could be names, such as years."""
    tops, columns = [], []
    for cell, top, cells in zip(first, as_numbers(pl.Series(first)), below, strict=True):
        numbers = as_numbers(cells).drop_nulls()
        numbers = numbers.filter(numbers.is_finite())
        if top is None and cell.strip().lower() not in MISSING and len(numbers):
            return True
        if top is not None and len(numbers):
            tops.append(top)
            columns.append(numbers.to_numpy())
    if not tops:
        return as_numbers(pl.Series(first)).is_null().all()
    is_odd = [
        (column != column.round()).mean() > 0.95 or abs(top - column.mean()) > 2 * np.ptp(column)
        for top, column in zip(tops, columns, strict=True)
    ]
    if all(top % 1 == 0 for top in tops) and (np.diff(tops) > 0).all() and all(is_odd):
        if len(tops) > 1 and tops == list(range(len(tops))):
            return True  # as pandas numbers its columns
        raise ValueError("The first line could be names or data. Pass --header or --no-header.")
    return False


def write_labels(path: Path, table: Table | None, labels: HostArray) -> str:
    """Write the table with one more column, whose name is returned. The write is atomic."""
    names, cells = table or ([], pl.DataFrame())
    name = "cluster"
    while name in names:
        name += "_new"
    header = pl.DataFrame([[text or None for text in (*names, name)]], orient="row")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            for part in (header, pl.DataFrame([*cells, pl.Series("cluster", labels)])):
                part.write_csv(file, include_header=False)
        draft.replace(path)
    return name
