"""From a command's options to the points that it clusters or labels."""

from argparse import Namespace
from typing import NamedTuple, Self

from gpuclust.tables.choosing import Choice, choose_features
from gpuclust.tables.features import Features
from gpuclust.tables.names import match_name
from gpuclust.tables.preparation import Measured, Preparation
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


class Prepared(NamedTuple):
    """A file's rows at each stage on their way to an estimator."""

    source: Source
    features: Features
    measured: Measured
    preparation: Preparation
    points: HostArray  # (m, d) for the measured rows
    is_for_fit: HostArray  # (m,) the others are labelled after the fit

    @classmethod
    def of(
        cls, source: Source, features: Features, measured: Measured, preparation: Preparation
    ) -> Self:
        """Fill the gaps and scale."""
        return cls(source, features, measured, preparation, *preparation.apply(measured))


def open_inputs(options: Namespace) -> Inputs:
    """Read the file."""
    return inputs_of(read_source(options.file, reading_of(options)), options)


def inputs_of(source: Source, options: Namespace) -> Inputs:
    """Apply the options to a table. Known classes are never among the features."""
    truth, taken = (None, []) if options.truth is None else read_truth(source, options.truth)
    wanted, ignored = (_names(texts, source.names) for texts in (options.columns, options.ignore))
    return Inputs(source, reading_of(options), Choice(wanted, ignored + taken), truth)


def prepare_fit(inputs: Inputs, options: Namespace) -> Prepared:
    """Choose the columns, and learn how to scale them and fill their gaps."""
    source, reading, choice, _ = inputs
    features = choose_features(source, reading, choice)
    measured = Measured.of(features, options.metric)
    needs_scaling = not features.is_embedding and options.metric == "euclidean"
    is_scaled = options.scale == "standard" or (options.scale == "auto" and needs_scaling)
    preparation = Preparation.learn(source, reading, features, measured, is_scaled)
    return Prepared.of(source, features, measured, preparation)


def reading_of(options: Namespace) -> Reading:
    """The options that steer the reading."""
    return Reading(*(getattr(options, name) for name in Reading._fields))


def _names(texts: list[str], known: list[str]) -> list[str]:
    """Split lists at their commas, unless a column's own name has them."""
    return [
        name.strip()
        for text in texts
        for name in (text.split(",") if match_name(known, text) is None else [text])
        if name.strip()
    ]
