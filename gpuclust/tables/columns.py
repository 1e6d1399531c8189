"""What each column of a table holds, and its values if they are numbers."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np
import polars as pl

from gpuclust.tables import numbers
from gpuclust.tables.table import Notation, Reading, Table
from gpuclust.wording import listed
from gpuclust_backends.protocol import HostArray

_SAMPLE_CELLS = 500
_DATE = r"^\s*(\d{1,4}[-/.](\d\d?|\p{L}{3})[-/.]\d{1,4}|\d{4}-\d\d\s*$|\d\d?:\d\d)"
#: 192.168.100.101 would pass for a number with grouped digits.
_IP_ADDRESS = r"^\s*({0}\.){{3}}{0}\s*$".format(r"(25[0-5]|2[0-4]\d|1?\d?\d)")
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_VECTOR = r"^\s*\[[\s,0-9.eE+-]*[0-9][\s.,]*\]\s*$"


class Kind(Enum):
    """What a column holds. The values are the summary's words."""

    NUMBERS = "numbers"
    VECTORS = "vectors"
    FLAGS = "yes or no"
    DATES = "dates"
    TEXT = "text"
    NESTED = "records or lists"
    EMPTY = "empty"


@dataclass
class Column:
    """One column, read as well as it can be. Its faults matter only if it is used."""

    name: str
    position: int
    cells: pl.Series
    kind: Kind
    values: HostArray = field(default_factory=lambda: np.empty(0))  # (n,) or (n, w); NaN for gaps
    unit: str = ""
    mark: str | None = None  # the decimal mark, if the file or the user settled it
    words: HostArray = field(default_factory=lambda: np.empty(0, int))  # rows such as `unknown`
    unreadable: HostArray = field(default_factory=lambda: np.empty(0, int))  # such as `<0.5`
    fault: str | None = None

    @property
    def width(self) -> int:
        """The features that it supplies."""
        return int(self.values.shape[1]) if self.kind is Kind.VECTORS else 1


def read_columns(table: Table, reading: Reading, fitted: Notation | None = None) -> list[Column]:
    """Read every column. `fitted` is the notation of an earlier, similar file."""
    columns = [
        _classify(name, position, cells, reading.missing)
        for position, (name, cells) in enumerate(zip(table.names, table.cells, strict=True))
    ]
    written = [c for c in columns if c.kind is Kind.NUMBERS and c.cells.dtype == pl.String]
    samples = [_marked(column.cells) for column in written]
    for column, marked in zip(written, samples, strict=True):
        is_stored = column.position in table.stored_as_numbers
        column.mark = "." if is_stored else reading.decimal or numbers.shown_mark(marked)
    marks = {c.mark for c in written if c.mark and c.position not in table.stored_as_numbers}
    table_mark = marks.pop() if len(marks) == 1 else None
    for column, marked in zip(written, samples, strict=True):
        mark = column.mark or _settle_mark(
            column, marked, Notation(table.separator, table_mark), fitted
        )
        _parse(column, mark)
    for column in columns:
        column.values = with_nan_for_gaps(column.values, reading.missing)
    return columns


def with_nan_for_gaps(values: HostArray, missing: tuple[str, ...]) -> HostArray:
    """Turn infinities, and any numbers that the user calls missing, into NaN."""
    is_gap = np.isinf(values)
    for code in pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls():
        is_gap |= values == code
    return np.where(is_gap, np.nan, values) if is_gap.any() else values


def _classify(name: str, position: int, cells: pl.Series, missing: tuple[str, ...]) -> Column:
    dtype = cells.dtype
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.Null):
        cells = cells.cast(pl.String)
    if cells.dtype == pl.String:
        if missing:
            cells = cells.set(cells.str.strip_chars().is_in(missing).fill_null(False), None)
        return _classify_text(Column(name, position, cells, Kind.TEXT))
    column = Column(name, position, cells, Kind.DATES if dtype.is_temporal() else Kind.TEXT)
    if dtype.is_nested():
        column.kind = Kind.NESTED
    if not cells.count():
        column.kind, column.values = Kind.EMPTY, np.full(len(cells), np.nan)
    elif isinstance(dtype, pl.Duration):
        column.kind, column.values = Kind.NUMBERS, cells.dt.total_microseconds().to_numpy() / 1e6
    elif dtype.is_numeric() or dtype == pl.Boolean:
        column.kind = Kind.FLAGS if dtype == pl.Boolean else Kind.NUMBERS
        column.values = _floats(cells)
    elif isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
        _stack(column, cells.arr.to_list() if isinstance(dtype, pl.Array) else cells)
    return column


def _floats(cells: pl.Series) -> HostArray:
    return (cells if cells.dtype == pl.Float32 else cells.cast(pl.Float64)).to_numpy()


def _classify_text(column: Column) -> Column:
    cells = column.cells
    sample = _filled(_sample(cells))
    if len(sample) * 5 < _SAMPLE_CELLS < len(cells):
        sample = _sample(_filled(cells))
    half = len(sample) / 2
    if sample.is_empty():
        column.kind, column.values = Kind.EMPTY, np.full(len(cells), np.nan)
    elif sample.cast(pl.Float64, strict=False).count() >= half:
        column.kind = Kind.NUMBERS
    elif sample.str.contains(_IP_ADDRESS).sum() > half:
        column.kind = Kind.TEXT
    elif sample.str.contains(_DATE).sum() > half:
        column.kind = Kind.DATES
    elif numbers.looks_numeric(sample, any_unit=True).sum() >= half:
        column.kind = Kind.NUMBERS
    elif _flags(sample).count() == len(sample):
        column.kind, column.values = Kind.FLAGS, _flags(cells).to_numpy()
    elif sample.str.contains(_VECTOR).all():
        entries = cells.str.extract_all(r"[^\s,\[\]]+")
        _stack(column, entries.cast(pl.List(pl.Float64), strict=False))
        if sample.str.contains("...", literal=True).any():
            column.fault = "has lists that were cut short with '...'. Save the table as Parquet"
    return column


