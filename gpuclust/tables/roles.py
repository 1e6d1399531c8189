"""Numeric columns that are not measurements: ids, codes, dates, labels and constants."""

import re

import numpy as np
import polars as pl

from gpuclust.tables.columns import Column
from gpuclust_backends.protocol import HostArray

# Names are matched as lower-case words with single spaces between them.
_ID = re.compile(r"(.* )?(id|uuid|guid)|id .*")
_WHOLE_ID = re.compile(
    r"(?!.*\bof ).+ (number|no|nr|nbr)|(?!.*\bof )(.* )?(code|key|#)|index|idx|pk"
    r"|row(name| names?)?|unnamed 0( \d+)?|(index )?level \d"
    r"|(row|record|sample|serial|order|invoice|account) ?num"
    r"|customer|client|patient|subject|participant|respondent|employee|account|invoice"
)
#: As in `custid`.
_JOINED_ID = re.compile(
    r"(.* )?(cust|customer|user|client|order|product|item|store|emp|employee|patient|subj|subject"
    r"|session|device|account|sample|record|row|case|member|student|[up])id"
)
#: Names that measurements have too, so the values must all differ.
_ID_IF_DISTINCT = re.compile(r".*(no|nr|num|nummer|number|(?<!pa)(?<!b)id)|user")
#: What R, Spark and others call an index that had no name.
_RENAMED_INDEX = re.compile(r"X|V1|\.\.\.1|_c0|Column1")
#: Names that outweigh a pattern in the values.
_QUANTITY = re.compile(
    r"\b(age|amount|assets|balance|budget|bytes|cap|cost|count|duration|gdp|hz|income|population"
    r"|price|profit|reads|revenue|salary|sales|spend|total|turnover|volume)\b"
)
_CODE = re.compile(
    r"(.* )?(zip|zipcode|postcode|postal|plz|(tele)?phone|tel|fax|ssn|isbn|ean|upc|sku|fips)"
    r"( ?\d)?|mobile"
)
_CLASS = re.compile(
    r"(true |class |cluster |kmeans )?labels?|class|target|species|category|(kmeans )?clusters?"
)
_TIME = re.compile(r"\b(date\w*|datum|day|time\w*|ts|epoch|created|updated|modified|dob)\b| at$")
_EARLIER_LABELS = re.compile(r"cluster(_new)*")
_EARLIER_CONFIDENCE = re.compile(r"confidence(_new)*")
_WITH_MULTIPLIER = r"^[\s\p{Sc}]*[\d.,]+[KMB]\s*$"
#: 1985 to 2065, in seconds since 1970 and in a spreadsheet's days.
_EPOCH_SECONDS = (5e8, 3e9)
_SERIAL_DAYS = (10_000, 60_000)
#: A pattern in fewer values than this may be chance.
_TELLING = 10
_SAMPLE = 1000


def why_no_measurement(
    column: Column, known: HostArray, names: list[str], is_index: bool
) -> str | None:
    """The reason to leave a column out, if any. `known` holds its values, without the gaps."""
    words = _words(column.name)
    is_whole = _are_whole(known[:_SAMPLE]) and _are_whole(known)
    if _EARLIER_LABELS.fullmatch(column.name) or (
        _EARLIER_CONFIDENCE.fullmatch(column.name)
        and _EARLIER_LABELS.fullmatch(names[column.position - 1])
    ):
        return "an earlier result"
    if _ID.fullmatch(words) and (is_whole or words == "id"):
        return "an id"
    if is_index or (
        column.position == 0
        and _RENAMED_INDEX.fullmatch(column.name)
        and "Y" not in names
        and is_whole
        and len(known) >= 2 * _TELLING
        and (np.diff(known) > 0).all()
    ):
        return "an index"
    if re.search(r"\bversion$", words):
        return "codes"
    if _is_date(words, known, is_whole):
        return "dates"
    if is_whole and (reason := _why_whole_numbers_are_not(column, words, known)):
        return reason
    is_constant = len(known) > 1 and known.min() == known.max() and not column.unreadable.size
    return "constant" if is_constant else None


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-zA-Z])", " ", name).lower()
    return " ".join(re.findall(r"[^\W_]+|#", spaced))


