"""The container: an uncompressed .npz file, with JSON in its `header` array."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np

from gpuclust_backends.protocol import HostArray

_HEADER = "header"
_ZIP_START = b"PK\x03\x04"


class ForeignFileError(ValueError):
    """The file is of some other kind."""


def write(path: Path, header: dict[str, Any], arrays: dict[str, HostArray]) -> None:
    """Compression would take far longer than a fit, and gains little on floats."""
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    members: dict[str, Any] = {_HEADER: text, **arrays}
    with path.open("wb") as file:
        np.savez(file, **members)


class Archive:
    """An open file. Reading raises KeyError for a missing array and ValueError for a broken one."""

    def __init__(self, file: BinaryIO) -> None:
        if file.read(len(_ZIP_START)) != _ZIP_START:
            raise ForeignFileError
        with _reading("its list of contents"):
            self._zip = ZipFile(file)

    def header(self) -> dict[str, Any]:
        """The parsed header."""
        try:
            header = json.loads(self.array(_HEADER).tobytes())
        except (KeyError, json.JSONDecodeError, UnicodeDecodeError):
            raise ForeignFileError from None
        if not isinstance(header, dict):
            raise ForeignFileError
        return header

    def array(self, name: str) -> HostArray:
        """One array, once its checksum has matched."""
        if f"{name}.npy" not in self._zip.namelist():
            raise KeyError(name)
        with _reading(name), self._zip.open(f"{name}.npy") as member:
            array: HostArray = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is compared only at a member's end.
            if member.read(1):
                raise ValueError("it is longer than its shape")
        return array


@contextmanager
def _reading(part: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        # Broken bytes surface from zipfile and NumPy as a dozen unrelated kinds of error.
        raise ValueError(f"{part} cannot be read ({error})") from error
