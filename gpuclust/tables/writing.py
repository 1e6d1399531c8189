"""The input's rows, with their clusters beside them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuclust.tables import numbers
from gpuclust.tables.table import Matrix, Source, Table
from gpuclust_backends.protocol import HostArray

LABEL_FILES = ("labels.csv", "labels.parquet")
_CONFIDENCE_DIGITS = 4


class Labels(NamedTuple):
    """A result for every row of the file."""

    clusters: HostArray  # (n,) -1 for none
    confidence: HostArray  # (n,)


def label_file(source: Source) -> str:
    """The name of the file that `write_labels` fills."""
    text, parquet = LABEL_FILES
    return parquet if isinstance(source, Table) and source.format == "parquet" else text


def new_columns(source: Source) -> list[str]:
    """The names of the two new columns, which differ from the input's."""
    taken, names = set(source.names), []
    for name in ("cluster", "confidence"):
        while name in taken:
            name += "_new"
        names.append(name)
    return names


def write_labels(path: Path, source: Source, labels: Labels) -> None:
    """Write Parquet for Parquet, and otherwise comma-separated text."""
    names, unlabelled = new_columns(source), np.flatnonzero(labels.clusters < 0)
    results = [
        pl.Series(names[0], labels.clusters).scatter(unlabelled, None),
        pl.Series(names[1], labels.confidence.round(_CONFIDENCE_DIGITS)).scatter(unlabelled, None),
    ]
    with path.open("wb") as file:
        if isinstance(source, Matrix):
            pl.DataFrame(results).write_csv(file)
        elif source.format == "parquet":
            source.cells.hstack(results).write_parquet(file)
        else:
            header = pl.Series(
                [name or None for name in (*(source.header or source.names), *names)]
            )
            cells = source.cells
            if source.format == "workbook":
                header, cells = _as_text(header), pl.DataFrame(map(_as_text, cells))
            for part in (header.to_frame().transpose(), cells.hstack(results)):
                if source.code_page:
                    file.write(part.write_csv(include_header=False).encode(source.code_page))
                else:
                    part.write_csv(file, include_header=False)


def _as_text(cells: pl.Series) -> pl.Series:
    """A workbook knows `=A1` for text. In a CSV file it needs an apostrophe to stay so."""
    rows = cells.str.contains(r"^\s*[=+@-]\s*\S").arg_true()
    rows = rows.filter(
        ~numbers.looks_numeric(found := cells.gather(rows)) | found.str.contains("=")
    )
    return cells.clone().scatter(rows, "'" + cells.gather(rows)) if len(rows) else cells
