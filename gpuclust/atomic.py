"""Writing a file so that it is either complete or not there."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file that becomes `path` if the block succeeds.

    As with an ordinary write, a link is followed and an existing file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        code = errno.EISDIR if target.is_dir() else errno.EINVAL
        raise OSError(code, "Not a regular file", os.fspath(path))
    # The suffix stays, since some writers choose the format by it.
    temporary = target.with_name(f".partial-{secrets.token_hex(8)}{target.suffix}")
    try:
        try:
            temporary.touch(exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        temporary.replace(target)
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
