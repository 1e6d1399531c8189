"""Plain NumPy versions of the backend primitives, for the fast ones to be held to."""

from typing import Any

import numpy as np

from gpuclust_backends.protocol import HostArray


def brute_neighbors(points: HostArray, queries: HostArray, k: int) -> tuple[HostArray, HostArray]:
    """The (q, k) distances and rows of the nearest points, in float64; lower rows win ties."""
    points = np.asarray(points, dtype=np.float64)
    distances = np.empty((len(queries), k))
    indices = np.empty((len(queries), k), dtype=np.intp)
    for row, query in enumerate(np.asarray(queries, dtype=np.float64)):
        squared = np.square(points - query).sum(axis=1)
        indices[row] = np.argsort(squared, kind="stable")[:k]
        distances[row] = np.sqrt(squared[indices[row]])
    return distances, indices


def adaptive_k(
    distances: HostArray, indices: HostArray, dimension: float, threshold: float, least: int
) -> HostArray:
    """The published test, with its logarithms and hyperbolic cosine."""
    n, width = indices.shape
    k = np.full(n, width - 1)
    for i in range(n):
        was_below = False
        for c in range(1, width - 1):
            ratios = distances[i, c : c + 2] / distances[indices[i, c], c : c + 2]
            here, further = 4 * c * np.log(np.cosh(dimension * np.log(ratios) / 2))
            was_below |= here < threshold
            if c >= least and was_below and further >= threshold:
                k[i] = c
                break
    return k


def log_density(
    distances: HostArray, indices: HostArray, weights: HostArray, k: HostArray, dimension: float
) -> Any:
    mass = (weights[indices] * (np.arange(indices.shape[1]) < k[:, None])).sum(axis=1)
    return np.log(mass / distances[np.arange(len(k)), k].astype(float) ** dimension)


def vote(indices: HostArray, weights: HostArray, groups: HostArray, say: HostArray) -> HostArray:
    tally = np.zeros((len(groups), groups.max() + 1))
    np.add.at(tally, (indices[:, :1], groups[indices]), say * weights[indices])
    own = tally[np.arange(len(groups)), groups]
    return np.where(own == tally.max(axis=1), groups, tally.argmax(axis=1))


def contacts(
    distances: HostArray,
    indices: HostArray,
    weights: HostArray,
    groups: HostArray,
    brightness: HostArray,
    reach: HostArray,
    say: HostArray,
) -> tuple[HostArray, HostArray]:
    """Dense (g, g) levels and flows, with each group's own links on the diagonal."""
    i, j = indices[:, :1], indices[:, 1:]
    stretch = distances[:, 1:] / np.minimum(reach[i], reach[j])
    level = np.minimum(brightness[i], brightness[j]) - 4 * np.log(np.maximum(stretch, 1))
    strength = np.minimum(weights[i], weights[j]) * say[1:] / (1 + stretch**2 / 4) ** 4
    shape = (groups.max() + 1,) * 2
    levels, flows = np.full(shape, -np.inf), np.zeros(shape)
    np.maximum.at(levels, (groups[i], groups[j]), level)
    np.add.at(flows, (groups[i], groups[j]), strength)
    return levels, flows


def affinity_sweep(
    similarities: HostArray, responsibilities: Any, availabilities: Any, damping: float
) -> tuple[HostArray, HostArray]:
    """Frey and Dueck's updates on dense matrices, with the preferences on the diagonal."""
    rows = np.arange(len(similarities))
    worth = availabilities + similarities
    second, first = np.sort(worth, axis=1)[:, -2:].T
    rivals = np.where(worth.argmax(axis=1)[:, None] == rows, second[:, None], first[:, None])
    responsibilities = damping * responsibilities + (1 - damping) * (similarities - rivals)
    given = np.maximum(responsibilities, 0)
    given[rows, rows] = responsibilities[rows, rows]
    offers = given.sum(axis=0) - given
    offers = np.where(rows[:, None] == rows, offers, np.minimum(offers, 0))
    return responsibilities, damping * availabilities + (1 - damping) * offers


def squared_distances(points: HostArray, centres: HostArray) -> Any:
    return np.square(np.asarray(points, float)[:, None] - np.asarray(centres, float)).sum(axis=2)


def memberships(points: HostArray, centres: HostArray, m: float) -> Any:
    """(n, k) textbook memberships, for points that lie on no centre. m = 1 is k-means."""
    squares = squared_distances(points, centres)
    if m == 1:
        return np.eye(len(centres))[squares.argmin(axis=1)]
    shares = (squares.min(axis=1, keepdims=True) / squares) ** (1 / (m - 1))
    return shares / shares.sum(axis=1, keepdims=True)


def objective(points: HostArray, centres: HostArray, m: float = 1, weights: Any = 1) -> Any:
    pulls = memberships(points, centres, m) ** m
    return np.sum(weights * (pulls * squared_distances(points, centres)).sum(axis=1))


def tally(
    points: HostArray, weights: HostArray, centres: HostArray, m: float
) -> tuple[HostArray, ...]:
    """Masses, sums, errors and utilities of one set of two centres or more."""
    pulls = weights[:, None] * memberships(points, centres, m) ** m
    errors = (pulls * squared_distances(points, centres)).sum(axis=0)
    without = [objective(points, np.delete(centres, j, 0), m, weights) for j in range(len(centres))]
    return pulls.sum(axis=0), pulls.T @ points, errors, np.array(without) - errors.sum()


def cell_moments(points: HostArray, weights: HostArray) -> tuple[Any, ...]:
    mean = np.average(np.asarray(points, float), axis=0, weights=weights)
    return mean, weights.sum(), weights @ np.square(points - mean).sum(axis=1)
