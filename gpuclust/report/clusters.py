"""Each cluster in words: its size, what sets it apart, and rows that stand for it."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gpuclust.plot.data import Clusters
from gpuclust.plot.means import Means
from gpuclust.plot.style import colours, number
from gpuclust.report.data import ReportData
from gpuclust.report.methods import Method
from gpuclust_backends.protocol import HostArray

#: Clusters get a line and a card. Past these counts, the largest and the smallest do.
_MOST_LINES, _MOST_CARDS = 5000, 60
_MOST_COLUMNS, _MOST_TRAITS = 40, 3
_CELL_LETTERS = 200
#: The standard deviations between two means that are worth a mention, and that fill a bar.
_NOTABLE, _FULL_BAR = 0.3, 3.0


class Column(NamedTuple):
    """One cluster's figures in one column."""

    name: str
    mean: str
    spread: str
    elsewhere: str
    is_higher: bool
    bar: int  # percent


class Example(NamedTuple):
    """A row as it came."""

    role: str
    number: int
    confidence: float
    cells: list[str]


class Card(NamedTuple):
    """The detail on one cluster."""

    columns: list[Column]
    examples: list[Example]


class Cluster(NamedTuple):
    """One line of the overview."""

    number: int
    colour: str
    size: int
    share: str
    confidence: float
    first_example: int | None  # a row number
    traits: list[Column]
    card: Card | None


class Described(NamedTuple):
    """The clusters, and the heading of their example rows."""

    clusters: list[Cluster]
    header: list[str]
    n_hidden_cells: int


def describe(
    model: Any, method: Method, data: ReportData, clusters: Clusters, means: Means
) -> Described:
    """Describe every cluster, or as many as a page can hold."""
    k, n_rows = len(clusters.sizes), len(clusters.labels)
    picks = {c: _pick(model, method, data, clusters.members(c), c) for c in _ends(k, _MOST_LINES)}
    carded = [cluster for cluster in _ends(k, _MOST_CARDS) if picks[cluster]]
    header, cells = _cells(data, np.array([row for c in carded for row in picks[c]]))
    distances = means.distance_from(means.outside)
    totals = np.bincount(clusters.labels, data.confidence, k)

    def column(cluster: int, index: int) -> Column:
        tables, distance = (means.inside, means.spreads, means.outside), distances[cluster, index]
        inside, spread, outside = (
            number(table[cluster, index], means.usual_spread[index]) for table in tables
        )
        bar = round(100 * min(abs(distance) / _FULL_BAR, 1))
        return Column(data.feature_names[index], inside, spread, outside, distance > 0, bar)

    lines, waiting = [], iter(cells)
    for cluster, picked in picks.items():
        size, card = int(clusters.sizes[cluster]), None
        ranked = np.argsort(-np.abs(distances[cluster]), kind="stable")[:_MOST_COLUMNS]
        notable = [i for i in ranked[:_MOST_TRAITS] if abs(distances[cluster, i]) >= _NOTABLE]
        if cluster in carded:
            examples = [
                Example(role, data.row_numbers[row], data.confidence[row], next(waiting))
                for row, role in picked.items()
            ]
            card = Card([column(cluster, index) for index in ranked], examples)
        lines.append(
            Cluster(
                number=cluster,
                colour=str(colours(cluster)),
                size=size,
                share=_share(size, n_rows),
                confidence=totals[cluster] / max(size, 1),
                first_example=data.row_numbers[next(iter(picked))] if picked else None,
                traits=[column(cluster, index) for index in notable],
                card=card,
            )
        )
    return Described(lines, _shortened(header), max(len(header) - _MOST_COLUMNS, 0))


def _ends(count: int, most: int) -> list[int]:
    """Up to `most` of `range(count)`: mostly the first, but also the last."""
    last = most // 6
    return (
        list(range(count)) if count <= most else [*range(most - last), *range(count - last, count)]
    )


def _share(size: int, n_rows: int) -> str:
    if 0 < size * 1000 < n_rows:
        return "<0.1%"
    return ">99.9%" if 0 < (n_rows - size) * 1000 < n_rows else f"{size / n_rows:.1%}"


def _pick(
    model: Any, method: Method, data: ReportData, members: HostArray, cluster: int
) -> dict[int, str]:
    """The roles of a few rows, from the cluster's heart to its edge."""
    if not len(members):
        return {}
    picked = {}
    if method.anchor is not None:
        picked[int(getattr(model, method.anchor[1])[cluster])] = method.anchor[0]
    doubts, last = -data.confidence[members], len(members) - 1
    roles = {last // 2: "typical", last // 4: "typical", last: "least sure"}
    roles = dict(sorted(roles.items() if picked else (roles | {0: "surest"}).items()))
    is_ranked = doubts.min() < doubts.max()
    order = np.argpartition(doubts, list(roles)) if is_ranked else np.arange(len(members))
    for rank, role in roles.items():
        picked.setdefault(int(members[order[rank]]), role if is_ranked else "example")
    return picked


def _cells(data: ReportData, rows: HostArray) -> tuple[Sequence[str], list[list[str]]]:
    if data.cells is None:
        values = data.values[rows, :_MOST_COLUMNS].astype(float)
        return data.feature_names, [[_plain(value) for value in row] for row in values]
    # A reader may find it quicker to fetch rows in the file's order.
    distinct, places = np.unique(rows, return_inverse=True)
    header, cells = data.cells(distinct)
    return header, [_shortened(cells[place]) for place in places]


def _plain(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.7g}"


def _shortened(cells: Sequence[object]) -> list[str]:
    texts = ("" if cell is None else str(cell) for cell in islice(cells, _MOST_COLUMNS))
    return [text if len(text) <= _CELL_LETTERS else f"{text[:_CELL_LETTERS]}…" for text in texts]
