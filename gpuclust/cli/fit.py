"""`gpuclust fit`"""

from argparse import Namespace
from importlib import import_module

import numpy as np

import gpuclust
from gpuclust.cli.algorithms import build_estimator
from gpuclust.cli.inputs import Prepared, open_inputs, prepare_fit
from gpuclust.cli.labelling import Labeller
from gpuclust.cli.outputs import MODEL_FILE, REPORT_FILE, replacing_all
from gpuclust.cli.scores import score, titled
from gpuclust.cli.summary import Summary, shows_progress
from gpuclust.progress import progress_bar
from gpuclust.report import ReportData, write_report
from gpuclust.tables.preparation import take
from gpuclust.tables.recipe import to_recipe
from gpuclust.tables.table import Table
from gpuclust.tables.writing import Labels, label_file, write_labels


def run(options: Namespace) -> None:
    """Read, cluster, write, and say what was done."""
    if options.scheduler is not None or options.workers or options.file.is_dir():
        # This comes first since it says how to install Dask.
        import_module("gpuclust.dask")
        import_module("gpuclust.cli.fit_folder").run(options)
        return
    verbose, folder = shows_progress(options), options.output
    model = build_estimator(options, verbose)
    with progress_bar("Reading", 2, "step", verbose) as advance:
        inputs = open_inputs(options)
        advance(1)
        data = prepare_fit(inputs, options)
        advance(1)

    names = label_file(data.source), MODEL_FILE, REPORT_FILE
    # Entered before the fit, so that a folder that cannot be written is found at once.
    with replacing_all(folder, names, [options.file]) as (labels_path, model_path, report_path):
        model.fit(take(data.points, data.is_for_fit))
        labels = Labeller(model).label(data, was_fitted=True)

        fitted_rows = take(data.measured.rows, data.is_for_fit)
        summary = Summary.of(options.file, data, model, labels)
        summary.n_fitted, summary.scores = len(fitted_rows), score(inputs.truth, labels)
        summary.written = [str(folder / name) for name in names]
        summary.add_results(model, fitted_rows)
        summary.warn_of_codes(data, labels)

        with progress_bar("Writing", len(names), "file", verbose) as advance:
            write_labels(labels_path, data.source, labels)
            advance(1)
            gpuclust.save(model.set_params(verbose=False), model_path, to_recipe(data.preparation))
            advance(1)
            write_report(report_path, model, _report(options.file.name, data, labels, summary))
            advance(1)
    summary.show(options)


def _report(title: str, data: Prepared, labels: Labels, summary: Summary) -> ReportData:
    is_later = ~data.is_for_fit
    fitted_first = np.argsort(is_later, kind="stable") if is_later.any() else slice(None)
    rows = data.measured.rows[fitted_first]
    report = ReportData(
        title=title,
        account=summary.account() + summary.warnings,
        points=data.points[fitted_first],
        values=data.measured.values[fitted_first],
        feature_names=data.features.names,
        row_numbers=rows + 1,
        confidence=labels.confidence[rows],
        scores=titled(summary.scores),
        later_labels=labels.clusters[data.measured.rows[is_later]],
    )
    if not isinstance(table := data.source, Table):
        return report
    return report._replace(cells=lambda places: (table.names, table.cells[rows[places]].rows()))
