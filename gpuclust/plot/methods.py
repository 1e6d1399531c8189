"""How a search went: the objective by stage, and the score by preference."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from gpuclust.plot.style import ACCENT, HIGHLIGHT, MUTED, axes, number
from gpuclust.validation import check_model
from gpuclust.wording import counted


def require_fitted(model: Any, attribute: str, kinds: str) -> None:
    """Raise unless the model is fitted and of a kind that has the attribute."""
    check_model(model)
    if not hasattr(model, attribute):
        raise TypeError(f"This plot is for {kinds}, not {type(model).__name__}.")


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the objective of k-means or fuzzy c-means after each stage of its search."""
    require_fitted(model, "history_", "FruitFlyKMeans and FireflyFuzzyCMeans")
    ax, history = axes(ax), model.history_
    ax.plot(history, color=ACCENT, marker="o" if len(history) <= 40 else "", markersize=4)
    final = f"{'final' if model.variant == 'paper' else 'polished'}: {number(history[-1])}"
    ax.plot(len(history) - 1, history[-1], "o", color=HIGHLIGHT, label=final)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.locator_params(axis="y", nbins=5)
    ax.ticklabel_format(axis="y", useOffset=False)
    title = "sum of squared distances" if hasattr(model, "inertia_") else "fuzzy objective"
    ax.set(xlabel="stage of the search", ylabel=title)
    _legend_above(ax)
    return ax


def preference(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the score and the number of clusters in each run of affinity propagation."""
    require_fitted(model, "search_", "TLBOAffinityPropagation")
    ax, runs = axes(ax), np.sort(model.search_, order="preference")
    runs = runs[np.isfinite(runs["preference"])]
    # Preferences are nearly always negative, and matter by their ratios.
    is_log = len(runs) > 1 and 10 * runs["preference"][-1] > runs["preference"][0]
    is_log = is_log and runs["preference"][-1] < 0
    sign = -1 if is_log else 1
    places, settled = sign * runs["preference"], runs["converged"]

    counts = ax.twinx()
    counts.plot(places[settled], runs["n_clusters"][settled], ".:", color=MUTED, markersize=4)
    counts.set_ylabel("clusters (dotted)", color=MUTED)
    counts.set_ylim(0, 1.1 * runs["n_clusters"][settled].max(initial=1))
    counts.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    counts.spines[["top", "left", "bottom"]].set_visible(False)

    ax.plot(places[settled], runs["score"][settled], "o-", color=ACCENT, markersize=4)
    if not settled.all():
        floor, along = np.full((~settled).sum(), 0.03), ax.get_xaxis_transform()
        ax.plot(places[~settled], floor, "x", color=MUTED, transform=along, label="not converged")
    chosen = runs["preference"][0] if len(runs) == 1 else np.mean(model.preference_)
    if np.isfinite(chosen):
        label = f"chosen: {counted(model.n_clusters_, 'cluster')}"
        ax.axvline(sign * chosen, color=HIGHLIGHT, linestyle="--", linewidth=1, label=label)
    if is_log:
        ax.set_xscale("log")
        ax.invert_xaxis()
        is_wide = places[0] > 300 * places[-1]
        ax.xaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 3), numticks=6))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.xaxis.set_major_formatter(lambda place, _: number(-place))
    else:
        ax.locator_params(axis="x", nbins=5)
    ax.locator_params(axis="y", nbins=5)
    ax.set_xlabel("preference")
    ax.set_ylabel("score", color=ACCENT)
    _legend_above(ax)
    return ax


def _legend_above(ax: Axes) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
