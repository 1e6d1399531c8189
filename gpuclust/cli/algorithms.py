"""The algorithms' names on the command line, and the options that set their parameters."""

from argparse import Namespace
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import gpuclust

ESTIMATORS = {
    "flinca": "FLINCA",
    "kmeans": "FruitFlyKMeans",
    "fuzzy": "FireflyFuzzyCMeans",
    "affinity": "TLBOAffinityPropagation",
}
_FLINCA, _AFFINITY, _CENTROIDS = ("flinca",), ("affinity",), ("kmeans", "fuzzy")


class Parameter(NamedTuple):
    """An estimator parameter that only some algorithms take."""

    name: str
    kind: Callable[[str], object]
    algorithms: tuple[str, ...]
    help: str

    @property
    def flag(self) -> str:
        """The option that sets it."""
        return "-m" if self.name == "m" else f"--{self.name.replace('_', '-')}"


def count_or_all(text: str) -> int | str:
    """A whole number, or the word `all`."""
    return text if text == "all" else int(text)


PARAMETERS = (
    Parameter("min_cluster_size", int, _FLINCA, "fewest rows in a cluster"),
    Parameter("significance", float, _FLINCA, "higher gives fewer clusters (default: 3)"),
    Parameter("max_neighbors", int, _FLINCA, "most neighbours of a row"),
    Parameter("neighbors", str, _FLINCA, "the search: exact, approximate or keops"),
    Parameter("threshold", float, _FLINCA, "higher lets neighbourhoods grow larger"),
    Parameter("omega", float, _FLINCA, "for --variant paper"),
    Parameter("frequency_gap", float, _FLINCA, "for --variant paper"),
    Parameter("m", float, ("fuzzy",), "fuzziness, above 1 (default: 2, or less if needed)"),
    Parameter("tol", float, _CENTROIDS, "the search stops at gains below this"),
    Parameter("population_size", int, _CENTROIDS + _AFFINITY, "members of the swarm"),
    Parameter("max_iter", int, _CENTROIDS + _AFFINITY, "most generations, or sweeps"),
    Parameter("preference", float, _AFFINITY, "lower gives fewer exemplars (default: tune)"),
    Parameter("damping", float, _AFFINITY, "from 0.5 to below 1"),
    Parameter("n_landmarks", count_or_all, _AFFINITY, "cells that stand in for the rows, or all"),
    Parameter("criterion", str, _AFFINITY, "balanced, silhouette, calinski_harabasz or sse"),
    Parameter("convergence_iter", int, _AFFINITY, "unchanged sweeps that end a run"),
)


def build_estimator(options: Namespace, verbose: bool, module: ModuleType = gpuclust) -> Any:
    """The estimator that the options describe."""
    algorithm = options.algorithm
    if options.n_clusters is None and algorithm in _CENTROIDS:
        raise ValueError(f"-a {algorithm} needs the number of clusters: give it with -k.")
    given = {
        name: getattr(options, name) for name in ("n_clusters", "metric", "variant", "backend")
    }
    for parameter in PARAMETERS:
        if (value := getattr(options, parameter.name)) is None:
            continue
        if algorithm not in parameter.algorithms:
            takers = " or ".join(parameter.algorithms)
            raise ValueError(f"{parameter.flag} applies to -a {takers}, not -a {algorithm}.")
        given[parameter.name] = value
    if given.get("n_landmarks") == "all":
        given["n_landmarks"] = None
    estimator = getattr(module, ESTIMATORS[algorithm])
    return estimator(**given, random_state=options.seed, verbose=verbose)
