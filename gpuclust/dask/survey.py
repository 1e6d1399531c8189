"""The first pass: it checks and counts the rows, and draws a small sample of them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from gpuclust.centroids.chunked import joined
from gpuclust.dask.passes import Data, Part
from gpuclust.errors import RowError
from gpuclust.points import collapse, find_distinct, for_metric, rows_on_host
from gpuclust.validation import check_finite, check_total_weight, total_weight
from gpuclust_backends.protocol import HostArray

#: More than any chunk's rows, so that one number holds a chunk and a row in it.
_STRIDE = 1 << 36


class Sample(NamedTuple):
    """Real rows, on the host."""

    rows: HostArray  # (m, d) as they were given
    weights: HostArray  # (m,)
    numbers: HostArray  # (m,) where they are in the data

    @classmethod
    def of(cls, part: Part, which: HostArray) -> Self:
        """Some of a part's rows."""
        return cls(rows_on_host(part.given, which), part.weights[which], part.first_row + which)

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> Self:
        """One after another."""
        return cls(*joined(samples))

    def take(self, which: HostArray) -> Self:
        """Some of these rows."""
        return type(self)(*(column[which] for column in self))

    def collapsed(self, metric: str) -> Self:
        """The first of each set of equal rows, with the weight of them all."""
        points = collapse(for_metric(self.rows, metric), self.weights)
        return self.take(points.first_rows)._replace(weights=points.weights)


class Draw(NamedTuple):
    """The rows with the lowest random keys. Merged, draws are as fair as one from all the rows."""

    sample: Sample
    keys: HostArray

    @classmethod
    def lowest(cls, size: int, draws: Sequence["Draw"]) -> Self:
        """Merge draws into one of at most `size` rows, which keep their order."""
        sample, keys = Sample.join([d.sample for d in draws]), np.hstack([d.keys for d in draws])
        which = np.sort(keys.argsort(kind="stable")[:size])
        return cls(sample.take(which), keys[which])


class Survey(NamedTuple):
    """What the first pass finds in some consecutive parts."""

    sizes: HostArray  # (parts, 3) the chunk, its rows in the part, and those that have weight
    fault: RowError | None  # the first, by its row in its chunk
    fault_chunk: int
    total: float  # of the weights
    heaviest: float
    draw: Draw  # rows that have weight; their numbers are `chunk * _STRIDE + row in the chunk`
    farthest: Draw  # the one of those that holds the largest magnitude
    is_on_gpu: bool


class Overview(NamedTuple):
    """What is known of the data after the first pass."""

    data: Data
    chunk_rows: tuple[int, ...]
    n_counted: int  # the rows of weight above 0
    total: float  # of the weights
    heaviest: float
    pilot: Sample  # a uniform sample of the rows that have weight, or all of them
    farthest: Sample
    is_on_gpu: bool


