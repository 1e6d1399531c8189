"""Known classes, to score a clustering against."""

import numpy as np
import polars as pl

from gpuclust.tables import numbers
from gpuclust.tables.names import find_column
from gpuclust.tables.table import Matrix, Source
from gpuclust_backends.protocol import HostArray


def read_truth(source: Source, name: str) -> tuple[HostArray, list[str]]:
    """A class number for each row, or -1 if it has none, and the columns that give it away."""
    if isinstance(source, Matrix) and name in source.vectors:
        cells, taken = pl.Series(source.vectors[name]), []
    elif isinstance(source, Matrix):
        position = find_column([*source.vectors, *source.names], name) - len(source.vectors)
        if position < 0:
            return read_truth(source, list(source.vectors)[position])
        cells, taken = pl.Series(np.array(source.values[:, position])), [name]
    else:
        cells, taken = source.cells.to_series(find_column(source.names, name)), [name]
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise ValueError(f"Column {name!r} holds lists, records or bytes, not classes.")
    # pandas writes class 2 as 2.0 in a file that has gaps, and files get joined.
    text = cells.cast(pl.String).str.strip_chars().str.replace(r"^(-?\d+)\.0$", "$1")
    # `None` is a common class, as in a column of treatments.
    is_known = ~numbers.is_missing(text) | (text.str.to_lowercase() == "none").fill_null(False)
    if not is_known.any():
        raise ValueError(f"Column {name!r} has no classes to score against.")
    classes = text.rank("dense").cast(pl.Int64).set(~is_known, -1)
    return classes.to_numpy(), taken
