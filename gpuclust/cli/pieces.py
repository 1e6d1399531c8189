"""What a worker does with one piece of a folder: prepare its rows, and later label them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.cli.labelling import label_rows
from gpuclust.cli.summary import Summary
from gpuclust.flinca.confidence import Densities
from gpuclust.flinca.estimator import FLINCA
from gpuclust.tables.choosing import Choice
from gpuclust.tables.features import Features
from gpuclust.tables.folder import Piece
from gpuclust.tables.matching import match_features
from gpuclust.tables.preparation import Measured, Points, Preparation
from gpuclust.tables.table import Reading, Table, parquet_table
from gpuclust.tables.writing import Labels, write_labels
from gpuclust_backends.cpu.threads import one_thread
from gpuclust_backends.protocol import HostArray


@dataclass(frozen=True)
class Steps:
    """What was learnt from the sample. It treats a piece as `gpuclust predict` treats a file."""

    reading: Reading
    preparation: Preparation
    columns: list[str]  # those that are used, as the files name them
    metric: str
    dtype: np.dtype[Any]
    model: Any = None

    def load(self, piece: Piece) -> HostArray:
        """A point for every row, and a last column of weights: 1 if the row is to be fitted."""
        _, measured, (points, is_fitted) = self._prepare(piece, piece.read(self.columns))
        table = np.ones((piece.n_rows, points.shape[1] + 1), self.dtype)
        if len(points) == piece.n_rows:
            table[:, :-1], table[:, -1] = points, is_fitted
        else:
            table[:, -1] = 0
            table[measured.rows, :-1], table[measured.rows, -1] = points, is_fitted
        return table

    def write(self, piece: Piece, path: Path) -> Summary:
        """Write the piece with its labels, and return an account of it."""
        source = piece.read()
        features, measured, (points, is_fitted) = self._prepare(piece, source)
        with one_thread():
            labels = self._label(piece.n_rows, measured, points)
        write_labels(path, source, labels)
        found = Summary.of(path, source, features, measured, self.preparation, self.model, labels)
        return replace(found, n_fitted=int(is_fitted.sum()))

    @cached_property
    def _densities(self) -> Densities:
        return Densities(self.model)

    def _label(self, n_rows: int, measured: Measured, points: HostArray) -> Labels:
        if not (isinstance(self.model, FLINCA) and len(points)):
            return label_rows(self.model, n_rows, measured, points, np.zeros(len(points), bool))
        labels, rows = Labels(np.full(n_rows, -1, np.int32), np.zeros(n_rows)), measured.rows
        labels.clusters[rows], firmness = self._densities.label(points)
        labels.confidence[rows] = firmness * (1 - measured.n_gaps / points.shape[1])
        return labels

    def _prepare(self, piece: Piece, source: Table) -> tuple[Features, Measured, Points]:
        # Among fewer columns, a name that had to be made distinct would come out otherwise.
        names = [expected.name for expected in self.preparation.inputs]
        used = parquet_table(source.cells[self.columns])._replace(header=names)
        try:
            features = match_features(used, self.reading, Choice(), self.preparation)
        except ValueError as error:
            after = f", counting from its row {piece.start + 1:,}" * (piece.start > 0)
            raise ValueError(f"In {piece.path}{after}: {error}") from None
        measured = Measured.of(features, self.metric)
        return features, measured, self.preparation.apply(measured)
