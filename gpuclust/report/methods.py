"""What the report says about each method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust import plot
from gpuclust.model_file.layouts import layout_of


class Method(NamedTuple):
    """A method's words and its own picture."""

    name: str
    confidence: str
    plot: Callable[..., object]
    plot_title: str
    plot_caption: str
    anchor: tuple[str, str] | None = None  # what stands for a cluster, and the attribute with it


_KMEANS = Method(
    "k-means",
    "Confidence is 1 at a cluster's centre, and 0 where two centres are equally near.",
    plot.convergence,
    "Convergence",
    "The best objective so far. Where it is flat, the search found nothing better.",
)
_METHODS = {
    "flinca": Method(
        "FLINCA",
        "Confidence is 1 where a cluster is densest, and falls toward 0 as its rows thin out.",
        plot.hierarchy,
        "Hierarchy",
        "How the rows split as more clusters are asked for, clearest split first. "
        "This result is the dashed line, if the tree reaches that far.",
        ("leader", "leaders_"),
    ),
    "kmeans": _KMEANS,
    "fuzzy": _KMEANS._replace(
        name="fuzzy c-means", confidence="Confidence is a row's membership of its own cluster."
    ),
    "affinity": Method(
        "affinity propagation",
        "Confidence is 1 at a cluster's exemplar, and 0 where two exemplars are equally near.",
        plot.preference,
        "Preference",
        "Each dot is one run; a higher preference gives more clusters. "
        "A clear peak in the score speaks for that number.",
        ("exemplar", "cluster_centers_indices_"),
    ),
}


def method_of(model: Any) -> Method:
    """Raises TypeError for anything but one of the four estimators."""
    return _METHODS[layout_of(model)[0]]


def parameters_of(model: Any) -> dict[str, str]:
    """The parameters that bear on the result, as short text."""
    shown = {}
    for name, value in model.get_params().items():
        is_plain = isinstance(value, str | int | float | np.generic | None)
        shown[name] = str(value) if is_plain else type(value).__name__
        # What "auto" came to.
        found = getattr(model, f"{name}_", None)
        if shown[name] == "auto" and isinstance(found, str | int | float):
            shown[name] += f" ({found if isinstance(found, str) else format(found, 'g')})"
    del shown["verbose"]
    return shown
