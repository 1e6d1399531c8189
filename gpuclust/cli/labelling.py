"""A label and a confidence for each row of a file."""

from typing import Any

import numpy as np

from gpuclust.cli.inputs import Prepared
from gpuclust.confidence import confidence
from gpuclust.flinca.confidence import Densities
from gpuclust.flinca.estimator import FLINCA
from gpuclust.tables.preparation import take
from gpuclust.tables.writing import Labels
from gpuclust_backends.protocol import HostArray


class Labeller:
    """A fitted model. What FLINCA looks up for one file, or piece of one, it keeps for the next."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._densities = Densities(model) if isinstance(model, FLINCA) else None

    def label(self, data: Prepared, was_fitted: bool = False) -> Labels:
        """If the model was fitted on this data, its own rows keep their labels from the fit."""
        n_rows, measured = len(data.features.values), data.measured
        labels = Labels(np.full(n_rows, -1, np.int32), np.zeros(n_rows))
        is_fitted = data.is_for_fit & was_fitted
        for find, is_taken in ((self._fitted, is_fitted), (self._predicted, ~is_fitted)):
            if is_taken.any():
                rows = take(measured.rows, is_taken)
                labels.clusters[rows], labels.confidence[rows] = find(take(data.points, is_taken))
        # A filled gap is a guess, however well the row then fits.
        labels.confidence[measured.rows] *= 1 - measured.n_gaps / data.points.shape[1]
        return labels

    def _fitted(self, points: HostArray) -> tuple[HostArray, HostArray]:
        return self.model.labels_, confidence(self.model, points, fitted=True)

    def _predicted(self, points: HostArray) -> tuple[HostArray, HostArray]:
        if self._densities is not None:
            return self._densities.label(points)  # one search gives both
        return self.model.predict(points), confidence(self.model, points)
