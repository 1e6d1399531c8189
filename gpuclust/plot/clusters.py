"""Plots with one entry per cluster: sizes and profiles."""

from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from gpuclust.plot.data import Clusters, named_table
from gpuclust.plot.means import Means
from gpuclust.plot.style import ACCENT, INK, LITERAL, axes, colours, number, short_name
from gpuclust.validation import check_count
from gpuclust_backends.protocol import HostArray

MOST_COLUMNS = 15
#: Profiles show up to this many clusters, or else the first few, which leaves room for numbers.
_MOST_PROFILES, _FIRST_PROFILES = 40, 20
_MOST_BARS, _MOST_LABELLED_BARS = 60, 8
#: Beyond this ratio of sizes, the smallest bar would vanish on a linear scale.
_LINEAR_RANGE = 50
#: Standard deviations at the ends of the colour scale, and from which a cell is dark.
_COLOUR_LIMIT, _DARK = 2.75, 1.25
#: Below this font size in points, numbers in cells are left out.
_LEGIBLE = 6.0


def sizes(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the number of rows in each cluster, for a fitted estimator or an array of labels."""
    counts = Clusters.of(model).sizes
    ax, k = axes(ax), len(counts)
    if k <= _MOST_BARS:
        bars = ax.bar(np.arange(k), counts, color=colours(np.arange(k)).tolist())
        if k <= _MOST_LABELLED_BARS:
            ax.bar_label(bars, [f"{count:,}" for count in counts], padding=2, fontsize="small")
    else:
        ax.stairs(counts, np.arange(k + 1) - 0.5, fill=True, color=ACCENT)
    smallest = counts[counts > 0].min()
    is_log = counts.max() > _LINEAR_RANGE * smallest
    if is_log:
        ax.set_yscale("log")
        ax.set_ylim(10 ** np.floor(np.log10(smallest)) / 2, counts.max() * 2)
        ax.yaxis.set_minor_locator(NullLocator())
    else:
        ax.set_ylim(0, counts.max() * 1.1)
        ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    if k <= 2 * _MOST_LABELLED_BARS:
        ax.set_xticks(range(k))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    room = 0.6 + max(3 - k, 0) / 2 + k / 200
    ax.set(
        xlim=(-room, k - 1 + room), xlabel="cluster", ylabel="rows" + " (log scale)" * bool(is_log)
    )
    return ax


def profiles(
    model: Any,
    X: ArrayLike,
    *,
    feature_names: Sequence[str] | None = None,
    max_clusters: int | None = None,
    max_columns: int = MOST_COLUMNS,
    ax: Axes | None = None,
) -> Axes:
    """Draw each cluster's means, coloured by their distance from the mean of all rows.

    `model` is a fitted estimator or an array of labels. X holds the labelled rows in any units,
    with NaN for gaps. The first clusters are shown, and the columns in which all differ most.
    """
    check_count("max_clusters", max_clusters, 1, None)
    check_count("max_columns", max_columns, 1)
    clusters = Clusters.of(model)
    table, names = named_table(X, feature_names, len(clusters.labels))
    means = Means.of(clusters, table)
    columns = means.telling_columns(max_columns)
    ax = axes(ax, (9, 1.8 + 0.3 * len(columns)))
    return draw_profiles(ax, means, names, columns, max_clusters)


def draw_profiles(
    ax: Axes, means: Means, names: Sequence[str], columns: HostArray, max_clusters: int | None
) -> Axes:
    """`profiles`, for means that are already measured."""
    k = len(means.inside)
    k = min(k, max_clusters or (k if k <= _MOST_PROFILES else _FIRST_PROFILES))
    values = np.vstack((means.overall, means.inside[:k]))[:, columns].T
    distances = np.pad(means.distance_from(means.overall)[:k, columns].T, ((0, 0), (1, 0)))
    mesh = ax.pcolormesh(
        np.ma.masked_where(np.isnan(values), distances),
        cmap=colormaps["RdBu_r"].resampled(11).with_extremes(bad="white"),
        vmin=-_COLOUR_LIMIT,
        vmax=_COLOUR_LIMIT,
        edgecolors="white",
        linewidth=1,
    )
    texts = [
        [number(value, spread) for value in row]
        for row, spread in zip(values, means.usual_spread[columns], strict=True)
    ]
    cell_points = 72 * ax.bbox.width / ax.figure.dpi / (k + 1)
    fonts = [min(9, cell_points / (0.6 * max(map(len, line)) + 0.6)) for line in texts]
    for row, (line, size) in enumerate(zip(texts, fonts, strict=True)):
        for cell, text in enumerate(line if min(size, median(fonts)) >= _LEGIBLE else ()):
            colour = "white" if abs(distances[row, cell]) > _DARK else INK
            ax.text(cell + 0.5, row + 0.5, text, ha="center", va="center", size=size, color=colour)
    ax.set_xticks(np.arange(k + 1) + 0.5, ["all", *map(str, range(k))])
    ax.set_yticks(np.arange(len(columns)) + 0.5, [short_name(names[c]) for c in columns], **LITERAL)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.xaxis.set_label_position("top")
    ax.spines[:].set_visible(False)
    hidden = "" if k == len(means.inside) else f" (first {k} of {len(means.inside):,})"
    ax.set(xlabel=f"cluster{hidden}", ylim=(len(columns), 0))

    # Sized in inches, so that the key is the same under one row as under many.
    height = ax.bbox.height / ax.figure.dpi
    key = ax.inset_axes((0.3, -0.22 / height, 0.4, 0.1 / height))
    ax.figure.colorbar(mesh, key, orientation="horizontal", ticks=range(-2, 3))
    key.spines[:].set_visible(False)
    key.set_xlabel("standard deviations from the mean of all rows", size="small")
    key.tick_params(length=0, labelsize="small")
    return ax
