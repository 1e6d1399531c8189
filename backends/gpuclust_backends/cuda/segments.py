"""Sums and maxima over runs of rows, in a fixed order. Float atomics would vary between runs."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.protocol import Array

_LEAST_PIECE = 64
#: A static: whether to take maxima and not sums.
IS_MAXIMUM = False


class Visit(NamedTuple):
    """Evenly spaced places in each of several spans, span after span."""

    places: Array  # (v,)
    spans: Array  # (v,) the span of each
    edges: Array  # (spans + 1,) where each span's places begin


def edges_of(gpu: Gpu, counts: Array) -> Array:
    """Where runs of these lengths begin, and where the last ends."""
    return gpu.xp.concatenate((gpu.xp.zeros(1, np.int64), counts.cumsum(dtype=np.int64)))


def visit(gpu: Gpu, starts: Array, stops: Array, strides: Array | int) -> Visit:
    """List `range(start, stop, stride)` for each span."""
    xp = gpu.xp
    edges = edges_of(gpu, (stops - starts + strides - 1) // strides)
    places = xp.arange(int(edges[-1]))
    spans = xp.searchsorted(edges, places, side="right") - 1
    places -= edges[spans]
    places *= strides if isinstance(strides, int) else strides[spans]
    places += starts[spans]
    return Visit(places, spans, edges)


def pieces_of(gpu: Gpu, edges: Array, total: int) -> tuple[Array, Array]:
    """Cut runs into pieces for one thread each. Returns their edges, and each run's among them."""
    pieces = visit(gpu, edges[:-1], edges[1:], max(math.isqrt(total), _LEAST_PIECE))
    return gpu.xp.concatenate((pieces.places, edges[-1:])), pieces.edges


def reduce_runs(gpu: Gpu, values: Array, edges: Array, is_maximum: bool = False) -> Array:
    """Reduce each run of a float64 vector, however long. The runs cover it."""
    table = values.reshape(len(values), 1)
    for level in pieces_of(gpu, edges, len(values)):
        table = reduce_short_runs(gpu, table, level, is_maximum)
    return table.ravel()


def reduce_short_runs(gpu: Gpu, table: Array, edges: Array, is_maximum: bool = False) -> Array:
    """Reduce each column of each run of a float64 table's rows, in one thread."""
    out = gpu.xp.empty((len(edges) - 1, table.shape[1]))
    gpu.each(_reduce_run, out.size, out, table, edges, IS_MAXIMUM=is_maximum)
    return out


def _reduce_run(item: int, out: Array, table: Array, edges: Array) -> None:
    run, column = divmod(item, out.shape[1])
    result = -math.inf if IS_MAXIMUM else 0.0
    for row in range(edges[run], edges[run + 1]):
        result = max(result, table[row, column]) if IS_MAXIMUM else result + table[row, column]
    out[run, column] = result
