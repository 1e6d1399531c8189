"""What a file is read into, and the choices that steer the reading."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from gpuclust_backends.protocol import HostArray


class Reading(NamedTuple):
    """Overrides for what a file normally shows by itself."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    part: str | None = None  # a workbook's sheet, or an archive's array
    missing: tuple[str, ...] = ()  # more cells that mean a gap
    skip_unreadable: bool = False


class Notation(NamedTuple):
    """How a file wrote its numbers."""

    separator: str = ","
    decimal: str | None = None  # None if nothing showed it


class Table(NamedTuple):
    """Rows with their cells exactly as they came: text, or Parquet's own types."""

    format: str  # "text", "workbook", "parquet" or NumPy's "records"
    header: list[str] | None  # names may repeat or be empty
    cells: pl.DataFrame
    remarks: list[str]  # how the file was read, for the summary
    separator: str = ","
    stored_as_numbers: frozenset[int] = frozenset()  # columns whose dots are surely decimal points
    code_page: str | None = None  # what the cells are written back in, if not UTF-8
    index_names: tuple[str, ...] = ()  # the columns that a Parquet file declares to be an index

    @property
    def names(self) -> list[str]:
        """A distinct, non-empty name for every column."""
        names: dict[str, None] = {}
        for position, text in enumerate(self.header or [""] * self.cells.width):
            name = stem = " ".join(text.split()) or unnamed(position)
            copies = 1
            while name in names:
                copies += 1
                name = f"{stem}_{copies}"
            names[name] = None
        return list(names)


class Matrix(NamedTuple):
    """Rows of numbers with no names."""

    values: HostArray  # (n, d), possibly mapped from the file
    vectors: dict[str, HostArray]  # an archive's other arrays with one entry a row
    remarks: list[str]

    @property
    def names(self) -> list[str]:
        """What the columns are called in options and messages."""
        return [unnamed(position) for position in range(self.values.shape[1])]


Source = Table | Matrix


def parquet_table(cells: pl.DataFrame, index_names: Sequence[str] = ()) -> Table:
    """Cells that came from Parquet."""
    return Table("parquet", cells.columns, cells, [], index_names=tuple(index_names))


def pandas_index(metadata: str | bytes) -> tuple[str, ...]:
    """The columns that pandas' note in a Parquet file declares to be the index."""
    declared = json.loads(metadata).get("index_columns", ())
    return tuple(name for name in declared if isinstance(name, str))


def unnamed(position: int) -> str:
    """What a column with no name is called."""
    return f"column_{position + 1}"
