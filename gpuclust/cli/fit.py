"""`gpuclust fit`"""

import sys
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

import gpuclust
from gpuclust.tables.features import Features, choose_features
from gpuclust.tables.files import read_csv, read_matrix, write_labels

#: A table with this many numeric columns is taken for an embedding, whose axes share a unit.
_EMBEDDING_COLUMNS = 64
_LISTED = 10
#: Each algorithm's estimator, and the options that not all of them take.
_ALGORITHMS = {
    "flinca": ("FLINCA", ("min_cluster_size", "significance")),
    "kmeans": ("FruitFlyKMeans", ()),
    "fuzzy": ("FireflyFuzzyCMeans", ("m",)),
    "affinity": ("TLBOAffinityPropagation", ("preference", "n_landmarks")),
}
_NEED_COUNT = ("kmeans", "fuzzy")


def run(options: Namespace) -> None:
    """Read, cluster, write, and say what was done."""
    target = options.output / "labels.csv"
    if target.exists() and target.samefile(options.file):
        raise ValueError(f"{target} is the input file. Choose another output folder.")
    model = _estimator(options)

    if options.file.suffix.lower() == ".npy":
        if options.columns or options.ignore:
            raise ValueError("--columns and --ignore need a table; a .npy matrix has no names.")
        table, features = None, Features(read_matrix(options.file), [], {})
    else:
        table = read_csv(options.file, options.header)
        features = choose_features(table, options.columns, options.ignore)
    rows = features.values
    is_mixed = 0 < len(features.used) < _EMBEDDING_COLUMNS and options.metric == "euclidean"
    is_scaled = options.scale == "standard" or (options.scale == "auto" and is_mixed)

    options.output.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        labels = model.fit_predict(StandardScaler().fit_transform(rows) if is_scaled else rows)
    for warning in caught:
        print(f"gpuclust: warning: {warning.message}", file=sys.stderr)
    column = write_labels(target, table, labels)

    if not options.quiet:
        print(f"Read {len(rows):,} rows from {options.file}.")
        names = f": {_listed(features.used)}" if features.used else ""
        scaling = "scaled to unit variance" if is_scaled else "unscaled"
        print(f"Used {rows.shape[1]} columns, {scaling}{names}.")
        if features.left_out:
            print(f"Left out: {_listed([f'{n} ({why})' for n, why in features.left_out.items()])}.")
        print(f"Clusters: {model.n_clusters_}, with rows {_listed(np.bincount(labels).tolist())}.")
        if options.algorithm == "fuzzy":
            print(f"Fuzziness: m = {model.m_:g}.")
        if options.algorithm == "affinity":
            print(f"Exemplars: data rows {_listed((model.cluster_centers_indices_ + 1).tolist())}.")
        print(f"Wrote column '{column}' to {target}.")


def _estimator(options: Namespace) -> Any:
    name, own = _ALGORITHMS[options.algorithm]
    for algorithm, (_, others) in _ALGORITHMS.items():
        for option in set(others) - set(own):
            if getattr(options, option) is not None:
                flag = "-m" if option == "m" else f"--{option.replace('_', '-')}"
                raise ValueError(f"{flag} applies to -a {algorithm}, not -a {options.algorithm}.")
    if options.n_clusters is None and options.algorithm in _NEED_COUNT:
        raise ValueError(f"-a {options.algorithm} needs the number of clusters: give it with -k.")
    names = ("n_clusters", "metric", "variant", "backend", *own)
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    verbose = sys.stderr.isatty() and not options.quiet
    return getattr(gpuclust, name)(**given, random_state=options.seed, verbose=verbose)


def _listed(items: list[Any]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(map(str, items[:_LISTED])) + more
