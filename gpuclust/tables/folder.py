"""A folder of Parquet files as one table, in pieces that each fit in memory."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuclust.tables.table import Table, pandas_index, parquet_table
from gpuclust_backends.protocol import slices

_PIECE_ROWS, _PIECE_BYTES = 1 << 20, 1 << 25
#: A sample takes runs of this many rows, in which row numbers still look like row numbers.
_RUN = 20
_SUFFIXES = (".parquet", ".parq", ".pq")
#: Hive gives its files no suffix, and some writers end with the codec. The content decides.
_VAGUE_SUFFIXES = ("", ".c000", ".gz", ".gzip", ".snappy", ".zst", ".zstd", ".lz4", ".brotli")
#: pandas stores an unnamed index only in the files where it is not a plain range.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class Piece(NamedTuple):
    """Consecutive rows of one file."""

    path: Path
    start: int
    n_rows: int
    index_names: tuple[str, ...]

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
        return parquet_table(cells, self.index_names)

    def sample(self, share: float, seed: int) -> pl.DataFrame:
        """At least this share of the rows, in order."""
        n_runs = math.ceil(self.n_rows / _RUN)
        runs = np.random.default_rng(seed).permutation(n_runs)[: math.ceil(share * n_runs)]
        rows = (np.sort(runs)[:, None] * _RUN + np.arange(_RUN)).ravel()
        return self.read().cells[rows[rows < self.n_rows]]


def find_pieces(path: Path) -> list[Piece]:
    """Divide a Parquet file, or all those under a folder in the order of their names."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    root, columns = path.resolve(strict=True), None
    pieces: list[Piece] = []
    files = list(_files_under(root)) if root.is_dir() else [root]
    if not files:
        raise ValueError(f"{path} holds no Parquet files.")
    for file in files:
        try:
            about = pq.read_metadata(file)
        except pa.ArrowException as error:
            raise ValueError(f"Cannot read {file}: it is not a Parquet file ({error}).") from error
        if not (n_rows := about.num_rows):
            continue
        names = {n for n in about.schema.to_arrow_schema().names if not _UNNAMED_INDEX.fullmatch(n)}
        indexes = pandas_index((about.metadata or {}).get(b"pandas", "{}"))
        if odd := sorted(names ^ (columns := columns or names)):
            raise ValueError(f"Only one of {pieces[0].path} and {file} has the column {odd[0]!r}.")
        stored = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        size = max(stored, 4 * n_rows * about.num_columns)
        count = math.ceil(max(n_rows / _PIECE_ROWS, size / _PIECE_BYTES))
        for rows in slices(n_rows, math.ceil(n_rows / count)):
            pieces.append(Piece(file, rows.start, rows.stop - rows.start, indexes))
    if not pieces:
        raise ValueError(f"{path} has no rows.")
    return pieces


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike a glob, this follows links and raises for a folder that cannot be read."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir(), key=_natural_order):
        # Writers keep their bookkeeping under such names, but _day=3 is a partition.
        if path.name[0] == "." or (path.name[0] == "_" and "=" not in path.name):
            continue
        if path.is_dir():
            yield from _files_under(path, (*above, real))
        elif _is_parquet(path):
            yield path


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Dask writes part.9 and then part.10."""
    words = re.split(r"([0-9]+)", path.name)
    return [int(word) if at % 2 else word for at, word in enumerate(words)], path.name


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in _VAGUE_SUFFIXES and path.is_file():
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    return path.suffix.lower() in _SUFFIXES
