"""The figures of docs/benchmarks/dask.md.

python benchmarks/dask_scaling.py [PART ...] [--quick]
"""

import argparse
import logging
import os
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import psutil
from distributed import Client, get_task_stream, wait
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min

import gpuclust
import gpuclust.dask
from gpuclust.centroids.summary import summarize
from gpuclust.dask.clusters import local_cluster
from gpuclust_backends import HOST
from gpuclust_backends.protocol import HostArray
from report import print_header, print_row

NAMES = ("FruitFlyKMeans", "FireflyFuzzyCMeans", "TLBOAffinityPropagation", "FLINCA")


@contextmanager
def cluster(workers: int, memory: str = "4GiB") -> Iterator[Client]:
    options = {"threads_per_worker": 1, "memory_limit": memory, "silence_logs": logging.ERROR}
    local = local_cluster(workers, **options)
    with local, Client(local) as client:
        yield client


def estimator(module: Any, name: str, k: int) -> Any:
    return getattr(module, name)(k if name in NAMES[:2] else None, random_state=0)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def centres_of(k: int, d: int, spread: float) -> HostArray:
    return np.random.default_rng(1).normal(0, spread, (k, d)).astype(np.float32)


def around(centres: HostArray, labels: HostArray, seed: int = 0) -> HostArray:
    noise = np.random.default_rng(seed).standard_normal((len(labels), centres.shape[1]), np.float32)
    return centres[labels] + noise


def blobs(sizes: list[int], d: int, spread: float) -> HostArray:
    return around(centres_of(len(sizes), d, spread), np.repeat(np.arange(len(sizes)), sizes))


