"""NumPy's files. Neither kind is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import polars as pl

from gpuclust.tables.table import Matrix, Source, Table
from gpuclust.wording import listed
from gpuclust_backends.protocol import HostArray


def read_npy(path: Path) -> Source:
    """Map one array."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"it is not a .npy file of numbers ({error})") from error
    return _as_source(array, {}, [])


def read_npz(path: Path, wanted: str | None) -> Source:
    """Read the named array, or else the one that holds the rows."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: _member(archive, name) for name in archive.files}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"it is not a readable .npz file ({error})") from error
    if {"indptr", "format"} <= arrays.keys() or {"row", "col", "format"} <= arrays.keys():
        raise ValueError("it holds a sparse matrix. Save a dense one, such as its TruncatedSVD")
    name = _choose_array(arrays) if wanted is None else wanted
    if name not in arrays:
        raise ValueError(f"it has no array {name!r}. The arrays are: {listed(list(arrays))}")
    rows = arrays.pop(name)
    shapes = rows.shape[:1], (*rows.shape[:1], 1)
    vectors = {key: array.ravel() for key, array in arrays.items() if array.shape in shapes}
    return _as_source(rows, vectors, [f"array {name!r}"] if arrays else [])


def _member(archive: np.lib.npyio.NpzFile, name: str) -> HostArray:
    try:
        return np.asarray(archive[name])
    except ValueError:  # pickled, which matters only if this is the array to cluster
        return np.array(None)


def _choose_array(arrays: dict[str, HostArray]) -> str:
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and _is_numeric(array)]
    for names in (matrices, [name for name in matrices if name in ("X", "x")], list(arrays)):
        if len(names) == 1:
            return names[0]
    raise ValueError(f"it holds the arrays {listed(list(arrays))}. Choose one with --array")


def _is_numeric(array: HostArray) -> bool:
    return array.dtype.kind in "biuf"


def _as_source(array: HostArray, vectors: dict[str, HostArray], remarks: list[str]) -> Source:
    if array.dtype.names and array.ndim == 1 and array.size:
        cells = pl.DataFrame({name: np.array(array[name]) for name in array.dtype.names})
        return Table("records", cells.columns, cells, remarks)
    if array.ndim not in (1, 2) or not _is_numeric(array) or not array.size:
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not rows of numbers")
    return Matrix(array.reshape(len(array), -1), vectors, remarks)
