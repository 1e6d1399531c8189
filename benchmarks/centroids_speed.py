"""K-means and fuzzy c-means on large mixtures beside their peers, as Markdown tables.

python benchmarks/centroids_speed.py [--quick] [--float64]

Objectives are recomputed from each method's centres, on all rows in float64.
"""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import centroid_methods as methods
from centroid_methods import Method
from datasets import overlapping
from gpuclust_backends.protocol import HostArray
from report import objective, print_header, print_row

#: Rows, features, clusters, and the median distance between nearest centres in deviations.
K_MEANS_CASES = ((1_000_000, 2, 100, 4), (500_000, 16, 64, 5), (100_000, 128, 256, 8))
FUZZY_CASES = ((100_000, 2, 30, 4), (100_000, 12, 20, 10), (100_000, 12, 20, 6))
#: Runs of a method are repeated with new seeds, up to this many or until this long has passed.
SEEDS, SECONDS = 3, 8
#: The search's constants were chosen on mixtures of other seeds.
DATA_SEED = 100


def measure(method: Method, rows: HostArray, k: int, m: float) -> tuple[float, float]:
    """The median seconds and objective."""
    method(rows[:5000], 5, 0)
    times, found = [], []
    while len(times) < SEEDS and sum(times) < SECONDS:
        start = time.perf_counter()
        found.append(method(rows, k, len(times)))
        times.append(time.perf_counter() - start)
    return np.median(times), np.median([objective(rows, centres, m) for centres in found])


def peak_mebibytes(method: Method, rows: HostArray, k: int) -> float:
    tracemalloc.start()
    method(rows, k, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def compare(
    ours: Method, peers: dict[str, Method], cases: tuple, m: float, options: argparse.Namespace
) -> None:
    inputs = []
    for n, d, k, gap in cases:
        rows = overlapping(n // 10 if options.quick else n, d, k, gap, DATA_SEED).rows
        inputs.append((rows if options.float64 else rows.astype(np.float32), k))
    own = [measure(ours, rows, k, m) for rows, k in inputs]
    print_header("", *(f"{len(x):,} x {x.shape[1]}, k = {k}" for x, k in inputs))
    print_row(["gap", *(gap for *_, gap in cases)])
    print_row(["gpuclust", *(f"{seconds:.2g} s" for seconds, _ in own)])
    sizes = (f"{peak_mebibytes(ours, x, k):.0f} ({x.nbytes / 2**20:.0f}) MiB" for x, k in inputs)
    print_row(["its memory (the input's)", *sizes])
    for name, peer in peers.items():
        cells = [name]
        for (rows, k), (seconds, cost) in zip(inputs, own, strict=True):
            taken, reached = measure(peer, rows, k, m)
            cells.append(f"{taken:.3g} s ({taken / seconds:.1f}x), {reached / cost - 1:+.2%}")
        print_row(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows")
    parser.add_argument("--float64", action="store_true", help="instead of float32 input")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    compare(methods.fuzzy(), {"scikit-fuzzy": methods.scikit_fuzzy}, FUZZY_CASES, 2, options)
    peers = {
        "scikit-learn, 1 start": methods.scikit_learn(1),
        "breathing k-means": methods.breathing,
        "FAISS": methods.faiss(256),
        "FAISS, all rows": methods.faiss(10**6),
    }
    compare(methods.k_means(), peers, K_MEANS_CASES, 1, options)


if __name__ == "__main__":
    main()
