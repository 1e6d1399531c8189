"""The plots as SVG. Text stays text, so the browser's fonts draw names in any script."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuclust import plot
from gpuclust.plot.clusters import MOST_COLUMNS, draw_profiles
from gpuclust.plot.data import Clusters
from gpuclust.plot.means import Means
from gpuclust.plot.rows import MOST_ROWS, draw_rows
from gpuclust.plot.style import INK, short_name, text_width
from gpuclust.plot.tree import branch_count
from gpuclust.report.data import ReportData
from gpuclust.report.methods import Method

_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gpuclust",
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": "#b9bfca",
    "axes.labelcolor": "#4a5261",
    "axes.formatter.limits": (-4, 8),
    "xtick.color": "#b9bfca",
    "ytick.color": "#b9bfca",
    "xtick.labelcolor": "#4a5261",
    "ytick.labelcolor": "#4a5261",
}
#: Inches: the page's columns, and a letter of a name.
_WIDE, _NARROW, _FULL, _LETTER = 6.6, 4.6, 11.5, 0.075
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def draw_all(
    model: Any, method: Method, data: ReportData, clusters: Clusters, means: Means
) -> dict[str, str]:
    """An <svg> element for each figure on the page."""
    names, columns = data.feature_names, means.telling_columns(MOST_COLUMNS)
    # One or two columns need no projection, so they can keep their own units.
    table = data.values if len(names) <= 2 else data.points
    name_room = 0.2 + _LETTER * max(text_width(short_name(names[column])) for column in columns)
    unused = max(_FULL - name_room - 1.3 * max(len(clusters.sizes) + 1, 4), 0.1)
    method_size, method_margins = (_NARROW, 2.7), (0.85, 0.5, 0.55, 0.3)
    if method.plot is plot.hierarchy:
        method_size = _NARROW, max(2.6, 0.6 + 0.125 * branch_count(model))
        method_margins = 0.1, 0.5, 1.6, 0.1

    # The user's own style could be unreadable on this page, or need LaTeX.
    style: Any = {key: value for key, value in rcParamsDefault.items() if key != "backend"}
    with rc_context(style | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return {
            "scatter": _svg(
                lambda ax: draw_rows(ax, clusters, table, names, MOST_ROWS, model._metric),
                (_WIDE, 3.3 + method_size[1]),
                (0.8, 0.5, 0.2, 0.25),
            ),
            "sizes": _svg(
                lambda ax: plot.sizes(clusters, ax=ax), (_NARROW, 2.3), (0.95, 0.5, 0.15, 0.1)
            ),
            "method": _svg(lambda ax: method.plot(model, ax=ax), method_size, method_margins),
            "profiles": _svg(
                lambda ax: draw_profiles(ax, means, names, columns, None),
                (_FULL, 1.1 + 0.28 * len(columns)),
                (name_room, 0.65, unused, 0.45),
            ),
        }


def _svg(
    draw: Callable[[Axes], object],
    size: tuple[float, float],
    margins: tuple[float, float, float, float],
) -> str:
    """Margins are inches at the left, bottom, right and top. A layout engine would draw twice."""
    (width, height), (left, bottom, right, top) = size, margins
    figure, text = Figure(size), io.StringIO()
    box = left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height
    draw(figure.add_axes(box))
    figure.savefig(text, format="svg", dpi=170, transparent=True, metadata=_NO_METADATA)
    return "<svg" + text.getvalue().partition("<svg")[2]
