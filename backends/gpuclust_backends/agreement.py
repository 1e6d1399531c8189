"""Quick checks of every primitive against `reference`, on sizes that divide no block evenly.

Each takes a backend, the points' dtype and a number of rows, and raises AssertionError.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust_backends import reference
from gpuclust_backends.protocol import (
    AFFINITY_PADDING,
    NO_SIMILARITY,
    Backend,
    HostArray,
    Messages,
    Neighbors,
    SearchMethod,
)

Check: TypeAlias = Callable[[Backend, type, int], None]

DTYPES = (np.float32, np.float64)
#: Numbers of features that take each backend down its separate paths.
_FEW, _MANY = 3, 35
_NEIGHBORS, _CENTRES = 7, 5


def call(backend: Backend, name: str, *arguments: Any) -> Any:
    """Run a primitive on host arrays, and return its results on the host."""

    def convert(move: Callable[[Any], Any], value: Any) -> Any:
        if isinstance(value, tuple):
            parts = [convert(move, part) for part in value]
            return type(value)(*parts) if hasattr(value, "_fields") else parts
        return move(value) if isinstance(value, (np.ndarray, backend.xp.ndarray)) else value

    found = getattr(backend, name)(*convert(backend.to_device, arguments))
    return convert(backend.to_host, found)


def _sample(dtype: type, n: int, d: int) -> tuple[HostArray, HostArray, np.random.Generator]:
    rng = np.random.default_rng(n)
    return rng.normal(size=(n, d)).astype(dtype), rng.uniform(0.5, 2, n), rng


def _assert_close(found: Any, expected: Any, dtype: type) -> None:
    tolerance = 2e-5 if dtype == np.float32 else 1e-10
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def _rows(backend: Backend, dtype: type, n: int) -> None:
    rows, _, rng = _sample(dtype, n, _FEW)
    origin, which = rng.random(_FEW), rng.permutation(n)[1:]
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    _assert_close(call(backend, "directions", rows), units, np.float32)
    _assert_close(call(backend, "project", rows, origin), rows @ origin, np.float64)
    for chosen in (None, which):
        expected = (rows if chosen is None else rows[chosen]) - origin
        _assert_close(call(backend, "place", rows, origin, 3, dtype, chosen), expected / 8, dtype)


def _neighbors(d: int, method: SearchMethod, backend: Backend, dtype: type, n: int) -> None:
    points, _, rng = _sample(dtype, n, d)
    index = backend.neighbor_index(backend.to_device(points), method, rng)
    order, queries = backend.to_host(index.order), points[:5] / 2
    for found, asked in (
        (index.graph(_NEIGHBORS, dtype), points[order]),
        (index.query(backend.to_device(queries), _NEIGHBORS, dtype), queries),
    ):
        distances, rows = reference.brute_neighbors(points, asked, _NEIGHBORS)
        assert_array_equal(order[backend.to_host(found.indices)], rows)
        _assert_close(backend.to_host(found.distances), distances, dtype)


def _assignment(d: int, backend: Backend, dtype: type, n: int) -> None:
    points = _sample(dtype, n, d)[0]
    centres = points[:_CENTRES].astype(float) / 2
    expected = reference.squared_distances(points, centres)
    labels, squares = call(backend, "assign", points, centres)
    assert_array_equal(labels, expected.argmin(axis=1))
    _assert_close(squares, expected.min(axis=1), np.float64)
    _assert_close(call(backend, "distances", points, centres), np.sqrt(expected), dtype)
    memberships = call(backend, "memberships", points, centres, 1.5)
    _assert_close(memberships, reference.memberships(points, centres, 1.5), dtype)


def _tally(d: int, fuzziness: tuple[float, ...], backend: Backend, dtype: type, n: int) -> None:
    points, weights, rng = _sample(dtype, n, d)
    centres = rng.normal(size=(2, _CENTRES, d)).astype(dtype).astype(float)
    for m in fuzziness:
        expected = zip(*(reference.tally(points, weights, one, m) for one in centres), strict=True)
        for found, column in zip(
            call(backend, "tally", points, weights, centres, m), expected, strict=True
        ):
            _assert_close(found, np.array(column), np.float32 if m > 1 else dtype)


def _cells(backend: Backend, dtype: type, n: int) -> None:
    points, weights, rng = _sample(dtype, n, _FEW)
    groups, sides = np.arange(n, dtype=np.int32) % 2, np.arange(n) % 3 == 0
    points[sides] += 30
    weights[rng.integers(n)] = 0
    order, edges = call(backend, "sort_into_cells", weights, groups)
    assert_array_equal(np.sort(order), np.flatnonzero(weights))
    spans = np.column_stack((edges[:-1], edges[1:]))
    cells = call(backend, "cell_moments", points, weights, order, spans)
    arrays = [backend.to_device(array) for array in (points, weights, order, spans, cells.means)]
    middles, halves = backend.bisect(*arrays)
    order, middles, *moments = map(backend.to_host, (arrays[2], middles, *halves))
    for cell, (start, stop) in enumerate(spans):
        parts = order[start:stop], order[start : middles[cell]], order[middles[cell] : stop]
        assert_array_equal(groups[parts[0]], cell)
        assert_array_equal([len(set(sides[part])) for part in parts], [2, 1, 1])
        expected = zip(*(reference.cell_moments(points[p], weights[p]) for p in parts), strict=True)
        for whole, both, column in zip(cells, moments, expected, strict=True):
            assert_allclose([whole[cell], *both[cell]], column)


def _thinning(backend: Backend, dtype: type, n: int) -> None:
    """Squares are float64, whatever the points were."""
    squares = _sample(np.float64, n, 1)[0][:, 0] ** 8
    weights, groups, rates = (
        np.arange(n) % 3.0,
        np.arange(n, dtype=np.int32) % 2,
        np.array([0.1, 0.3]),
    )
    chances = np.minimum(weights * (rates[groups] + squares / 16), 1)
    kept = call(backend, "thin", weights, groups, squares, rates, 1 / 16)
    assert_allclose(kept * chances, np.where((kept > 0) | (chances == 1), weights, 0))
    assert abs(np.count_nonzero(kept) - chances.sum()) < 2 * n**0.5


def _flinca_steps(backend: Backend, dtype: type, n: int) -> None:
    points, weights, rng = _sample(dtype, n, _FEW)
    distances, indices = reference.brute_neighbors(points, points, _NEIGHBORS)
    graph = Neighbors(distances.astype(dtype), indices.astype(np.int32))
    limits = np.exp(2 * np.arccosh(np.exp(1 / np.arange(_NEIGHBORS).clip(min=1))) / _FEW)
    k = call(backend, "adaptive_k", graph, limits, 2)
    assert_array_equal(k, reference.adaptive_k(graph.distances, indices, _FEW, 4, 2))
    density = call(backend, "log_density", graph, weights, k, float(_FEW), 1e-18)
    _assert_close(density, reference.log_density(graph.distances, indices, weights, k, _FEW), dtype)

    groups, say = np.arange(n, dtype=np.int32) % 5, rng.random(_NEIGHBORS)
    voted = call(backend, "vote", graph, weights, groups, say)
    assert_array_equal(voted, reference.vote(graph.indices, weights, groups, say))
    known = weights, groups, density, graph.distances[:, 3].copy(), say
    (sources, targets, *found), strengths = call(backend, "contacts", graph, *known)
    levels, flows = reference.contacts(graph.distances, indices, *known)
    _assert_close(strengths, flows.sum(axis=1), dtype)
    np.fill_diagonal(flows, 0)
    assert_array_equal(np.sort(sources * len(flows) + targets), np.flatnonzero(flows))
    for column, table in zip(found, (levels, flows), strict=True):
        _assert_close(column, table[sources, targets], dtype)


def _affinity_sweep(backend: Backend, dtype: type, n: int) -> None:
    """Messages are float32, whatever the points were."""
    rng, width = np.random.default_rng(n), n + -n % AFFINITY_PADDING
    dense, apart = -rng.random((n, n)), ~np.eye(n, dtype=bool)
    matrix = np.full((n, width), NO_SIMILARITY, np.float32)
    matrix[:, :n][apart] = dense[apart]
    preferences, damping = -rng.random((3, n), np.float32), np.array([0.5, 0.7, 0.9], np.float32)
    messages, sweeps = Messages.zeros(backend.xp, 3, n), 3
    similarities, *runs = map(backend.to_device, (matrix, preferences, damping, np.array([0, 2])))
    for _ in range(sweeps):
        backend.affinity_sweep(similarities, messages, *runs)
    sent, _, own_sent, own_offered, _ = map(backend.to_host, messages)
    assert_array_equal(sent[1], 0)
    for run in (0, 2):
        np.fill_diagonal(dense, preferences[run])
        state = np.zeros((n, n)), np.zeros((n, n))
        for _ in range(sweeps):
            state = reference.affinity_sweep(dense, *state, float(damping[run]))
        assert_allclose(sent[run, :, :n][apart], state[0][apart], atol=1e-5)
        assert_allclose(own_sent[run], state[0].diagonal(), atol=1e-5)
        assert_allclose(own_offered[run], state[1].diagonal(), atol=1e-5)


def check_keops(backend: Backend, dtype: type, n: int, d: int = _FEW) -> None:
    """KeOps' two formulas. It is not among `CHECKS`, being optional and slow to compile."""
    _neighbors(d, "keops", backend, dtype, n)
    points, weights, rng = _sample(np.float64, n, _FEW)
    offsets = 3 * rng.random(n)
    arrays = [backend.to_device(array) for array in (points[:5], points, weights, offsets)]
    gains = backend.keops().gains(arrays[0], arrays[1], arrays[2], arrays[3], 0.0)
    expected = np.maximum(offsets - weights * reference.squared_distances(points[:5], points), 0)
    _assert_close(backend.to_host(gains), expected.sum(axis=1), np.float64)


CHECKS: dict[str, Check] = {
    "rows to points": _rows,
    "neighbours, few dimensions": partial(_neighbors, _FEW, "exact"),
    "neighbours, many dimensions": partial(_neighbors, _MANY, "exact"),
    "assignment, few dimensions": partial(_assignment, _FEW),
    "assignment, many dimensions": partial(_assignment, _MANY),
    "k-means pass, few dimensions": partial(_tally, _FEW, (1,)),
    "k-means pass, many dimensions": partial(_tally, _MANY, (1,)),
    "fuzzy pass, few dimensions": partial(_tally, _FEW, (2, 1.6)),
    "fuzzy pass, many dimensions": partial(_tally, _MANY, (2, 1.6)),
    "thinning": _thinning,
    "cells": _cells,
    "FLINCA's steps": _flinca_steps,
    "affinity sweep": _affinity_sweep,
}
