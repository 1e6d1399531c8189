"""Filling gaps without inventing clusters.

A column's mean can lie between the clusters, and rows filled with it would gather there. So a gap
takes its value from the nearest donor, which is a real row. Even then many rows get the same value,
and such ridges look like clusters. Rows with gaps are therefore labelled after the fit, unless the
complete rows cannot stand in for them.
"""

from typing import NamedTuple

import numpy as np

from gpuclust_backends.protocol import HostArray

#: The donors are kept in the model file, so their size is bounded.
_MOST_DONORS = 1000
_FEWEST_DONORS = 50
_DONOR_CELLS = 20_000
_BLOCK_ROWS = 2048
#: The usual codes for a gap, which count as such only far below a column's other values.
_GAP_CODES = (-99, -999, -999.25, -999.9, -9999, -99999, -999999)


class Filled(NamedTuple):
    """Rows with no gaps left."""

    values: HostArray
    is_stranger: HostArray  # (n,) had gaps, and no donor is like it


def is_gap_code(least: float, values: HostArray, span: tuple[float, float] | None) -> bool:
    """Whether a column's least value is a code, judged by the usual span or the other values."""
    if least not in _GAP_CODES:
        return False
    others = np.array(span) if span else values[values > least]
    return bool(others.size and (others.min() >= 0 or others.min() - least > np.ptp(others)))


def has_enough_complete_rows(is_complete: HostArray) -> bool:
    """Whether the complete rows alone can show the clusters."""
    n_rows = len(is_complete)
    enough = max(min(n_rows / 2, max(100, n_rows / 20)), min(n_rows, 20))
    return bool(is_complete.sum() >= enough)


def choose_donors(values: HostArray, is_complete: HostArray) -> HostArray:
    """A sample of complete rows or, if those are too few, of rows completed from each other."""
    count = np.clip(_DONOR_CELLS // values.shape[1], _FEWEST_DONORS, _MOST_DONORS)
    is_enough = has_enough_complete_rows(is_complete)
    pool = np.flatnonzero(is_complete if is_enough else ~np.isnan(values).all(axis=1))
    chosen = np.random.default_rng(0).choice(pool, min(count, len(pool)), replace=False)
    donors = values[np.sort(chosen)].astype(float)
    if is_enough:
        return donors
    from sklearn.impute import KNNImputer  # slow to import, and seldom needed

    is_unseen = np.isnan(donors).all(axis=0)
    donors[:, is_unseen] = np.nanmedian(values[:, is_unseen], axis=0)
    unit = _unit(donors)
    return np.asarray(KNNImputer(n_neighbors=3).fit_transform(donors / unit) * unit)


def fill(values: HostArray, is_complete: HostArray, donors: HostArray) -> Filled:
    """Fill each row from the donor nearest to it in the columns that it has."""
    is_stranger = np.zeros(len(values), bool)
    if is_complete.all():
        return Filled(values, is_stranger)
    filled = np.array(values)
    centre, unit = np.median(donors, axis=0), _unit(donors)
    placed = (donors - centre) / unit
    reach = _reach(placed)
    terms = np.vstack((placed.T**2, -2 * placed.T))
    incomplete = np.flatnonzero(~is_complete)
    for start in range(0, len(incomplete), _BLOCK_ROWS):
        rows = incomplete[start : start + _BLOCK_ROWS]
        is_known = ~np.isnan(values[rows])
        offsets = np.where(is_known, (values[rows] - centre) / unit, 0)
        nearest = (np.hstack((is_known, offsets)) @ terms).argmin(axis=1)
        is_far = (is_known * (offsets - placed[nearest]) ** 2).sum(axis=1) > reach
        # Far from all donors, the nearest changes by chance, which would tear a group apart.
        borrowed = np.where(is_far[:, None], centre, donors[nearest])
        filled[rows] = np.where(is_known, values[rows], borrowed)
        is_stranger[rows] = is_far
    return Filled(filled, is_stranger)


def _unit(donors: HostArray) -> HostArray:
    spread = np.nanstd(donors, axis=0)
    return np.where(spread > 0, spread, 1.0)


def _reach(placed: HostArray) -> float:
    """A squared distance beyond which a row is unlike any donor."""
    if len(placed) < 2:
        return np.inf
    norms = (placed**2).sum(axis=1)
    distances = norms[:, None] + norms - 2 * placed @ placed.T
    np.fill_diagonal(distances, np.inf)
    return max(2 * float(np.quantile(distances.min(axis=1), 0.99)), 0.1)
