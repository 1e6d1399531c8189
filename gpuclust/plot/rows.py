"""The scatter plot of the rows."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from gpuclust.plot.data import Clusters, float_rows, named_table
from gpuclust.plot.style import INK, LITERAL, MUTED, axes, colours, short_name
from gpuclust.points import even_sample
from gpuclust.validation import check_count
from gpuclust.wording import counted
from gpuclust_backends.protocol import HostArray

MOST_ROWS = 20_000
#: Rows drawn of each cluster, however small its share.
_LEAST_ROWS = 50
#: Wide tables get fewer rows: about this many values are drawn, and this many choose the axes.
_DRAWN_VALUES, _FITTED_VALUES = 8_000_000, 1_000_000
_MOST_NUMBERED = 40
#: The room that a cluster's number needs, and the places for it from nearest to farthest.
_LABEL_POINTS = 15
_OFFSETS = (_LABEL_POINTS + 0.5) * np.array(
    sorted(product(range(2, -3, -1), repeat=2), key=lambda step: math.hypot(*step))
)
#: Rows that lie this many times the others' range beyond them would squash the picture.
_FAR = 3
#: Axis arithmetic overflows on larger values.
_HUGE = 1e300


def scatter(
    model: Any,
    X: ArrayLike,
    *,
    feature_names: Sequence[str] | None = None,
    max_rows: int = MOST_ROWS,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows, coloured by cluster. More than two columns become two principal components.

    `model` is a fitted estimator or an array of labels, and X holds the labelled rows. Beyond
    about `max_rows` a sample is drawn, in which small clusters have more than their share.
    """
    check_count("max_rows", max_rows, 1)
    clusters = Clusters.of(model)
    table, names = named_table(X, feature_names, len(clusters.labels))
    return draw_rows(ax, clusters, table, names, max_rows, getattr(model, "_metric", None))


def draw_rows(
    ax: Axes | None,
    clusters: Clusters,
    table: HostArray,
    names: Sequence[str],
    max_rows: int,
    metric: str | None,
) -> Axes:
    """`scatter`, for checked input."""
    rows = clusters.sample(min(max_rows, 1 + _DRAWN_VALUES // table.shape[1]), _LEAST_ROWS)
    labels, values = (
        clusters.labels[rows],
        _gaps_filled(float_rows(table, rows).clip(-_HUGE, _HUGE)),
    )
    titles = [short_name(name, 60) for name in names[:2]]
    ax = axes(ax, (7, 5.5))
    if values.shape[1] > 2:
        values, titles = _projected(values, metric)
    elif values.shape[1] == 1:
        heights = labels + np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
        values, titles = np.column_stack((values, heights)), [*titles, "cluster"]
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    groups = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(labels)) + 1)
    middles = np.array([_middle(values[group]) for group in groups])
    shown = _drawn_in(values, middles)
    is_out = (shown != values).any(axis=1)
    area = float(np.clip(14_000 / len(rows), 2.5, 28))
    # Small clusters come last and larger, or the others would cover them.
    sizes = clusters.sizes[labels]
    areas = np.where(sizes * 100 < clusters.sizes.max(), max(area, 8), area)
    faces = to_rgba_array(colours(np.arange(len(clusters.sizes))).tolist(), 0.8)[labels]
    order = np.argsort(-sizes, kind="stable")
    for part, marker, least in (order[~is_out[order]], "o", 0), (np.flatnonzero(is_out), "X", 40):
        x, y = shown[part].T
        ax.scatter(x, y, areas[part].clip(least), faces[part], marker=marker, lw=0, rasterized=True)

    if 1 < len(groups) <= _MOST_NUMBERED:
        drawn, counts = np.unique(labels, return_counts=True)
        _number(ax, drawn, middles, is_small=counts <= _LEAST_ROWS)
    notes = [f"{len(rows):,} of {len(table):,} rows"] if len(rows) < len(table) else []
    if is_out.any():
        notes.append(f"crosses: {counted(is_out.sum(), 'row')} far beyond the axes")
    ax.set_title("; ".join(notes), loc="right", size="small", color=MUTED)
    ax.set_xlabel(titles[0], **LITERAL)
    ax.set_ylabel(titles[1], **LITERAL)
    return ax


