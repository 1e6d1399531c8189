"""A folder of Parquet files as one table, in pieces that each fit in memory."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuclust.tables.table import Table
from gpuclust_backends.protocol import slices

_PIECE_ROWS, _PIECE_BYTES = 1 << 20, 1 << 25
#: A sample takes runs of this many rows, in which row numbers still look like row numbers.
_RUN = 20
_SUFFIXES = (".parquet", ".parq", ".pq")


class Piece(NamedTuple):
    """Consecutive rows of one file."""

    path: Path
    start: int
    n_rows: int

    def read(self, columns: Sequence[str] | None = None) -> Table:
        """The rows, with all their columns or some."""
        try:
            frame = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
            if columns is not None:
                # By place, as a name such as * would be taken for a pattern.
                frame = frame.select(
                    pl.nth(list(map(frame.collect_schema().names().index, columns)))
                )
            cells = frame.slice(self.start, self.n_rows).collect()
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"Cannot read {self.path}: {error}.") from error
        return as_table(cells)

    def sample(self, share: float, seed: int) -> pl.DataFrame:
        """At least this share of the rows, in order."""
        n_runs = math.ceil(self.n_rows / _RUN)
        runs = np.random.default_rng(seed).permutation(n_runs)[: math.ceil(share * n_runs)]
        rows = (np.sort(runs)[:, None] * _RUN + np.arange(_RUN)).ravel()
        return self.read().cells[rows[rows < self.n_rows]]


def as_table(cells: pl.DataFrame) -> Table:
    """Cells that came from Parquet."""
    return Table("parquet", cells.columns, cells, [])


def find_pieces(path: Path) -> list[Piece]:
    """Divide a Parquet file, or all those under a folder in the order of their names."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    root, columns = path.resolve(strict=True), None
    pieces: list[Piece] = []
    files = _files_under(root) if root.is_dir() else [root]
    if not files:
        raise ValueError(f"{path} holds no Parquet files.")
    for file in files:
        try:
            about = pq.read_metadata(file)
        except pa.ArrowException as error:
            raise ValueError(f"Cannot read {file}: it is not a Parquet file ({error}).") from error
        if not (n_rows := about.num_rows):
            continue
        names = set(about.schema.to_arrow_schema().names)
        if odd := sorted(names ^ (columns := columns or names)):
            raise ValueError(f"Only one of {pieces[0].path} and {file} has the column {odd[0]!r}.")
        stored = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        size = max(stored, 4 * n_rows * about.num_columns)
        count = math.ceil(max(n_rows / _PIECE_ROWS, size / _PIECE_BYTES))
        for rows in slices(n_rows, math.ceil(n_rows / count)):
            pieces.append(Piece(file, rows.start, rows.stop - rows.start))
    if not pieces:
        raise ValueError(f"{path} has no rows.")
    return pieces


def _files_under(folder: Path) -> list[Path]:
    """Writers keep their own bookkeeping under names that start with a dot or an underscore."""
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not any(part[0] in "._" for part in file.relative_to(folder).parts)
    )
