"""What the plots take: labels or a model, a table, and a sample that misses no cluster."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from gpuclust.validation import check_model
from gpuclust_backends.cpu.grouping import rows_by_group
from gpuclust_backends.protocol import HostArray


class Clusters(NamedTuple):
    """Rows by cluster."""

    labels: HostArray  # (n,)
    sizes: HostArray  # (k,)
    rows: HostArray  # (n,) those of cluster 0, then 1, and so on
    starts: HostArray  # (k,) where each cluster begins in `rows`

    @classmethod
    def of(cls, source: Any, later: HostArray | None = None) -> Self:
        """From a fitted estimator or an array of labels, and the labels of any further rows."""
        if isinstance(source, cls):
            return source
        if isinstance(source, BaseEstimator):
            check_model(source)
        labels = np.asarray(getattr(source, "labels_", source))
        if labels.ndim != 1 or not labels.size or labels.dtype.kind not in "iu" or labels.min() < 0:
            raise ValueError("Expected a fitted estimator, or one label from 0 up for each row.")
        labels = labels if later is None else np.concatenate((labels, later))
        labels = labels.astype(np.int32, copy=False)
        rows, edges = rows_by_group(labels)
        # A centre may have no rows.
        unused = max(getattr(source, "n_clusters_", 0) + 1 - len(edges), 0)
        edges = np.pad(edges, (0, unused), "edge")
        return cls(labels, np.diff(edges), rows, edges[:-1])

    def members(self, cluster: int) -> HostArray:
        """The rows of one cluster, ascending."""
        return self.rows[self.starts[cluster] :][: self.sizes[cluster]]

    def sample(self, size: int, least: int) -> HostArray:
        """About `size` rows, by cluster, and more so that each cluster has up to `least`."""
        if size >= len(self.rows):
            return self.rows
        least = max(min(least, size // len(self.sizes)), 1)
        quotas = np.minimum(np.maximum(self.sizes * size // len(self.rows), least), self.sizes)
        owners = np.repeat(np.arange(len(quotas)), quotas)
        ranks = np.arange(len(owners)) - (quotas.cumsum() - quotas)[owners]
        # One row at random from each even stretch, so that a period in the rows cannot mislead.
        low, high = ((ranks + end) * self.sizes[owners] // quotas[owners] for end in (0, 1))
        return np.asarray(
            self.rows[self.starts[owners] + np.random.default_rng(0).integers(low, high)]
        )


def named_table(
    X: ArrayLike, feature_names: Sequence[str] | None, n_rows: int
) -> tuple[HostArray, list[str]]:
    """The (n, d) values, not copied if they are an array, and the columns' names."""
    table = np.asarray(X)
    if table.ndim != 2 or len(table) != n_rows or not table.shape[1]:
        raise ValueError(f"X must be a table of the {n_rows} labelled rows, not {table.shape}.")
    given = getattr(X, "columns", ()) if feature_names is None else feature_names
    names = [str(name) for name in given] or [f"x{i}" for i in range(table.shape[1])]
    if len(names) != table.shape[1]:
        raise ValueError(f"There are {len(names)} feature names for {table.shape[1]} columns.")
    return table if table.dtype.kind in "iuf" else _as_floats(X, table, names), names


def _as_floats(X: Any, table: HostArray, names: list[str]) -> HostArray:
    if hasattr(X, "isna"):  # pandas' own sign for a gap is no float
        table = np.where(X.isna(), np.nan, table)
    columns = []
    for name, cells in zip(names, table.T, strict=True):
        try:
            columns.append(cells.astype(float))
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {name!r} does not hold numbers: {error}.") from None
    return np.column_stack(columns)


def float_rows(table: HostArray, rows: HostArray) -> HostArray:
    """A float64 copy of some rows, with NaN for whatever is not finite."""
    values = table[rows].astype(float, copy=False)
    values[np.isinf(values)] = np.nan
    return values
