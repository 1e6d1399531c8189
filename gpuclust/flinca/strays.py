"""Outliers within a grove. One of them could set its centre and radius, and so close a gap."""

import math

import numpy as np

from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray

#: A reach up to this many times the grove's usual one is never a stray's.
_LEAST_RATIO = 8


def without_strays(groves: HostArray, weights: HostArray, log_reach: HostArray) -> HostArray:
    """Give each grove's strays a weight of 0, and its other points the grove's whole weight.

    A stray's reach is more than the usual one times the root of the grove's number of points,
    which is where it would begin to outweigh them all in a sum of squares.
    """
    kept = weights.copy()
    _drop_strays(groves, log_reach, kept, np.zeros((4, groves.max() + 1)))
    return kept


@kernel()
def _drop_strays(
    groves: HostArray, log_reach: HostArray, weights: HostArray, sums: HostArray
) -> None:
    counts, limits, masses, kept = sums[0], sums[1], sums[2], sums[3]
    for i in range(len(groves)):
        counts[groves[i]] += 1
        limits[groves[i]] += log_reach[i]
    for grove in range(len(counts)):
        ratio = max(math.sqrt(counts[grove]), _LEAST_RATIO)
        limits[grove] = limits[grove] / counts[grove] + math.log(ratio)
    for i in range(len(groves)):
        masses[groves[i]] += weights[i]
        if log_reach[i] > limits[groves[i]]:
            weights[i] = 0
        kept[groves[i]] += weights[i]
    for i in range(len(groves)):
        weights[i] *= masses[groves[i]] / kept[groves[i]]
