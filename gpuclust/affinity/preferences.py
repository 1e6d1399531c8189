"""The range of preferences worth searching, from what one more exemplar would gain."""

import numpy as np

from gpuclust.affinity.matrix import nearest_exemplars, row_blocks
from gpuclust_backends.protocol import NO_SIMILARITY, Array, Backend, HostArray

#: The best pair of exemplars is sought from every start while that takes this many steps.
_PAIR_SEARCH_WORK = 1 << 27
_LEAST_PAIR_STARTS = 8
_MEDIAN_ROWS = 2048
_DRIFT = 1e6


def add_greedily(
    backend: Backend, matrix: Array, exemplars: HostArray, count: int
) -> tuple[HostArray, HostArray]:
    """Add the exemplar that gains most until there are `count`; return them and the gains.

    Each step revisits only the rows that the new exemplar won, so the whole is near quadratic.
    """
    chosen, gained = exemplars.tolist() or [int(_totals(backend, matrix).argmax())], []
    best = _served(backend, matrix, np.array(chosen))
    everyone = np.arange(len(matrix))
    gains = _gains(backend, matrix, everyone, best)
    while len(chosen) < count:
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
        column = _served(backend, matrix, np.array(chosen[-1:]))
        won = np.flatnonzero(column > best)
        gained.append((column[won] - best[won]).sum())
        gains -= _gains(backend, matrix, won, best)
        best[won] = column[won]
        gains += _gains(backend, matrix, won, best)
        if gained[-1] > _DRIFT * gains.max():
            # What is left is lost in the rounding of so large a subtraction.
            gains = _gains(backend, matrix, everyone, best)
    return np.array(chosen), np.array(gained)


def published_range(backend: Backend, matrix: Array) -> tuple[float, float]:
    """From what a second exemplar gains at best, to half the median similarity.

    The best pair is exact up to 512 rows. Beyond, each of the best starts is paired with its
    best partner, and that with its own, until neither changes.
    """
    n, everyone = len(matrix), np.arange(len(matrix))
    totals = _totals(backend, matrix)
    starts = np.argsort(-totals)[: max(_PAIR_SEARCH_WORK // n**2, _LEAST_PAIR_STARTS)].tolist()
    tried, best_pair = set(), -np.inf
    while starts:
        if (first := starts.pop()) not in tried:
            tried.add(first)
            gains = _gains(backend, matrix, everyone, _served(backend, matrix, np.array([first])))
            best_pair = max(best_pair, totals[first] + gains.max())
            starts.append(int(gains.argmax()))
    rows = everyone[:: -(-n // _MEDIAN_ROWS)]
    sample = backend.to_host(matrix[backend.to_device(rows), :n])
    median = float(np.median(sample[rows[:, None] != everyone]))
    low, high = sorted((float(totals.max() - best_pair), median / 2))
    return low, high


def _served(backend: Backend, matrix: Array, exemplars: HostArray) -> HostArray:
    """Each row's similarity to its exemplar, which is 0 for the exemplars themselves."""
    best = nearest_exemplars(backend, matrix, exemplars)[1]
    best[exemplars] = 0
    return best


def _totals(backend: Backend, matrix: Array) -> HostArray:
    """The net similarity with each row as the only exemplar."""
    xp, n = backend.xp, len(matrix)
    totals = xp.zeros(n)
    for rows in row_blocks(n, n):
        block = matrix[rows, :n]
        totals += xp.where(block > NO_SIMILARITY / 2, block, 0).sum(axis=0, dtype=np.float64)
    return backend.to_host(totals)


def _gains(backend: Backend, matrix: Array, rows: HostArray, best: HostArray) -> HostArray:
    """How much the given rows would gain over `best` from each row becoming an exemplar."""
    xp, n = backend.xp, len(matrix)
    total = xp.zeros(n)
    for block in row_blocks(len(rows), n):
        picked, floor = map(
            backend.to_device, (rows[block], best[rows[block], None].astype(np.float32))
        )
        total += xp.maximum(matrix[picked, :n] - floor, 0).sum(axis=0, dtype=np.float64)
    gains = backend.to_host(total)
    gains[rows] -= best[rows]
    return gains
