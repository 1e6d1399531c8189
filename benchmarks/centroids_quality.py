"""How often each variant and peer reaches the best known optimum, as Markdown tables.

python benchmarks/centroids_quality.py DATA [--quick]

DATA holds `suite/`, from github.com/gagolews/clustering-data-v1, and `real/banking77_minilm.npz`.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import centroid_methods as methods
from centroid_methods import Method
from datasets import Labelled, raw, real
from gpuclust import FireflyFuzzyCMeans
from report import best_ari, objective, print_header, print_row

#: The least objectives that any method has reached, on raw features.
BEST_SSE = {
    "iris": 78.851441,
    "wine": 2370689.69,
    "wdbc": 77943099.9,
    "yeast": 45.243245,
    "d31": 3393.25665,
    "a3": 2.89374151e10,
    "birch1": 9.27727734e13,
}
BEST_FUZZY = {
    "iris": 60.505711,
    "wine": 1796082.76,
    "ecoli": 5.330958,
    "glass": 154.145987,
    "d31": 1927.29627,
    "a3": 1.610611e10,
}
SEEDS = 20
#: A method runs with fewer seeds once it has taken this long on a set.
SECONDS = 5


def describe(method: Method, data: Labelled, best: float, m: float, seeds: int) -> str:
    k, times, excesses, aris = data.truths[0].max(), [], [], []
    while len(times) < seeds and sum(times) < SECONDS:
        start = time.perf_counter()
        centres = method(data.rows, k, len(times))
        times.append(time.perf_counter() - start)
        excesses.append(objective(data.rows, centres, m) / best - 1)
        aris.append(best_ari(data, cdist(data.rows, centres).argmin(axis=1)))
    hits = f"{np.sum(np.less(excesses, 1e-3))}/{len(times)}"
    excess = max(np.mean(excesses), 0)
    return f"{hits}, +{excess:.2%}, ARI {np.mean(aris):.2f}, {1000 * np.median(times):,.0f} ms"


def compare(
    contenders: dict[str, Method], bests: dict[str, float], m: float, options: argparse.Namespace
) -> None:
    print_header("set", *contenders)
    for method in contenders.values():
        method(raw(options.data, "d31").rows, 3, 0)
    for name, best in bests.items():
        data, seeds = raw(options.data, name), 2 if options.quick else SEEDS
        print_row([name, *(describe(f, data, best, m, seeds) for f in contenders.values())])


def show_collapse(data: Labelled) -> None:
    print_header(data.name, "m used", "distinct centres", "median top membership", "ARI", "time")
    for m in (2, "auto"):
        start = time.perf_counter()
        model = FireflyFuzzyCMeans(data.truths[0].max(), m=m, random_state=0).fit(data.rows)
        seconds, centres = time.perf_counter() - start, model.cluster_centers_
        radius = np.sqrt(np.mean(model.transform(data.rows).min(axis=1) ** 2))
        distinct = len(np.unique((cdist(centres, centres) < radius / 10).argmax(axis=1)))
        top = np.median(model.predict_proba(data.rows).max(axis=1))
        ari = best_ari(data, model.labels_)
        print_row([f"m={m!r}", model.m_, distinct, f"{top:.2f}", f"{ari:.2f}", f"{seconds:.1f} s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--quick", action="store_true", help="2 seeds")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    hard = {
        "default": methods.k_means(),
        "paper": methods.k_means(variant="paper"),
        "scikit-learn, 1 start": methods.scikit_learn(1),
        "scikit-learn, 10 starts": methods.scikit_learn(10),
        "breathing k-means": methods.breathing,
    }
    compare(hard, BEST_SSE, 1, options)
    fuzzy = {
        "default": methods.fuzzy(),
        "paper": methods.fuzzy(variant="paper"),
        "scikit-fuzzy": methods.scikit_fuzzy,
    }
    compare(fuzzy, BEST_FUZZY, 2, options)
    show_collapse(real(options.data, "banking77_minilm"))


if __name__ == "__main__":
    main()
