"""Finding a model's features in another file."""

from pathlib import Path

import numpy as np
import polars as pl

from gpuclust.tables.cell_kinds import CellKinds
from gpuclust.tables.choosing import Choice, choose_features
from gpuclust.tables.columns import Column, Kind, read_columns
from gpuclust.tables.features import Features, Input, from_columns, from_matrix, replace_gap_codes
from gpuclust.tables.names import find_column, match_name
from gpuclust.tables.preparation import Preparation
from gpuclust.tables.reading import read_source
from gpuclust.tables.table import Matrix, Reading, Source, Table
from gpuclust.tables.totals import find_totals
from gpuclust.wording import counted, listed


def match_features(
    source: Source, reading: Reading, choice: Choice, preparation: Preparation
) -> Features:
    """Match by name where both files have names, and otherwise by position or by count."""
    inputs = preparation.inputs
    reading = reading._replace(
        missing=(*reading.missing, *preparation.missing),
        skip_unreadable=reading.skip_unreadable or preparation.skips_unreadable,
    )
    n_features = sum(expected.width for expected in inputs)
    is_named = isinstance(source, Table) and source.header is not None
    positions_hold = not choice.wanted and (isinstance(source, Table) or n_features == len(inputs))
    if is_named and preparation.is_named and not choice.wanted:
        positions = _positions_by_name(source.names, inputs)
    elif len(source.names) == preparation.n_columns and positions_hold:
        positions = [expected.position for expected in inputs]
    else:
        return _by_count(source, reading, choice, n_features)
    for name in choice.ignored:
        if find_column(source.names, name) in positions:
            raise ValueError(f"The model needs {name!r}, so it cannot be ignored or be the truth.")
    if isinstance(source, Matrix):
        return from_matrix(source, positions, reading.missing)

    columns = read_columns(source, reading, preparation.notation)
    used = [columns[position] for position in positions]
    for column, expected in zip(used, inputs, strict=True):
        _conform(column, expected)
    totals = find_totals(columns, source.cells.height)
    features = from_columns(used, totals, reading.skip_unreadable)
    features.inputs = [
        found._replace(span=expected.span)
        for found, expected in zip(features.inputs, inputs, strict=True)
    ]
    features.is_embedding = all(expected.span is None for expected in inputs)
    replace_gap_codes(features)
    return features


def opens_with_names(path: Path, reading: Reading, preparation: Preparation) -> bool:
    """Whether the fit's names could pass for data, as numbers do, and the file has them on top."""
    names = [expected.name for expected in preparation.inputs]
    if CellKinds.of(pl.DataFrame({"names": names})).is_text.all():
        return False
    source = read_source(path, reading._replace(header=False))
    if not isinstance(source, Table) or source.header is not None:
        return False
    first = source._replace(header=[cell or "" for cell in source.cells.row(0)]).names
    return set(names) <= set(first)


def _positions_by_name(names: list[str], inputs: list[Input]) -> list[int]:
    positions = [match_name(names, expected.name) for expected in inputs]
    lacking = [
        repr(expected.name)
        for expected, position in zip(inputs, positions, strict=True)
        if position is None or (positions.count(position) > 1 and names[position] != expected.name)
    ]
    if lacking:
        raise ValueError(
            f"The model needs {listed(lacking)}, but the columns are: {listed(names, 30)}."
        )
    return [position for position in positions if position is not None]


def _by_count(source: Source, reading: Reading, choice: Choice, n_features: int) -> Features:
    if len(source.names) == n_features and not choice.wanted and not choice.ignored:
        # A few new rows may well look constant, or like row numbers.
        choice = Choice(source.names)
    features = choose_features(source, reading, choice)
    if features.values.shape[1] != n_features:
        raise ValueError(
            f"The model takes {counted(n_features, 'feature')}, but the file has "
            f"{features.values.shape[1]}: {listed(features.names)}. Name them with --columns."
        )
    return features


def _conform(column: Column, expected: Input) -> None:
    if column.kind is Kind.EMPTY:
        column.values = np.full((len(column.cells), expected.width), np.nan)
        return
    if column.width != expected.width:
        raise ValueError(
            f"Column {column.name!r} has {counted(column.width, 'number')} a row, "
            f"but the model was fitted on {expected.width}."
        )
    units = [unit.removesuffix("s") or unit for unit in (column.unit, expected.unit)]
    if units[0] != units[1] and (all(units) or "%" in units):
        raise ValueError(
            f"Column {column.name!r} is in {column.unit or 'plain numbers'}, "
            f"but the model was fitted on {expected.unit or 'plain numbers'}."
        )
