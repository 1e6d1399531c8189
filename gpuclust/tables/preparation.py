"""From features to points, in the same way for a fit and for every later prediction."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpuclust.tables import gaps
from gpuclust.tables.features import Features, Input
from gpuclust.tables.table import Notation, Reading, Source, Table
from gpuclust.tables.wild import tame_range
from gpuclust_backends.protocol import HostArray, slices

_BLOCK_VALUES = 1 << 16


class Measured(NamedTuple):
    """The rows that have something to cluster."""

    rows: HostArray  # (m,) their positions in the file
    values: HostArray  # (m, d) with NaN for gaps
    n_gaps: HostArray  # (m,)

    @classmethod
    def of(cls, features: Features, metric: str) -> Self:
        """Leave out the rows with no values or, for the cosine metric, no direction."""
        values = features.values
        is_gap = np.isnan(values)
        n_gaps = is_gap.sum(axis=1) if is_gap.any() else np.zeros(len(values), int)
        is_measured = n_gaps < values.shape[1]
        if metric == "cosine":
            is_measured &= ((values != 0) & ~is_gap).any(axis=1)
        rows = np.flatnonzero(is_measured)
        return cls(rows, take(values, is_measured), take(n_gaps, is_measured))


class Points(NamedTuple):
    """Measured rows, ready for an estimator."""

    values: HostArray  # (m, d)
    is_for_fit: HostArray  # (m,) the others are labelled after the fit


@dataclass(frozen=True)
class Preparation:
    """All that a fit learnt about its file."""

    inputs: list[Input]
    n_columns: int  # in the file, used or not
    is_named: bool
    notation: Notation
    missing: tuple[str, ...]
    skips_unreadable: bool
    centre: HostArray | None  # (d,), or None with no scaling
    scale: HostArray | None  # (d,)
    donors: gaps.Donors

    @classmethod
    def learn(
        cls, source: Source, reading: Reading, features: Features, rows: Measured, is_scaled: bool
    ) -> Self:
        """Learn from the file that is to be fitted."""
        if not rows.rows.size:
            raise ValueError("No row has a value to cluster.")
        if rows.n_gaps.all() and (is_empty := np.isnan(rows.values).all(axis=0)).any():
            name = features.names[is_empty.argmax()]
            raise ValueError(f"Column {name!r} has no values. Leave it out with --ignore.")
        centre, scale = _moments(rows.values, features.inputs) if is_scaled else (None, None)
        return cls(
            features.inputs,
            len(source.names),
            isinstance(source, Table) and source.header is not None,
            Notation(source.separator if isinstance(source, Table) else ",", features.decimal),
            reading.missing,
            reading.skip_unreadable,
            centre,
            scale,
            gaps.choose_donors(rows.values, rows.n_gaps == 0),
        )

    def apply(self, rows: Measured) -> Points:
        """Fill the gaps and scale."""
        is_complete = rows.n_gaps == 0
        values, is_stranger = gaps.fill(rows.values, is_complete, self.donors)
        if self.centre is not None:
            values = values - self.centre
            values /= self.scale
        return Points(values, gaps.rows_to_fit(is_complete, is_stranger))


def take(array: HostArray, is_taken: HostArray) -> HostArray:
    """Some rows, with no copy if they are all of them."""
    return array if is_taken.all() else array[is_taken]


def _moments(values: HostArray, inputs: list[Input]) -> tuple[HostArray, HostArray]:
    """Each feature's mean and deviation, without wild values. A vector has one deviation."""
    # Measuring from a real value keeps a constant exact, and the unit keeps squares in range.
    origin, top = tame_range(values)
    unit = top - origin
    unit[unit == 0] = 1
    counts, sums, squares = np.zeros((3, values.shape[1]))
    for rows in slices(len(values), 1 + _BLOCK_VALUES // values.shape[1]):
        block = values[rows]
        is_gap = ~((block >= origin) & (block <= top))
        placed = (np.where(is_gap, origin, block) - origin) / unit
        counts += len(block) - (is_gap.sum(axis=0) if is_gap.any() else 0)
        sums += np.einsum("ij->j", placed)
        squares += np.einsum("ij,ij->j", placed, placed)
    means = sums / counts
    deviations = np.sqrt(np.maximum(squares / counts - means**2, 0)) * unit
    for part in np.split(deviations, np.cumsum([source.width for source in inputs])[:-1]):
        if len(part) > 1:
            part[:] = np.sqrt(np.mean(part**2))
    return origin + means * unit, np.where(deviations > 0, deviations, 1.0)
