"""FLINCA's hierarchy as a dendrogram."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from gpuclust.plot.methods import require_fitted
from gpuclust.plot.style import HIGHLIGHT, MUTED, axes, colours
from gpuclust.validation import check_count
from gpuclust.wording import counted
from gpuclust_backends.protocol import HostArray

_MOST_BRANCHES = 30
#: How far past the fitted count the tree goes by default.
_FINER = 6


def branch_count(model: Any, max_branches: int | None = None) -> int:
    """How many branches `hierarchy` draws."""
    wanted = max_branches or min(model.n_clusters_ + _FINER, _MOST_BRANCHES)
    return int(min(wanted, len(model._hierarchy.children) + 1))


def hierarchy(model: Any, *, max_branches: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw the top of FLINCA's hierarchy. The branches above n are the clusters of `cut(n)`."""
    require_fitted(model, "_hierarchy", "FLINCA")
    check_count("max_branches", max_branches, 1, None)
    count = branch_count(model, max_branches)
    ax = axes(ax, (7, 1.6 + 0.2 * count))
    children, n_groves = model._hierarchy.children, len(model._hierarchy.children) + 1
    # A node splits between the cut with this many clusters and the next.
    undone = model._hierarchy.order[::-1][: count - 1]
    splits = {n_groves + int(join): place + 1.5 for place, join in enumerate(undone)}
    root, tallies = 2 * n_groves - 2, _rows_by_cluster(model, splits)
    tips: list[str] = []
    lines, line_colours = [], []

    def tally(node: int) -> HostArray:
        if node not in tallies:
            tallies[node] = np.add(*map(tally, children[node - n_groves].tolist()))
        return tallies[node]

    def draw(node: int, start: float) -> float:
        held, end = np.flatnonzero(tally(node)), splits.get(node, count + 0.5)
        colour = str(colours(held[0])) if len(held) == 1 else MUTED
        if node in splits:
            pair = sorted(children[node - n_groves].tolist(), key=lambda c: -tally(c).sum())
            top, bottom = (draw(child, end) for child in pair)
            lines.append([(end, top), (end, bottom)])
            line_colours.append(colour)
            height = (top + bottom) / 2
        else:
            name = f"cluster {held[0]}" if len(held) == 1 else counted(len(held), "cluster")
            if len(held) == 1 and tally(node).sum() < tally(root)[held[0]]:
                name = f"part of {held[0]}"
            height = len(tips)
            tips.append(f"{name}: {counted(tally(node).sum(), 'row')}")
        lines.append([(start, height), (end, height)])
        line_colours.append(colour)
        return height

    draw(root, 0.5)
    ax.add_collection(LineCollection(lines, colors=line_colours, lw=2, capstyle="projecting"))
    if model.n_clusters_ <= count:
        ax.axvline(model.n_clusters_, color=HIGHLIGHT, linestyle="--", linewidth=1)
    ax.set_yticks(range(count), tips, size="small")
    ax.tick_params(axis="y", length=0, labelleft=False, labelright=True)
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlim=(0.5, count + 0.5), ylim=(count - 0.3, -0.7), xlabel="number of clusters")
    return ax


def _rows_by_cluster(model: Any, splits: dict[int, float]) -> dict[int, HostArray]:
    """For each node at the tip of a branch, its (k,) rows in each of the fitted clusters."""
    children, k = model._hierarchy.children.tolist(), model.n_clusters_
    n_groves = len(children) + 1
    tops = list(range(2 * n_groves - 1))
    for node in range(2 * n_groves - 2, n_groves - 1, -1):
        if node not in splits:
            left, right = children[node - n_groves]
            tops[left] = tops[right] = tops[node]
    tips, tip_of_grove = np.unique(tops[:n_groves], return_inverse=True)
    cells = tip_of_grove[model._hierarchy.groves] * k + model._point_labels
    table = np.bincount(cells[model._point_of_row], minlength=len(tips) * k).reshape(-1, k)
    return dict(zip(tips.tolist(), table, strict=True))
