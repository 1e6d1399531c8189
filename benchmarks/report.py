"""Scoring and printing for the benchmarks."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from datasets import Labelled
from gpuclust_backends.protocol import HostArray


def best_ari(data: Labelled, labels: HostArray) -> float:
    """The ARI over the rows that are not noise, against the best-matching labelling."""
    return max(adjusted_rand_score(truth[truth > 0], labels[truth > 0]) for truth in data.truths)


def objective(rows: HostArray, centres: HostArray, m: float) -> float:
    """The sum of squares for m = 1, or the fuzzy objective for m = 2, in float64."""
    total = 0.0
    for chunk in np.array_split(rows, 1 + len(rows) // 4096):
        squares = cdist(chunk, centres, "sqeuclidean").clip(1e-300)
        total += (squares.min(axis=1) if m == 1 else 1 / (1 / squares).sum(axis=1)).sum()
    return total


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(cells)
    print("|---" * len(cells) + "|")
