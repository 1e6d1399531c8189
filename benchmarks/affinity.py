"""Affinity propagation beside scikit-learn's, as Markdown tables.

python benchmarks/affinity.py [--data DIR] [--quick]
"""

import argparse
import time
import tracemalloc
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.cluster import AffinityPropagation
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from datasets import Labelled, mixture, real, suite
from gpuclust import TLBOAffinityPropagation
from gpuclust_backends.protocol import HostArray
from report import best_ari, print_header, print_row

COUNTED_SETS = "a1 a2 a3 s1 s2 s3 s4 d31 r15 unbalance hepta tetra"
PAPER_SETS = "iris glass wine zoo soybean_small sonar"
SEEDS = 10


def timed(model: Any, rows: HostArray, repeats: int = 2) -> tuple[Any, float]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        model.fit(rows)
        times.append(time.perf_counter() - start)
    return model, min(times)


def bytes_per_pair(model: Any, rows: HostArray) -> float:
    tracemalloc.start()
    model.fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / len(rows) ** 2


def print_speed(n: int, birch1: Labelled | None) -> None:
    data = mixture(n, 2)
    TLBOAffinityPropagation().fit(data.rows[:1000])  # Compiles.
    fixed = {
        "preference": -np.median(pdist(data.rows, "sqeuclidean")),
        "damping": 0.9,
        "max_iter": 200,
        "convergence_iter": 15,
        "random_state": 0,
    }
    print_header("fit", "time", "clusters", "ARI", "note")

    def show(name: str, model: Any, seconds: float, on: Labelled, note: str) -> None:
        count, ari = model.labels_.max() + 1, best_ari(on, model.labels_)
        print_row([name, f"{seconds:.2f} s", count, f"{ari:.3f}", note])

    theirs, their_time = timed(AffinityPropagation(**fixed), data.rows)
    note = f"{theirs.n_iter_} sweeps, {bytes_per_pair(theirs, data.rows):.1f} bytes a pair"
    show(f"scikit-learn, {n:,} rows, fixed", theirs, their_time, data, note)
    ours, seconds = timed(TLBOAffinityPropagation(n_landmarks=None, **fixed), data.rows)
    size, same = bytes_per_pair(ours, data.rows), adjusted_rand_score(ours.labels_, theirs.labels_)
    note = f"{their_time / seconds:.1f} times faster, {size:.1f} bytes a pair, ARI {same:.3f} to it"
    show("gpuclust, the same", ours, seconds, data, note)
    plain, seconds = timed(AffinityPropagation(random_state=0), data.rows, 1)
    show("scikit-learn, defaults", plain, seconds, data, f"{plain.n_iter_} sweeps")

    searches = [("gpuclust, defaults", data)]
    if birch1 is not None:
        rows = np.tile(birch1.rows, (10, 1))
        rows += np.random.default_rng(0).normal(0, 0.003 * rows.std(), rows.shape)
        truths = [np.tile(truth, 10) for truth in birch1.truths]
        searches.append(
            ("gpuclust, defaults, birch1 ten times with jitter", Labelled("", rows, truths))
        )
    for name, on in searches:
        ours, seconds = timed(TLBOAffinityPropagation(random_state=0), on.rows)
        note = (
            f"{len(ours.search_)} runs, {their_time / seconds:.1f} times faster than the first row"
        )
        show(name, ours, seconds, on, note)


def print_counts(sets: list[Labelled], seeds: int) -> None:
    print_header("set", "classes", "default", "right count", "paper variant", "scikit-learn")
    for data in sets:
        models = [
            TLBOAffinityPropagation(random_state=seed).fit(data.rows) for seed in range(seeds)
        ]
        classes = [truth.max() for truth in data.truths]
        right = f"{sum(model.n_clusters_ in classes for model in models)} of {seeds}"
        others = [TLBOAffinityPropagation(variant="paper", random_state=0)]
        if len(data.rows) <= 1000:
            others.append(AffinityPropagation(random_state=0))
        found = [models[0].labels_, *(model.fit_predict(data.rows) for model in others)]
        cells = [f"{labels.max() + 1}, {best_ari(data, labels):.2f}" for labels in found]
        print_row([data.name, classes[0], cells[0], right, *[*cells[1:], "not run"][:2]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with suite/ and real/")
    parser.add_argument("--quick", action="store_true", help="1,500 rows and one seed")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    sets = {data.name: data for data in suite(options.data)} if options.data else {}
    print_speed(1500 if options.quick else 4000, sets.get("birch1"))
    if sets:
        names = f"{COUNTED_SETS} {PAPER_SETS}".split()
        chosen = [sets.get(name) or real(options.data, name) for name in names]
        print_counts(chosen, 1 if options.quick else SEEDS)


if __name__ == "__main__":
    main()
