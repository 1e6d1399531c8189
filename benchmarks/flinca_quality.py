"""FLINCA's quality beside its peers, with one setting for all sets, as Markdown tables.

python benchmarks/flinca_quality.py DATA [--each] [--resample SEED] [--quick]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from datasets import Labelled, real, suite
from gpuclust import FLINCA
from gpuclust_backends.protocol import HostArray
from report import best_ari, print_header, print_row

SCORED_ROWS = 11_000
REAL_SETS = ("pendigits", "banking77_minilm", "shuttle")
NULL_SEEDS = 50


def hdbscan_without_noise(data: Labelled) -> HostArray:
    labels = HDBSCAN(min_cluster_size=15, copy=True).fit_predict(data.rows)
    if (noise := labels < 0).any() and not noise.all():
        nearest = KNeighborsClassifier(1).fit(data.rows[~noise], labels[~noise])
        labels[noise] = nearest.predict(data.rows[noise])
    return labels


METHODS: dict[str, Callable[[Labelled], HostArray]] = {
    "FLINCA": lambda data: FLINCA(random_state=0).fit_predict(data.rows),
    "FLINCA, paper": lambda data: FLINCA(variant="paper", random_state=0).fit_predict(data.rows),
    "HDBSCAN": lambda data: HDBSCAN(copy=True).fit_predict(data.rows),
    "HDBSCAN 15, no noise": hdbscan_without_noise,
    "k-means, told the count": lambda data: KMeans(
        data.truths[0].max(), n_init=10, random_state=0
    ).fit_predict(data.rows),
}


def resampled(data: Labelled, seed: int) -> Labelled:
    kept = np.random.default_rng(seed).random(len(data.rows)) < 0.8
    return Labelled(data.name, data.rows[kept], [truth[kept] for truth in data.truths])


def print_scores(sets: list[Labelled], methods: list[str], each: bool) -> None:
    def score(data: Labelled, shown: bool) -> list[float]:
        scores = [best_ari(data, METHODS[method](data)) for method in methods]
        if shown:
            shape = "{:,} x {}".format(*data.rows.shape)
            print_row([f"{data.name} ({shape})", *(f"{value:.3f}" for value in scores)])
        return scores

    print_header("ARI", *methods)
    small = [data for data in sets if len(data.rows) <= SCORED_ROWS and data.name not in REAL_SETS]
    means = np.mean([score(data, each) for data in small], axis=0)
    print_row([f"**mean of {len(small)} suite sets**", *(f"{value:.3f}" for value in means)])
    for data in sets:
        if len(data.rows) > SCORED_ROWS or data.name in REAL_SETS:
            score(data, shown=True)


def print_false_splits() -> None:
    sizes = (100, 300, 1000, 10_000)
    print_header("split in error", *(f"{n:,} rows" for n in sizes))
    for name, d in (("normal", 2), ("uniform", 2), ("lognormal", 2), ("normal", 20)):
        draws = [getattr(np.random.default_rng(seed), name) for seed in range(NULL_SEEDS)]
        counts = [[FLINCA().fit(draw(size=(n, d))).n_clusters_ for draw in draws] for n in sizes]
        shares = (np.array(counts) > 1).mean(axis=1)
        print_row([f"one {name}, {d}-D", *(f"{share:.0%}" for share in shares)])


def print_published(data: Path) -> None:
    print_header("paper variant against the authors' program", "same k", "ARI")
    for path in sorted(data.glob("flinca_published/*.npz")):
        with np.load(path) as file:
            settings = {name: int(file[name]) for name in ("max_neighbors", "frequency_gap")}
            model = FLINCA(variant="paper", **settings).fit(file["X"])
            same_k = np.mean(model.n_neighbors_ == file["n_neighbors"])
            ari = adjusted_rand_score(file["labels"], model.labels_)
        print_row([path.stem, f"{same_k:.2%}", f"{ari:.4f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder with suite/, and real/ if you have it")
    parser.add_argument("--each", action="store_true", help="show every set")
    parser.add_argument("--resample", type=int, metavar="SEED", help="keep a random 80%% of rows")
    parser.add_argument("--quick", action="store_true", help="leave the peers out")
    options = parser.parse_args()

    sets = list(suite(options.data))
    if not sets:
        parser.error(f"{options.data} holds no suite/BATTERY/NAME.data.gz")
    if (options.data / "real").is_dir():
        sets += [real(options.data, name) for name in REAL_SETS]
    if options.resample is not None:
        sets = [resampled(data, options.resample) for data in sets]
    print_scores(sets, ["FLINCA"] if options.quick else list(METHODS), options.each)
    print_false_splits()
    print_published(options.data)


if __name__ == "__main__":
    main()