def overview_of(data: Data, names: HostArray | None, pilot_size: int, seed: int) -> Overview:
    """Make the first pass. Raises ValueError for data that cannot be clustered."""
    found = data.reduce(partial(_survey, names, pilot_size, seed), partial(_merge, pilot_size))
    if found is None:
        raise ValueError("X has no rows.")
    sizes = np.zeros((data.X.numblocks[0], 2), np.int64)
    np.add.at(sizes, found.sizes[:, 0], found.sizes[:, 1:])
    firsts = sizes[:, 0].cumsum() - sizes[:, 0]
    if found.fault is not None:
        raise found.fault.at(firsts[found.fault_chunk] + found.fault.row)
    check_total_weight(found.total)

    pilot, farthest = (
        sample._replace(numbers=firsts[sample.numbers // _STRIDE] + sample.numbers % _STRIDE)
        for sample in (found.draw.sample, found.farthest.sample)
    )
    n_rows, n_counted = map(int, sizes.sum(axis=0))
    data = data.measured(sizes)
    # The workers' limits say nothing of their GPUs' memory.
    if n_counted > pilot_size and not found.is_on_gpu:
        data = data.kept(n_rows * (pilot.rows[0].nbytes + 8 * (data.weights is not None)))
    chunk_rows, totals = tuple(sizes[:, 0].tolist()), (found.total, found.heaviest)
    return Overview(data, chunk_rows, n_counted, *totals, pilot, farthest, found.is_on_gpu)


def _survey(names: HostArray | None, size: int, seed: int, part: Part) -> Survey:
    fault, total, counted = None, 0.0, np.flatnonzero(part.weights)
    try:
        check_finite(part.given, names)
        rows = (
            part.rows if len(counted) == len(part.rows) else part.backend.take(part.rows, counted)
        )
        total = total_weight(part.weights)
    except RowError as error:
        fault, counted = error.at(part.first_row + error.row), counted[:0]

    def drawn(places: HostArray, keys: HostArray) -> Draw:
        sample = Sample.of(part, counted[places])
        return Draw(sample._replace(numbers=sample.numbers + part.chunk * _STRIDE), keys)

    n, rng = len(counted), part.rng(seed)
    places = rng.choice(n, min(size, n), replace=False)
    # The lowest of n exponential keys, without drawing the others.
    keys = np.cumsum(rng.exponential(size=len(places)) / (n - np.arange(len(places))))
    extremes = np.array([int(rows.argmin()), int(rows.argmax())] if n else [], int)
    farthest = drawn(extremes // part.given.shape[1], np.empty(0))
    return Survey(
        np.array([[part.chunk, len(part.weights), n]]),
        fault,
        part.chunk,
        total,
        float(part.weights.max()),
        drawn(np.sort(places), keys[places.argsort()]),
        farthest._replace(keys=-np.abs(farthest.sample.rows).max(axis=1)),
        part.backend.name != "numpy",
    )


def _merge(size: int, surveys: Sequence[Survey]) -> Survey:
    faulty = next((survey for survey in surveys if survey.fault is not None), surveys[0])
    return faulty._replace(
        sizes=np.concatenate([survey.sizes for survey in surveys]),
        total=sum(survey.total for survey in surveys),
        heaviest=max(survey.heaviest for survey in surveys),
        draw=Draw.lowest(size, [survey.draw for survey in surveys]),
        farthest=Draw.lowest(1, [survey.farthest for survey in surveys]),
        is_on_gpu=any(survey.is_on_gpu for survey in surveys),
    )


def few_points(overview: Overview, limit: int) -> Sample | None:
    """The distinct rows and their weights, if there are at most `limit`, the pilot's size or more.

    None promises that more than a quarter of the pilot's size are distinct.
    """
    data, pilot = overview.data, overview.pilot
    if len(pilot.rows) == overview.n_counted:
        return pilot.collapsed(data.metric)
    n_distinct = len(find_distinct(for_metric(pilot.rows, data.metric)).first_rows)
    if overview.n_counted > limit and 4 * n_distinct > len(pilot.rows):
        return None
    merge = partial(_merge_distinct, data.metric, limit)
    points = data.reduce(partial(_distinct, limit), merge)
    return points if len(points.rows) else None


def _distinct(limit: int, part: Part) -> Sample | None:
    """No rows stand for too many."""
    if not part.weights.any():
        return None
    _, _, first_rows, weights = collapse(part.rows, part.weights)
    count = len(weights) if len(weights) <= limit else 0
    return Sample.of(part, first_rows[:count])._replace(weights=weights[:count])


def _merge_distinct(metric: str, limit: int, samples: Sequence[Sample]) -> Sample:
    merged = too_many = samples[0].take(np.empty(0, int))
    for sample in samples:
        if not len(sample.rows):
            return too_many
        if len((merged := Sample.join([merged, sample]).collapsed(metric)).rows) > limit:
            return too_many
    return merged
