"""`gpuclust predict`"""

from argparse import Namespace
from typing import Any

import numpy as np

from gpuclust import model_file
from gpuclust.cli.inputs import Prepared, open_inputs, reading_of
from gpuclust.cli.labelling import Labeller
from gpuclust.cli.outputs import MODEL_FILE, holds_a_fit, replacing_all
from gpuclust.cli.scores import score
from gpuclust.cli.summary import Summary, shows_progress
from gpuclust.progress import progress_bar
from gpuclust.tables.features import Features, Input
from gpuclust.tables.gaps import Donors
from gpuclust.tables.matching import match_features, opens_with_names
from gpuclust.tables.preparation import Measured, Preparation
from gpuclust.tables.recipe import from_recipe
from gpuclust.tables.table import Notation, unnamed
from gpuclust.tables.writing import label_file, write_labels


def run(options: Namespace) -> None:
    """Prepare a file as the model's own was prepared, and label its rows."""
    folder = options.output
    if holds_a_fit(folder):
        raise ValueError(f"{folder} holds the results of a fit. Choose another output folder.")
    model_path = options.model / MODEL_FILE if options.model.is_dir() else options.model
    model, recipe = model_file.read(model_path)
    preparation = _as_is(model) if recipe is None else from_recipe(recipe, model.n_features_in_)
    # The columns are matched here, so the estimator gets bare numbers.
    vars(model).pop("feature_names_in_", None)
    model.set_params(verbose=False)

    with progress_bar("Labelling", 4, "step", shows_progress(options)) as advance:
        if options.header is None and opens_with_names(
            options.file, reading_of(options), preparation
        ):
            options.header = True
        source, reading, choice, truth = open_inputs(options)
        advance(1)
        features = match_features(source, reading, choice, preparation)
        measured = Measured.of(features, model._metric)
        if recipe is None:
            _refuse_gaps(features, measured)
        data = Prepared.of(source, features, measured, preparation)
        advance(1)
        name = label_file(source)
        with replacing_all(folder, [name], [options.file, model_path]) as (path,):
            labels = Labeller(model).label(data)
            scores = score(truth, labels)
            advance(1)
            write_labels(path, source, labels)
        advance(1)

    summary = Summary.of(options.file, data, model, labels)
    summary.scores, summary.written = scores, [str(folder / name)]
    summary.show(options)


def _as_is(model: Any) -> Preparation:
    """A model that was saved from Python takes its columns unchanged."""
    count, names = model.n_features_in_, getattr(model, "feature_names_in_", None)
    inputs = [
        Input(unnamed(position) if names is None else str(names[position]), position)
        for position in range(count)
    ]
    no_donors = Donors(np.empty((0, count)), 1)
    return Preparation(
        inputs, count, names is not None, Notation(), (), False, None, None, no_donors
    )


def _refuse_gaps(features: Features, measured: Measured) -> None:
    if measured.n_gaps.any():
        row = measured.n_gaps.astype(bool).argmax()
        name = features.names[np.isnan(measured.values[row]).argmax()]
        raise ValueError(
            f"Column {name!r} has a gap in data row {measured.rows[row] + 1:,}, and a model saved "
            "from Python has nothing to fill it with. Fill it in or drop the row."
        )
