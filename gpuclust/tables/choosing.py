"""Which columns of a file are features."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from gpuclust.points import even_sample
from gpuclust.tables.columns import Column, Kind, read_columns
from gpuclust.tables.features import Features, from_columns, from_matrix, replace_gap_codes
from gpuclust.tables.roles import why_no_measurement
from gpuclust.tables.table import Matrix, Reading, Source, Table
from gpuclust.tables.totals import find_totals
from gpuclust.wording import listed
from gpuclust_backends.protocol import HostArray

#: This many columns of like spread are taken for an embedding, whose axes share a unit.
_EMBEDDING_COLUMNS = 64
_LIKE_SPREAD = 10
#: A vector, or columns named as an embedding's axes, this wide is not mixed with other columns.
_WIDE = 16
_AXIS_NAME = re.compile(r"(?i)(.*[\W_])?(emb\w*|vec(tor)?|latent|dim|pca?|umap|t-?sne)[\W_]?")


class Choice(NamedTuple):
    """The user's say in the choice of columns."""

    wanted: Sequence[str] = ()
    ignored: Sequence[str] = ()


def choose_features(source: Source, reading: Reading, choice: Choice) -> Features:
    """Take the wanted columns, or else all that hold measurements."""
    names = source.names
    ignored = {find_column(names, name) for name in choice.ignored}
    wanted = list(dict.fromkeys(find_column(names, name) for name in choice.wanted))
    positions = [at for at in wanted or range(len(names)) if at not in ignored]
    if not positions:
        raise ValueError("No column is left to cluster.")
    if isinstance(source, Matrix):
        return from_matrix(source, positions, reading.missing)

    columns = read_columns(source, reading)
    totals = find_totals(columns, source.cells.height)
    used = [columns[at] for at in positions]
    reasons = {} if wanted else _reasons_to_leave_out(source, used, totals)
    used = [column for column in used if column.name not in reasons]
    embedding = _embedding_among(used, is_chosen=bool(wanted))
    if not wanted and sum(map(_width, embedding)) >= _WIDE:
        axes = {column.name for column in embedding}
        reasons |= {c.name: "beside an embedding" for c in used if c.name not in axes}
        used = embedding
    if not used:
        found = listed([f"{name} ({why})" for name, why in reasons.items()])
        raise ValueError(f"No column holds measurements: {found}. Name some with --columns.")
    for column in used:
        if np.isnan(column.values).all() and column.values.size and not column.unreadable.size:
            raise ValueError(f"Column {column.name!r} has no values.")

    features = from_columns(used, totals, reading.skip_unreadable)
    features.is_embedding = len(embedding) == len(used)
    features.left_out = {name: why for name, why in reasons.items() if why}
    replace_gap_codes(features)
    return features


def find_column(names: Sequence[str], name: str) -> int:
    """A column's position. Case, spacing and punctuation matter only where names differ by them."""
    if (position := match_name(names, name)) is None:
        raise ValueError(f"There is no column {name!r}. The columns are: {listed(names, 30)}.")
    return position


def match_name(names: Sequence[str], name: str) -> int | None:
    """As `find_column`, or None."""
    if name in names:
        return names.index(name)
    alike = [position for position, other in enumerate(names) if _key(other) == _key(name)]
    return alike[0] if len(alike) == 1 else None


def _key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())


def _reasons_to_leave_out(table: Table, columns: list[Column], totals: HostArray) -> dict[str, str]:
    """A reason for each column that is no feature: blank if it is not worth a mention."""
    names, n_rows = table.names, table.cells.height - len(totals)
    reasons, shares, indexes = {}, {}, _indexes(table)
    for column in columns:
        is_unnamed = table.header is not None and not table.header[column.position].strip()
        if column.kind is Kind.VECTORS:
            continue
        if column.kind is not Kind.NUMBERS:
            is_padding = column.kind is Kind.EMPTY and (is_unnamed or table.header is None)
            reasons[column.name] = "" if is_padding else column.kind.value
            continue
        known = np.delete(column.values, totals) if totals.size else column.values
        known = known[~is_gap] if (is_gap := np.isnan(known)).any() else known
        is_index = column.position in indexes
        if not known.size and not column.unreadable.size:
            reasons[column.name] = Kind.EMPTY.value
        elif known.size and (reason := why_no_measurement(column, known, names, is_index)):
            reasons[column.name] = reason
        else:
            shares[column.name] = (len(known) + len(column.unreadable)) / n_rows
    fullest = max(shares.values(), default=0)
    reasons |= {
        name: f"{min(1 - share, 0.99):.0%} gaps"
        for name, share in shares.items()
        if share < fullest / 2
    }
    reasons |= dict.fromkeys(
        _flags([c for c in columns if c.name not in reasons], totals), Kind.FLAGS.value
    )
    if len(reasons) == len(columns):
        # With nothing else to go by, a table of flags or of equal rows can still be clustered.
        for last_resort in (Kind.FLAGS.value, "constant"):
            if last_resort in reasons.values():
                return {name: why for name, why in reasons.items() if why != last_resort}
    return {column.name: reasons[column.name] for column in columns if column.name in reasons}


def _flags(columns: list[Column], totals: HostArray) -> list[str]:
    """Columns of 0 and 1 beside measurements. Each would cut every cluster in two."""
    if len(columns) >= _EMBEDDING_COLUMNS:
        return []
    numeric = [column for column in columns if column.kind is Kind.NUMBERS]
    flags = [
        c.name for c in numeric if not c.unreadable.size and _is_binary(np.delete(c.values, totals))
    ]
    return flags if len(numeric) - len(flags) >= 2 else []


def _is_binary(values: HostArray) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _indexes(table: Table) -> set[int]:
    """The positions of a data frame's index: as Parquet declares it, or the first with no name."""
    header = table.header or []
    n_unnamed = len(list(takewhile(lambda name: not name.strip(), header)))
    return {at for at, name in enumerate(header) if at < n_unnamed or name in table.index_names}


def _width(column: Column) -> int:
    return int(column.values.shape[1]) if column.kind is Kind.VECTORS else 1


def _embedding_among(columns: list[Column], is_chosen: bool) -> list[Column]:
    """The columns that make up an embedding, if some do."""
    families = defaultdict(list)
    for column in columns:
        if column.kind is Kind.NUMBERS:
            families[column.name.rstrip("0123456789")].append(column)
    found = [[column] for column in columns if _width(column) >= _WIDE]
    found += [
        family
        for stem, family in families.items()
        if (len(family) > 1 and _AXIS_NAME.fullmatch(stem)) or _are_like_axes(family)
    ]
    if len(wide := [family for family in found if sum(map(_width, family)) >= _WIDE]) > 1:
        if is_chosen:
            return []
        starts = listed([repr(family[0].name) for family in wide])
        raise ValueError(f"There are several embeddings, at {starts}. Choose with --columns.")
    return (wide or found or [columns if _are_like_axes(columns) else []])[0]


def _are_like_axes(columns: list[Column]) -> bool:
    if len(columns) < _EMBEDDING_COLUMNS or any(c.kind is not Kind.NUMBERS for c in columns):
        return False
    sample = np.ma.masked_invalid([even_sample(column.values) for column in columns])
    spreads = sample.std(axis=1).compressed()
    return bool(spreads.max() <= _LIKE_SPREAD * np.quantile(spreads, 0.75))
