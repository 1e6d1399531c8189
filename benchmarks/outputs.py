"""What follows a fit: confidence, the model file and the report, in seconds."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import make_blobs

import gpuclust
from gpuclust.confidence import confidence
from gpuclust.report import ReportData, write_report


def fastest(function, *arguments):
    """The best of three runs."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - start)
    return f"{min(seconds):.2f}"


def measure(model, X, folder):
    file, page = folder / "model.npz", folder / "report.html"
    names, numbers = [f"x{i}" for i in range(X.shape[1])], np.arange(1, len(X) + 1)
    data = ReportData("blobs", [], X, X, names, numbers, confidence(model.fit(X), X, fitted=True))
    return [
        fastest(confidence, model, X, True),
        fastest(gpuclust.save, model, file),
        fastest(gpuclust.load, file),
        f"{file.stat().st_size / 1e6:.2f}",
        fastest(write_report, page, model, data),
        f"{page.stat().st_size / 1e6:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the smallest table")
    shapes = [(1000, 10), (1_000_000, 10), (10_000_000, 2)]
    shapes = shapes[:1] if parser.parse_args().quick else shapes
    print("table | estimator | confidence | save | load | model MB | report | report MB")
    for n, d in shapes:
        X = make_blobs(n, d, centers=12, center_box=(-30, 30), random_state=0)[0]
        for model in gpuclust.FLINCA(random_state=0), gpuclust.FruitFlyKMeans(12, random_state=0):
            with tempfile.TemporaryDirectory() as folder:
                figures = measure(model, X, Path(folder))
            print(f"{n:,} x {d}", type(model).__name__, *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
