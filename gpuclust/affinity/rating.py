"""Comparing partitions: by their scores, unless one hides clusters that another shows.

A score that weighs distances sees little but a far group, be it only fill values or one outlier.
Whether a cluster's border is empty does not depend on what lies far away.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuclust.affinity.criteria import Criterion, Partition, balanced, silhouette
from gpuclust_backends.protocol import HostArray

#: A row is near the border if its margin is below this share of its cluster's mean margin.
_NEAR_BORDER = 0.5
#: A tile of a continuous cloud has 25% to 30% of its rows there, and a clear cluster at most this.
_MOST_NEAR_BORDER = 0.15
#: Added to the rows near each border, so that a small cluster's is not empty by chance.
_PRIOR_ROWS = 3
#: Halving a lone cluster would raise the clarity 1.41 times.
_CLEARER = 1.1
#: The silhouette of groups that lie five times their radius apart.
_FAR = 0.8


class Rating(NamedTuple):
    """What a search knows of a partition. The default is for a run that did not converge."""

    score: float = math.nan
    n_clusters: int = 0
    clarity: float = 0.0
    are_far: bool = False  # whether the clusters lie far apart for their size


def rate(partition: Partition, criterion: Criterion) -> Rating:
    """Any criterion but the default is taken at its word."""
    score = criterion(partition)
    if criterion is not balanced or partition.n_clusters == 1:
        return Rating(score, partition.n_clusters)
    # Rows that are alone have a silhouette of 0, however far they lie.
    with_mates = np.average(partition.without_self()[1], weights=partition.weights)
    are_far = bool(silhouette(partition) > _FAR * with_mates)
    return Rating(score, partition.n_clusters, clarity(partition), are_far)


def clarity(partition: Partition) -> float:
    """The sum, over the clusters with few rows near a border, of the root of their share of rows.

    Copies are no evidence of an empty border, so each distinct row counts once.
    """
    labels, sizes = partition.labels, np.bincount(partition.labels)
    # Unlike the silhouette, this measures only across the border, whatever the dimension.
    margins = partition.to_other_mean - partition.without_self()[0] ** 2
    is_near = margins <= _NEAR_BORDER * (np.bincount(labels, margins) / sizes).clip(min=0)[labels]
    is_clear = np.bincount(labels, is_near) + _PRIOR_ROWS <= _MOST_NEAR_BORDER * sizes
    return float(np.sqrt(sizes[is_clear] / len(labels)).sum())


def standings(ratings: Sequence[Rating]) -> HostArray:
    """The scores, with -inf for a failed run and for a partition that hides clear clusters."""
    scores, counts, clarities, are_far = map(np.array, zip(*ratings, strict=True))
    is_clearer = clarities > _CLEARER * clarities.clip(min=1)[:, None]
    hides = (is_clearer & (counts > counts[:, None])).any(axis=1)
    # Once far groups are seen to hide clusters, no score can be trusted to find them.
    hides &= (hides & are_far).any()
    return np.where(hides | np.isnan(scores), -np.inf, scores)
