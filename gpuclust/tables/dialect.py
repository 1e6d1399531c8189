"""How delimited text is split into cells."""

import re

import clevercsv

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
#: Splits nothing, for a file of one column.
NO_SEPARATOR = "\x1f"
_SNIFFED_CHARACTERS = 6000
_GROUPING_COMMAS = r"-?\d{1,3}(,\d{3})*(\.\d+)?"
_DECIMAL_COMMA = r"-?(\d+|[1-9]\d{0,2}([. ]\d{3})+)(,\d+)?"


def find_separator(lines: list[str], decimal: str | None) -> str:
    """The separator of a file's first lines. CleverCSV decides, except about decimal commas."""
    first = next((at for at, line in enumerate(lines) if re.match(r"\s*-?\d", line)), 0)
    heading = lines[first - 1] if first and not lines[first - 1].startswith("#") else ""
    has_counted_names, names = lines[:1] == ["0,1"], _line_of_names(lines)
    lines = [line.replace("\0", "") for line in lines if line.strip()]
    # Titles and footnotes would mislead, so only the middle lines count.
    start = len(lines) // 3
    body = lines[start : len(lines) - start // 2]
    if not body:
        return ","
    if not has_counted_names and _is_one_column(heading.strip(), body, decimal):
        return NO_SEPARATOR
    has_listed_names = any(re.match(r'[^#]*,["\w]*[^\W\d]', line) for line in lines[: start + 1])
    if not has_listed_names and _has_spaced_decimal_commas(names, body, decimal):
        return " "
    # Lists such as `a;b;c` in a cell can look more regular than the table around them.
    if len(shared := [mark for mark in ",;\t|" if _splits_alike(mark, names, body)]) == 1:
        return shared[0]
    count = max(_SNIFFED_CHARACTERS * len(body) // sum(map(len, body)), 3)
    dialect = clevercsv.Detector().detect("\n".join(body[:count]), delimiters=list(SEPARATORS))
    return "," if dialect is None else dialect.delimiter or NO_SEPARATOR


def _line_of_names(lines: list[str]) -> str:
    """The first line with no number that stands right above one with a number, if any."""
    has_number = [bool(re.search(r"(?<![\w.])\d", line)) for line in lines]
    for at, line in enumerate(lines[:-1]):
        if has_number[at + 1] and not has_number[at] and line.strip()[:1] not in ("", "#"):
            return line
    return ""


def _splits_alike(separator: str, names: str, body: list[str]) -> bool:
    first, *counts = (re.sub('"[^"]*"', "", line).count(separator) for line in (names, *body))
    return first > 0 and counts.count(first) >= 0.9 * len(counts)


def _has_spaced_decimal_commas(names: str, body: list[str], decimal: str | None) -> bool:
    """Whether lines such as `oak 6,15` split at the space, rather than at the comma."""
    rows = [line.split() for line in body]
    marked = [[word for word in row if "," in word] for row in rows]
    numbers = [word for words in marked for word in words]
    is_plausible = all(re.fullmatch(_DECIMAL_COMMA, word) for word in numbers)
    has_others = any(re.search(r"[;|]|\S *\t", line) for line in body)
    if not numbers or not is_plausible or has_others or min(map(len, rows)) < 2:
        return False
    if _splits_alike(",", names, body):
        return False
    is_all_numbers = all(re.fullmatch(_DECIMAL_COMMA, word) for word in rows[0])
    is_inside = not any("," in row[0] + row[-1] for row in rows)
    if is_all_numbers or is_inside or max(map(len, marked)) > 1:
        return True
    if len(numbers) < len(rows) or len(names.split()) == len(rows[0]):
        return True
    return _are_decimals(numbers, decimal)


def _is_one_column(heading: str, body: list[str], decimal: str | None) -> bool:
    """Whether lines such as `6,15` are one number each, rather than two whole numbers."""
    numbers = [line.strip() for line in body if re.search(r"\d", line)]
    if "," in heading or not numbers:
        return False
    is_grouped = all(re.fullmatch(_GROUPING_COMMAS, line) for line in numbers)
    if is_grouped and (heading or not all("," in line for line in numbers)):
        return True
    if not all(re.fullmatch(_DECIMAL_COMMA, line) for line in numbers):
        return False
    marked = [line for line in numbers if "," in line]
    if not marked:
        return False
    if not decimal and (len(marked) < len(numbers) or heading):
        return True
    return _are_decimals(marked, decimal)


def _are_decimals(numbers: list[str], decimal: str | None) -> bool:
    """Whether the digits show texts such as `6,15` to be one number each."""
    if decimal:
        return decimal == ","
    ends = {number.partition(",")[2] for number in numbers}
    if any(re.search(r"^-0,|,0\d", number) for number in numbers):
        return True
    # Decimals either keep one length or drop their last zeros, and one in ten starts with zero.
    if (len(set(map(len, ends))) > 1 and any(end[-1] == "0" for end in ends)) or len(ends) >= 50:
        return False
    raise ValueError(
        f"text like {numbers[0]!r} could be two columns, or one with decimal commas. "
        "Pass --separator , or --decimal ,"
    )
