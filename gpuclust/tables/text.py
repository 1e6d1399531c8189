"""Delimited text: chardet finds the encoding, CleverCSV the separator, and Polars the cells."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import chardet
import clevercsv
import polars as pl

from gpuclust.tables.layout import SAMPLE_ROWS, Layout, find_layout
from gpuclust.tables.table import Reading, Table

#: What Excel saves. Among mostly digits, detectors cannot tell other code pages from these.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_NO_SEPARATOR = "\x1f"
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
    text = _without_comment_marks(text)
    separator = separator or _find_separator(text, reading.decimal)
    if separator == " ":
        text = _without_alignment(text)

    widths = [len(row) for row in _sample_rows(text, separator)]
    layout = find_layout(_grid(text, separator, max(widths, default=1)), reading.header)
    header, cells = _fit_to_header(layout, widths, separator)
    remarks = []
    if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        remarks.append(encoding)
    if separator not in (",", _NO_SEPARATOR):
        remarks.append(f"separated by {_SEPARATORS.get(separator, repr(separator))}")
    return Table("text", header, cells, remarks + layout.remarks, separator)


def _decode(content: bytes, given: str | None) -> tuple[str, str]:
    encoding = (
        given
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    )
    if encoding is None:
        raise ValueError("it is not text, Parquet, a workbook or a NumPy file")
    advice = "Name its encoding with --encoding"
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start:,} is not {encoding}. {advice}") from error
    except LookupError as error:
        raise ValueError(f"there is no encoding called {encoding!r}") from error
    if not given and "1252" in encoding and (garbled := re.search(r"[^\x00-\x7f\xa0]{4,}", text)):
        raise ValueError(f"as {encoding}, it has words like {garbled[0][:20]!r}. {advice}")
    return text, encoding


def _without_comment_marks(text: str) -> str:
    """Free the names in `# a b c`, which is how NumPy writes a header."""
    last_comment = re.match(r"(?:#.*\n)*#(?! of )[ \t]*(?=[^\W\d].*\n[^#])", text)
    if not last_comment or re.match(r"(?:.*\n){2}(?:.*\n)*?#\w", text[:_SNIFFED_CHARACTERS]):
        return text
    return text[: last_comment[0].rindex("#")] + text[last_comment.end() :]


def _without_alignment(text: str) -> str:
    if '"' in text:
        return re.sub(r"(?m)[ \t]+(?=\r?$)", "", text)
    lines = pl.Series(text.splitlines()).str.strip_chars().str.replace(r"^#.*", "")
    return str(lines.str.replace_all(r"[ \t]{2,}|\t", " ").str.join("\n").item())


def _rows(text: str, separator: str, strict: bool = False) -> "csv.Reader":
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


def _sample_rows(text: str, separator: str) -> list[list[str]]:
    return list(islice(_rows(_sample(text), separator), 2 * SAMPLE_ROWS))


def _find_separator(text: str, decimal: str | None) -> str:
    lines = [line for line in _sample(text).replace("\0", "").splitlines() if line.strip()]
    lines = lines[:SAMPLE_ROWS]
    excerpt = "\n".join(
        lines[: max(_SNIFFED_CHARACTERS * len(lines) // (sum(map(len, lines)) + 1), 4)]
    )
    dialect = clevercsv.Detector().detect(excerpt, delimiters=list(_SEPARATORS)) if lines else None
    separator = dialect.delimiter if dialect else ","
    if not separator:
        return _NO_SEPARATOR
    if separator == "," and _are_decimal_commas(lines, decimal):
        return _NO_SEPARATOR
    return str(separator)


def _are_decimal_commas(lines: list[str], decimal: str | None) -> bool:
    """Whether lines such as `6,15` are one number each, rather than two whole numbers."""
    body = [line.strip() for line in lines[1:]]
    if not all(re.fullmatch(r"-?[\d.]+(,\d+)?|\D*", line) for line in body):
        return False
    pairs = [line.split(",") for line in body if re.fullmatch(r"-?[\d.]+,\d+", line)]
    is_grouped = all(re.fullmatch(r"-?(\d+|[1-9]\d{0,2}(\.\d{3})+)", whole) for whole, _ in pairs)
    if not pairs or not is_grouped or re.search(r"[^\d\s,.-].*,|,.*[^\d\s,.-]|^0,1$", lines[0]):
        return False
    if decimal:
        return decimal == ","
    ends = {end for _, end in pairs}
    has_one_name = not re.fullmatch(r"[\d\s,.-]+", lines[0])
    if has_one_name or any(re.match(r"0\d", end) for end in ends) or "-0" in dict(pairs):
        return True
    # Decimals either keep one length or drop their last zeros, and one in ten starts with zero.
    lengths = {len(end) for end in ends}
    if (len(lengths) > 1 and any(end[-1] == "0" for end in ends)) or len(ends) >= 50:
        return False
    raise ValueError(
        f"lines like {','.join(pairs[0])!r} could be two columns, or one with decimal commas. "
        "Pass --separator , or --decimal ,"
    )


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
                f"{_SEPARATORS.get(separator, repr(separator))}: {shown[:80]!r}. "
                "Mend it, or pass another --separator"
            )
    return header and header[:width], cells[:, :width]


def _has_row_names(cells: pl.DataFrame) -> bool:
    """R writes row names with no place for them in the header."""
    names = cells.to_series()
    numbers = names.cast(pl.Float64, strict=False)
    are_names = not numbers.count() or (numbers.diff() > 0).all()
    return are_names and cells[:, -1].count() > 0 and names.n_unique() == len(names)
