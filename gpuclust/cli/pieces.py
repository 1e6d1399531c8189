"""What a worker does with one piece of a folder: prepare its rows, and later label them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.cli.inputs import Prepared
from gpuclust.cli.labelling import Labeller
from gpuclust.cli.summary import Summary
from gpuclust.tables.choosing import Choice
from gpuclust.tables.folder import Piece
from gpuclust.tables.matching import match_features
from gpuclust.tables.preparation import Measured, Preparation
from gpuclust.tables.table import Reading, Table, parquet_table
from gpuclust.tables.writing import write_labels
from gpuclust_backends.cpu.threads import one_thread
from gpuclust_backends.protocol import HostArray


@dataclass(frozen=True)
class PieceWork:
    """What was learnt from the sample. It treats a piece as `gpuclust predict` treats a file."""

    reading: Reading
    preparation: Preparation
    columns: list[str]  # those that are used, as the files name them
    metric: str

    def load(self, piece: Piece, dtype: np.dtype[Any]) -> HostArray:
        """A point for every row, and a last column of weights: 1 if the row is to be fitted."""
        data = self._prepare(piece, piece.read(self.columns))
        rows, points, is_fitted = data.measured.rows, data.points, data.is_for_fit
        table = np.ones((piece.n_rows, points.shape[1] + 1), dtype)
        if len(points) == piece.n_rows:
            table[:, :-1], table[:, -1] = points, is_fitted
        else:
            table[:, -1] = 0
            table[rows, :-1], table[rows, -1] = points, is_fitted
        return table

    def write(self, labeller: Labeller, piece: Piece, path: Path) -> Summary:
        """Write the piece with its labels, and return an account of it."""
        data = self._prepare(piece, piece.read())
        with one_thread():
            labels = labeller.label(data)
        write_labels(path, data.source, labels)
        summary = Summary.of(path, data, labeller.model, labels)
        return replace(summary, n_fitted=int(data.is_for_fit.sum()))

    def _prepare(self, piece: Piece, source: Table) -> Prepared:
        # Among fewer columns, a name that had to be made distinct would come out otherwise.
        names = [expected.name for expected in self.preparation.inputs]
        used = parquet_table(source.cells[self.columns])._replace(header=names)
        try:
            features = match_features(used, self.reading, Choice(), self.preparation)
        except ValueError as error:
            after = f", counting from its row {piece.start + 1:,}" * (piece.start > 0)
            raise ValueError(f"In {piece.path}{after}: {error}") from None
        return Prepared.of(source, features, Measured.of(features, self.metric), self.preparation)
