"""The folder of labelled Parquet files that a fit on Dask writes."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuclust.cli.outputs import LABELS_FOLDER, holds_a_fit, holds_only_labels
from gpuclust.tables.folder import Piece


class LabelsFolder:
    """A file for each piece of the input, kept out of sight until `publish`."""

    def __init__(self, source: Path, pieces: Sequence[Piece], output: Path) -> None:
        source, output = source.resolve(), output.resolve()
        self._target = (output / LABELS_FOLDER).resolve()
        inputs = [source, *(piece.path.resolve() for piece in pieces)]
        if self._target.is_relative_to(source) or any(
            path.is_relative_to(self._target) for path in inputs
        ):
            raise ValueError(f"{self._target} overlaps the input. Choose another output folder.")
        if self._target.exists() and not (holds_a_fit(output) and holds_only_labels(self._target)):
            raise ValueError(f"{self._target} is in the way. Choose another output folder.")
        self._hidden = self._target.with_name(f".partial-{secrets.token_hex(8)}")
        root, digits = source if source.is_dir() else source.parent, len(str(len(pieces)))
        # Subfolders stay, since names such as year=2024 are columns to whoever reads them.
        self._paths = [
            self._hidden
            / "new"
            / piece.path.parent.relative_to(root)
            / f"part-{number:0{max(digits, 5)}}.parquet"
            for number, piece in enumerate(pieces)
        ]

    @contextmanager
    def staging(self) -> Iterator[list[Path]]:
        """Yield a path for each piece. Afterwards, remove all that is unpublished or replaced."""
        try:
            # Workers make no folders, so a late one cannot write once these are gone.
            for folder in {path.parent for path in self._paths}:
                folder.mkdir(parents=True, exist_ok=True)
            yield self._paths
        finally:
            for _ in range(2):  # a worker may add a file during the first try
                shutil.rmtree(self._hidden, ignore_errors=True)

    def publish(self) -> None:
        """Put the new files in the place of any earlier ones."""
        if not all(path.exists() for path in self._paths):
            raise RuntimeError(f"The workers do not share {self._target.parent} with this machine.")
        if self._target.exists():
            self._target.rename(self._hidden / "old")
        (self._hidden / "new").rename(self._target)
