"""`gpuclust fit`"""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np

import gpuclust
from gpuclust.cli.algorithms import build_estimator
from gpuclust.cli.inputs import open_inputs
from gpuclust.cli.labelling import label_rows, score, titled
from gpuclust.cli.outputs import MODEL_FILE, REPORT_FILE, holds_a_fit, is_input, replacing_all
from gpuclust.cli.summary import Summary, shows_progress
from gpuclust.progress import progress_bar
from gpuclust.report import ReportData, write_report
from gpuclust.tables.choosing import choose_features
from gpuclust.tables.preparation import Measured, Preparation, take
from gpuclust.tables.recipe import to_recipe
from gpuclust.tables.table import Matrix, Table
from gpuclust.tables.writing import LABEL_FILES, label_file, write_labels
from gpuclust_backends.protocol import HostArray


def run(options: Namespace) -> None:
    """Read, cluster, write, and say what was done."""
    verbose, folder = shows_progress(options), options.output
    model = build_estimator(options, verbose)
    with progress_bar("Reading", 3, "step", verbose) as advance:
        source, reading, choice, truth = open_inputs(options)
        advance(1)
        features = choose_features(source, reading, choice)
        advance(1)
        measured = Measured.of(features, options.metric)
        needs_scaling = not features.is_embedding and options.metric == "euclidean"
        is_scaled = options.scale == "standard" or (options.scale == "auto" and needs_scaling)
        preparation = Preparation.learn(source, reading, features, measured, is_scaled)
        points, is_fitted = preparation.apply(measured)
        advance(1)

    names = label_file(source), MODEL_FILE, REPORT_FILE
    outdated = [folder / name for name in LABEL_FILES if name not in names and holds_a_fit(folder)]
    # Entered before the fit, so that a folder that cannot be written is found at once.
    with replacing_all(folder, names, [options.file]) as (labels_path, model_path, report_path):
        fitted_rows = take(measured.rows, is_fitted)
        model.fit(take(points, is_fitted))
        labels = label_rows(model, len(features.values), measured, points, is_fitted)

        summary = Summary.of(options.file, source, features, measured, preparation, model, labels)
        summary.n_fitted, summary.scores = len(fitted_rows), score(truth, labels)
        summary.written = [str(folder / name) for name in names]
        if options.algorithm == "fuzzy":
            summary.m = float(model.m_)
        if options.algorithm == "affinity":
            summary.exemplar_rows = (fitted_rows[model.cluster_centers_indices_] + 1).tolist()

        fitted_first = slice(None) if is_fitted.all() else np.argsort(~is_fitted, kind="stable")
        rows = measured.rows[fitted_first]
        report = ReportData(
            title=options.file.name,
            account=summary.account() + summary.warnings,
            points=points[fitted_first],
            values=measured.values[fitted_first],
            feature_names=features.names,
            row_numbers=rows + 1,
            confidence=labels.confidence[rows],
            cells=None
            if isinstance(source, Matrix)
            else lambda positions: _cells(source, rows[np.asarray(positions)]),
            scores=titled(summary.scores),
            later_labels=labels.clusters[measured.rows[~is_fitted]],
        )
        with progress_bar("Writing", len(names), "file", verbose) as advance:
            write_labels(labels_path, source, labels)
            advance(1)
            gpuclust.save(model.set_params(verbose=False), model_path, to_recipe(preparation))
            advance(1)
            write_report(report_path, model, report)
            advance(1)
    for path in outdated:
        if not is_input(path, [options.file]):
            path.unlink(missing_ok=True)
    summary.show(options)


def _cells(table: Table, rows: HostArray) -> tuple[Sequence[str], Sequence[Sequence[str]]]:
    texts = [
        ["" if cell is None else str(cell) for cell in row] for row in table.cells[rows].rows()
    ]
    return table.names, texts
