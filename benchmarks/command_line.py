"""Time `gpuclust fit` beside its yardsticks.

    python benchmarks/command_line.py [--quick]

A small table is timed as a whole process, against importing sklearn.cluster. For a large one, the
imports and the estimator's fit are left out, and the rest is set against Polars reading and writing
the same file. Each figure is the least of several runs, taken in turn with its yardstick.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import polars as pl

from datasets import mixture
from gpuclust import FLINCA
from gpuclust.cli import main as command
from report import print_header, print_row


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def write_table(path: Path, n: int, d: int) -> None:
    rows = mixture(n, d, k=5).rows
    pl.DataFrame(rows, [f"x{column}" for column in range(d)]).write_csv(path, float_precision=6)


def python(*arguments: object) -> float:
    return seconds(lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True))


def small_table(folder: Path, repeats: int) -> None:
    path = folder / "small.csv"
    write_table(path, 300, 6)
    fit = "-m", "gpuclust", "fit", path, "-o", folder / "small", "-q"
    python(*fit)  # compiles the kernels, if need be
    runs = [(python(*fit), python("-c", "import sklearn.cluster")) for _ in range(repeats)]
    ours, peer = map(min, zip(*runs, strict=True))
    print_row(("300 x 6, all", f"{ours:.2f}", f"import: {peer:.2f}", f"{ours / peer:.1f}"))


def all_but_the_fit(path: Path, output: Path) -> float:
    fit, spent = FLINCA.fit, []

    def timed_fit(model: FLINCA, rows: object) -> None:
        spent.append(seconds(lambda: fit(model, rows)))

    def run() -> None:
        if command(["fit", str(path), "-o", str(output), "-q"]):
            raise SystemExit(1)

    with patch.object(FLINCA, "fit", timed_fit):
        return seconds(run) - sum(spent)


def large_table(folder: Path, n: int, repeats: int) -> None:
    path = folder / "large.csv"
    write_table(path, n, 10)
    all_but_the_fit(folder / "small.csv", folder / "small")  # imports everything
    runs = [
        (
            all_but_the_fit(path, folder / "large"),
            seconds(lambda: pl.read_csv(path).write_csv(folder / "copy.csv")),
        )
        for _ in range(repeats)
    ]
    ours, peer = map(min, zip(*runs, strict=True))
    task = f"{n:,} x 10, all but the fit"
    print_row((task, f"{ours:.2f}", f"Polars: {peer:.2f}", f"{ours / peer:.1f}"))
    print(f"\nThe aims are a ratio of 4, and 3 x Polars + 2 s = {3 * peer + 2:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows, and one run")
    n, repeats = (100_000, 1) if parser.parse_args().quick else (1_000_000, 3)
    print_header("table", "gpuclust, s", "yardstick, s", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        small_table(Path(folder), repeats)
        large_table(Path(folder), n, repeats)


if __name__ == "__main__":
    main()
