"""The cell index against brute force."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpuclust_backends.cpu import cell_partition, cell_search, cells
from gpuclust_backends.cpu.cells import CellIndex
from gpuclust_backends.reference import brute_neighbors

both_modes = pytest.mark.parametrize("exact", [True, False], ids=["exact", "approximate"])


@pytest.fixture(autouse=True)
def small_cells(request, monkeypatch):
    """Shrink every size, so that a few thousand points reach all the code that millions do."""
    if "full_size" in request.fixturenames:
        return
    monkeypatch.setattr(cell_partition, "_CELL_SIZE", 24)
    monkeypatch.setattr(cell_partition, "_BRANCHING", 8)
    monkeypatch.setattr(cell_partition, "ROUTING_BUDGET", 48)
    monkeypatch.setattr(cell_search, "ROUTING_BUDGET", 48)
    monkeypatch.setattr(cells, "_EXACT_BUDGET", 50)
    monkeypatch.setattr(cells, "probe_budget", lambda d, k: 200)


@pytest.fixture
def full_size():
    """Keep the sizes that users get."""


def normal(n, d, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d)).astype(dtype)


def build(points, exact, seed=0):
    return CellIndex.build(points, exact, np.random.default_rng(seed))


def assert_valid(index, queries, found, rtol=1e-5):
    """Rows are full and ascending, and the distances belong to the indices."""
    assert found.indices.dtype == np.int32
    assert (found.indices >= 0).all()
    assert (np.diff(np.sort(found.indices)) > 0).all()
    assert (np.diff(found.distances) >= 0).all()
    offsets = index.points[found.indices].astype(np.float64) - queries[:, None]
    np.testing.assert_allclose(found.distances, np.linalg.norm(offsets, axis=2), rtol=rtol)


def assert_exact(index, queries, found, rtol=1e-5):
    assert_valid(index, queries, found, rtol)
    rows = slice(None, None, 1 + len(queries) // 200)
    expected, _ = brute_neighbors(index.points, queries[rows], found.indices.shape[1])
    np.testing.assert_allclose(found.distances[rows], expected, rtol=rtol)


def assert_same(first, second):
    np.testing.assert_array_equal(first.distances, second.distances)
    np.testing.assert_array_equal(first.indices, second.indices)


def far_clusters(dtype, gap, count):
    points = normal(1500, 12, dtype)
    points[:, 0] += gap * (np.arange(1500) % count)
    return points


def with_outliers():
    points = normal(1500, 12)
    points[:30] *= np.logspace(1, 14, 30)[:, None]
    return points


def near_duplicates(dtype, jitter):
    return np.repeat(normal(300, 12, dtype), 5, axis=0) + jitter * normal(1500, 12, dtype, seed=1)


HARD_INPUTS = {
    "float32 clusters 1e5 apart": far_clusters(np.float32, 1e5, 3),
    "more far clusters than cells": far_clusters(np.float32, 1e5, 100),
    "float64 clusters 1e9 apart": far_clusters(np.float64, 1e9, 3),
    "outliers": with_outliers(),
    "float32 near-duplicates": near_duplicates(np.float32, 1e-6),
    "float64 near-duplicates": near_duplicates(np.float64, 1e-13),
    "squares that underflow": np.vstack([normal(700, 12), 1e-25 * normal(800, 12, seed=1)]),
    "repeats": np.repeat(normal(60, 12), 25, axis=0),
    "all equal": np.ones((1500, 12), np.float32),
    "ties": normal(1500, 12).round(),
}


@pytest.mark.parametrize("d", [1, 3, 17, 130])
@pytest.mark.parametrize("k", [1, 16, 33])
def test_exact_search_matches_brute_force(d, k):
    points, queries = normal(1500, d), normal(300, d, seed=1)
    index = build(points, exact=True)
    np.testing.assert_array_equal(index.points, points[index.order])
    assert_exact(index, index.points, index.graph(k))
    assert_exact(index, queries, index.query(queries, k))


@pytest.mark.usefixtures("full_size")
@pytest.mark.parametrize(("n", "d"), [(3000, 20), (200, 5000)])
def test_exact_search_at_full_size(n, d):
    index = build(normal(n, d), exact=True)
    assert_exact(index, index.points, index.graph(5))


@both_modes
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs(name, exact):
    index = build(HARD_INPUTS[name], exact)
    graph = index.graph(10)
    (assert_exact if exact else assert_valid)(index, index.points, graph)
    np.testing.assert_array_equal(graph.indices[:, 0], np.arange(1500))
    nearest = index.query(HARD_INPUTS[name], 1)
    assert not nearest.distances.any()
    np.testing.assert_array_equal(index.points[nearest.indices[:, 0]], HARD_INPUTS[name])


@pytest.mark.parametrize("name", ["float32 clusters 1e5 apart", "float64 near-duplicates"])
def test_float64_distances_have_float64_accuracy(name):
    index = build(HARD_INPUTS[name], exact=True)
    graph = index.graph(10, np.float64)
    assert graph.distances.dtype == np.float64
    assert_exact(index, index.points, graph, rtol=1e-14)


def test_a_row_comes_before_one_too_near_to_measure():
    points = np.array([[0.0], [1e-200], [1.0]])
    index = build(points, exact=True)
    np.testing.assert_array_equal(index.order[index.query(points, 2).indices[:, 0]], [0, 1, 2])


@both_modes
@pytest.mark.parametrize("n", [1, 2, 3, 49, 500])
def test_every_point_can_be_a_neighbour(n, exact):
    index = build(normal(n, 4), exact)
    assert_exact(index, index.points, index.graph(n))


@both_modes
def test_no_queries(exact):
    found = build(normal(500, 4), exact).query(normal(0, 4), 3)
    assert found.distances.shape == found.indices.shape == (0, 3)


def test_bad_requests_are_refused():
    index = build(normal(500, 4), exact=False)
    with pytest.raises(ValueError, match="1 to the 500"):
        index.graph(501)
    with pytest.raises(ValueError, match="4 columns"):
        index.query(normal(2, 5), 1)
    with pytest.raises(ValueError, match="Row 0 is too far"):
        index.query(np.full((300, 4), 1e30, np.float32), 1)


def test_exact_search_ignores_the_seed():
    first, second = (build(HARD_INPUTS["ties"], exact=True, seed=seed) for seed in (1, 2))
    np.testing.assert_array_equal(first.order, second.order)
    assert_same(first.graph(10), second.graph(10))


@both_modes
def test_results_do_not_depend_on_threads_or_batches(exact, monkeypatch):
    points = normal(3000, 12).round()
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        index = build(points, exact)
        results.append(index.query(points, 10))
    assert_same(*results)
    for row in range(0, 3000, 300):
        alone = index.query(points[row : row + 1], 10)
        np.testing.assert_array_equal(alone.indices[0], results[0].indices[row])


def test_read_only_input_pickling_and_progress():
    points = normal(1500, 12)
    points.flags.writeable = False
    index = build(points, exact=False)
    done = []
    assert_same(
        index.query(points, 5, progress=done.append),
        pickle.loads(pickle.dumps(index)).query(points, 5),
    )
    assert sum(done) == 1500


def small_graph(_=None):
    return build(normal(1500, 12), exact=False).graph(5)


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        for graph in pool.map(small_graph, range(4)):
            assert_same(graph, small_graph())


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_use_after_fork():
    expected = small_graph()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(small_graph).get(timeout=60), expected)


def test_the_tile_for_narrow_vectors():
    test = f"{__file__}::test_exact_search_at_full_size"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)


@pytest.mark.usefixtures("full_size")
def test_recall_on_a_curved_sheet_in_many_dimensions():
    index = build(np.tanh(normal(30_000, 8) @ normal(8, 96, seed=1) / 3), exact=False)
    queries = index.points[::600]
    expected, _ = brute_neighbors(index.points, queries, 32)
    assert (index.query(queries, 32).distances <= expected[:, -1:] * 1.00001).mean() > 0.98


@pytest.mark.usefixtures("full_size")
def test_cell_borders_do_not_show_in_one_gaussian():
    points = normal(40_000, 32)
    index = build(points, exact=False)
    graph = index.graph(16)
    rows = np.repeat(np.arange(40_000), 16)
    edges = sparse.csr_array((np.ones(len(rows)), (rows, graph.indices.ravel())))
    sizes = np.bincount(connected_components(edges.multiply(edges.T), directed=False)[1])
    assert np.sort(sizes)[-2] < 10
    exact_radii = build(points, exact=True).query(index.points[::40], 16).distances[:, -1]
    assert (graph.distances[::40, -1] / exact_radii).max() < 1.06


@pytest.mark.usefixtures("full_size")
def test_small_clusters_keep_their_own_neighbours():
    labels = np.arange(30_000) // 12
    index = build(normal(2500, 96, seed=1)[labels] + 0.2 * normal(30_000, 96), exact=False)
    found = labels[index.order][index.graph(12).indices]
    assert (found == found[:, :1]).mean() > 0.999
