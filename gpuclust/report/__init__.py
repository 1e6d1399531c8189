"""The report on a fit: one HTML file that needs no network and runs no script."""

import os
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from gpuclust import __version__
from gpuclust.atomic import replacing
from gpuclust.plot.clusters import MOST_COLUMNS
from gpuclust.plot.data import Clusters, named_table
from gpuclust.plot.means import Means
from gpuclust.plot.style import number
from gpuclust.report.clusters import describe
from gpuclust.report.data import ReportData
from gpuclust.report.figures import draw_all
from gpuclust.report.methods import method_of, parameters_of
from gpuclust.wording import counted, listed

__all__ = ["ReportData", "write_report"]


def write_report(path: str | os.PathLike[str], model: Any, data: ReportData) -> None:
    """Write the report on a fitted estimator to `path`, which is replaced only when complete."""
    method, clusters = method_of(model), Clusters.of(model, data.later_labels)
    n_rows = len(clusters.labels)
    values, names = named_table(data.values, data.feature_names, n_rows)
    for name, shape in (
        ("points", values.shape),
        ("row_numbers", (n_rows,)),
        ("confidence", (n_rows,)),
    ):
        if (found := np.shape(getattr(data, name))) != shape:
            raise ValueError(f"{name} must have the shape {shape}, not {found}.")
    data = data._replace(values=values, feature_names=names)
    means = Means.of(clusters, values)

    # Escaping is on for every value, so only what is marked safe can become markup.
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(counted=counted, number=number, commas="{:,}".format)
    source, style = (files(__name__).joinpath(name) for name in ("page.html", "page.css"))
    page = environment.from_string(source.read_text(encoding="utf-8")).render(
        style=style.read_text(encoding="utf-8"),
        version=__version__,
        data=data,
        method=method,
        parameters=parameters_of(model),
        n_rows=n_rows,
        n_columns=len(names),
        n_clusters=len(clusters.sizes),
        n_measured=means.n_rows,
        n_fitted=len(model.labels_),
        wild_columns=listed([names[at] for at in np.flatnonzero(means.has_wild)]),
        n_profiled=MOST_COLUMNS,
        confidence=float(np.mean(data.confidence)),
        figures=draw_all(model, method, data, clusters, means),
        described=describe(model, method, data, clusters, means),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
