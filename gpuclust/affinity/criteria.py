"""Scores for a partition. Higher is better."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuclust_backends.protocol import HostArray

#: No partition is credited with leaving less than this share of the scatter.
_LEAST_SCATTER = 1e-30
#: Calinski-Harabasz per row levels off here. On a line it would grow with every cluster added.
_LEVEL = 4


class Partition(NamedTuple):
    """A sample of rows, clustered."""

    labels: HostArray  # (s,)
    weights: HostArray  # (s,) how many rows each counts as
    to_exemplar: HostArray  # (s,) squared distances
    to_own_mean: HostArray  # (s,) squared distances
    to_other_mean: HostArray  # (s,) squared distances to the nearest mean of another cluster
    to_overall_mean: HostArray  # (s,) squared distances

    @property
    def n_clusters(self) -> int:
        """The labels leave no number unused."""
        return int(self.labels.max()) + 1

    @property
    def unexplained(self) -> float:
        """The share of the scatter that lies within the clusters."""
        total = self.weights @ self.to_overall_mean
        share = self.weights @ self.to_own_mean / total if total > 0 else 1.0
        return float(np.clip(share, _LEAST_SCATTER, 1))

    def without_self(self) -> tuple[HostArray, HostArray]:
        """Each row's distance to the mean of its cluster's other rows, and whether it has any."""
        sizes = np.bincount(self.labels, self.weights)[self.labels]
        return np.sqrt(self.to_own_mean) * sizes / np.maximum(sizes - 1, 0.5), sizes > 1.5


Criterion: TypeAlias = Callable[[Partition], float]


def silhouette(partition: Partition) -> float:
    """The simplified silhouette, which measures distances to cluster means."""
    if partition.n_clusters == 1:
        return 0.0
    # Tiny clusters would win if a row could pull its own mean toward it.
    own, has_mates = partition.without_self()
    other = np.sqrt(partition.to_other_mean)
    widths = (other - own) / np.maximum(np.maximum(own, other), np.finfo(float).tiny)
    return float(np.average(widths * has_mates, weights=partition.weights))


def calinski_harabasz(partition: Partition) -> float:
    """Scatter between clusters over scatter within them, each per degree of freedom."""
    k, unexplained = partition.n_clusters, partition.unexplained
    freedom = max(round(partition.weights.sum()) - k, 0)
    return (1 - unexplained) / unexplained * freedom / (k - 1) if k > 1 else 0.0


def balanced(partition: Partition) -> float:
    """The silhouette, times the share of scatter explained, times Calinski-Harabasz per row.

    Alone, the silhouette prefers a few far groups to the clusters within them.
    """
    per_row = calinski_harabasz(partition) / partition.weights.sum()
    levelled = per_row / (1 + per_row / _LEVEL)
    return float(silhouette(partition) * (1 - partition.unexplained) * levelled)


def sse(partition: Partition) -> float:
    """Minus the mean squared distance to the exemplars, over that to the overall mean."""
    total = max(partition.weights @ partition.to_overall_mean, np.finfo(float).tiny)
    return float(-(partition.weights @ partition.to_exemplar) / total)


CRITERIA: dict[str, Criterion] = {
    criterion.__name__: criterion for criterion in (balanced, silhouette, calinski_harabasz, sse)
}
