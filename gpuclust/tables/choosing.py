"""Which columns of a file are features."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from gpuclust.tables.columns import Column, Kind, read_columns
from gpuclust.tables.embeddings import EMBEDDING_COLUMNS, embedding_among, is_wide
from gpuclust.tables.features import Features, from_columns, from_matrix, replace_gap_codes
from gpuclust.tables.names import find_column
from gpuclust.tables.roles import why_no_measurement
from gpuclust.tables.table import Matrix, Reading, Source, Table
from gpuclust.tables.totals import find_totals
from gpuclust.wording import listed
from gpuclust_backends.protocol import HostArray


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
    embedding = embedding_among(used, is_chosen=bool(wanted))
    if not wanted and is_wide(embedding):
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
    left = [column for column in columns if column.name not in reasons]
    reasons |= dict.fromkeys(_two_code_columns(left, totals), Kind.FLAGS.value)
    if len(reasons) == len(columns):
        # With nothing else to go by, a table of flags or of equal rows can still be clustered.
        for last_resort in (Kind.FLAGS.value, "constant"):
            if last_resort in reasons.values():
                return {name: why for name, why in reasons.items() if why != last_resort}
    return {column.name: reasons[column.name] for column in columns if column.name in reasons}


def _two_code_columns(columns: list[Column], totals: HostArray) -> list[str]:
    """Columns of two codes beside measurements. Each would cut every cluster in two."""
    if len(columns) >= EMBEDDING_COLUMNS:
        return []
    numeric = [column for column in columns if column.kind is Kind.NUMBERS]
    flags = [
        c.name for c in numeric if not c.unreadable.size and _is_binary(np.delete(c.values, totals))
    ]
    return flags if len(numeric) - len(flags) >= 2 else []


def _is_binary(values: HostArray) -> bool:
    is_one_or_gap = (values == 1) | np.isnan(values)
    return any((is_one_or_gap | (values == code)).all() for code in (0, 2, -1))


def _indexes(table: Table) -> set[int]:
    """The positions of a data frame's index: as Parquet declares it, or the first with no name."""
    header = table.header or []
    n_unnamed = len(list(takewhile(lambda name: not name.strip(), header)))
    return {at for at, name in enumerate(header) if at < n_unnamed or name in table.index_names}
