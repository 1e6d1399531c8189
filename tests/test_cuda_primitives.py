"""The CuPy backend's primitives on the paths that quick checks do not reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.centroids.summary import split_cells
from gpuclust_backends import HOST, reference
from gpuclust_backends.agreement import CHECKS, call
from gpuclust_backends.cuda import cells


def search(gpu, points, queries, k, method="exact"):
    index = gpu.neighbor_index(gpu.to_device(points), method, np.random.default_rng(0))
    distances, indices = map(gpu.to_host, index.query(gpu.to_device(queries), k))
    return index, distances, gpu.to_host(index.order)[indices]


@pytest.mark.parametrize("name", CHECKS)
def test_small_batches_change_nothing(gpu, monkeypatch, name):
    monkeypatch.setattr(gpu.gpu, "batch_bytes", (0, 3000))
    CHECKS[name](gpu, np.float32, 301)


def test_a_team_gives_the_same_in_either_order(standin):
    standin.gpu.is_backwards = True
    CHECKS["affinity sweep"](standin, np.float32, 301)


@pytest.mark.parametrize("d", [3, 35])
@pytest.mark.parametrize("n", [1, 2, 16, 17, 33, 2500])
def test_searches_of_any_size_with_ties_and_far_groups(gpu, rng, n, d):
    points = (rng.integers(4, size=(n, d)) + 1e5 * rng.integers(2, size=(n, 1))).astype(np.float32)
    queries, k = points[:60] + np.float32(0.25), min(n, 40)
    index, distances, rows = search(gpu, points, queries, k)
    assert_allclose(distances, reference.brute_neighbors(points, queries, k)[0], rtol=1e-6)
    assert_allclose(np.linalg.norm(points[rows] - queries[:, None], axis=2), distances, rtol=1e-6)
    assert (np.diff(np.sort(rows)) > 0).all()
    assert_array_equal(gpu.to_host(index.graph(min(n, 3)).indices)[:, 0], np.arange(n))


def test_approximate_search_finds_most_neighbours_and_every_point_itself(gpu, rng, monkeypatch):
    monkeypatch.setattr(cells, "_LEAST_CELL", 64)
    monkeypatch.setattr(cells, "_CELL_PER_ROOT", 0)
    points = (
        rng.normal(size=(6000, 35)) + 2 * rng.normal(size=(30, 35))[rng.integers(30, size=6000)]
    )
    index, _, rows = search(gpu, points, points[:300], 10, "approximate")
    expected = reference.brute_neighbors(points, points[:300], 10)[1]
    assert not index.is_exact
    assert_array_equal(rows[:, 0], np.arange(300))
    assert (rows[:, :, None] == expected[:, None]).any(axis=1).mean() > 0.95
    # More than the probed cells hold, so all cells are searched.
    _, distances, _ = search(gpu, points, points[:3], 5000, "approximate")
    assert_allclose(distances, reference.brute_neighbors(points, points[:3], 5000)[0], rtol=1e-6)


def test_products_give_a_tie_to_the_first_centre(gpu, rng):
    points, centres = rng.integers(2, size=(2, 400, 35)) / 4 + 1000
    expected = reference.squared_distances(points, centres)
    assert_array_equal(call(gpu, "assign", points, centres)[0], expected.argmin(axis=1))


@pytest.mark.parametrize("m", [1, 2])
def test_products_keep_tight_clusters_far_from_the_origin(gpu, rng, m):
    centres = rng.normal(size=(6, 35)) + 1e4 * (np.arange(6)[:, None] % 3)
    centres = centres.astype(np.float32).astype(float)
    points = (centres[np.arange(600) % 6] + rng.normal(0, 0.1, (600, 35))).astype(np.float32)
    errors = call(gpu, "tally", points, np.ones(600), centres[None], m).errors[0]
    assert_allclose(errors, reference.tally(points, np.ones(600), centres, m)[2], rtol=1e-4)


def test_cells_are_those_of_the_cpu(gpu, rng):
    points, weights = rng.normal(size=(20_000, 3)), rng.random(20_000)
    found = split_cells(gpu, gpu.to_device(points), gpu.to_device(weights), 50)
    for column, expected in zip(found, split_cells(HOST, points, weights, 50), strict=True):
        assert_allclose(column, expected, atol=1e-9)


def test_kernels_refuse_host_and_strided_arrays(gpu):
    rows = np.ones((4, 3))
    for wrong in (rows, gpu.to_device(rows)[::2]):
        with pytest.raises(TypeError, match="contiguous device arrays"):
            gpu.directions(wrong)
