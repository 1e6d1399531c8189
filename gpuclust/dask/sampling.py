"""A weighted sample that keeps the density's shape, and its small, distant clusters."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from gpuclust.centroids.summary import summarize
from gpuclust.dask.cost import Placing
from gpuclust.dask.passes import Part
from gpuclust.dask.survey import Draw, Overview, Sample
from gpuclust.points import Frame, for_metric
from gpuclust_backends import HOST
from gpuclust_backends.protocol import HostArray

_CELLS = 128
#: A cell with fewer of the pilot's rows covers no ground: it may be a small cluster itself.
_LEAST_MEMBERS = 8
#: Beyond a cell's reach, a row's chance grows with this power of its squared distance.
_GROWTH = 8
#: Rows this many times heavier than the mean get a better chance too.
_HEAVY = 8
#: The share of the sample's size that such rows may add.
_EXTRA_SHARE = 0.25


class _Cover(NamedTuple):
    """Balls that hold nearly all the rows."""

    placing: Placing
    centres: HostArray  # (c, d)
    reaches: HostArray  # (c,) squared

    @classmethod
    def of(cls, overview: Overview) -> Self:
        rows = for_metric(overview.pilot.rows, overview.data.metric)
        frame = Frame.around(rows)
        points = frame.place(rows)
        centres = summarize(HOST, points, np.ones(len(points)), _CELLS).means
        labels, squares = HOST.assign(points, centres)
        kept = np.flatnonzero(np.bincount(labels) >= _LEAST_MEMBERS)
        # In Gaussian noise, few squared distances exceed their median by more.
        margin = 1 + 8 * np.sqrt(2 / rows.shape[1])
        reaches = np.array([margin * np.median(squares[labels == cell]) for cell in kept])
        placing = Placing(frame, rows.dtype, overview.total / overview.n_counted)
        return cls(placing, centres[kept], np.maximum(reaches, np.finfo(np.float32).tiny))

    def boosts(self, part: Part, most: float) -> HostArray:
        """How many times likelier each row is to be drawn than the usual one, from 1 to `most`."""
        found = self.placing.objective(part).assign(self.centres)
        labels, squares = map(part.backend.to_host, found)
        boosts = np.maximum(part.weights / (_HEAVY * self.placing.weight_unit), 1)
        far = np.flatnonzero(squares > self.reaches[labels])
        excess = np.minimum(squares[far] / self.reaches[labels[far]], most)
        boosts[far] *= excess**_GROWTH
        return np.minimum(boosts, most, out=boosts)


class _Drawn(NamedTuple):
    """A row's key is uniform over its boost, so the rows below any key are a known share."""

    usual: Draw  # those that a uniform sample would hold
    extra: Draw  # the luckiest of those that only their boosts let in


def weighted_sample(overview: Overview, size: int, seed: int) -> tuple[Sample, float]:
    """About `size` rows, and the rate at which they were drawn.

    Each weighs its own weight times the rate, over its chance of being drawn.
    """
    rate, room = min(size / overview.n_counted, 1), int(_EXTRA_SHARE * size)
    cover = _Cover.of(overview)
    work = partial(_draw, cover, rate, room, seed)
    usual, extra = overview.data.reduce(work, partial(_merge, room))
    # Where the extra rows overflowed, the highest key kept is the bar that they had to pass.
    bar = extra.keys.max() if len(extra.keys) == room else rate
    sample = Sample.join([usual.sample, extra.sample])
    part = Part(sample.rows, sample.weights, overview.data.metric, 0, 0, 0)
    chances = np.maximum(bar * cover.boosts(part, 1 / rate), rate)
    return sample._replace(weights=sample.weights * (rate / chances)), rate


def _draw(cover: _Cover, rate: float, room: int, seed: int, part: Part) -> _Drawn:
    luck = part.rng(seed).random(len(part.weights))
    keys = luck / cover.boosts(part, 1 / rate)
    drawn = np.flatnonzero((keys < rate) & (part.weights > 0))
    usual, extra = (
        Draw(Sample.of(part, which), keys[which])
        for which in (drawn[luck[drawn] < rate], drawn[luck[drawn] >= rate])
    )
    return _Drawn(usual, Draw.lowest(room, [extra]))


def _merge(room: int, parts: Sequence[_Drawn]) -> _Drawn:
    usual = Draw(Sample.join([part.usual.sample for part in parts]), np.empty(0))
    return _Drawn(usual, Draw.lowest(room, [part.extra for part in parts]))
