"""The output folder, whose files belong together."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import polars as pl

from gpuclust.atomic import replacing
from gpuclust.cli.signals import uninterrupted
from gpuclust.tables.writing import LABEL_FILES

MODEL_FILE, REPORT_FILE, LABELS_FOLDER = "model.npz", "report.html", "labels"
_PART = re.compile(r"part-[0-9]{5,}\.parquet")
#: What only a run's own files have in their first bytes. Parquet files show it in their columns.
_MARKS = {
    ".csv": rb"(?m)(^|,)cluster(_new)*,confidence(_new)*\r?$",
    ".npz": rb'"format": "gpuclust model"',
    ".html": rb"gpuclust \d",
}
_FIRST_BYTES = 1 << 22


def holds_a_fit(folder: Path) -> bool:
    """Whether an earlier `fit` wrote to the folder."""
    return (folder / MODEL_FILE).is_file() and (folder / REPORT_FILE).is_file()


def holds_only_labels(folder: Path) -> bool:
    """Whether a fit wrote all that is in the folder. Other programs name their files alike."""
    files = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    return folder.is_dir() and all(map(_is_labelled_part, files))


def _is_labelled_part(path: Path) -> bool:
    return not path.is_symlink() and bool(_PART.fullmatch(path.name)) and _is_result(path)


def _is_result(path: Path) -> bool:
    """Whether a run wrote the file. People keep their own classes in a labels.csv too."""
    try:
        with path.open("rb") as file:
            if path.suffix in _MARKS:
                return bool(re.search(_MARKS[path.suffix], file.read(_FIRST_BYTES)))
            last = list(pl.read_parquet_schema(file))[-2:]
    except (OSError, pl.exceptions.PolarsError):
        return False
    return [name.replace("_new", "") for name in last] == ["cluster", "confidence"]


def _is_input(path: Path, inputs: Sequence[Path]) -> bool:
    """Whether the path is one of the inputs, under any name."""
    return path.exists() and any(path.samefile(other) for other in inputs)


@contextmanager
def replacing_all(
    folder: Path, names: Sequence[str], inputs: Sequence[Path], kept: Sequence[str] = ()
) -> Iterator[list[Path]]:
    """Yield a temporary file for each name. They take their places only if the block succeeds.

    A new model also ends an earlier fit's labels, but for those in `kept`.
    """
    for path in (folder / name for name in names):
        if _is_input(path, inputs):
            raise ValueError(f"{path} is the input file. Choose another output folder.")
        if path.is_file() and not _is_result(path):
            raise ValueError(
                f"{path} is not an earlier run's result, and would be lost. "
                "Move it, or choose another output folder."
            )
    if folder.is_file():
        raise ValueError(f"{folder} is a file. -o takes a folder.")
    is_refit = MODEL_FILE in names and holds_a_fit(folder)
    outdated = {*LABEL_FILES, LABELS_FOLDER} - {*names, *kept} if is_refit else set()
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as last:
            with ExitStack() as moves:
                yield [moves.enter_context(replacing(folder / name)) for name in names]
                last.enter_context(uninterrupted())
            for name in outdated:
                _remove_labels(folder / name, inputs)
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.rmdir()
        raise


def _remove_labels(path: Path, inputs: Sequence[Path]) -> None:
    if path.name != LABELS_FOLDER:
        if path.is_file() and _is_result(path) and not _is_input(path, inputs):
            path.unlink()
    elif not path.is_symlink() and holds_only_labels(path):
        parts = list(path.rglob("*.parquet"))
        if parts and not any(_is_input(part, inputs) for part in parts):
            shutil.rmtree(path)
