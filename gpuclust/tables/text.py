"""Delimited text: chardet finds the encoding, and Polars the cells."""

import csv
import io
import re
from collections import Counter
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import chardet
import polars as pl

from gpuclust.tables.dialect import NO_SEPARATOR, SEPARATORS, find_separator
from gpuclust.tables.layout import SAMPLE_ROWS, Layout, find_layout
from gpuclust.tables.table import Reading, Table

if TYPE_CHECKING:
    from _csv import Reader

#: What Excel saves. Among mostly digits, detectors cannot tell other code pages from these.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SAMPLE_CHARACTERS = 1 << 20
_SNIFFED_CHARACTERS = 8000


def read_text(content: bytes, reading: Reading) -> Table:
    """Read a table whose cells stay text."""
    text, encoding = _decode(content, reading.encoding)
    separator = reading.separator
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(\r\n?|\n)', text):
        separator, text = separator or declared[1], text[declared.end() :]
    if re.match(r'\s*(\[\s*[\[{]|\{\s*"|<[!?a-z][^,;\n]*>)', text):
        raise ValueError("it holds JSON or markup, not a table. Save it as CSV or Parquet")
    lines = [line for line in _sample(text).splitlines() if line[:2] != "# "][:SAMPLE_ROWS]
    separator = separator or find_separator(lines, reading.decimal)
    text = _without_comment_mark(text, lines, separator)
    if separator == " ":
        text = _without_alignment(text)

    rows = list(islice(_rows(_sample(text), separator), 2 * SAMPLE_ROWS))
    widths = [len(row) for row in rows]
    grid = _grid(text, separator, max(widths, default=1))
    layout = find_layout(grid, reading.header, _count_title_lines(rows, separator))
    if layout.header is None and reading.header is None and separator != " ":
        _refuse_short_header(rows[: layout.lines[0] + 1])
    header, cells = _fit_to_header(layout, widths, separator)
    remarks = []
    # A guessed code page may be the wrong one, but writing in it gives back the same bytes.
    is_guessed = not reading.encoding and not encoding.lower().startswith(("ascii", "utf"))
    if is_guessed:
        remarks.append(f"taken for {encoding}, which --encoding changes")
    elif encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        remarks.append(encoding)
    if separator not in (",", NO_SEPARATOR):
        remarks.append(f"separated by {SEPARATORS.get(separator, repr(separator))}")
    table = Table("text", header, cells, remarks + layout.remarks, separator)
    return table._replace(code_page=encoding) if is_guessed else table


