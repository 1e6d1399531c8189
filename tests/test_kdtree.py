import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import gpuclust_backends
from gpuclust_backends.cpu.kdtree import KDTree
from gpuclust_backends.reference import brute_neighbors


def lattice(side, d):
    return np.indices((side,) * d).reshape(d, -1).T.astype(np.float64, order="C")


def spiral(turns):
    return np.column_stack([turns * np.cos(turns), turns * np.sin(turns)])


SHAPES = {
    "one column": lambda rng, n: rng.normal(size=(n, 1)),
    "gaussian": lambda rng, n: rng.normal(size=(n, 3)),
    "many columns": lambda rng, n: rng.normal(size=(n, 13)),
    "sorted rows": lambda rng, n: np.sort(rng.normal(size=(n, 2)), axis=0),
    "constant column": lambda rng, n: rng.normal(size=(n, 3)) * [1, 0, 1] + 7,
    "heavy tails": lambda rng, n: rng.standard_cauchy((n, 2)),
    "outliers": lambda rng, n: np.vstack([rng.normal(size=(n, 2)), [[1e15, 0], [-1e15, 1e15]]]),
    "unequal densities": lambda rng, n: (
        rng.normal(size=(n, 2)) * 1e-4 ** rng.integers(3, size=(n, 1))
    ),
    "far clusters": lambda rng, n: (
        rng.normal(size=(n, 2)) * 1e-3 + rng.integers(2, size=(n, 2)) * 1e9
    ),
    "close pairs": lambda rng, n: (
        rng.normal(size=(n // 2, 2)).repeat(2, 0) + rng.random((n, 2)) * 1e-12
    ),
    "thin curve": lambda rng, n: spiral(rng.uniform(0, 12, n)),
    "repeats": lambda rng, n: rng.integers(4, size=(n, 2)).astype(np.float64),
    "equal rows": lambda rng, n: np.ones((n, 2)),
}
PRECISIONS = [
    (np.float64, np.float32),
    (np.float32, np.float32),
    (np.float64, np.float64),
    (np.float32, np.float64),
]


def assert_exact(tree, queries, neighbors, dtype=np.float32):
    distances, indices = neighbors
    assert (distances.dtype, indices.dtype) == (dtype, np.int32)
    tolerance = 4 * np.finfo(dtype).eps
    expected, _ = brute_neighbors(tree.points, queries, distances.shape[1])
    np.testing.assert_allclose(distances, expected, rtol=tolerance)
    gaps = tree.points[indices].astype(np.float64) - queries[:, None]
    np.testing.assert_allclose(distances, np.linalg.norm(gaps, axis=2), rtol=tolerance)
    assert (np.diff(distances) >= 0).all()
    assert np.diff(np.sort(indices)).all()


@pytest.mark.parametrize(("points_dtype", "dtype"), PRECISIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_matches_brute_force(shape, points_dtype, dtype):
    rng = np.random.default_rng(0)
    points = SHAPES[shape](rng, 600).astype(points_dtype)
    near = SHAPES[shape](rng, 50)
    queries = np.vstack([near, rng.normal(size=near.shape) * 1e4]).astype(points_dtype)
    points.flags.writeable = queries.flags.writeable = False
    tree = KDTree.build(points)

    np.testing.assert_array_equal(np.sort(tree.order), np.arange(len(points)))
    np.testing.assert_array_equal(tree.points, points[tree.order])
    graph = tree.graph(32, dtype)
    assert_exact(tree, tree.points, graph, dtype)
    np.testing.assert_array_equal(graph.indices[:, 0], np.arange(len(points)))
    for k in (1, 7):
        assert_exact(tree, queries, tree.query(queries, k, dtype), dtype)


@pytest.mark.parametrize("n", [1, 2, 3, 15, 16, 17, 33, 256, 257])
def test_every_k_up_to_n(n):
    points = np.random.default_rng(n).normal(size=(n, 2))
    tree = KDTree.build(points)
    expected = brute_neighbors(tree.points, tree.points, n)[0]
    for k in range(1, n + 1):
        np.testing.assert_allclose(tree.graph(k).distances, expected[:, :k], rtol=1e-6)


@pytest.mark.parametrize("k", [1, 3, 10, 32, 100])
@pytest.mark.parametrize("copies", [1, 40])
def test_ties_go_to_the_lower_row(k, copies):
    tree = KDTree.build(lattice(9, 3).repeat(copies, axis=0)[:5000])
    queries = lattice(5, 3) * 1.5 - 1
    expected = brute_neighbors(tree.points, queries, k)[1]
    np.testing.assert_array_equal(tree.query(queries, k).indices, expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_large_inputs(shape):
    rng = np.random.default_rng(1)
    points = SHAPES[shape](rng, 40_000)[:, :4].copy()
    tree = KDTree.build(points)
    distances, indices = tree.graph(8)
    rows = np.append(rng.integers(len(points), size=10), len(points) - 1)
    assert_exact(tree, tree.points[rows], (distances[rows], indices[rows]))
    np.testing.assert_array_equal(tree.query(points, 8).distances[tree.order], distances)


def test_a_graph_that_skips_misses_only_a_few_far_neighbours(monkeypatch):
    points = np.random.default_rng(3).normal(size=(20_000, 12)).astype(np.float32)
    tree, rows = KDTree.build(points, may_skip=True), np.arange(0, len(points), 100)
    graph, exact = tree.graph(32), tree.query(tree.points[rows], 32)
    assert_exact(tree, tree.points[rows], exact)

    is_found = (exact.indices[:, :, None] == graph.indices[rows, None]).any(axis=2)
    assert 0.75 < is_found.mean() < 1
    assert is_found[exact.distances < 0.4 * graph.distances[rows, -1:]].all()
    assert np.diff(np.sort(graph.indices)).all()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    np.testing.assert_equal(tree.graph(32), graph)


def test_a_graph_skips_nothing_on_a_surface_in_many_dimensions():
    rng = np.random.default_rng(4)
    points = rng.normal(size=(20_000, 3)) @ rng.normal(size=(3, 12))
    np.testing.assert_equal(*(KDTree.build(points, skip).graph(32) for skip in (True, False)))


def test_every_split_is_at_the_median():
    points = np.random.default_rng(2).integers(5000, size=(40_001, 1)).astype(np.float64)
    leaves = KDTree.build(points).layout.leaves[:, 0]
    assert (np.nanmax(leaves[:-1], axis=1) <= np.nanmin(leaves[1:], axis=1)).all()


def test_thread_count_does_not_matter(monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        tree = KDTree.build(lattice(200, 2))
        results.append((tree.order, *tree.graph(10)))
    np.testing.assert_equal(*results)


def test_progress_counts_every_row():
    tree = KDTree.build(lattice(150, 2))
    done = []
    tree.graph(2, progress=done.append)
    tree.query(tree.points[:5], 2, progress=done.append)
    assert sum(done) == 150**2 + 5


def test_no_queries():
    distances, indices = KDTree.build(lattice(3, 2)).query(np.empty((0, 2)), 4)
    assert distances.shape == indices.shape == (0, 4)


def test_survives_pickling():
    tree = KDTree.build(lattice(20, 2))
    np.testing.assert_equal(pickle.loads(pickle.dumps(tree)).graph(5), tree.graph(5))


def test_refuses_what_it_cannot_search():
    tree = KDTree.build(lattice(3, 2))
    for k in (0, 10):
        with pytest.raises(ValueError, match="k must be"):
            tree.graph(k)
    with pytest.raises(ValueError, match="2 columns"):
        tree.query(np.zeros((1, 3)), 1)


def test_runs_on_a_cpu_without_wide_vectors():
    script = (
        "import test_kdtree as t\n"
        "t.test_matches_brute_force('gaussian', t.np.float64, t.np.float32)\n"
        "t.test_ties_go_to_the_lower_row(10, 1)"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment, check=True
    )


def test_an_edit_to_lanes_renews_cached_kernels(tmp_path):
    package = tmp_path / "gpuclust_backends"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(gpuclust_backends.__file__).parent, package, ignore=skipped)
    script = tmp_path / "probe.py"
    script.write_text(
        "from gpuclust_backends.cpu.lanes import LANES, entry_kernel\n"
        "width = entry_kernel(lambda: LANES)\n"
        "print(width(), len(width.stats.cache_hits))"
    )

    def width_and_hits():
        return subprocess.check_output([sys.executable, script], text=True).split()

    assert width_and_hits() == ["16", "0"]
    assert width_and_hits() == ["16", "1"]
    with (package / "cpu" / "lanes.py").open("a") as source:
        source.write("LANES = 8\n")
    assert width_and_hits() == ["8", "0"]
