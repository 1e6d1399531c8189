"""Data with a known right answer, and ways to compare partitions."""

import numpy as np
from sklearn.metrics import adjusted_rand_score as ari

__all__ = ["ari", "blobs", "same_partition", "wide_blobs"]


def blobs(size=50, sd=0.5, centres=((0, 0), (10, 10), (20, 20)), seed=0):
    centres = np.asarray(centres, float)
    truth = np.repeat(np.arange(len(centres)), size)
    noise = np.random.default_rng(seed).normal(0, sd, (len(truth), centres.shape[1]))
    return centres[truth] + noise, truth


def wide_blobs(seed=0):
    """10 clusters of 50 rows in 100 dimensions, centres and noise both standard normal."""
    return blobs(50, 1.0, np.random.default_rng(seed + 1).normal(size=(10, 100)), seed)


def same_partition(first, second):
    pairs = np.unique(np.column_stack((first, second)), axis=0)
    return len(pairs) == len(np.unique(first)) == len(np.unique(second))
