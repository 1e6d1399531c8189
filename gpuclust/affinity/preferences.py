"""The range of preferences worth searching, from what one more exemplar would gain."""

import numpy as np

from gpuclust.affinity.matrix import nearest_exemplars, row_blocks
from gpuclust_backends.protocol import NO_SIMILARITY, Array, Backend, HostArray

#: The best pair of exemplars is sought from every start while that takes this many steps.
_PAIR_SEARCH_WORK = 1 << 27
_LEAST_PAIR_STARTS = 8
_MEDIAN_ROWS = 2048
#: Gains this many times smaller than one just subtracted are lost in its rounding.
_DRIFT = 1e6


class Gains:
    """What rows would gain from each choice of an exemplar, as sums over the matrix."""

    def __init__(self, backend: Backend, matrix: Array) -> None:
        self.backend, self.matrix, self.everyone = backend, matrix, np.arange(len(matrix))

    def served(self, exemplars: HostArray) -> HostArray:
        """Each row's similarity to its exemplar, which is 0 for the exemplars themselves."""
        best = nearest_exemplars(self.backend, self.matrix, exemplars)[1]
        best[exemplars] = 0
        return best

    def totals(self) -> HostArray:
        """The net similarity with each row as the only exemplar."""
        xp, n = self.backend.xp, len(self.matrix)
        totals = xp.zeros(n)
        for rows in row_blocks(self.backend, n, n):
            block = self.matrix[rows, :n]
            totals += xp.where(block > NO_SIMILARITY / 2, block, 0).sum(axis=0, dtype=np.float64)
        return self.backend.to_host(totals)

    def over(self, rows: HostArray, best: HostArray) -> HostArray:
        """How much the given rows would gain over `best` from each row becoming an exemplar."""
        backend, n = self.backend, len(self.matrix)
        total = backend.xp.zeros(n)
        for block in row_blocks(backend, len(rows), n):
            rises = backend.take(self.matrix, rows[block])
            rises -= backend.to_device(best[rows[block], None].astype(np.float32))
            total += backend.xp.maximum(rises, 0, out=rises).sum(axis=0, dtype=np.float64)[:n]
        gains = backend.to_host(total)
        gains[rows] -= best[rows]
        return gains


def add_greedily(sums: Gains, exemplars: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """Add the exemplar that gains most until there are `count`; return them and the gains.

    Each step revisits only the rows that the new exemplar won, so the whole is near quadratic.
    """
    chosen, gained = exemplars.tolist() or [int(sums.totals().argmax())], []
    best = sums.served(np.array(chosen))
    gains = sums.over(sums.everyone, best)
    while len(chosen) < count:
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
        column = sums.served(np.array(chosen[-1:]))
        won = np.flatnonzero(column > best)
        gained.append((column[won] - best[won]).sum())
        gains -= sums.over(won, best)
        best[won] = column[won]
        gains += sums.over(won, best)
        if gained[-1] > _DRIFT * gains.max():
            gains = sums.over(sums.everyone, best)
    return np.array(chosen), np.array(gained)


def published_range(sums: Gains) -> tuple[float, float]:
    """From what a second exemplar gains at best, to half the median similarity.

    The best pair is exact up to 512 rows. Beyond, each of the best starts is paired with its
    best partner, and that with its own, until neither changes.
    """
    n = len(sums.everyone)
    totals = sums.totals()
    starts = np.argsort(-totals)[: max(_PAIR_SEARCH_WORK // n**2, _LEAST_PAIR_STARTS)].tolist()
    tried, best_pair = set(), -np.inf
    while starts:
        if (first := starts.pop()) not in tried:
            tried.add(first)
            gains = sums.over(sums.everyone, sums.served(np.array([first])))
            best_pair = max(best_pair, totals[first] + gains.max())
            starts.append(int(gains.argmax()))
    rows = sums.everyone[:: -(-n // _MEDIAN_ROWS)]
    sample = sums.backend.to_host(sums.backend.take(sums.matrix, rows)[:, :n])
    median = float(np.median(sample[rows[:, None] != sums.everyone]))
    low, high = sorted((float(totals.max() - best_pair), median / 2))
    return low, high
