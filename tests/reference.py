"""Plain NumPy versions of the backend primitives, for the fast ones to be held to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def brute_neighbors(
    points: NDArray[Any], queries: NDArray[Any], k: int
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The (q, k) distances and rows of the nearest points, in float64; lower rows win ties."""
    points = np.asarray(points, dtype=np.float64)
    distances = np.empty((len(queries), k))
    indices = np.empty((len(queries), k), dtype=np.intp)
    for row, query in enumerate(np.asarray(queries, dtype=np.float64)):
        squared = np.square(points - query).sum(axis=1)
        indices[row] = np.argsort(squared, kind="stable")[:k]
        distances[row] = np.sqrt(squared[indices[row]])
    return distances, indices