def _decode(content: bytes, given: str | None) -> tuple[str, str]:
    detect = partial(chardet.detect, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    encoding = given or detect(content)["encoding"]
    advice = "If it is text, name its encoding with --encoding"
    if encoding is None:
        raise ValueError(f"it is not Unicode text, Parquet, a workbook or a NumPy file. {advice}")
    try:
        # Files that were joined end to end keep their byte order marks.
        return content.decode(encoding).removeprefix("\ufeff").replace("\n\ufeff", "\n"), encoding
    except (LookupError, UnicodeDecodeError) as error:
        raise ValueError(f"{error}. {advice}") from error


def _without_comment_mark(text: str, lines: list[str], separator: str) -> str:
    """Free the last comment at the top if it could be names, as in NumPy's `# a b c`."""
    found = re.match(r"(?:#.*\n)*(#(?! of )[ \t]*)([^\W\d].*\n)([^#].*)", _sample(text))
    are_cells = sum(line.startswith("#") for line in lines) * 2 > len(lines)  # such as colours
    if not found or are_cells:
        return text
    names, cells = (next(_rows(line.strip(), separator), []) for line in found.group(2, 3))
    return text[: found.start(1)] + text[found.end(1) :] if len(names) == len(cells) else text


def _usual_width(rows: list[list[str]]) -> int:
    widths = [len(row) for row in reversed(rows) if row and not row[0].startswith("# ")]
    return Counter(widths or [1]).most_common(1)[0][0]


def _count_title_lines(rows: list[list[str]], separator: str) -> int:
    """Lines at the top whose length shows them to be prose, though they have separators."""
    widths = [len(row) for row in rows]
    if not any(widths) or widths.count(0) * 2 >= len(widths) > 10:
        return 0
    usual = _usual_width(rows)
    has_number = (
        len(row) == usual and any(re.fullmatch(r" *-?[\d.,]+", cell) for cell in row)
        for row in rows
    )
    data = next((line for line, is_data in enumerate(has_number) if is_data), 0)

    def is_title(line: int) -> bool:
        if not widths[line] or widths[line] == usual:
            return bool(widths[line]) and rows[line][0].endswith(":") and not widths[line + 1]
        is_misfit = separator == " " and widths[line] != usual - 1
        return is_misfit or not widths[line + 1] or rows[line][0].startswith("# ")

    return max((line + 1 for line in range(data) if is_title(line)), default=0)


def _without_alignment(text: str) -> str:
    if '"' in text:
        return re.sub(r"(?m)[ \t]+(?=\r?$)|^# .*", "", text)
    lines = pl.Series(text.splitlines()).str.strip_chars().str.replace(r"^#(\s.*)?$", "")
    return str(lines.str.replace_all(r"[ \t]{2,}|\t", " ").str.join("\n").item())


def _rows(text: str, separator: str, strict: bool = False) -> "Reader":
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(text, newline="")
    is_padded = separator == " " or _has_padded_quotes(text, separator)
    return csv.reader(lines, delimiter=separator, skipinitialspace=is_padded, strict=strict)


def _has_padded_quotes(text: str, separator: str) -> bool:
    return f'{separator} "' in text[:_SAMPLE_CHARACTERS] and not re.search(
        rf'{re.escape(separator)}[^\s"]|{re.escape(separator)} ""\w', text[:_SNIFFED_CHARACTERS]
    )


def _sample(text: str) -> str:
    """The first whole lines."""
    end = text.find("\n", _SAMPLE_CHARACTERS)
    return text if end < 0 else text[:end]


def _grid(text: str, separator: str, width: int) -> pl.DataFrame:
    """Every line's cells, with short lines padded."""
    has_bare_returns = re.search(r"\r(?!\n|$)", _sample(text))
    has_padding = '"' in text if separator == " " else _has_padded_quotes(text, separator)
    if not has_bare_returns and not has_padding and separator.isascii():
        names = separator.join(map(str, range(max(width, 1))))
        try:
            content = f"{names}\n{text}".encode()
            return pl.read_csv(content, separator=separator, infer_schema=False)
        except pl.exceptions.ComputeError:
            pass  # Python's slower reader allows stray quotes and long lines, and counts lines
    reader = _rows(text, separator, strict=True)
    rows, line = [], 1
    try:
        for row in reader:
            rows.append(row)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"the quotes from line {line:,} on do not pair up") from error
    return pl.DataFrame(
        pl.Series(str(at), [row[at] or None if at < len(row) else None for row in rows], pl.String)
        for at in range(max(map(len, rows), default=1))
    )


def _refuse_short_header(rows: list[list[str]]) -> None:
    """Too few names would pass for a title, and unquoted decimal commas for more columns."""
    names, cells = [[], *rows][-2:]
    if 1 < len(names) < len(cells) and all(name[:1].isalpha() for name in names):
        raise ValueError(
            f"line {len(rows) - 1} has {len(names)} names, but the next has {len(cells)} cells. "
            "Quote any numbers that hold the separator, or pass --no-header if the line is a title"
        )


def _fit_to_header(
    layout: Layout, widths: list[int], separator: str
) -> tuple[list[str] | None, pl.DataFrame]:
    """Cut off the padding. Refuse rows whose cells cannot be matched to the columns."""
    header, cells = layout.header, layout.cells
    sampled = Counter(widths[line] for line in layout.lines[:SAMPLE_ROWS] if line < len(widths))
    width = sampled.most_common(1)[0][0] if sampled else cells.width
    if header is not None and layout.header_line is not None:
        n_names = widths[layout.header_line]
        if width == n_names + 1 and _has_row_names(cells[:, :width]):
            header = ["", *header]
        else:
            width = n_names
    elif separator != " ":
        width = max(count for count in sampled or [width] if sampled[count] > 1 or count == width)

    problems = [("more", (extra.str.strip_chars() != "").arg_true()) for extra in cells[:, width:]]
    if separator == " ":
        problems.append(("fewer", cells[:, width - 1].is_null().arg_true()))
    for kind, rows in problems:
        if len(rows):
            shown = separator.join(cell or "" for cell in cells.row(rows[0])).rstrip(separator)
            raise ValueError(
                f"data row {rows[0] + 1:,} has {kind} cells than the {width} columns, split at "
                f"{SEPARATORS.get(separator, repr(separator))}: {shown[:80]!r}. "
                "Mend it, or pass another --separator"
            )
    return header and header[:width], cells[:, :width]


def _has_row_names(cells: pl.DataFrame) -> bool:
    """R writes row names with no place for them in the header."""
    names = cells.to_series()
    numbers = names.cast(pl.Float64, strict=False)
    are_names = not numbers.count() or (numbers.diff() > 0).all()
    return are_names and cells[:, -1].count() > 0 and names.n_unique() == len(names)
