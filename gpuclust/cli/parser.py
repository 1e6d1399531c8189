"""The commands and their options."""

import argparse
from pathlib import Path
from typing import NoReturn

from gpuclust import __version__
from gpuclust.cli.algorithms import ESTIMATORS, PARAMETERS
from gpuclust.cli.console import complain


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def build_parser() -> argparse.ArgumentParser:
    """A parser whose `command` names the module to run."""
    parser = _Parser(prog="gpuclust", description="Fast clustering for large data.")
    parser.add_argument("--version", action="version", version=f"gpuclust {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_options in (
        ("fit", "cluster a file's rows; write labels, a model and a report", _add_fit),
        ("predict", "label a file's rows with a saved model", _add_predict),
        ("doctor", "show versions and devices, and check each backend", _add_doctor),
    ):
        add_options(commands.add_parser(name, help=summary, description=summary))
    return parser


def _add_fit(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE -o DIR [options]"
    _add_files(parser)
    add = parser.add_argument_group("clustering").add_argument
    add(
        "-a",
        "--algorithm",
        choices=tuple(ESTIMATORS),
        default="flinca",
        help="flinca (the default) finds clusters of any shape; kmeans and fuzzy need -k",
    )
    add("-k", "--n-clusters", type=int, metavar="K", help="number of clusters (default: find it)")
    add(
        "--scale",
        choices=("auto", "standard", "none"),
        default="auto",
        help="auto gives table columns unit variance, and leaves matrices and embeddings alone",
    )
    add("--metric", choices=("euclidean", "cosine"), default="euclidean")
    add("--variant", choices=("default", "paper"), default="default")
    add("--backend", choices=("auto", "numpy", "cupy"), default="auto")
    add("--seed", type=int, default=0, metavar="N", help="random seed (default: 0)")
    group = parser.add_argument_group("Dask, for a FILE that is a folder of Parquet files")
    add = group.add_mutually_exclusive_group().add_argument
    add("--scheduler", metavar="ADDRESS", help="use this running cluster")
    add("--workers", type=_count, metavar="N", help="start N worker processes on this machine")
    _add_reading(parser)
    add = parser.add_argument_group("parameters of some algorithms").add_argument
    for parameter in PARAMETERS:
        text = f"{', '.join(parameter.algorithms)}: {parameter.help}"
        add(parameter.flag, type=parameter.kind, metavar="X", help=text)


def _add_doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keops", action="store_true", help="check KeOps on the CPU too (slow)")


def _add_predict(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL FILE -o DIR [options]"
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model.npz, or its folder")
    _add_files(parser)
    _add_reading(parser)


def _add_files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="delimited text, Parquet, xlsx, .npy or .npz")
    add("-o", "--output", type=Path, metavar="DIR", required=True, help="folder for the results")
    add("--columns", action="append", default=[], metavar="A,B", help="use just these columns")
    add("--ignore", action="append", default=[], metavar="A,B", help="leave these columns out")
    add("--truth", metavar="COLUMN", help="score the clusters against these known classes")
    add("-q", "--quiet", action="store_true", help="print no summary and no progress bars")
    add("--json", action="store_true", help="print the summary as JSON")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading (seldom needed)").add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="whether the columns have names")
    add("--separator", type=_separator, metavar="C", help="one character, or tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="for text that is not UTF-8, UTF-16 or Windows-1252")
    add("--sheet", "--array", dest="part", metavar="NAME", help="the part of an xlsx or .npz file")
    add("--missing", type=_cells, default=(), metavar="A,B", help="more cells that mean a gap")
    add("--skip-unreadable", action="store_true", help="take cells such as <0.5 for gaps")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _separator(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return character


def _cells(text: str) -> tuple[str, ...]:
    return tuple(cell.strip() for cell in text.split(","))
