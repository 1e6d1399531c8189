"""Time and recall of the neighbour graph, as a Markdown table.

python benchmarks/neighbors.py [--quick] [--data DIR]
"""

import argparse
import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from datasets import mixture, real
from gpuclust_backends import HOST
from gpuclust_backends.cpu.threads import thread_count
from gpuclust_backends.protocol import HostArray, SearchMethod
from report import print_header, print_row

#: Builds the graph of k neighbours: returns the input row behind each graph row, and its indices.
Method = Callable[[HostArray, int], tuple[HostArray, HostArray]]

RECALL_ROWS = 200
#: The exact search is quadratic, so it is left out above this many rows.
MAX_EXACT_ROWS = 100_000


def gaussians(n: int, d: int) -> HostArray:
    """20 Gaussians of unequal size. Their noise fills every dimension, which is the hard case."""
    return mixture(n, d).rows.astype(np.float32)


def curved_sheet(n: int, d: int) -> HostArray:
    """8 dimensions, bent through d."""
    rng = np.random.default_rng(0)
    sheet = np.tanh(rng.normal(size=(n, 8)) @ rng.normal(size=(8, d)) / np.sqrt(8))
    return np.asarray(sheet + 0.02 * rng.normal(size=(n, d)), np.float32)


def cases(quick: bool, data: Path | None) -> Iterator[tuple[str, HostArray]]:
    n = 20_000 if quick else 100_000
    yield "20 Gaussians", gaussians(n, 128)
    yield "20 Gaussians, float64", gaussians(n, 128).astype(np.float64)
    yield "20 Gaussians", gaussians(n, 16)
    yield "8-D sheet", curved_sheet(n, 128)
    if data is not None:
        yield "Banking77 embeddings", real(data, "banking77_minilm").rows.astype(np.float32)
    if not quick:
        for d in (8, 12, 48):
            yield "20 Gaussians", gaussians(n, d)
            yield "20 Gaussians", gaussians(10 * n, d)


def our_graph(points: HostArray, k: int, method: SearchMethod) -> tuple[HostArray, HostArray]:
    index = HOST.neighbor_index(points, method, np.random.default_rng(0))
    return index.order, index.graph(k).indices


def pynndescent_graph(points: HostArray, k: int) -> tuple[HostArray, HostArray]:
    index = importlib.import_module("pynndescent").NNDescent(points, n_neighbors=k, random_state=0)
    return np.arange(len(points)), index.neighbor_graph[0]


def recall(points: HostArray, order: HostArray, indices: HostArray) -> float:
    """The share of the true neighbours that a sample of the rows lists."""
    k = indices.shape[1]
    rows = np.random.default_rng(0).choice(len(points), RECALL_ROWS, replace=False)
    wide = points.astype(np.float64)
    hits = 0
    for row, found in zip(rows, order[indices[np.argsort(order)[rows]]], strict=True):
        distances = cdist(wide[row : row + 1], wide)[0]
        hits += int((distances[found] <= np.partition(distances, k - 1)[k - 1]).sum())
    return float(hits / (RECALL_ROWS * k))


def measure(method: Method, points: HostArray, k: int) -> str:
    method(points[:5000], k)  # Compiles.
    start = time.perf_counter()
    order, indices = method(points, k)
    seconds = time.perf_counter() - start
    return f"{seconds:.2f} s, {recall(points, order, indices):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder that holds real/banking77_minilm.npz")
    parser.add_argument("--quick", action="store_true", help="20,000 rows and no scaling run")
    parser.add_argument("-k", type=int, default=30, help="neighbours (default: %(default)s)")
    options = parser.parse_args()

    methods: dict[str, Method] = {
        method: partial(our_graph, method=method) for method in ("exact", "auto", "approximate")
    }
    if importlib.util.find_spec("pynndescent"):
        methods["PyNNDescent"] = pynndescent_graph
    print(f"Time and recall for {options.k} neighbours on {thread_count()} thread(s).")
    print_header("data", "shape", *methods)
    for name, points in cases(options.quick, options.data):
        n, d = points.shape
        results = [
            "not run"
            if label == "exact" and n > MAX_EXACT_ROWS
            else measure(run, points, options.k)
            for label, run in methods.items()
        ]
        print_row([name, f"{n:,} x {d}", *results])


if __name__ == "__main__":
    main()
