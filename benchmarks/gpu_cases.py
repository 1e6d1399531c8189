"""The timings of `gpu_check.py`. `gpu_cases.py CASE SCALE` prints a JSON line for each method.

All data is float32 and already on the GPU. Each method runs once first, to leave compiling out.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from datasets import mixture, overlapping
from gpuclust import FLINCA, FruitFlyKMeans
from gpuclust.affinity.matrix import build_matrix
from gpuclust_backends import get_backend
from gpuclust_backends.cuda.backend import CupyBackend
from gpuclust_backends.protocol import Messages

Rows = Iterator[dict[str, Any]]


def timed(backend: CupyBackend, work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The mean seconds of a call after the first, and the last result."""
    work()
    backend.gpu.wait()
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    backend.gpu.wait()
    return (time.perf_counter() - start) / repeats, result


def flinca(n: int, d: int, has_peer: bool, backend: CupyBackend, scale: float) -> Rows:
    data = mixture(int(n * scale), d)
    rows, truth = backend.to_device(data.rows.astype(np.float32)), data.truths[0]
    model = FLINCA(backend="cupy", random_state=0)
    ours, _ = timed(backend, lambda: model.fit(rows))
    row = {"method": "gpuclust", "seconds": ours, "ARI": adjusted_rand_score(truth, model.labels_)}
    yield row if has_peer else {**row, "target": "3 s", "met": ours <= 3}
    if has_peer and find_spec("flashlib"):
        import torch
        from flashlib import flash_hdbscan

        tensor, least = torch.from_dlpack(rows), max(15, round(0.4 * math.sqrt(len(rows))))
        seconds, labels = timed(backend, lambda: flash_hdbscan(tensor, least, 15))
        ari = adjusted_rand_score(truth, torch.as_tensor(labels).cpu().numpy())
        yield {"method": "flashlib", "seconds": seconds, "ARI": ari, **_ratio(seconds / ours, 2)}


def kmeans(backend: CupyBackend, scale: float) -> Rows:
    k = max(int(256 * math.sqrt(scale)), 2)
    rows = backend.to_device(overlapping(int(1e7 * scale), 16, k, 6.0).rows.astype(np.float32))

    def sse(centres: Any) -> float:
        return float(backend.assign(rows, backend.to_device(centres).astype(float))[1].sum())

    model = FruitFlyKMeans(k, backend="cupy", random_state=0)
    ours, _ = timed(backend, lambda: model.fit(rows))
    our_sse = sse(model.cluster_centers_)
    yield {"method": "gpuclust", "seconds": ours, "SSE": our_sse}
    if find_spec("flash_kmeans"):
        # Triton would otherwise multiply float32 with 10-bit mantissas.
        os.environ["TRITON_F32_DEFAULT"] = "ieee"
        import torch
        from flash_kmeans import batch_kmeans_Euclid

        tensor, starts = torch.from_dlpack(rows)[None], []
        one, _ = timed(
            backend, lambda: starts.append(batch_kmeans_Euclid(tensor, k, 100, 1e-4)[1]), 10
        )
        best = min(sse(centres[0].cpu().numpy()) for centres in starts[1:])
        verdict = _ratio(10 * one / ours, 2, our_sse <= best)
        yield {"method": "flash-kmeans, best of 10", "seconds": 10 * one, "SSE": best, **verdict}


def fuzzy_pass(d: int, backend: CupyBackend, scale: float) -> Rows:
    xp, k = backend.xp, 100
    host = overlapping(int(2e6 * scale), d, k, 6.0).rows
    rows, centres = backend.to_device(host.astype(np.float32)), backend.to_device(host[:k] + 0.1)
    weights, rounded = xp.ones(len(rows)), centres.astype(np.float32)

    def plain() -> Any:
        squares = ((rows[:, None] - rounded) ** 2).sum(axis=2)
        shares = 1 / squares
        pulls = (shares / shares.sum(axis=1)[:, None]) ** 2
        return pulls.sum(axis=0), pulls.T @ rows, (pulls * squares).sum(axis=0)

    ours, tally = timed(backend, lambda: backend.tally(rows, weights, centres[None], 2), 10)
    yield {"method": "gpuclust", "seconds": ours, "objective": float(tally.errors.sum())}
    seconds, (_, _, errors) = timed(backend, plain, 3)
    row = {"method": "plain CuPy", "seconds": seconds, "objective": float(errors.sum())}
    yield {**row, **_ratio(seconds / ours, 10)}


def affinity_sweep(backend: CupyBackend, scale: float) -> Rows:
    n = int(20_000 * math.sqrt(scale))
    points = backend.to_device(mixture(n, 2).rows)
    matrix = build_matrix(
        backend, lambda rows: backend.distances(points[rows], points) ** 2, np.ones(n), ""
    )
    messages = Messages.zeros(backend.xp, 1, n)
    run = np.full((1, n), -1e3, np.float32), np.array([0.9], np.float32), np.array([0])
    sweep = partial(backend.affinity_sweep, matrix, messages, *map(backend.to_device, run))
    copy, ours = timed(backend, matrix.copy, 10)[0], timed(backend, sweep, 10)[0]
    # A sweep must read three matrices and write two; a copy reads one and writes one.
    yield {"method": "device copy", "seconds": copy, "GB/s": 2 * matrix.nbytes / copy / 1e9}
    row = {"method": "gpuclust", "seconds": ours, "GB/s": 5 * matrix.nbytes / ours / 1e9}
    yield {**row, **_ratio((5 / ours) / (2 / copy), 0.7)}


def _ratio(ratio: float, target: float, is_as_good: bool = True) -> dict[str, Any]:
    return {"ratio": ratio, "target": f"ratio {target}", "met": ratio >= target and is_as_good}


#: The quickest come first, in case time runs out.
CASES: dict[str, Callable[[CupyBackend, float], Rows]] = {
    "affinity sweep, 20,000 rows": affinity_sweep,
    "fuzzy pass, 2,000,000 x 2, k = 100": partial(fuzzy_pass, 2),
    "fuzzy pass, 2,000,000 x 16, k = 100": partial(fuzzy_pass, 16),
    "FLINCA, 10,000,000 x 3": partial(flinca, 10_000_000, 3, False),
    "k-means, 10,000,000 x 16, k = 256": kmeans,
    "FLINCA, 1,000,000 x 3": partial(flinca, 1_000_000, 3, True),
    "FLINCA, 1,000,000 x 64": partial(flinca, 1_000_000, 64, True),
}

if __name__ == "__main__":
    for found in CASES[sys.argv[1]](get_backend("cupy"), float(sys.argv[2])):
        print(json.dumps(found), flush=True)
