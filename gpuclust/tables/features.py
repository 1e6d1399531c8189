"""The numbers that chosen columns supply, and an account of what was done to get them."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuclust.tables.columns import Column, Kind, with_nan_for_gaps
from gpuclust.tables.table import Matrix, unnamed
from gpuclust.wording import counted
from gpuclust_backends.protocol import HostArray

#: The usual codes for a gap, which count as such only far below a column's other values.
_GAP_CODE = re.compile(r"-99+(\.9+)?|-999\.25")


class Input(NamedTuple):
    """A column that supplies one feature or, if its cells are vectors, several."""

    name: str
    position: int
    width: int = 1
    unit: str = ""
    span: tuple[float, float] | None = None  # the least and the greatest value

    @property
    def feature_names(self) -> list[str]:
        """A name for each of its features."""
        if self.width == 1:
            return [self.name]
        return [f"{self.name}[{entry}]" for entry in range(self.width)]


@dataclass
class Features:
    """One row of numbers for every row of the file."""

    values: HostArray  # (n, d) with NaN for gaps; all NaN for a row of totals
    inputs: list[Input]
    decimal: str | None = None  # the mark that the file was seen to use
    is_embedding: bool = False
    totals: HostArray = field(default_factory=lambda: np.empty(0, int))
    left_out: dict[str, str] = field(default_factory=dict)  # name: reason
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """The name of each column of `values`."""
        return [name for source in self.inputs for name in source.feature_names]


def from_matrix(matrix: Matrix, positions: list[int], missing: tuple[str, ...]) -> Features:
    """Take columns of a matrix. A whole, finite matrix of floats is not copied."""
    values = matrix.values
    if positions != list(range(values.shape[1])):
        values = values[:, positions]
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)
    inputs = [Input(unnamed(position), position) for position in positions]
    return Features(with_nan_for_gaps(values, missing), inputs, is_embedding=True)


def from_columns(columns: list[Column], totals: HostArray, skip_unreadable: bool) -> Features:
    """Put columns side by side. Raises for one that cannot be read as numbers."""
    _refuse_reordered_header(columns)
    warnings = [text for c in columns if (text := _check(c, totals, skip_unreadable))]
    # Filling a transposed array and then turning it is several times quicker than column_stack.
    blocks = [column.values.reshape(len(column.cells), -1) for column in columns]
    values = blocks[0] if len(blocks) == 1 else np.concatenate([block.T for block in blocks]).T
    values = np.array(values, order="C", copy=True if totals.size else None)
    if totals.size:
        values[totals] = np.nan
    inputs = [Input(c.name, c.position, c.width, c.unit) for c in columns]
    marks = {column.mark for column in columns} - {None}
    decimal = marks.pop() if len(marks) == 1 else None
    return Features(values, inputs, decimal, totals=totals, warnings=warnings)


def replace_gap_codes(features: Features) -> None:
    """Turn codes such as -999 into gaps, and give each input the span of what is left."""
    if features.is_embedding:
        return
    starts = np.cumsum([0] + [source.width for source in features.inputs])
    lows, highs = np.fmin.reduce(features.values), np.fmax.reduce(features.values)
    for index, (source, start) in enumerate(zip(features.inputs, starts, strict=False)):
        low, high = float(lows[start]), float(highs[start])
        if source.width > 1 or np.isnan(low):
            continue
        while _is_gap_code(low, features.values[:, start], source.span):
            features.values = np.require(features.values, requirements="W")
            values = features.values[:, start]
            values[values == low] = np.nan
            features.warnings.append(f"Column {source.name!r} has {low:g}, which counts as a gap.")
            low = float(np.fmin.reduce(values))
        if source.span is None and _could_be_high_code(high, features.values[:, start]):
            features.warnings.append(
                f"Column {source.name!r} has {high:.0f}, far above its other values. "
                f"If that marks a gap, pass --missing {high:.0f}."
            )
        features.inputs[index] = source._replace(span=(low, high))


def _is_gap_code(least: float, values: HostArray, span: tuple[float, float] | None) -> bool:
    """Whether a column's least value is a code, judged by the usual span or the other values."""
    # Seven digits are what float32 keeps of -999.9.
    if not _GAP_CODE.fullmatch(f"{least:.7g}"):
        return False
    others = np.array(span) if span else values[values > least]
    return bool(others.size and (others.min() >= 0 or others.min() - least > np.ptp(others)))


def _could_be_high_code(greatest: float, values: HostArray) -> bool:
    """Surveys write 99 or 999 for no answer, but so do price lists for a price."""
    if not re.fullmatch(r"99+\.0", repr(greatest)):
        return False
    others = values[values < greatest]
    return bool(others.size and greatest - others.max() > 4 * np.ptp(others) > 0)


def _refuse_reordered_header(columns: list[Column]) -> None:
    """Files that were joined end to end may have had their columns in different orders."""
    names = {column.name for column in columns}
    misplaced = Counter(
        int(row)
        for column in columns
        if column.words.size
        for row in column.words[column.cells[column.words].is_in(list(names - {column.name}))]
    )
    if rows := [row for row, count in misplaced.items() if count > 1]:
        raise ValueError(
            f"Data row {min(rows) + 1:,} repeats the header in another order, so the cells below "
            "it are in the wrong columns. Join the tables by their column names."
        )


def _check(column: Column, totals: HostArray, skip_unreadable: bool) -> str | None:
    """Raise if the column cannot be used, or return a warning about the cells that became gaps."""
    name = f"Column {column.name!r}"
    if column.kind in (Kind.TEXT, Kind.NESTED, Kind.DATES):
        example = str(column.cells.drop_nulls()[0])[:40]
        raise ValueError(f"{name} holds {column.kind.value} such as {example!r}, not numbers.")
    if column.fault:
        raise ValueError(f"{name} {column.fault}, or --ignore the column.")
    unreadable = np.setdiff1d(column.unreadable, totals)
    if unreadable.size and not skip_unreadable:
        raise ValueError(
            f"{name} has {_cells_at(column, unreadable)}, where a number is needed. "
            "Mend it, --ignore the column, or pass --skip-unreadable to take such cells for gaps."
        )
    if (skipped := np.union1d(unreadable, np.setdiff1d(column.words, totals))).size:
        return f"{name} has {_cells_at(column, skipped)}. Such cells count as gaps."
    return None


def _cells_at(column: Column, rows: HostArray) -> str:
    more = f" (and {counted(len(rows) - 1, 'more such cell')})" if len(rows) > 1 else ""
    return f"{column.cells[int(rows[0])][:40]!r} in data row {rows[0] + 1:,}{more}"
