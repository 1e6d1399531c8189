"""FLINCA's time and peak memory beside its peers, as a Markdown table.

python benchmarks/flinca_speed.py [--quick]

Each measurement has a process of its own, and a small fit first so that compiling is left out.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from datasets import mixture
from gpuclust_backends.protocol import HostArray
from report import best_ari, print_header, print_row

#: Rows, features, and the peer's module.
CASES = (
    (1_000, 2, "fast_hdbscan"),
    (100_000, 2, "fast_hdbscan"),
    (1_000_000, 2, "fast_hdbscan"),
    (10_000_000, 2, None),
    (100_000, 8, "fast_hdbscan"),
    (100_000, 128, "pynndescent"),
    (1_000_000, 128, None),
)
WARM_UP_ROWS = 5000
REPEATS = 3


class Result(NamedTuple):
    seconds: float
    gibibytes: float
    ari: float | None


def run(method: str, rows: HostArray) -> HostArray | None:
    module = import_module(method)
    if method == "gpuclust":
        return module.FLINCA(random_state=0).fit_predict(rows)
    if method == "fast_hdbscan":
        least = max(15, round(0.4 * len(rows) ** 0.5))
        return module.HDBSCAN(min_samples=15, min_cluster_size=least).fit_predict(rows)
    module.NNDescent(rows, n_neighbors=30)
    return None


def measure(method: str, n: int, d: int) -> Result:
    data = mixture(n, d)
    run(method, data.rows[:WARM_UP_ROWS].copy())
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        labels = run(method, data.rows)
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gibibytes = peak / 2 ** (30 if sys.platform == "darwin" else 20)
    return Result(min(times), gibibytes, None if labels is None else best_ari(data, labels))


def measure_apart(method: str, n: int, d: int) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, method, n, d).result()


def describe(result: Result) -> str:
    ari = "graph only" if result.ari is None else f"ARI {result.ari:.3f}"
    return f"{result.seconds:.3g} s, {result.gibibytes:.2f} GiB, {ari}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="at most 100,000 rows")
    options = parser.parse_args()

    print_header("20 Gaussians", "FLINCA", "peer", "peer's result", "speed-up")
    for n, d, peer in CASES:
        if options.quick and n > 100_000:
            continue
        ours = measure_apart("gpuclust", n, d)
        comparison = ["not run", "", ""]
        if peer and find_spec(peer):
            theirs = measure_apart(peer, n, d)
            comparison = [peer, describe(theirs), f"{theirs.seconds / ours.seconds:.1f}"]
        print_row([f"{n:,} x {d}", describe(ours), *comparison])


if __name__ == "__main__":
    main()