def _are_whole(values: HostArray) -> bool:
    return bool((values == np.rint(values)).all())


def _why_whole_numbers_are_not(column: Column, words: str, known: HostArray) -> str | None:
    sample = known[:_SAMPLE]
    distinct_share = len(np.unique(sample)) / len(sample)
    if _WHOLE_ID.fullmatch(words) or _JOINED_ID.fullmatch(words):
        return "an id"
    if _ID_IF_DISTINCT.fullmatch(words) and distinct_share == 1 and len(known) >= 2 * _TELLING:
        return "an id"
    # Spending on phones goes by the same names as their numbers.
    if _CODE.fullmatch(words) and (known.max() > 1e6 or not re.search("phone|mobile", words)):
        return "codes"
    if _CLASS.fullmatch(words) and distinct_share <= 0.5:
        return "class labels"
    if not _QUANTITY.search(words):
        if _are_row_numbers(known, distinct_share) and not _is_grid_axis(words, known):
            return "row numbers"
        if len(known) >= _TELLING and distinct_share > 0.9 and _have_one_long_length(known):
            return "long codes"
    if column.cells.dtype == pl.String:
        odd = column.cells.gather(column.unreadable).str
        mixed = odd.contains(r"^\s*\p{Lu}|\d\p{Lu}+\s*$") & ~odd.contains(_WITH_MULTIPLIER)
        if mixed.sum() > max(len(known) / 100, 2):
            return f"codes such as {column.cells[int(column.unreadable[mixed.arg_max()])][:20]!r}"
        cells = column.cells.head(_SAMPLE).str
        is_padded = cells.contains(r"""^[\s'="]*0\d{2,}[\s"]*$""").any()
        if is_padded or cells.contains(r"^\s*\+[\d ]{9,}$").any():
            return "codes"
    return None


def _are_row_numbers(known: HostArray, distinct_share: float) -> bool:
    """Counting up or down, perhaps with rows removed, restarts or a shuffle."""
    steps = np.diff(known)
    if len(known) < _TELLING:
        return len(known) > 2 and known[0] in (0, 1) and bool((steps == 1).all())
    if max((steps == 1).mean(), (steps == -1).mean()) >= (0.5 if (steps > 0).all() else 0.9):
        return True
    is_full_range = distinct_share == 1 and np.ptp(known) + 1 == len(known)
    return bool(is_full_range and len(np.unique(known)) == len(known))


def _is_grid_axis(words: str, known: HostArray) -> bool:
    """Coordinates and hours count up too, but they restart often and regularly."""
    restarts = np.flatnonzero(np.diff(known) < 0)
    is_regular = len(set(np.diff(restarts))) == 1 and restarts[1] - restarts[0] > 1
    return len(restarts) > 2 and bool(is_regular or words in ("x", "y", "z"))


def _have_one_long_length(known: HostArray) -> bool:
    """Account and phone numbers do; amounts that large differ in length."""
    low, high = known.min(), known.max()
    return bool(low >= 1e8 and len(f"{low:.0f}") == len(f"{high:.0f}"))


def _is_date(words: str, known: HostArray, is_whole: bool) -> bool:
    low, high = known.min(), known.max()

    def lies_in(start: float, stop: float) -> bool:
        return bool(start <= low and high <= stop)

    if is_whole and words in ("year", "yr", "jahr") and lies_in(1000, 2200):
        return True
    if _TIME.search(words):
        start, stop = _EPOCH_SECONDS
        if any(lies_in(start * 1000.0**power, stop * 1000.0**power) for power in range(4)):
            return True
        if re.search(r"date|datum|^day$|stamp|created|dob| at$", words) and lies_in(*_SERIAL_DAYS):
            return True
    elif _QUANTITY.search(words):
        return False
    if not is_whole:
        return False
    if lies_in(1900_01_01, 2100_12_31):
        return _are_within(known // 100 % 100, 12) and _are_within(known % 100, 31)
    return lies_in(1900_01, 2100_12) and _are_within(known % 100, 12)


def _are_within(values: HostArray, most: int) -> bool:
    return bool(values.min() >= 1 and values.max() <= most)
