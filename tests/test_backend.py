"""Every backend is held to the plain NumPy reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.flinca.density import measure
from gpuclust_backends import reference
from gpuclust_backends.agreement import CHECKS, DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CHECKS)
def test_quick_checks(backend, name, dtype):
    CHECKS[name](backend, dtype, 301)


@pytest.fixture
def table(backend, rng):
    points = rng.normal(size=(9000, 3)) * rng.choice([0.1, 1], (9000, 1))
    index = backend.neighbor_index(backend.to_device(points), "exact", rng)
    return index, index.graph(20, np.float64), rng.uniform(0.5, 2, len(points))


@pytest.mark.parametrize(("d", "method"), [(2, "auto"), (30, "auto"), (2, "approximate")])
def test_small_searches_are_exact(backend, rng, d, method):
    points, queries = rng.normal(size=(700, d)), rng.normal(size=(50, d))
    index = backend.neighbor_index(backend.to_device(points), method, rng)
    found = index.query(backend.to_device(queries), 5)
    distances, rows = reference.brute_neighbors(points, queries, 5)
    assert_array_equal(backend.to_host(index.order[found.indices]), rows)
    assert_allclose(backend.to_host(found.distances), distances, rtol=1e-5)


@pytest.mark.parametrize("least", [2, 5])
def test_adaptive_k_and_density(backend, table, least):
    index, graph, weights = table
    field = measure(backend, index.points, backend.to_device(weights), graph, 3.0, 6.0, least)
    distances, indices = map(backend.to_host, graph)
    k = reference.adaptive_k(distances, indices, 3.0, 6.0, least)
    assert k.min() == least
    assert_array_equal(backend.to_host(field.k), k)
    expected = reference.log_density(distances, indices, weights, k, 3)
    assert_allclose(backend.to_host(field.density), expected)


@pytest.mark.parametrize("n_groups", [2, 7, 400])
def test_vote(backend, table, rng, n_groups):
    _, graph, weights = table
    groups, say = rng.integers(n_groups, size=len(weights), dtype=np.int32), rng.random(20)
    voted = backend.vote(graph, *map(backend.to_device, (weights, groups, say)))
    expected = reference.vote(backend.to_host(graph.indices), weights, groups, say)
    assert_array_equal(backend.to_host(voted), expected)


def test_contacts(backend, table, rng):
    _, graph, weights = table
    distances, indices = map(backend.to_host, graph)
    groups = np.arange(len(weights), dtype=np.int32) // 70
    arguments = (
        weights,
        groups,
        rng.normal(size=len(weights)),
        distances[:, 8].copy(),
        rng.random(20),
    )
    found, strengths = backend.contacts(graph, *map(backend.to_device, arguments))
    sources, targets, levels, flows = map(backend.to_host, found)
    all_levels, all_flows = reference.contacts(distances, indices, *arguments)
    assert_allclose(backend.to_host(strengths), all_flows.sum(axis=1))
    np.fill_diagonal(all_flows, 0)
    assert sorted(zip(sources, targets, strict=True)) == list(
        zip(*all_flows.nonzero(), strict=True)
    )
    assert_allclose(levels, all_levels[sources, targets])
    assert_allclose(flows, all_flows[sources, targets])
