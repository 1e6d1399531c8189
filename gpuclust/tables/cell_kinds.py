"""What each cell holds, in the few rows that show a file's layout."""

from typing import NamedTuple, Self

import polars as pl

from gpuclust.tables import numbers
from gpuclust_backends.protocol import HostArray

#: These fill a record's cell far more often than they name a column.
_NO_ANSWER = r"(?i)^\s*(unknown|unk|pending|refused|tb[acd]|n[./]?[dr]\.?|bdl|not? \p{L}+)\s*$"


class CellKinds(NamedTuple):
    """Flags with the shape of the rows."""

    is_filled: HostArray
    is_number: HostArray
    is_text: HostArray  # neither a number nor a sign for a gap

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """Examine every cell."""
        cells = pl.concat(rows.get_columns(), rechunk=True)
        filled, number, missing = (
            flags.to_numpy().reshape(rows.width, -1).T
            for flags in (
                ~is_blank(cells),
                numbers.looks_numeric(cells),
                numbers.is_missing(cells) | cells.str.contains(_NO_ANSWER),
            )
        )
        return cls(filled, number, ~number & ~missing)


def is_blank(cells: pl.Series) -> pl.Series:
    """Which cells hold nothing but spaces."""
    return (cells.str.strip_chars() == "").fill_null(True)
