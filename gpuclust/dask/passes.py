"""Passes over a Dask array: a task for each chunk, and a tree that merges what they return.

Tasks are pure and the tree is fixed, so a result does not depend on which worker ran what.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from scipy.sparse import issparse

from gpuclust.centroids.chunked import Merge
from gpuclust.dask.inputs import DaskArray
from gpuclust.devices import imported, like
from gpuclust.errors import RowError
from gpuclust.points import for_metric
from gpuclust_backends import HOST, get_backend, home_of, moved
from gpuclust_backends.cpu.threads import one_thread, read_only
from gpuclust_backends.protocol import Array, Backend, HostArray, Result, slices

#: A task works through its chunk in parts, which bounds its temporaries.
_PART_VALUES, _PART_ROWS = 1 << 23, 1 << 20
_FAN_IN = 16
#: Data is kept on the workers during a fit if it takes at most this share of their memory.
_KEPT_SHARE = 0.25


@dataclass(frozen=True)
class Part:
    """Some consecutive rows of a chunk, on the device that works on them."""

    given: Array  # (n, d) float32 or float64
    weights: HostArray  # (n,)
    metric: str
    chunk: int
    first_row: int  # in the whole array, or in the chunk while the sizes are unknown
    first_counted: int  # the same, among the rows of weight above 0

    @property
    def backend(self) -> Backend:
        """The backend of that device."""
        return home_of(self.given)

    @cached_property
    def rows(self) -> Array:
        """The rows as the metric sees them."""
        return for_metric(self.given, self.metric)

    def rng(self, seed: int) -> np.random.Generator:
        """Random numbers that are this part's own, and the same if its task is run again."""
        return np.random.default_rng([seed, self.chunk, self.first_row])


@dataclass(frozen=True)
class Data:
    """Rows and their weights, wherever Dask has them."""

    X: DaskArray  # (n, d)
    weights: DaskArray | None  # (n, 1)
    metric: str
    backend: str
    firsts: HostArray | None = None  # (chunks, 2) each one's `first_row` and `first_counted`

    def reduce(self, work: Callable[[Part], Result | None], merge: Merge[Result]) -> Result:
        """Merge what `work` returns for each part, in order. None is left out, or is all."""
        job = _shared(partial(_reduce_chunk, work, merge, self.metric, self.backend, self.firsts))
        meta = np.empty((0, 0), object)
        results = da.map_blocks(_run, job, self.X, self.weights, meta=meta, name=_name("pass"))
        level = list(results.to_delayed().ravel())
        merging = dask.delayed(_merged, pure=False)
        while len(level) > _FAN_IN:
            level = [merging(merge, *level[some]) for some in slices(len(level), _FAN_IN)]
        # A large model is sent in the graph on purpose: scattered, it would die with its worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            merged: Result = _merged(merge, *dask.compute(*level))
        return merged

    def measured(self, sizes: HostArray) -> Self:
        """The same data, given how many rows each chunk has, and how many of them have weight."""
        return replace(self, firsts=sizes.cumsum(axis=0) - sizes)

    def kept(self, n_bytes: int) -> Self:
        """The same data, held in the workers' memory if there is a cluster and ample room."""
        client = getattr(dask.base.get_scheduler(collections=[self.X]), "__self__", None)
        if client is None or not hasattr(client, "scheduler_info"):
            return self
        # The list of workers may be cut short, but the count is not.
        limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
        if n_bytes > _KEPT_SHARE * min(limits, default=0) * len(client.nthreads()):
            return self
        X, weights = dask.persist(self.X, self.weights)
        return replace(self, X=X, weights=weights)


