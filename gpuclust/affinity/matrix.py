"""The similarity matrix that all runs share: float32, padded, with no diagonal."""

from collections.abc import Callable

import numpy as np

from gpuclust.devices import MEMORY_SHARE
from gpuclust_backends.protocol import AFFINITY_PADDING, NO_SIMILARITY, Array, Backend, HostArray

#: Leaves room for sums of similarities in float32.
LEAST_SIMILARITY = -1e30
#: The similarities, responsibilities and availabilities of one run.
_BYTES_PER_PAIR = 12
_TEMPORARIES = 4


def row_blocks(backend: Backend, n_rows: int, width: int) -> list[slice]:
    """Slices of rows that are small enough for temporaries not to matter."""
    return backend.batches(n_rows, _TEMPORARIES * width)


def build_matrix(
    backend: Backend, costs: Callable[[slice], Array], weights: HostArray, advice: str
) -> Array:
    """Fill the matrix with minus the `costs` of each block of rows, times the rows' weights."""
    xp, n = backend.xp, len(weights)
    needed, free = _BYTES_PER_PAIR * n * n, MEMORY_SHARE * backend.free_memory()
    if needed > free:
        raise MemoryError(
            f"Affinity propagation on {n:,} rows needs {needed / 2**30:,.1f} GiB, and "
            f"{free / 2**30:,.1f} GiB is free, enough for {int((free / _BYTES_PER_PAIR) ** 0.5):,} "
            f"rows. {advice}"
        )
    matrix = xp.full((n, n + -n % AFFINITY_PADDING), NO_SIMILARITY, np.float32)
    scales = backend.to_device(-weights[:, None])
    for rows in row_blocks(backend, n, n):
        matrix[rows, :n] = xp.maximum(costs(rows) * scales[rows], LEAST_SIMILARITY)
    matrix[xp.arange(n), xp.arange(n)] = NO_SIMILARITY
    return matrix


def nearest_exemplars(
    backend: Backend, matrix: Array, exemplars: HostArray
) -> tuple[HostArray, HostArray]:
    """Per row, the place in `exemplars` of the most similar one but itself, and that similarity."""
    columns = backend.to_device(exemplars)
    nearest, best = np.empty(len(matrix), np.intp), np.empty(len(matrix))
    for rows in row_blocks(backend, len(matrix), len(exemplars)):
        block = matrix[rows].take(columns, axis=1)
        nearest[rows], best[rows] = map(backend.to_host, (block.argmax(axis=1), block.max(axis=1)))
    return nearest, best