def _sample(cells: pl.Series) -> pl.Series:
    # An even stride could fall in step with a pattern in the rows.
    return cells if len(cells) <= _SAMPLE_CELLS else cells.sample(_SAMPLE_CELLS, seed=0)


def _filled(cells: pl.Series) -> pl.Series:
    return cells.filter(~numbers.is_missing(cells))


def _flags(cells: pl.Series) -> pl.Series:
    words = cells.str.strip_chars().str.to_lowercase()
    return words.replace_strict(_FLAGS, default=None, return_dtype=pl.Float64)


def _stack(column: Column, lists: pl.Series) -> None:
    lengths = lists.list.len().fill_null(0).to_numpy()
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    is_whole = lengths == width
    if not width or is_whole.sum() < 0.9 * np.count_nonzero(lengths):
        return  # such as lists of tags
    column.kind = Kind.VECTORS
    if (odd := np.flatnonzero(~is_whole & (lengths > 0))).size:
        column.fault = (
            f"has {lengths[odd[0]]} numbers in data row {odd[0] + 1:,}, and {width} in most rows"
        )
    whole = _floats(lists.filter(is_whole).explode()).reshape(-1, width)
    if is_whole.all():
        column.values = whole
    else:
        column.values = np.full((len(lists), width), np.nan, whole.dtype)
        column.values[is_whole] = whole


def _marked(cells: pl.Series) -> pl.Series:
    """A sample of the numbers that have a dot or a comma, however rare they are."""
    for pool in (_sample(cells), cells):
        marked = pool.filter(pool.str.contains_any([".", ","]))
        if len(marked) * 2 >= _SAMPLE_CELLS:
            break
    marked = _sample(marked)
    return marked.filter(numbers.looks_numeric(marked, any_unit=True))


def _settle_mark(
    column: Column, marked: pl.Series, shown: Notation, fitted: Notation | None
) -> str:
    """The decimal mark of a column whose only marks are as in 1.205, which reads either way."""
    if marked.is_empty():
        return "."
    (separator, table_mark), expected = shown, fitted.decimal if fitted else None
    if expected and fitted == (separator, table_mark or expected):
        return expected
    seen = "." if "." in numbers.digits_of(marked.head(1))[0] else ","
    other = "," if seen == "." else "."
    bare = column.cells.filter(~column.cells.str.contains(seen, literal=True))
    wholes = numbers.digits_of(_sample(bare)).cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    wholes = wholes[wholes > 0]
    if table_mark == other:
        return other
    if wholes.size and wholes.max() >= 1000:
        return seen  # these would have been grouped too
    # Whole numbers such as 950 beside 1.205 suggest that the mark only groups digits.
    if table_mark == seen and not (wholes.size and np.median(wholes) >= 100):
        return seen
    is_usual = (separator == ",") if seen == "," else (separator != ";" and (wholes < 100).all())
    if not table_mark and is_usual and expected != ",":
        return "."
    if not table_mark and not is_usual and expected:
        return expected
    column.fault = (
        f"has numbers like {marked[0].strip()!r}, where {seen!r} could mark decimals or thousands. "
        f"Pass --decimal {seen} or --decimal {other}"
    )
    return seen


def _parse(column: Column, mark: str) -> None:
    values, units = numbers.parse(column.cells, mark)
    column.values = values.to_numpy()
    if values.null_count() > column.cells.null_count():
        rows = (values.is_null() & column.cells.is_not_null()).arg_true()
        rows = rows.filter(~numbers.is_missing(column.cells.gather(rows)))
        has_digits = column.cells.gather(rows).str.contains(r"\d")
        column.unreadable = rows.filter(has_digits).to_numpy()
        column.words = rows.filter(~has_digits).to_numpy()
    if len(units) > 1 and len(column.unreadable) > values.count():
        usual = pl.Series(units[:2])
        if (numbers.is_unit(usual) | usual.str.contains(r"\p{Sc}|^B$")).all():
            column.fault = f"mixes the units {listed(units, 3)}. Convert them to one"
        else:
            column.kind = Kind.TEXT  # such as seats: 12A, 3F
    elif len(units) == 1:
        _check_unit(column, units[0])


def _check_unit(column: Column, unit: str) -> None:
    """A unit that few cells have may be a typing error, a multiplier or another scale."""
    has_unit = (
        column.cells.str.contains(r"[\p{L}\p{Sc}%‰°℃℉\x{ff05}--eE]").fill_null(False).to_numpy()
    )
    is_known = ~np.isnan(column.values)
    is_bare = is_known & ~has_unit & (column.values != 0)
    is_currency = pl.Series([unit]).str.contains(r"\p{Sc}$")[0]
    if is_currency or not is_bare.any():
        column.unit = unit
        return
    odd = min(is_bare, is_known & has_unit, key=np.count_nonzero)
    column.unit = unit if odd is is_bare else ""
    column.values = np.where(odd, np.nan, column.values)
    column.unreadable = np.union1d(column.unreadable, np.flatnonzero(odd))
