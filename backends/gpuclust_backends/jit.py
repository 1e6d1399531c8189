"""Compiling CPU kernels: cached on disk, free of the GIL, and announced when it takes time."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile a function on its first call, with extra `numba.njit` options.

    Numba's cache watches only a kernel's own file, so keep a kernel beside its helpers.
    """

    def decorate(function: Function) -> Function:
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        try:
            compiled.enable_caching()
        except RuntimeError:
            _NOTICE.message = _UNCACHED
        return cast(Function, compiled)

    return decorate


_CACHED = "gpuclust: compiling kernels for this machine; later runs reuse them."
_UNCACHED = (
    "gpuclust: compiling kernels. To keep them for later runs, "
    "set NUMBA_CACHE_DIR to a writable folder."
)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once per process. Numba sends no event for a cache hit."""

    message = _CACHED
    shown = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("gpuclust") and not self.shown:
            self.shown = True
            logging.getLogger("gpuclust").warning(self.message)

    def on_end(self, compilation: Any) -> None:
        pass


_NOTICE = _CompileNotice()
event.register("numba:compile", _NOTICE)
