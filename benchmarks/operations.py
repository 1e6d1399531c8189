"""Every public operation at three sizes, on awkward kinds of data, beside a peer, as tables.

python benchmarks/operations.py [--quick] [--only ESTIMATOR ...] [--sizes N ...] [--match TEXT]
"""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from cases import ESTIMATORS, Case, peers_of
from datasets import KINDS
from isolated import measure
from report import print_header, print_row

SIZES = (200, 20_000, 2_000_000)
#: Larger inputs are cut down to this many values.
MOST_VALUES = 10**8
METHODS = {
    "flinca": ("predict", "predict_proba", "cut"),
    "kmeans": ("predict", "transform"),
    "fuzzy": ("predict", "predict_proba", "transform"),
    "affinity": ("predict",),
}


def variations(estimator: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Changes from fitting a float32 mixture of 10 clusters in 6 dimensions."""
    yield from ((kind, {"kind": kind}) for kind in KINDS)
    yield from ((f"d = {d:,}", {"d": d}) for d in (1, 1000))
    yield from ((f"k = {k:,}", {"k": k}) for k in (2, 2000))
    yield from (
        (form, {"form": form}) for form in ("float64", "cosine", "weights", "frame", "paper")
    )
    operations = [*METHODS[estimator], "save", "load", "plots", "command"]
    operations += ["dask"] if find_spec("dask") else []
    yield from ((operation, {"operation": operation}) for operation in operations)


def peer_for(case: Case) -> str | None:
    """The quickest peer that has the operation; on small input, scikit-learn's ten starts."""
    shared = {
        "kmeans": ("predict", "transform"),
        "fuzzy": ("predict_proba",),
        "affinity": ("predict",),
    }
    is_quadratic = case.estimator == "affinity" and case.n > 5000
    if case.operation not in ("fit", *shared.get(case.estimator, ())) or is_quadratic:
        return None
    if case.form == "paper" or (case.form == "weights" and case.estimator in ("fuzzy", "affinity")):
        return None
    if case.estimator == "kmeans" and case.n < 1000:
        return "scikit-learn x 10"
    return next(iter(peers_of(case.estimator)), None)


def cell(case: Case, threads: int, cap: float, clock: str) -> str:
    ours = measure(case, threads, cap)
    if ours["status"] != "ok":
        return ours["status"]
    text = f"{ours[clock]:.2g} s" + (f", ARI {ours['ari']:.2f}" if "ari" in ours else "")
    if not (peer := peer_for(case)):
        return text
    # A peer that is this far behind need not be waited for.
    patience = round(min(max(10 * ours["seconds"], 3), cap))
    theirs = measure(replace(case, program=peer), threads, patience)
    if theirs["status"] != "ok":
        return f"{text}; peer {theirs['status']}"
    quality = f", ARI {theirs['ari']:.2f}" if "ari" in theirs else ""
    if case.estimator == "kmeans" and "objective" in theirs:
        quality = f", SSE {theirs['objective'] / ours['objective'] - 1:+.1%}"
    return f"{text}; peer {theirs[clock] / ours[clock]:.2g}x{quality}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only 20,000 rows")
    parser.add_argument("--only", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument(
        "--match", nargs="+", default=[""], help="only rows with one of these texts"
    )
    parser.add_argument("--cap", type=float, default=60, help="seconds for one operation")
    parser.add_argument("--cpu-time", action="store_true", help="of one thread, for a busy machine")
    options = parser.parse_args()
    sizes = SIZES[1:2] if options.quick else options.sizes
    threads, clock = (1, "cpu_seconds") if options.cpu_time else (os.cpu_count() or 1, "seconds")
    for estimator in options.only:
        print_header(estimator, *(f"{n:,} rows" for n in sizes))
        for title, changes in variations(estimator):
            if not any(text in title for text in options.match):
                continue
            cases = [replace(Case(estimator, "gpuclust", n, 6, 10), **changes) for n in sizes]
            cases = [replace(case, n=min(case.n, MOST_VALUES // case.d)) for case in cases]
            cells = (cell(c, threads, options.cap, clock) if c.k < c.n else "" for c in cases)
            print_row([title, *cells])


if __name__ == "__main__":
    main()
