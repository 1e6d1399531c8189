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
    has_counted_names = lines[:1] == ["0,1"]
    lines = [line.replace("\0", "") for line in lines if line.strip()]
    # Titles and footnotes would mislead, so only the middle lines count.
    start = len(lines) // 3
    body = lines[start : len(lines) - start // 2]
    if not body:
        return ","
    if not has_counted_names and _is_one_column(heading.strip(), body, decimal):
        return NO_SEPARATOR
    if all(map(_has_spaced_decimal_commas, body)):
        return " "
    count = max(_SNIFFED_CHARACTERS * len(body) // sum(map(len, body)), 3)
    dialect = clevercsv.Detector().detect("\n".join(body[:count]), delimiters=list(SEPARATORS))
    return "," if dialect is None else dialect.delimiter or NO_SEPARATOR


def _has_spaced_decimal_commas(line: str) -> bool:
    words = [word for word in line.split(" ") if "," in word]
    return len(words) > 1 and all(re.fullmatch(_DECIMAL_COMMA, word) for word in words)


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
    pairs = [line.split(",") for line in numbers if "," in line]
    if not pairs:
        return False
    if decimal:
        return decimal == ","
    ends = {end for _, end in pairs}
    if any(re.match(r"0\d", end) for end in ends) or "-0" in dict(pairs):
        return True
    if len(pairs) < len(numbers) or heading:
        return True
    # Decimals either keep one length or drop their last zeros, and one in ten starts with zero.
    if (len(set(map(len, ends))) > 1 and any(end[-1] == "0" for end in ends)) or len(ends) >= 50:
        return False
    raise ValueError(
        f"lines like {','.join(pairs[0])!r} could be two columns, or one with decimal commas. "
        "Pass --separator , or --decimal ,"
    )