def with_far_cluster(n: int, d: int) -> HostArray:
    X = blobs([n // 4] * 4, d, 10)
    X[-30:] += 120 / np.sqrt(d)
    return X


def awkward_chunks(X: HostArray) -> Any:
    """Uneven chunks, two of them empty, whose sizes Dask does not know."""
    edges = (len(X) * np.array([0, 0, 0.001, 0.1, 0.35, 0.35, 0.4, 0.7, 0.9, 1])).astype(int)
    array = da.from_array(X, (tuple(np.diff(edges).tolist()), -1), name=False).persist()
    return array[array[:, 0] == array[:, 0]]


def agreement(scale: float) -> None:
    n = int(2_000_000 * scale)
    sets = [("10 x 4-D", 10, 4, 10), ("100 x 4-D", 100, 4, 20), ("20 x 16-D", 20, 16, 2)]
    print_header(f"ARI against one machine, {n:,} sorted rows", *NAMES)
    with cluster(2):
        for title, k, d, spread in [*sets, ("20 x 2-D, overlapping", 20, 2, 10)]:
            X = blobs([n // k] * k, d, spread)
            chunked, scores = awkward_chunks(X), []
            for name in NAMES:
                labels = estimator(gpuclust.dask, name, k).fit_predict(chunked).compute()
                scores.append(
                    adjusted_rand_score(estimator(gpuclust, name, k).fit_predict(X), labels)
                )
            print_row([title, *(f"{score:.4f}" for score in scores)])


def flinca(scale: float) -> None:
    """The sample against two other summaries of the same size, at the rate of a large fit."""
    n, size = int(2_000_000 * scale), int(100_000 * scale)
    sets = {
        "moons": lambda: make_moons(n, shuffle=False, noise=0.08, random_state=0)[0],
        "rings": lambda: make_circles(n, shuffle=False, noise=0.05, factor=0.5, random_state=0)[0],
        "sizes 10,000 : 1": lambda: blobs([n * 9 // 10**i for i in range(1, 6)], 3, 15),
        "30 far rows, 2-D": lambda: with_far_cluster(n, 2),
        "30 far rows, 16-D": lambda: with_far_cluster(n, 16),
        "20 x 16-D": lambda: blobs([n // 20] * 20, 16, 2),
        "10 x 64-D": lambda: blobs([n // 40] * 10, 64, 1),
        "20 x 2-D, overlapping": lambda: blobs([n // 20] * 20, 2, 10),
        "one lognormal cloud": lambda: np.exp(blobs([n], 3, 0)),
    }
    others = (f"{kind} of {size:,}" for kind in ("sample", "uniform sample", "cells"))
    print_header("clusters (ARI against one machine)", "one machine", "default", *others)
    for title, make in sets.items():
        X = make().astype(np.float32)
        one, chunked = gpuclust.FLINCA(random_state=0).fit(X), awkward_chunks(X)
        models = [gpuclust.dask.FLINCA(random_state=0).fit(chunked)]
        with dask.config.set({"gpuclust.sample-rows": size}):
            models.append(gpuclust.dask.FLINCA(random_state=0).fit(chunked))
        uniform = X[np.random.default_rng(0).choice(len(X), size, replace=False)]
        for points, weights in (uniform, None), summarize(HOST, X, np.ones(len(X)), size):
            models.append(gpuclust.FLINCA(random_state=0).fit(points, sample_weight=weights))
        scores = (adjusted_rand_score(one.labels_[::10], m.predict(X[::10])) for m in models)
        cells = (f"{m.n_clusters_} ({score:.3f})" for m, score in zip(models, scores, strict=True))
        print_row([title, one.n_clusters_, *cells])


@contextmanager
def parquet_blobs(n: int, k: int = 10, files: int = 50) -> Iterator[Any]:
    """Sorted blobs in 4 dimensions, as a lazy frame over temporary files."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            labels = np.arange(n * number // files, n * (number + 1) // files) * k // n
            frame = pl.DataFrame(around(centres_of(k, 4, 10), labels, number), schema=list("abcd"))
            frame.write_parquet(Path(folder) / f"{number:03}.parquet", compression="snappy")
        yield dd.read_parquet(folder)


def warm_up(X: Any, name: str, k: int = 10) -> None:
    """Have the workers import and load their kernels."""
    estimator(gpuclust.dask, name, k).fit(X.partitions[:4])


@contextmanager
def peak_memory(processes: list[int]) -> Iterator[list[int]]:
    peaks, done = [0] * len(processes), threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            sizes = (psutil.Process(process).memory_info().rss for process in processes)
            peaks[:] = map(max, peaks, sizes)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def memory(scale: float) -> None:
    n = int(100_000_000 * scale)
    titles = "fit (s)", "labels (s)", "passes", "clusters", "worker peak (MiB)", "client peak (MiB)"
    print_header(f"{n:,} x 4 from Parquet, two workers of 1 GiB", *titles)
    with parquet_blobs(n) as X, cluster(2, "1GiB") as client:
        processes = [os.getpid(), *client.run(os.getpid).values()]
        for name in NAMES:
            warm_up(X, name)
            with peak_memory(processes) as peaks, get_task_stream() as stream:
                seconds, model = timed(estimator(gpuclust.dask, name, 10).fit, X)
                labelling, sizes = timed(da.bincount(model.labels_).compute)
            assert sizes.sum() == n
            assert set(client.run(os.getpid).values()) == set(processes[1:]), "a worker died"
            keys = [task["key"] for task in stream.data if isinstance(task["key"], tuple)]
            passes = len({key[0] for key in keys if "pass" in key[0]})
            mebibytes = max(peaks[1:]) >> 20, peaks[0] >> 20
            print_row([name, f"{seconds:.1f}", f"{labelling:.1f}", passes, len(sizes), *mebibytes])


def held_blobs(n: int, k: int, d: int, spread: float) -> Any:
    centres, rows = centres_of(k, d, spread), min(n // 8, 1_000_000)

    def chunk(block_id: tuple[int, int]) -> HostArray:
        return around(centres, np.arange(rows) % k, block_id[0])

    X = da.map_blocks(chunk, chunks=((rows,) * (n // rows), (d,)), dtype=np.float32).persist()
    wait(X)
    return X


def squared_error(X: Any, centres: HostArray) -> float:
    def of_chunk(rows: HostArray) -> HostArray:
        distances = pairwise_distances_argmin_min(rows.astype(float), centres.astype(float))[1]
        return np.square(distances)[:, None]

    return float(X.map_blocks(of_chunk, meta=np.empty((0, 0))).sum().compute())


def peer(scale: float) -> None:
    from dask_ml.cluster import KMeans

    print_header("k-means, two workers", "gpuclust (s)", "dask-ml (s)", "speed-up", "SSE ratio")
    with cluster(2):
        for n, k, d, spread in (
            (1_000_000, 10, 4, 10),
            (400_000, 64, 16, 2),
            (400_000, 20, 2, 10),
        ):
            X = held_blobs(int(n * scale), k, d, spread)
            warm_up(X, NAMES[0], k)
            KMeans(2, max_iter=2, random_state=0).fit(X[:10_000])
            ours, model = timed(estimator(gpuclust.dask, NAMES[0], k).fit, X)
            ours += timed(lambda labels: wait(labels.persist()), model.labels_)[0]
            theirs, other = timed(KMeans(k, random_state=0).fit, X)
            errors = [squared_error(X, fitted.cluster_centers_) for fitted in (model, other)]
            figures = f"{ours:.2f}", f"{theirs:.1f}", f"{theirs / ours:.1f}"
            print_row([f"{len(X):,} x {d}, k = {k}", *figures, f"{errors[0] / errors[1]:.6f}"])


def workers(scale: float) -> None:
    print_header("k-means, best of 2", "one worker (s)", "two workers (s)", "speed-up")
    n = int(2_000_000 * scale)
    with parquet_blobs(50 * n) as large, parquet_blobs(5 * n) as small:
        for title, make, k in (
            (f"{50 * n:,} x 4 from Parquet, k = 10", lambda: large, 10),
            (f"{5 * n:,} x 4 from Parquet, k = 10", lambda: small, 10),
            (f"{n:,} x 16 in memory, k = 64", lambda: held_blobs(n, 64, 16, 2), 64),
            (f"{n // 10:,} x 4 in memory, k = 10", lambda: held_blobs(n // 10, 10, 4, 10), 10),
        ):
            times = []
            for count in (1, 2):
                with cluster(count, "1GiB" if "Parquet" in title else "4GiB"):
                    warm_up(X := make(), NAMES[0], k)
                    fit = estimator(gpuclust.dask, NAMES[0], k).fit
                    times.append(min(timed(fit, X)[0] for _ in range(2)))
            print_row([title, *(f"{value:.2f}" for value in (*times, times[0] / times[1]))])


def kill(scale: float) -> None:
    print_header("a worker killed during the fit", "labels that differ")
    with parquet_blobs(int(10_000_000 * scale)) as X, cluster(2) as client:
        for name in NAMES:
            warm_up(X, name)
            seconds, calm = timed(estimator(gpuclust.dask, name, 10).fit, X)
            victim = min(client.run(os.getpid).values())
            killer = threading.Timer(seconds / 4, os.kill, (victim, signal.SIGKILL))
            killer.start()
            shaken = estimator(gpuclust.dask, name, 10).fit(X)
            assert not killer.is_alive(), "the fit ended first"
            print_row([name, (calm.labels_ != shaken.labels_).sum().compute()])
            client.wait_for_workers(2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agreement, memory, peer, workers, kill, flinca)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sending large graph")
    for name in options.parts or parts:
        parts[name](0.1 if options.quick else 1)
