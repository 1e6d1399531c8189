"""Scoring and printing for the benchmarks."""

from collections.abc import Iterable

from sklearn.metrics import adjusted_rand_score

from datasets import Labelled
from gpuclust_backends.protocol import HostArray


def best_ari(data: Labelled, labels: HostArray) -> float:
    """The ARI over the rows that are not noise, against the best-matching labelling."""
    return max(adjusted_rand_score(truth[truth > 0], labels[truth > 0]) for truth in data.truths)


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(cells)
    print("|---" * len(cells) + "|")
