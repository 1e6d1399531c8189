"""Rows sorted by group in linear time."""

import numpy as np

from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray


def rows_by_group(groups: HostArray) -> tuple[HostArray, HostArray]:
    """Return (rows, starts), where `rows[starts[g]:starts[g + 1]]` are group g's, ascending."""
    starts = np.concatenate(([0], np.bincount(groups).cumsum()))
    rows = np.empty(len(groups), np.int32)
    _scatter(groups, starts.copy(), rows)
    return rows, starts


@kernel()
def _scatter(groups: HostArray, next_slot: HostArray, rows: HostArray) -> None:
    for row in range(len(groups)):
        rows[next_slot[groups[row]]] = row
        next_slot[groups[row]] += 1
