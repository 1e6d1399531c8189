"""Opening a file of any supported kind."""

import gzip
import zlib
from pathlib import Path

import polars as pl

from gpuclust.tables.arrays import read_npy, read_npz
from gpuclust.tables.table import Reading, Source, Table, pandas_index, parquet_table
from gpuclust.tables.text import read_text
from gpuclust.tables.workbook import read_workbook


def read_source(path: Path, reading: Reading) -> Source:
    """Read a table or a matrix. The content decides which, so a wrong suffix does no harm."""
    try:
        return _read(path, reading)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}.") from error


def _read(path: Path, reading: Reading) -> Source:
    with path.open("rb") as file:
        start = file.peek(256)[:256]
        if start.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
            return read_npy(path)
        if start.startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet":
            return _read_parquet(path)
        if start.startswith(b"PK\x03\x04") and (b".npy" in start or path.suffix == ".npz"):
            return read_npz(path, reading.part)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return read_workbook(path, reading)
        if reading.part is not None:
            raise ValueError("it is text, which has no sheets or arrays to choose from")
        content = file.read()
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"the gzip data is damaged ({error})") from error
    return read_text(content, reading)


def _read_parquet(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            cells = pl.read_parquet(file)
        with path.open("rb") as file:
            indexes = pandas_index(pl.read_parquet_metadata(file).get("pandas", "{}"))
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"it is not a readable Parquet file ({error})") from error
    if cells.is_empty():
        raise ValueError("it has no rows")
    return parquet_table(cells, indexes)
