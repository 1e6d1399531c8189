"""Growth exponents and log-log plots from the results of `scaling.py`."""

from collections import defaultdict
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from report import print_header, print_row

Results = list[dict[str, Any]]
#: Smaller cases mostly show fixed costs.
_FITTED_POINTS = 3
#: Memory is sampled, and the allocator keeps some in hand, so less than this is noise.
_LEAST_MEBIBYTES = 4


def _series(results: Results) -> dict[tuple[str, str, str], Results]:
    found = defaultdict(list)
    for result in results:
        if result["status"] == "ok":
            found[result["estimator"], result["sweep"], result["program"]].append(result)
    return found


def exponent(series: Results, figure: str) -> str:
    """The b in figure = a value^b, fitted to the largest cases."""
    last = [r for r in series[-_FITTED_POINTS:] if r[figure] > 0]
    if len(last) < 2:
        return ""
    logs = np.log([[result["value"], result[figure]] for result in last])
    return f"{np.polyfit(*logs.T, 1)[0]:.2f}"


def print_exponents(results: Results) -> None:
    print_header(
        "estimator", "sweep", "program", "time exponent", "largest", "seconds", "MiB", "ARI"
    )
    for names, series in _series(results).items():
        last = series[-1]
        figures = (
            f"{last['seconds']:.3g}",
            f"{last['mebibytes']:.0f}",
            f"{last['ari']:.3f}" if "ari" in last else "",
        )
        print_row([*names, exponent(series, "seconds"), f"{last['value']:,}", *figures])


def print_tenfold(results: Results) -> None:
    """What ten times the rows costs, at each step of the sweep."""
    print_header("estimator", "program", "time x (memory x), from the smallest case up")
    for (estimator, sweep, program), series in _series(results).items():
        if sweep == "rows":
            print_row([estimator, program, ", ".join(starmap(_growth, pairwise(series)))])


def _growth(small: dict[str, Any], large: dict[str, Any]) -> str:
    text = f"{large['seconds'] / small['seconds']:.1f}"
    if small["mebibytes"] < _LEAST_MEBIBYTES:
        return text
    return f"{text} ({large['mebibytes'] / small['mebibytes']:.1f})"


def draw(results: Results) -> Figure:
    """A column of panels for each estimator: time in each sweep, and memory by rows."""
    estimators, sweeps, programs = (
        list(dict.fromkeys(result[key] for result in results))
        for key in ("estimator", "sweep", "program")
    )
    panels = [(sweep, "seconds") for sweep in sweeps] + [("rows", "mebibytes")] * ("rows" in sweeps)
    figure = Figure(figsize=(3.4 * len(estimators), 2.4 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), len(estimators), squeeze=False).T
    for (estimator, sweep, program), series in _series(results).items():
        for axes, (shown, unit) in zip(grid[estimators.index(estimator)], panels, strict=True):
            if shown != sweep:
                continue
            points = [
                result for result in series if unit == "seconds" or result[unit] >= _LEAST_MEBIBYTES
            ]
            slope, colour = exponent(points, unit), f"C{programs.index(program)}"
            values, figures = ([result[key] for result in points] for key in ("value", unit))
            axes.loglog(
                values, figures, "o-", color=colour, label=f"{program} {slope and f'({slope})'}"
            )
            axes.set(
                title=estimator,
                xlabel="population, one pass" if sweep == "batching" else sweep,
                ylabel=unit,
            )
            axes.set_xticks(
                ticks := sorted({r["value"] for r in results if r["sweep"] == sweep}),
                [f"{t:g}" if t < 1000 else f"$10^{len(str(t)) - 1}$" for t in ticks],
            )
            axes.legend(fontsize="small")
    for axes in grid.flat:
        axes.set_visible(axes.has_data())
        if axes.has_data():
            # A range of less than a decade would make noise look like a trend.
            low, high = axes.get_ylim()
            margin = max(12 * low / high, 1) ** 0.5
            axes.set_ylim(low / margin, high * margin)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_minor_formatter(NullFormatter())
    figure.suptitle("In brackets: the growth exponent over the three largest cases")
    return figure
