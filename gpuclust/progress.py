"""Progress bars."""

from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from gpuclust_backends.protocol import Progress, no_progress


@contextmanager
def progress_bar(title: str, total: int | None, unit: str, verbose: bool) -> Iterator[Progress]:
    """Yield a function that advances a bar on standard error, or does nothing."""
    if not verbose:
        yield no_progress
        return
    with tqdm(desc=title, total=total, unit=unit, unit_scale=(total or 0) >= 1000) as bar:
        yield bar.update
