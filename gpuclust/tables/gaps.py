"""Filling gaps without inventing clusters.

A column's mean can lie between the clusters, and rows filled with it would gather there. So a gap
takes its value from the nearest donor, which is a real row. Even then many rows get the same value,
and such ridges look like clusters. Rows with gaps are therefore labelled after the fit, unless they
are very few or the complete rows cannot stand in for them.
"""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpuclust.tables.wild import tame_range
from gpuclust_backends.protocol import HostArray, slices

#: The donors are kept in the model file, so their size is bounded.
_MOST_DONORS = 1000
_FEWEST_DONORS = 50
_DONOR_CELLS = 20_000
_MOST_BLENDED = 20
_BLOCK_ROWS = 256


class Donors(NamedTuple):
    """Rows that lend their values to rows with gaps."""

    rows: HostArray  # (k, d) in the original units
    n_blended: int  # a gap gets the mean of this many


class Filled(NamedTuple):
    """Rows with no gaps left."""

    values: HostArray
    is_stranger: HostArray  # (n,) had gaps, and no donor is like it


def rows_to_fit(is_complete: HostArray, is_stranger: HostArray) -> HostArray:
    """The rows that shape the clusters."""
    if _can_set_aside(is_complete):
        return np.asarray(is_complete | is_stranger)
    return np.ones_like(is_complete)


def _are_few(is_complete: HostArray) -> bool:
    """Whether the rows with gaps are so few that they seldom share a donor."""
    return bool(np.count_nonzero(~is_complete) <= min(len(is_complete), _MOST_DONORS) / 20)


def _can_set_aside(is_complete: HostArray) -> bool:
    """Whether the rows with gaps are many, and the complete rows alone can show the clusters."""
    n_rows = len(is_complete)
    enough = max(min(n_rows / 2, max(100, n_rows / 20)), 20)
    return not _are_few(is_complete) and bool(is_complete.sum() >= enough)


def choose_donors(values: HostArray, is_complete: HostArray) -> Donors:
    """A sample of the rows that will be fitted, completed from each other if need be."""
    count = np.clip(_DONOR_CELLS // values.shape[1], _FEWEST_DONORS, _MOST_DONORS)
    pool = np.flatnonzero(rows_to_fit(is_complete, np.zeros_like(is_complete)))
    chosen = np.random.default_rng(0).choice(pool, min(count, len(pool)), replace=False)
    rows = values[np.sort(chosen)].astype(float)
    if is_complete[chosen].all():
        return Donors(rows, 1)
    from sklearn.impute import KNNImputer  # slow to import, and seldom needed

    is_unseen = np.isnan(rows).all(axis=0)
    rows[:, is_unseen] = np.nanmedian(values[:, is_unseen], axis=0)
    # If many fitted rows have gaps, each needs a fill of its own, which a mean gives.
    n_blended = 1 if _are_few(is_complete) else int(np.clip(len(rows) // 15, 1, _MOST_BLENDED))
    unit = _unit(rows)
    completed = KNNImputer(n_neighbors=n_blended).fit_transform(rows / unit) * unit
    return Donors(np.where(np.isnan(rows), completed, rows), n_blended)


def fill(values: HostArray, is_complete: HostArray, donors: Donors) -> Filled:
    """Fill each row from the donors nearest to it in the columns that it has."""
    is_stranger = np.zeros(len(values), bool)
    if is_complete.all():
        return Filled(values, is_stranger)
    filled = np.array(values)
    centre, unit = np.median(donors.rows, axis=0), _unit(donors.rows)
    placed = (donors.rows - centre) / unit
    reach = _reach(placed)
    terms = np.vstack((placed.T**2, -2 * placed.T))
    incomplete = np.flatnonzero(~is_complete)
    # On a busy machine, threads slow these small products down many times over.
    with threadpool_limits(1, "blas"):
        for block in slices(len(incomplete), _BLOCK_ROWS):
            rows = incomplete[block]
            is_known = ~np.isnan(values[rows])
            offsets = np.where(is_known, (values[rows] - centre) / unit, 0)
            # Squared distances, less a term that is the same for all donors.
            distances = np.hstack((is_known, offsets)) @ terms
            if (count := donors.n_blended) == 1:
                nearest = distances.argmin(axis=1)
                borrowed = donors.rows[nearest]
                is_far = (is_known * (offsets - placed[nearest]) ** 2).sum(axis=1) > reach
                # Far from all donors, the nearest varies by chance and would tear a group apart.
                borrowed[is_far], is_stranger[rows] = centre, is_far
            else:
                borrowed = donors.rows[distances.argpartition(count - 1)[:, :count]].mean(axis=1)
            filled[rows] = np.where(is_known, values[rows], borrowed)
    return Filled(filled, is_stranger)


def _unit(donors: HostArray) -> HostArray:
    spread = np.nanstd(donors.clip(*tame_range(donors)), axis=0)
    return np.where(spread > 0, spread, 1.0)


def _reach(placed: HostArray) -> float:
    """A squared distance beyond which a row is unlike any donor."""
    if len(placed) < 2:
        return np.inf
    norms = (placed**2).sum(axis=1)
    distances = norms[:, None] + norms - 2 * placed @ placed.T
    np.fill_diagonal(distances, np.inf)
    return max(2 * float(np.quantile(distances.min(axis=1), 0.99)), 0.1)
