"""One small table, and ways to save it."""

import csv
import io

import numpy as np
from samples import blobs

from gpuclust.tables.choosing import Choice, choose_features
from gpuclust.tables.reading import read_source
from gpuclust.tables.table import Reading

_POINTS, TRUTH = blobs(20, 0.5, ((2, 5, -6), (8, 15, 0), (14, 25, 6)))
VALUES = np.column_stack(
    [(_POINTS[:, at] * unit).round(at + 1) for at, unit in enumerate((1, 100, 1))]
)
NAMES = ["height", "weight", "score"]
HEADER = ["id", "name", *NAMES]
TREES = ["chêne", "elm tree", "ash, white", "fir"]


def rows(number=repr, values=VALUES):
    """The table's cells, with an id and a name before each row's numbers."""
    return [
        [str(at + 1), TREES[at % 4], *map(number, row)] for at, row in enumerate(values.tolist())
    ]


def delimited(cells, separator=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(cells)
    return text.getvalue()


def with_column(name, cells):
    """The table as text, with one more column at the end."""
    return delimited(
        [[*HEADER, name], *([*row, cell] for row, cell in zip(rows(), cells, strict=True))]
    )


def save(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def features_of(path, wanted=(), ignored=(), **reading):
    reading = Reading(**reading)
    return choose_features(read_source(path, reading), reading, Choice(wanted, ignored))


CLEAN = delimited([HEADER, *rows()])