def map_rows(
    X: DaskArray, work: Callable[[Array], Array], backend: str, dtype: Any, *width: int
) -> DaskArray:
    """Lazily apply `work`, which gives a value or `width` of them for each row, to every chunk."""
    job = _shared(partial(_map_chunk, work, backend, dtype, width))
    chunks, meta = (X.chunks[0], width or (1,)), X._meta.astype(dtype)
    table = da.map_blocks(_run, job, X, chunks=chunks, meta=meta, name=_name("assign"))
    # To drop the axis itself, Dask would copy each chunk.
    return table if width else table[:, 0]


def _name(title: str) -> str:
    # Or Dask would hash the arguments, which takes longer than a small pass.
    return f"gpuclust-{title}-{uuid4().hex}"


def _shared(job: Callable[..., Any]) -> Any:
    """One node of the graph, so that a worker receives the job once for all its chunks."""
    return dask.delayed(job, name=_name("job"), traverse=False)


def _run(job: Callable[..., Any], *chunks: Any, block_id: Sequence[int]) -> Any:
    with one_thread():
        return job(block_id[0], *chunks)


def _merged(merge: Merge[Any], *results: Any) -> Any:
    found = [result for result in results if result is not None]
    return merge(found) if len(found) > 1 else found[0] if found else None


def _reduce_chunk(
    work: Callable[[Part], Any],
    merge: Merge[Any],
    metric: str,
    backend: str,
    firsts: HostArray | None,
    number: int,
    chunk: Any,
    weights: Any,
) -> Any:
    if weights is not None and len(weights) != chunk.shape[0]:
        raise ValueError(
            f"Chunk {number} has {chunk.shape[0]} rows in X but {len(weights)} in sample_weight."
        )
    row, counted = (0, 0) if firsts is None else map(int, firsts[number])
    results = []
    for where, rows in _parts(chunk, backend):
        some = _ones(len(rows)) if weights is None else imported(weights[where])[:, 0]
        part = Part(
            rows, np.ascontiguousarray(some, float), metric, number, row + where.start, counted
        )
        results.append(work(part))
        counted += len(rows) if weights is None else int(np.count_nonzero(some))
    return _merged(merge, *results)


def _ones(count: int) -> HostArray:
    # Dask's workers hand freed memory back at once, so each new array costs page faults.
    return _shared_ones(_PART_ROWS)[:count] if count <= _PART_ROWS else np.ones(count)


@cache
def _shared_ones(count: int) -> HostArray:
    return read_only(np.ones(count))


def _map_chunk(
    work: Callable[[Array], Array],
    backend: str,
    dtype: Any,
    width: tuple[int, ...],
    number: int,
    chunk: Any,
) -> Array:
    _check_dense(chunk)
    home = home_of(imported(chunk, gpu_allowed=backend != "numpy"))
    result = home.xp.empty((len(chunk), *width), dtype)
    for where, rows in _parts(chunk, backend):
        try:
            result[where] = moved(work(rows), home)
        except RowError as error:
            raise ValueError(f"In chunk {number}: {error.at(where.start + error.row)}") from None
    return like(chunk, result if width else result[:, None])


def _parts(chunk: Any, backend_name: str) -> Iterator[tuple[slice, Array]]:
    _check_dense(chunk)
    if np.ma.is_masked(chunk):
        chunk = np.ma.filled(chunk.astype(float), np.nan)
    chunk = imported(chunk, gpu_allowed=backend_name != "numpy")
    backend = home_of(chunk) if backend_name == "auto" else get_backend(backend_name)
    n, d = chunk.shape
    most = min(_PART_ROWS, _PART_VALUES // d + 1) * (1 if backend is HOST else 16)
    dtype = np.float32 if chunk.dtype == np.float32 else np.float64
    n_parts = n // (most + 1) + 1
    for where in slices(n, math.ceil(n / n_parts)):
        yield where, backend.xp.ascontiguousarray(moved(chunk[where], backend), dtype=dtype)


def _check_dense(chunk: Any) -> None:
    if issparse(chunk) or hasattr(chunk, "todense"):
        raise TypeError("X has sparse chunks, but dense data is required.")
