"""The output folder, whose files belong together."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuclust.atomic import replacing

MODEL_FILE, REPORT_FILE = "model.npz", "report.html"


def holds_a_fit(folder: Path) -> bool:
    """Whether an earlier `fit` wrote to the folder."""
    return (folder / MODEL_FILE).is_file() and (folder / REPORT_FILE).is_file()


def is_input(path: Path, inputs: Sequence[Path]) -> bool:
    """Whether the path is one of the inputs, under any name."""
    return path.exists() and any(path.samefile(other) for other in inputs)


@contextmanager
def replacing_all(
    folder: Path, names: Sequence[str], inputs: Sequence[Path]
) -> Iterator[list[Path]]:
    """Yield a temporary file for each name. They take their places only if the block succeeds."""
    for name in names:
        if is_input(folder / name, inputs):
            raise ValueError(f"{folder / name} is the input file. Choose another output folder.")
    if folder.is_file():
        raise ValueError(f"{folder} is a file. -o takes a folder.")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as last, ExitStack() as moves:
            yield [moves.enter_context(replacing(folder / name)) for name in names]
            last.enter_context(uninterrupted())
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def uninterrupted() -> Iterator[None]:
    """The run is all but done, and stopping between two moves would mix old files with new."""
    is_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {stop: signal.signal(stop, signal.SIG_IGN) for stop in stops}
    try:
        yield
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)
