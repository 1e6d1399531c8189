"""Each cluster's mean in each column, and how far it lies from the others'."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array

from gpuclust.plot.data import Clusters, float_rows
from gpuclust.points import even_sample
from gpuclust.tables.wild import tame_range
from gpuclust_backends.protocol import HostArray, slices

#: A larger table is sampled down to about this many values, with this many rows of each cluster.
_MOST_VALUES, _LEAST_ROWS = 12_000_000, 200
_BLOCK_VALUES = 1 << 17


class Means(NamedTuple):
    """Statistics in the table's own units. NaN where there are only gaps.

    Gaps are skipped. So are wild values, except inside a cluster that mostly consists of them.
    """

    inside: HostArray  # (k, d)
    outside: HostArray  # (k, d) of the rows of all other clusters
    spreads: HostArray  # (k, d) standard deviations
    overall: HostArray  # (d,)
    overall_spread: HostArray  # (d,)
    usual_spread: HostArray  # (d,) within a cluster, which says how many digits are worth showing
    explained: HostArray  # (d,) the share of the variance that lies between clusters
    n_rows: int  # that all this was measured on
    has_wild: HostArray  # (d,)

    @classmethod
    def of(cls, clusters: Clusters, table: HostArray) -> Self:
        """Measure an (n, d) table."""
        rows = clusters.sample(max(_MOST_VALUES // table.shape[1], 1), _LEAST_ROWS)
        # Squares are summed about the middle and in a unit of the column's own, to keep digits.
        bounds = tame_range(table)
        probe = float_rows(table, even_sample(rows)).clip(*bounds)
        unit = np.fmax.reduce(np.abs(probe), axis=0, initial=0)
        unit = np.ldexp(0.5, np.frexp(unit)[1])
        middles = np.isfinite(probe).sum(axis=0) // 2, np.arange(table.shape[1])
        origin = np.nan_to_num(np.sort(probe, axis=0)[middles]) / unit
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            tame, wild = _moments(clusters, table, rows, unit, origin, bounds)
            counts, sums, squares = tame
            total = counts.sum(axis=0)
            inside, overall = sums / counts, sums.sum(axis=0) / total
            outside = _of_others(sums) / _of_others(counts)
            within = (squares / counts - inside**2).clip(min=0)
            between = np.nansum(counts * (inside - overall) ** 2, axis=0) / total
            variance = between + np.nansum(counts * within, axis=0) / total
            # Below this, a variance is rounding.
            within[within < 1e-13 * inside**2] = 0
            # A geometric mean, which one wild cluster cannot sway.
            usual = np.exp(np.log(within).sum(axis=0, where=within > 0) / (within > 0).sum(axis=0))
            counts, sums, squares = tame + wild
            is_far = wild[0] >= tame[0]
            within = np.where(is_far, (squares / counts - (sums / counts) ** 2).clip(min=0), within)
            inside = np.where(is_far, sums / counts, inside)
            return cls(
                inside=(inside + origin) * unit,
                outside=(outside + origin) * unit,
                spreads=np.sqrt(within) * unit,
                overall=(overall + origin) * unit,
                overall_spread=np.sqrt(variance) * unit,
                usual_spread=np.sqrt(np.fmin(usual, variance)) * unit,
                explained=np.where(variance > 0, between / variance, 0),
                n_rows=len(rows),
                has_wild=wild[0].any(axis=0),
            )

    def distance_from(self, reference: HostArray) -> HostArray:
        """(k, d) signed distances of the means, in overall standard deviations; 0 if unknown."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            distances = (self.inside - reference) / self.overall_spread
        return np.where(np.isfinite(distances), distances, 0)

    def telling_columns(self, count: int) -> HostArray:
        """The columns that differ most between clusters, in that order."""
        return np.argsort(-self.explained, kind="stable")[:count]


def _of_others(sums: HostArray) -> HostArray:
    """Each cluster's total over all others. Subtracting would lose them beside a huge one."""
    others = np.zeros_like(sums)
    others[1:] += sums[:-1].cumsum(axis=0)
    others[:-1] += sums[:0:-1].cumsum(axis=0)[::-1]
    return others


def _moments(
    clusters: Clusters,
    table: HostArray,
    rows: HostArray,
    unit: HostArray,
    origin: HostArray,
    bounds: tuple[HostArray, HostArray],
) -> HostArray:
    """(2, 3, k, d) counts, sums and sums of squares of the tame values, and of the wild.

    They are scaled up from `rows` to all rows.
    """
    k, labels = len(clusters.sizes), clusters.labels[rows]
    moments = np.zeros((2, 3, k, table.shape[1]))
    for block in slices(len(rows), 1 + _BLOCK_VALUES // table.shape[1]):
        values = float_rows(table, rows[block])
        is_wild = (values < bounds[0]) | (values > bounds[1])
        values = values / unit - origin
        # The rows come by cluster, so a block holds only a few.
        own = labels[block]
        adder = csc_array((np.ones(len(own)), own - own[0], np.arange(len(own) + 1)))
        for kind, is_taken in zip(moments, (~is_wild & ~np.isnan(values), is_wild), strict=True):
            if is_taken.any():
                taken = np.where(is_taken, values, 0)
                for moment, terms in zip(kind, (is_taken, taken, taken**2), strict=True):
                    moment[own[0] : own[-1] + 1] += adder @ terms
    stands_for = clusters.sizes / np.bincount(labels, minlength=k).clip(min=1)
    return np.asarray(moments * stands_for[:, None])
