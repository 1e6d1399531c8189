"""Numbers as people write them: with either decimal mark, grouped digits, signs and units."""

import re
from typing import NamedTuple

import polars as pl

#: Cells that stand for no value, in lower case. The last part is spreadsheets' errors.
_MISSING = (
    r"(?i)^\s*(|n[./]?a\.?|-?nan|nat|null|none|nil|missing|<na>|\\n|:?[-\x{2013}\x{2014}]+:?|\.+|\?+"
    r"|[+-]?inf(inity)?|#n/a|#[a-z/0]+[!?])\s*$"
)
_CURRENCIES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\\.?|zł|Rs\\.?|Fr\\.?"
_UNITS = (
    rf"%|‰|°[CFK]?|[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCIES}"
    r"|(?i:[kcmμn]?m[23]?|[kmμ]?g|[mμn]?s|[mcd]?l|[kmg]?(wh?|hz)|[kmgt]i?b|[khm]?pa|mmhg|bar|psi"
    r"|lbs?|oz|ft|mi|in|mph|bpm|rpm|ppm|kcal|h|(hr|min|sec|day|week|month|year|yr|pt)s?"
    r"|k|bn|\p{L}{1,4}/\p{L}{1,3}[23]?)"
)
_DIGITS = r"[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?"
#: What may surround the digits, which `#` stands for.
_DRESS = re.compile(
    r"(?P<before>[-+(]?) ?"
    rf"(?P<prefix>[A-Z]{{0,2}}[^\w\s#<>~≤≥≈().,:+*/@-]|(?:{_CURRENCIES}) )? ?"
    r"(?P<inside>[-(]?)# ?(?P<suffix>[^\d\s#().,:+*-][^\s#().,:+*-]*\.?)? ?(?P<after>[-+)]?)"
)
_PLAIN = r"[0-9]*{mark}?[0-9]*([eE][+-]?[0-9]+)?"
_GROUPED = r"[1-9][0-9]{{0,2}}({group}[0-9]{{2}})*({group}[0-9]{{3}})+({mark}[0-9]*)?"
_WRITTEN_WITH = {
    mark: f"{_PLAIN}|{_GROUPED}".format(mark=f"[{mark}]", group=f"[{group}' ]")
    for mark, group in (".,", ",.")
}
_ANY_NUMBER = rf"(?:{_WRITTEN_WITH['.']}|{_WRITTEN_WITH[',']})"


class Parsed(NamedTuple):
    """A column's values, null where a cell is not a number."""

    values: pl.Series
    units: list[str]  # if there are several, the cells that have one are null


def is_missing(cells: pl.Series) -> pl.Series:
    """Which cells say that there is no value."""
    return cells.str.contains(_MISSING).fill_null(True)


def is_unit(cells: pl.Series) -> pl.Series:
    """Which cells name a unit."""
    return _tidy(cells).str.contains(rf"^({_UNITS}|[(\[].*[)\]])$").fill_null(False)


def looks_numeric(cells: pl.Series, any_unit: bool = False) -> pl.Series:
    """Which cells state a quantity, even one such as `<0.5` that has no exact value."""
    suffix = rf"{_UNITS}|\p{{L}}+" if any_unit else _UNITS
    text = _tidy(cells).str
    is_shaped = text.contains(
        rf"^[-+(<>=~≤≥≈ ]*([A-Z]{{0,2}}\p{{Sc}}|({_CURRENCIES}) )?[-( ]*{_ANY_NUMBER}"
        rf" ?({suffix})?\.?[-+) ]*$"
    )
    return (is_shaped & text.contains("[0-9]")).fill_null(False)


def digits_of(cells: pl.Series) -> pl.Series:
    """Each cell's number, without its sign and unit."""
    return _tidy(cells).str.extract(_DIGITS, 0)


def shown_mark(cells: pl.Series) -> str | None:
    """The decimal mark that most numbers need, or None if they read either way, as 1.205 does."""
    digits = digits_of(cells)
    dots, commas = (int(digits.str.contains(f"^({_WRITTEN_WITH[mark]})$").sum()) for mark in ".,")
    return None if dots == commas else "." if dots > commas else ","


def parse(cells: pl.Series, mark: str) -> Parsed:
    """Read text cells with the given decimal mark."""
    plain = cells if mark == "." else cells.str.replace_many([".", ","], ["?", "."])
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return Parsed(values, [])
    rest = (values.is_null() & cells.is_not_null()).arg_true()
    dressed = _parse_dressed(_tidy(cells.gather(rest)), mark)
    return Parsed(values.scatter(rest, dressed.values), dressed.units)


def _parse_dressed(text: pl.Series, mark: str) -> Parsed:
    digits = pl.col("text").str.extract(_DIGITS, 0)
    plain = digits.str.replace_many(["." if mark == "," else ",", "'", " ", mark], [""] * 3 + ["."])
    cells = (
        pl.LazyFrame({"text": text})
        .select(
            size=pl.when(digits.str.contains(f"^({_WRITTEN_WITH[mark]})$")).then(
                plain.cast(pl.Float64, strict=False)
            ),
            dress=pl.col("text").str.replace(_DIGITS, "#"),
        )
        .collect()
    )
    # A column has few kinds of dress, so each is examined once.
    dresses = cells.drop_nulls()["dress"].value_counts().sort("count", "dress", descending=True)
    meanings = {dress: meaning for dress in dresses["dress"] if (meaning := _sign_and_unit(dress))}
    units = list(dict.fromkeys(unit for _, unit in meanings.values() if unit))
    if len({unit.removesuffix("s") for unit in units}) == 1 and len(max(units, key=len)) > 2:
        units = units[:1]  # 1 year, 2 years
    signs = {dress: sign for dress, (sign, unit) in meanings.items() if not unit or len(units) == 1}
    sign = cells["dress"].replace_strict(signs or {"": 1.0}, default=None, return_dtype=pl.Float64)
    return Parsed(cells["size"] * sign, units)


def _sign_and_unit(dress: str) -> tuple[float, str] | None:
    if not (parts := _DRESS.fullmatch(dress)):
        return None
    signs = parts["before"] + parts["inside"] + parts["after"]
    if signs not in ("", "+", "-", "()"):
        return None
    unit = (parts["prefix"] or "").strip() + (parts["suffix"] or "")
    return (1.0 if signs in ("", "+") else -1.0), unit


def _tidy(cells: pl.Series) -> pl.Series:
    """Turn no-break spaces, full-width digits and typographic signs into their plain forms."""
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        cells = cells.str.normalize("NFKC").str.replace_many(
            ["\N{MINUS SIGN}", "\N{EN DASH}", "\N{RIGHT SINGLE QUOTATION MARK}"], ["-", "-", "'"]
        )
    cells = cells.str.strip_chars()
    if cells.str.contains(r"^['=]|-$").any():
        # Spreadsheets shield text as '12 or ="12", and accountants write no money as $ -.
        cells = cells.str.replace(r"""^'(.*)$|^="(.*)"$""", "${1}${2}")
        cells = cells.str.replace(r"^(\p{Sc}) *-$", "${1}0")
    return cells
