"""The command line. Commands are imported only when run, so that `--help` is instant."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuclust import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status."""
    options = _parser().parse_args(arguments)
    try:
        from gpuclust.cli.fit import run

        run(options)
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        print(f"gpuclust: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("gpuclust: interrupted", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpuclust", description="Fast clustering for large data.")
    parser.add_argument("--version", action="version", version=f"gpuclust {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "cluster the rows of a file and write DIR/labels.csv"
    fit = commands.add_parser("fit", help=summary, description=summary)
    add = fit.add_argument
    add("file", type=Path, metavar="FILE", help="a comma-separated table, or a .npy matrix")
    add("-o", "--output", type=Path, metavar="DIR", required=True, help="folder for the results")
    add(
        "-a",
        "--algorithm",
        choices=("flinca", "kmeans", "fuzzy", "affinity"),
        default="flinca",
        help="flinca (the default) finds clusters of any shape; kmeans and fuzzy need -k",
    )
    add("-k", "--n-clusters", type=int, metavar="K", help="number of clusters (default: find it)")
    add("--min-cluster-size", type=int, metavar="ROWS", help="fewest rows in a cluster")
    add("--significance", type=float, metavar="S", help="higher gives fewer clusters (default: 3)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether line 1 names the columns")
    add("-m", type=float, metavar="M", help="fuzziness, above 1 (default: 2, or less if needed)")
    add("--preference", type=float, metavar="P", help="lower gives fewer exemplars (default: tune)")
    add("--n-landmarks", type=int, metavar="N", help="cells that stand in for the rows")
    add("--columns", type=_names, metavar="A,B", help="cluster on just these columns")
    add("--ignore", type=_names, metavar="A,B", default=[], help="leave these columns out")
    add(
        "--scale",
        choices=("auto", "standard", "none"),
        default="auto",
        help="auto gives table columns unit variance, and leaves matrices and embeddings alone",
    )
    add("--metric", choices=("euclidean", "cosine"), default="euclidean")
    add("--variant", choices=("default", "paper"), default="default")
    add("--backend", choices=("auto", "numpy", "cupy"), default="auto")
    add("--seed", type=int, default=0, help="random seed (default: 0)")
    add("-q", "--quiet", action="store_true", help="print no summary and no progress bars")
    return parser


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
