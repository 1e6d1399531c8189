"""One timed operation of one program on one input, and how its result is judged."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn import cluster
from sklearn.preprocessing import normalize

import gpuclust
from datasets import of_kind
from gpuclust.cli.algorithms import ESTIMATORS
from gpuclust_backends.protocol import HostArray
from report import best_ari, objective

#: Our programs, with their backends.
OURS = {"gpuclust": "numpy", "gpuclust, GPU": "cupy"}
#: Each estimator's peers, with the module that each needs.
_PEERS = {
    "flinca": {"fast_hdbscan": "fast_hdbscan", "scikit-learn": "sklearn", "cuML": "cuml"},
    "kmeans": {"scikit-learn": "sklearn", "scikit-learn x 10": "sklearn", "cuML": "cuml"},
    "fuzzy": {"scikit-fuzzy": "skfuzzy"},
    "affinity": {"scikit-learn": "sklearn"},
}
#: The paper variants and scikit-learn's HDBSCAN make even a warm-up slow on more.
_WARM_UP_ROWS = 3000
_JUDGED_ROWS = 200_000


def peers_of(estimator: str) -> list[str]:
    """Those that are installed."""
    return [name for name, module in _PEERS[estimator].items() if find_spec(module)]


@dataclass(frozen=True)
class Case:
    """Calling it is the `isolated.Setup` of the measurement."""

    estimator: str
    program: str
    n: int
    d: int
    k: int
    kind: str = "mixture"
    operation: str = "fit"
    form: str = "float32"  # or "float64", "cosine", "weights", "frame" or "paper"
    population: int | None = None

    def __call__(self) -> tuple[Callable[[], Any], Callable[[Any], dict[str, float]]]:
        if self.n > _WARM_UP_ROWS:
            replace(self, n=_WARM_UP_ROWS, k=min(self.k, 20))._prepare()[0]()
        work, judge = self._prepare()
        if self.n <= _WARM_UP_ROWS:
            work()
        return work, judge

    def _prepare(self) -> tuple[Callable[[], Any], Callable[[Any], dict[str, float]]]:
        data = of_kind(self.kind, self.n, self.d, self.k)
        rows = data.rows.astype(np.float64 if self.form == "float64" else np.float32, copy=False)
        X = pl.DataFrame(rows) if self.form == "frame" else rows
        extra = {}
        if self.form == "weights":
            extra["sample_weight"] = np.random.default_rng(0).uniform(0.5, 2, self.n)
        if self.operation not in ("fit", "dask"):
            return self._other_operation(X), lambda _: {}

        def judge(model: Any) -> dict[str, float]:
            some, labels = slice(None, None, 1 + self.n // _JUDGED_ROWS), np.asarray(model.labels_)
            truth = data._replace(truths=[data.truths[0][some]])
            figures = {"ari": best_ari(truth, labels[some]), "clusters": int(labels.max()) + 1}
            if self.estimator in ("kmeans", "fuzzy"):
                judged = rows, np.asarray(model.cluster_centers_)
                judged = map(normalize, judged) if self.form == "cosine" else judged
                m = 1 if self.estimator == "kmeans" else 2
                figures["objective"] = objective(*judged, m)
            return figures

        if self.operation == "dask":
            X = import_module("dask.array").from_array(X, (-(-self.n // 8), -1))
        convert = {"cosine": normalize, "frame": np.ascontiguousarray}.get(self.form)
        if convert and self.program not in OURS:
            return lambda: self._model().fit(convert(X)), judge
        return lambda: self._model().fit(X, **extra), judge

    def _model(self) -> Any:
        return self._our_model() if self.program in OURS else self._peer_model()

    def _our_model(self) -> Any:
        options = {"backend": OURS[self.program], "random_state": 0}
        options |= {"cosine": {"metric": "cosine"}, "paper": {"variant": "paper"}}.get(
            self.form, {}
        )
        options |= {"kmeans": {"n_clusters": self.k}, "fuzzy": {"n_clusters": self.k}}.get(
            self.estimator, {}
        )
        if self.population:
            options["population_size"] = self.population
        module = import_module("gpuclust.dask") if self.operation == "dask" else gpuclust
        return getattr(module, ESTIMATORS[self.estimator])(**options)

    def _peer_model(self) -> Any:
        library = {"fast_hdbscan": "fast_hdbscan", "cuML": "cuml.cluster"}.get(self.program)
        module = import_module(library) if library else cluster
        if self.estimator == "flinca":
            least = max(15, round(0.4 * self.n**0.5))
            return module.HDBSCAN(min_samples=15, min_cluster_size=least)
        if self.estimator == "kmeans":
            return module.KMeans(
                n_clusters=self.k, n_init=10 if "x 10" in self.program else 1, random_state=0
            )
        if self.estimator == "fuzzy":
            return _ScikitFuzzy(self.k)
        return cluster.AffinityPropagation(damping=0.9, max_iter=1000, random_state=0)

    def _other_operation(self, X: HostArray) -> Callable[[], Any]:
        # The lambdas hold the folder, which goes when they do.
        folder = tempfile.TemporaryDirectory()
        path = Path(folder.name, "model.npz")
        if self.operation == "command":
            pl.DataFrame(X).write_csv(table := path.with_name("table.csv"))
            count = ["-k", str(self.k)] if self.estimator in ("kmeans", "fuzzy") else []
            command = [
                sys.executable,
                "-m",
                "gpuclust",
                "fit",
                table,
                "-q",
                "-a",
                self.estimator,
                *count,
            ]
            return lambda: subprocess.run([*command, "-o", folder.name], check=True)
        model = self._model().fit(X)
        if self.operation == "save":
            return lambda: gpuclust.save(model, Path(folder.name, path.name))
        if self.operation == "load":
            gpuclust.save(model, path)
            return lambda: gpuclust.load(Path(folder.name, path.name))
        if self.operation == "plots":
            return partial(_draw, model, X)
        if self.operation == "cut":
            return partial(model.cut, 2 * self.k)
        return partial(getattr(model, self.operation), X)


def _draw(model: Any, X: HostArray) -> None:
    for axes in (
        gpuclust.plot.scatter(model, X),
        gpuclust.plot.profiles(model, X),
        gpuclust.plot.sizes(model),
    ):
        axes.figure.savefig(BytesIO())
        import_module("matplotlib.pyplot").close(axes.figure)


class _ScikitFuzzy:
    """scikit-fuzzy as an estimator, with m = 2 and the stopping rule of its own example."""

    def __init__(self, k: int) -> None:
        self.k, self._library = k, import_module("skfuzzy")

    def fit(self, X: Any) -> "_ScikitFuzzy":
        found = self._library.cmeans(np.asarray(X).T, self.k, 2, error=0.005, maxiter=1000, seed=0)
        self.cluster_centers_, self.labels_ = found[0], found[1].argmax(axis=0)
        return self

    def predict_proba(self, X: HostArray) -> HostArray:
        return self._library.cmeans_predict(X.T, self.cluster_centers_, 2, 0.005, 1)[0].T
