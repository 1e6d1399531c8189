"""`gpuclust doctor`: what is installed, which backends work, and how to mend the others."""

import os
import platform
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from importlib.util import find_spec

from gpuclust import __version__
from gpuclust.cli.console import one_line
from gpuclust_backends import HOST, get_backend
from gpuclust_backends.agreement import CHECKS, DTYPES, Check, check_keops
from gpuclust_backends.protocol import Backend

_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "polars", "dask", "pykeops", "numba-cuda")
_ROWS = 301


def run(options: Namespace) -> None:
    """Print the findings. Raises RuntimeError if a usable backend gives a wrong result."""
    print(f"gpuclust {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(_versions()))
    failures = 0
    for name in ("numpy", "cupy"):
        try:
            backend = get_backend(name)
        except RuntimeError as error:
            print(f"\n{name}: {error}")
            continue
        print(f"\n{name}: usable")
        for device in backend.devices():
            print(f"  {device}")
        failures += sum(not _passes(backend, title, check) for title, check in CHECKS.items())
        # On the CPU, KeOps is opt-in and takes half a minute to compile.
        if reason := _why_no_keops(backend, is_wanted=options.keops or backend is not HOST):
            print(f"  {'unused':6} KeOps: {reason}")
        else:
            # This is the kind of search that "auto" gives it.
            failures += not _passes(backend, "KeOps", partial(check_keops, d=16), DTYPES[:1])
    if failures:
        raise RuntimeError(f"{failures} of the checks failed.")


def _versions() -> Iterator[str]:
    # CuPy's package is named after its CUDA version, and having two is a common fault.
    for name in (*_PACKAGES, "cupy", "cupy-cuda12x", "cupy-cuda13x"):
        for found in list(metadata.distributions(name=name))[:1]:
            yield f"{name} {found.version}"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        yield f"CUDA_VISIBLE_DEVICES={visible!r}"


def _why_no_keops(backend: Backend, is_wanted: bool) -> str | None:
    if not find_spec("pykeops"):
        return 'not installed. It is optional, as the "keops" extra.'
    if not is_wanted:
        return "installed. Check it with --keops."
    try:
        backend.keops()
    except (ImportError, RuntimeError) as error:
        return str(error)
    return None


def _passes(backend: Backend, title: str, check: Check, dtypes: tuple[type, ...] = DTYPES) -> bool:
    for dtype in dtypes:
        try:
            check(backend, dtype, _ROWS)
        except Exception as error:
            # Whatever went wrong is the finding, and the other checks should still run.
            print(f"  FAILED {title}, {dtype.__name__}: {one_line(str(error))[:300]}", flush=True)
            return False
    print(f"  {'ok':6} {title}", flush=True)
    return True
