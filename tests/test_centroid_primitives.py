"""Every backend's centroid primitives are held to the plain NumPy reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.centroids.summary import split_cells, summarize
from gpuclust_backends import reference
from gpuclust_backends.agreement import call

DTYPES = [np.float32, np.float64]
SHAPES = [(5, 1, 2), (1003, 3, 9), (300, 19, 5), (70, 130, 33)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [1, 1.2, 2, 3.5])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_tally(backend, rng, n, d, k, m, dtype):
    points, weights = rng.normal(size=(n, d)).astype(dtype), rng.uniform(0, 2, n)
    centres = rng.normal(size=(3, k, d)).astype(dtype).astype(float)
    found = call(backend, "tally", points, weights, centres, m)
    tolerance = 2e-5 if dtype == np.float32 else 1e-10
    for member, one_set in enumerate(centres):
        *sums, utilities = reference.tally(points, weights, one_set, m)
        for column, expected in zip(found, sums, strict=False):
            assert_allclose(column[member], expected, atol=tolerance * np.abs(expected).max())
        # Fuzzy utilities only guide the search, and fall short where a membership is nearly 1.
        assert (found[3][member] <= 1.02 * utilities + 1e-4).all()
        if m == 1 or d > 3:
            assert_allclose(found[3][member], utilities, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("m", [1, 2])
def test_tallies_of_chunks_add_up(backend, rng, m):
    points, weights = rng.normal(size=(200_000, 3)), rng.random(200_000)
    centres = rng.normal(size=(2, 40, 3))
    whole, *parts = (
        call(backend, "tally", points[where], weights[where], centres, m)
        for where in (np.s_[:], np.s_[:777], np.s_[777:])
    )
    for total, first, second in zip(whole, *parts, strict=True):
        assert_allclose(first + second, total, rtol=1e-9)


@pytest.mark.parametrize("m", [1.01, 2, 7])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_memberships_and_distances(backend, rng, n, d, k, m):
    points, centres = rng.normal(size=(n, d)), rng.normal(size=(k, d))
    expected = reference.memberships(points, centres, m)
    assert_allclose(call(backend, "memberships", points, centres, m), expected, atol=1e-11)
    assert_allclose(call(backend, "memberships", centres, centres, m), np.eye(k), atol=1e-11)
    distances = np.sqrt(reference.squared_distances(points, centres))
    assert_allclose(call(backend, "distances", points, centres), distances)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 3e6), (1, 1e11), (1e-25, 0), (1e25, 0)])
@pytest.mark.parametrize(("n", "d", "k"), [(40, 3, 1), *SHAPES])
def test_assign_is_exact_where_float32_is_not(backend, rng, n, d, k, scale, offset, dtype):
    points = (scale * rng.normal(size=(n, d)) + offset * rng.integers(2, size=(n, 1))).astype(dtype)
    centres = scale * rng.normal(size=(k, d)) + offset * rng.integers(2, size=(k, 1))
    labels, squares = call(backend, "assign", points, centres)
    expected = reference.squared_distances(points, centres)
    assert labels.dtype == np.int32
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(squares, expected.min(axis=1), rtol=1e-12)


def test_assign_gives_a_tie_to_the_first_centre(backend):
    labels, _ = call(backend, "assign", np.array([[0.0], [2]]), np.array([[3.0], [1], [-1]]))
    assert labels.tolist() == [1, 0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("d", [1, 8, 21])
def test_cells_are_measured_and_cut_between_their_clusters(backend, rng, d, dtype):
    groups, sides = rng.integers(3, size=3000, dtype=np.int32), rng.random(3000) < 0.3
    points = (rng.normal(size=(3000, d)) + 30 * sides[:, None] + 1e4).astype(dtype)
    weights = rng.integers(3, size=3000).astype(float)
    order, edges = call(backend, "sort_into_cells", weights, groups)
    assert sorted(order) == np.flatnonzero(weights).tolist()
    spans = np.column_stack((edges[:-1], edges[1:]))
    cells = call(backend, "cell_moments", points, weights, order, spans)
    arrays = [*map(backend.to_device, (points, weights, order, spans, cells[0]))]
    middles, halves = backend.bisect(*arrays)
    order, middles, *halves = map(backend.to_host, (arrays[2], middles, *halves))
    for cell, (start, stop) in enumerate(spans):
        parts = order[start:stop], order[start : middles[cell]], order[middles[cell] : stop]
        assert set(groups[parts[0]]) == {cell}
        assert len(set(sides[parts[1]])) == len(set(sides[parts[2]])) == 1
        for column, expected in enumerate(
            zip(*(reference.cell_moments(points[p], weights[p]) for p in parts), strict=True)
        ):
            assert_allclose([cells[column][cell], *halves[column][cell]], expected)


def test_summary_keeps_the_moments_and_a_tiny_far_cluster(backend, rng):
    points = np.vstack((rng.normal(size=(50_000, 2)), [[500, 500]] * 2))
    weights = rng.uniform(1, 2, len(points))
    cells = split_cells(backend, *map(backend.to_device, (points, weights)), 64)
    mean, mass, error = reference.cell_moments(points, weights)
    found = reference.cell_moments(cells.means, cells.masses)
    assert len(cells.means) == 64
    assert_allclose([*found[0], found[1], found[2] + cells.errors.sum()], [*mean, mass, error])
    assert cells.errors.sum() < 0.1 * mass
    assert_allclose(cells.means.max(axis=0), 500)


def test_summary_has_no_more_cells_than_distinct_points(backend):
    points = np.repeat([[0, 0], [0.1, 0.7], [0.9, 0], [5, 5]], [5000, 1, 70, 3], axis=0)
    weights = (points[:, 0] < 5).astype(float)
    summary = summarize(backend, *map(backend.to_device, (points, weights)), 10)
    assert sorted(summary.weights) == [1, 70, 5000]
