"""`gpuclust fit` on Dask: a folder of Parquet files in, and another out."""

import logging
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import polars as pl
from distributed import Client

import gpuclust.dask
from gpuclust.cli.algorithms import build_estimator
from gpuclust.cli.inputs import Prepared, inputs_of, prepare_fit
from gpuclust.cli.labelling import Labeller
from gpuclust.cli.labels_folder import LabelsFolder
from gpuclust.cli.outputs import LABELS_FOLDER, MODEL_FILE, REPORT_FILE, replacing_all
from gpuclust.cli.pieces import PieceWork
from gpuclust.cli.scores import score, titled
from gpuclust.cli.signals import uninterrupted
from gpuclust.cli.summary import Summary, shows_progress
from gpuclust.confidence import confidence
from gpuclust.dask.clusters import local_cluster
from gpuclust.progress import progress_bar
from gpuclust.report import ReportData, write_report
from gpuclust.tables.folder import Piece, find_pieces
from gpuclust.tables.recipe import to_recipe
from gpuclust.tables.table import Table, parquet_table
from gpuclust.wording import counted
from gpuclust_backends.protocol import HostArray

#: Columns, scales and donors are learnt from so many rows, or fewer if they are long.
_SAMPLE_ROWS, _SAMPLE_PIECES = 200_000, 4
_CONNECT_SECONDS = 10
_COUNTS = ("n_rows", "n_gaps", "n_rows_with_gaps", "n_unlabelled", "n_fitted", "cluster_sizes")


def run(options: Namespace) -> None:
    """Read, cluster, write, and say what was done."""
    verbose, folder = shows_progress(options), options.output
    estimator = build_estimator(options, False, gpuclust.dask)
    pieces = find_pieces(options.file)
    labels_folder, names = LabelsFolder(options.file, pieces, folder), (MODEL_FILE, REPORT_FILE)
    files = list({piece.path for piece in pieces})
    with (
        ExitStack() as last,
        replacing_all(folder, names, files, kept=[LABELS_FOLDER]) as (model_path, report_path),
        labels_folder.staging() as paths,
    ):
        with _cluster(options), progress_bar("Clustering", 3, "step", verbose) as advance:
            table = _sample(pieces)
            inputs = inputs_of(table, options)
            sample = prepare_fit(inputs, options)
            used = [table.cells.columns[column.position] for column in sample.features.inputs]
            work = PieceWork(inputs.reading, sample.preparation, used, options.metric)
            advance(1)
            rows = _weighted_rows(work, pieces, sample.points)
            model = estimator.fit(rows[:, :-1], sample_weight=rows[:, -1]).to_local()
            advance(1)
            # One node each, so that a worker receives them once for all its pieces.
            shared, labeller = (dask.delayed(x, traverse=False) for x in (work, Labeller(model)))
            written = dask.compute(*map(partial(shared.write, labeller), pieces, paths))
            advance(1)

        labels = Labeller(model).label(sample)
        summary = Summary.of(options.file, sample, model, labels)
        _add_up(summary, pieces, written)
        summary.scores = score(inputs.truth, labels)
        if table.cells.height < summary.n_rows:
            what = "columns, scales and scores" if summary.scores else "columns and scales"
            summary.read_as.append(f"{what} from a sample of {table.cells.height:,} rows")
        summary.written = [str(folder / name) for name in (LABELS_FOLDER, *names)]
        summary.add_results(model, estimator.sample_indices_)
        summary.warn_of_codes(sample, labels)
        gpuclust.save(model, model_path, to_recipe(sample.preparation))
        write_report(report_path, model, _report(options, estimator, sample, summary))
        last.enter_context(uninterrupted())
        labels_folder.publish()
    summary.show(options)


@contextmanager
def _cluster(options: Namespace) -> Iterator[None]:
    """Make the chosen cluster Dask's default. With none, its threads serve."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        if (address := options.scheduler) is not None or options.workers:
            # Or Ctrl-C would print a traceback for each result that was still awaited.
            logging.getLogger("asyncio").setLevel(logging.CRITICAL)
            if address is None:
                cluster = local_cluster(options.workers, silence_logs=logging.CRITICAL)
                address = stack.enter_context(cluster)
            stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
        yield


def _sample(pieces: Sequence[Piece]) -> Table:
    sizes = [piece.n_rows for piece in pieces]
    share = min(_SAMPLE_ROWS, _SAMPLE_PIECES * max(sizes)) / sum(sizes)
    draw = dask.delayed(Piece.sample)
    frames = dask.compute(*(draw(piece, share, seed) for seed, piece in enumerate(pieces)))
    indexes = sorted({name for piece in pieces for name in piece.index_names})
    try:
        return parquet_table(pl.concat(frames, how="diagonal_relaxed", rechunk=True), indexes)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"The files' columns differ in type: {error}.") from error


def _weighted_rows(work: PieceWork, pieces: Sequence[Piece], like: HostArray) -> Any:
    """All the points as a lazy array, with their weights in one more column."""
    shared, width, dtype = dask.delayed(work, traverse=False), like.shape[1] + 1, like.dtype
    return da.concatenate(
        [da.from_delayed(shared.load(p, dtype), (p.n_rows, width), dtype) for p in pieces]
    )


def _add_up(summary: Summary, pieces: Sequence[Piece], parts: Sequence[Summary]) -> None:
    """Put the counts of all the pieces in the place of the sample's."""
    for name in _COUNTS:
        setattr(summary, name, np.sum([getattr(part, name) for part in parts], axis=0).tolist())
    firsts = np.cumsum([0, *(piece.n_rows for piece in pieces)]).tolist()
    summary.total_rows = [
        first + row for first, part in zip(firsts, parts, strict=False) for row in part.total_rows
    ]
    places: dict[str, Piece] = {}
    for piece, part in zip(pieces, parts, strict=True):
        places = dict.fromkeys(part.warnings, piece) | places
    summary.warnings = [f"In {piece.path}: {text}" for text, piece in places.items()][-5:]
    summary.read_as = [counted(len({piece.path for piece in pieces}), "file")]


def _report(options: Namespace, estimator: Any, data: Prepared, summary: Summary) -> ReportData:
    points, centre, scale = estimator._sample.rows, data.preparation.centre, data.preparation.scale
    note = f"This report describes {len(points):,} of the rows, so its sizes are theirs."
    return ReportData(
        title=options.file.resolve().name,
        account=summary.account() + [note] * (len(points) != summary.n_fitted) + summary.warnings,
        points=points,
        values=points if scale is None else points * scale + centre,
        feature_names=data.features.names,
        row_numbers=estimator.sample_indices_ + 1,
        confidence=confidence(estimator._local, points, fitted=True),
        scores=titled(summary.scores),
    )