def _gaps_filled(values: HostArray) -> HostArray:
    for column in np.flatnonzero(np.isnan(values).any(axis=0)):
        is_gap = np.isnan(values[:, column])
        values[is_gap, column] = 0 if is_gap.all() else np.median(values[~is_gap, column])
    return values


def _projected(values: HostArray, metric: str | None) -> tuple[HostArray, list[str]]:
    """The first two principal components, and their titles."""
    unit = 1.0 if metric == "cosine" else np.abs(values).max() or 1.0
    values = normalize(normalize(values, "max")) if metric == "cosine" else values / unit
    probe = even_sample(values, max(_FITTED_VALUES // values.shape[1], 2))
    # A few wild rows should not claim an axis each.
    reach = np.linalg.norm(probe - np.median(even_sample(probe), axis=0), axis=1)
    probe = probe[reach <= 10 * np.quantile(reach, 0.99, method="lower")]
    centre = probe.mean(axis=0)
    offsets = probe - centre
    offsets /= np.abs(offsets).max() or 1.0
    _, lengths, directions = randomized_svd(offsets, 2, n_iter=3, random_state=0)
    # On a line, the second component would only magnify rounding.
    directions[lengths < 1e-7 * lengths[0]] = 0
    missing = (0, 2 - len(lengths))
    shares = np.pad(lengths**2 / (np.square(offsets).sum() or 1.0), missing)
    titles = [f"component {i + 1} ({share:.0%} of the variance)" for i, share in enumerate(shares)]
    return np.pad((values - centre) @ directions.T, ((0, 0), missing)) * unit, titles


def _middle(values: HostArray) -> HostArray:
    """A row near the middle: the middle itself can lie outside a curved cluster."""
    few = even_sample(values, 100)
    scaled = few / (np.ptp(few, axis=0) + np.abs(few[0]) * 1e-9 + 1e-300)
    # Roots of distances favour a crowded place over a central one.
    return np.asarray(few[np.sqrt(cdist(scaled, scaled)).sum(axis=1).argmin()])


def _drawn_in(values: HostArray, middles: HostArray) -> HostArray:
    """Move stray rows to the edge. The middle of each cluster is always in view."""
    low = np.minimum(np.quantile(values, 0.01, axis=0, method="higher"), middles.min(axis=0))
    high = np.maximum(np.quantile(values, 0.99, axis=0, method="lower"), middles.max(axis=0))
    span = np.where(high > low, high - low, np.inf)
    is_near = (values >= low - _FAR * span) & (values <= high + _FAR * span)
    least = values.min(axis=0, where=is_near, initial=np.inf)
    most = values.max(axis=0, where=is_near, initial=-np.inf)
    return np.asarray(values.clip(least - (most - least) / 20, most + (most - least) / 20))


def _number(ax: Axes, clusters: HostArray, places: HostArray, is_small: HostArray) -> None:
    """Write each cluster's number on it, or beside it where that would hide it or another."""
    ax.autoscale_view()
    spots = ax.transData.transform(places) * 72 / ax.figure.dpi
    taken = [np.full(2, np.inf), *spots[is_small]]
    for cluster, place, spot in zip(clusters, places, spots, strict=True):
        clearances = np.abs((spot + _OFFSETS)[:, None] - taken).max(axis=2).min(axis=1)
        offset = _OFFSETS[clearances.clip(max=_LABEL_POINTS).argmax()]
        taken.append(spot + offset)
        colour = str(colours(cluster))
        ax.annotate(
            str(cluster),
            tuple(place),
            tuple(offset),
            textcoords="offset points",
            ha="center",
            va="center",
            size=8,
            weight="bold",
            color=INK,
            bbox={"boxstyle": "round,pad=0.25", "fc": "#ffffffd8", "ec": colour},
        )
        if np.abs(offset).max() > _LABEL_POINTS + 1:
            end = ax.transData.inverted().transform((spot + 0.8 * offset) * ax.figure.dpi / 72)
            ax.add_artist(Line2D(*np.transpose([place, end]), color=colour, linewidth=0.8))
