"""Lazy reductions over all pairs of points, by KeOps, on either device. No matrix is stored."""

import os
import threading
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.index import BaseIndex
from gpuclust_backends.protocol import Array, Neighbors, Progress, slices

#: KeOps carries indices in the points' dtype, and refuses more than this in float32.
_FLOAT32_ROWS = 16_000_000
#: Few enough for a progress bar on the CPU, and enough to fill a GPU.
_CPU_QUERIES = 1 << 13
#: A compiled formula keeps the arguments of its current call.
_LOCK = threading.Lock()
_TOOLS = "It needs g++ and the Python headers"
_CUDA_TOOLS = (
    f"{_TOOLS}, and a CUDA toolkit: cuda.h and nvrtc.h under CUDA_PATH, and libnvrtc.so on the "
    "library path. Pip's CUDA packages alone do not serve."
)


@dataclass(frozen=True)
class Keops:
    """Reductions over arrays of one device. The first use of each formula, d and dtype compiles."""

    gpu: Gpu | None = None

    @classmethod
    def on_gpu(cls, gpu: Gpu) -> Self:
        """Try KeOps out on the device. Left to itself, it would use the CPU without a word."""
        if not _imported("pykeops.config").gpu_available:
            raise RuntimeError(f"KeOps cannot use the GPU. {_CUDA_TOOLS}")
        keops, points = cls(gpu), gpu.xp.arange(3.0).reshape(3, 1)
        if gpu.to_host(keops.nearest(points * 2, points, 1)[1]).ravel().tolist() != [0, 2, 2]:
            raise RuntimeError("KeOps gives wrong results on this GPU.")
        return keops

    @property
    def xp(self) -> ModuleType:
        """The module of the arrays."""
        return self.gpu.xp if self.gpu else np

    def nearest(self, queries: Array, points: Array, k: int) -> tuple[Array, Array]:
        """The (q, k) least squared distances in the points' dtype, and the int32 rows at them."""
        d = points.shape[1]
        dtype = np.float64 if len(points) > _FLOAT32_ROWS else points.dtype
        formula = "SqDist(x, y)", [f"x = Vi({d})", f"y = Vj({d})"], "KMin_ArgKMin"
        found = self._reduce(
            *formula, k, self.xp.empty((len(queries), 2 * k), dtype), queries, points
        )
        return found[:, 0::2], found[:, 1::2].astype(np.int32)

    def gains(
        self, candidates: Array, points: Array, weights: Array, offsets: Array, floor: float
    ) -> Array:
        """For each candidate, the float64 sum over points of max(offset - weight D, floor)."""
        d, xp = points.shape[1], self.xp
        variables = [f"x = Vi({d})", f"y = Vj({d})", "w = Vj(1)", "b = Vj(1)", "f = Pm(1)"]
        formula = "Max(Concat(b - w * SqDist(x, y), f))", variables, "Sum"
        arrays = candidates, points, weights[:, None], offsets[:, None], xp.full(1, floor)
        return self._reduce(*formula, None, xp.empty((len(candidates), 1)), *arrays).ravel()

    def _reduce(
        self,
        formula: str,
        variables: list[str],
        reduction: str,
        k: int | None,
        out: Array,
        *arrays: Array,
    ) -> Array:
        genred = _imported("pykeops.numpy").Genred
        arguments = [self.xp.ascontiguousarray(array, out.dtype) for array in arrays]
        where: dict[str, Any] = {"backend": "CPU", "out": out}
        if self.gpu:
            arguments = [_DevicePointer(array) for array in arguments]
            where = {
                "backend": "GPU_1D_device",
                "device_id": self.gpu.number(),
                "out": _DevicePointer(out),
            }
            # KeOps has its own stream.
            self.gpu.wait()
        try:
            with _LOCK:
                # Fast math would lose infinities and flush small distances.
                routine = genred(formula, variables, reduction, 1, opt_arg=k, use_fast_math=False)
                routine(*arguments, **where)
        except (ImportError, OSError, RuntimeError, ValueError) as error:
            advice = _CUDA_TOOLS if self.gpu else f"{_TOOLS}."
            raise RuntimeError(
                f"KeOps could not build or run a formula ({error}). {advice}"
            ) from error
        return out


class _DevicePointer:
    """A device array in the guise of a NumPy one. KeOps has no CuPy binding."""

    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.flags = {"C_CONTIGUOUS": True}
        # Being incomplete, this cannot lead NumPy to read device memory.
        self.__array_interface__ = {"data": (array.data.ptr, False)}

    def reshape(self, shape: tuple[int, ...], **_: object) -> Array:
        return self._array.reshape(shape)


@dataclass(frozen=True, eq=False)
class KeopsIndex(BaseIndex):
    """A `NeighborIndex` that compares every pair."""

    keops: Keops
    points: Array
    order: Array
    is_exact = True

    @classmethod
    def build(cls, keops: Keops, points: Array) -> Self:
        """Index (n, d) float32 or float64 points."""
        return cls(keops, points, keops.xp.arange(len(points)))

    @property
    def xp(self) -> ModuleType:
        return self.keops.xp

    def _search(self, queries: Array, k: int, dtype: DTypeLike, progress: Progress) -> Neighbors:
        xp, gpu, (count, d) = self.keops.xp, self.keops.gpu, queries.shape
        points = self.points.astype(np.result_type(self.points.dtype, dtype), copy=False)
        found = Neighbors(xp.empty((count, k), dtype), xp.empty((count, k), np.int32))
        for rows in gpu.batches(count, 40 * k + 8 * d) if gpu else slices(count, _CPU_QUERIES):
            squares, found.indices[rows] = self.keops.nearest(queries[rows], points, k)
            found.distances[rows] = xp.sqrt(squares)
            progress(len(squares))
        return found


def _imported(name: str) -> ModuleType:
    # KeOps reads these at import, and prints as it compiles without them.
    os.environ.setdefault("KEOPS_VERBOSE", "0")
    os.environ.setdefault("PYKEOPS_VERBOSE", "0")
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            'KeOps needs PyKeOps and a C++ compiler: install the "keops" extra.'
        ) from error
    except (OSError, TypeError, ValueError) as error:
        raise RuntimeError(f"KeOps does not start ({error}). {_TOOLS}.") from error
