"""Numbering groups of points."""

import numpy as np

from gpuclust_backends.cpu.threads import fill_rows, gather
from gpuclust_backends.protocol import HostArray


def without_gaps(groups: HostArray) -> HostArray:
    """Renumber groups from 0, in the same order, leaving no number unused."""
    is_used = np.zeros(groups.max() + 1, bool)
    is_used[groups] = True
    return gather(is_used.cumsum(dtype=np.int32), groups) - 1


def largest_first(groups: HostArray, weights: HostArray) -> HostArray:
    """Renumber groups from 0 by falling total weight."""
    return gather(inverse(np.argsort(-np.bincount(groups, weights), kind="stable")), groups)


def inverse(order: HostArray) -> HostArray:
    """Where each item went in a permutation."""

    def scatter(start: int, stop: int, places: HostArray) -> None:
        places[order[start:stop]] = np.arange(start, stop, dtype=np.int32)

    return fill_rows(scatter, np.empty(len(order), np.int32))


def group_maxima(groups: HostArray, values: HostArray) -> HostArray:
    """The largest value in each group."""
    maxima = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(maxima, groups, values)
    return maxima


def brightest(groups: HostArray, values: HostArray) -> HostArray:
    """The first item with the largest value in each group."""
    peaks = np.flatnonzero(values == group_maxima(groups, values)[groups])
    return np.asarray(peaks[np.unique(groups[peaks], return_index=True)[1]])
