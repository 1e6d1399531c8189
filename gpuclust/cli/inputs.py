"""What `fit` and `predict` both take from their options: a file, and a say in its columns."""

from argparse import Namespace
from typing import NamedTuple

from gpuclust.tables.choosing import Choice, match_name
from gpuclust.tables.reading import read_source
from gpuclust.tables.table import Reading, Source
from gpuclust.tables.truth import read_truth
from gpuclust_backends.protocol import HostArray


class Inputs(NamedTuple):
    """An opened file."""

    source: Source
    reading: Reading
    choice: Choice
    truth: HostArray | None  # (n,) class numbers, -1 for none


def open_inputs(options: Namespace) -> Inputs:
    """Read the file. Known classes are never among the features."""
    reading = Reading(*(getattr(options, name) for name in Reading._fields))
    source = read_source(options.file, reading)
    truth, taken = (None, []) if options.truth is None else read_truth(source, options.truth)
    wanted, ignored = (_names(texts, source.names) for texts in (options.columns, options.ignore))
    return Inputs(source, reading, Choice(wanted, ignored + taken), truth)


def _names(texts: list[str], known: list[str]) -> list[str]:
    """Split lists at their commas, unless a column's own name has them."""
    return [
        name.strip()
        for text in texts
        for name in (text.split(",") if match_name(known, text) is None else [text])
        if name.strip()
    ]
