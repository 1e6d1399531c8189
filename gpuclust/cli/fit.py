"""`gpuclust fit`"""

from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

import numpy as np

import gpuclust
from gpuclust.cli.algorithms import build_estimator
from gpuclust.cli.inputs import open_inputs, prepare_fit
from gpuclust.cli.labelling import label_rows, score, titled
from gpuclust.cli.outputs import MODEL_FILE, REPORT_FILE, replacing_all
from gpuclust.cli.summary import Summary, shows_progress
from gpuclust.progress import progress_bar
from gpuclust.report import ReportData, write_report
from gpuclust.tables.preparation import take
from gpuclust.tables.recipe import to_recipe
from gpuclust.tables.table import Matrix, Table
from gpuclust.tables.writing import label_file, write_labels
from gpuclust_backends.protocol import HostArray


def run(options: Namespace) -> None:
    """Read, cluster, write, and say what was done."""
    if options.scheduler is not None or options.workers or options.file.is_dir():
        # This comes first since it says how to install Dask.
        import_module("gpuclust.dask")
        import_module("gpuclust.cli.fit_folder").run(options)
        return
    verbose, folder = shows_progress(options), options.output
    model = build_estimator(options, verbose)
    with progress_bar("Reading", 3, "step", verbose) as advance:
        source, reading, choice, truth = open_inputs(options)
        advance(1)
        features, measured, preparation = prepare_fit(source, reading, choice, options)
        advance(1)
        points, is_fitted = preparation.apply(measured)
        advance(1)

    names = label_file(source), MODEL_FILE, REPORT_FILE
    # Entered before the fit, so that a folder that cannot be written is found at once.
    with replacing_all(folder, names, [options.file]) as (labels_path, model_path, report_path):
        fitted_rows = take(measured.rows, is_fitted)
        model.fit(take(points, is_fitted))
        labels = label_rows(model, len(features.values), measured, points, is_fitted)

        summary = Summary.of(options.file, source, features, measured, preparation, model, labels)
        summary.n_fitted, summary.scores = len(fitted_rows), score(truth, labels)
        summary.written = [str(folder / name) for name in names]
        summary.add_results(model, fitted_rows)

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
    summary.show(options)


def _cells(table: Table, rows: HostArray) -> tuple[Sequence[str], Sequence[Sequence[str]]]:
    texts = [
        ["" if cell is None else str(cell) for cell in row] for row in table.cells[rows].rows()
    ]
    return table.names, texts
