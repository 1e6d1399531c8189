"""A real device, through CuPy and numba-cuda, neither of which is imported until it is opened."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gpuclust_backends.bodies import Body
from gpuclust_backends.cuda.gpu import Gpu, Phases, Statics
from gpuclust_backends.protocol import Array

_INSTALL = 'Install the "cuda13" extra, or "cuda12" if nvidia-smi shows CUDA 12.'


class CudaGpu(Gpu):
    """CuPy's current device and stream."""

    threads = 128
    #: Numba warns of a smaller grid. Spare blocks end at once.
    least_blocks = 128

    def __init__(self) -> None:
        self.xp = import_module("cupy")

    def free_memory(self) -> int:
        pool = self.xp.get_default_memory_pool()
        free = int(self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes())
        return min(free, int(pool.get_limit() - pool.used_bytes())) if pool.get_limit() else free

    def devices(self) -> list[str]:
        runtime = self.xp.cuda.runtime
        versions = runtime.driverGetVersion(), runtime.runtimeGetVersion()
        driver, library = (f"{version // 1000}.{version % 1000 // 10}" for version in versions)
        lines = [f"CUDA driver {driver}, runtime {library}"]
        for number in range(runtime.getDeviceCount()):
            about = runtime.getDeviceProperties(number)
            use = f", in use, {self.free_memory() / 2**30:.1f} GiB free" * (number == self.number())
            lines.append(
                f"GPU {number}: {about['name'].decode()}, sm_{about['major']}{about['minor']}, "
                f"{about['totalGlobalMem'] / 2**30:.1f} GiB{use}"
            )
        return lines

    def number(self) -> int:
        return int(self.xp.cuda.runtime.getDevice())

    def wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def _launch(self, body: Body, statics: Statics, count: int, arguments: tuple[Any, ...]) -> None:
        from gpuclust_backends.cuda.kernels import item_kernel

        self._run(
            item_kernel(body, statics), -(-count // self.threads), self.threads, count, arguments
        )

    def _launch_teams(
        self, phases: Phases, teams: int, size: int, rounds: int, arguments: tuple[Any, ...]
    ) -> None:
        from gpuclust_backends.cuda.kernels import team_kernel

        self._run(team_kernel(phases), teams, size, teams, rounds, arguments)

    def _run(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        kernel[max(blocks, self.least_blocks), threads, self._stream()](*arguments)

    def _stream(self) -> Any:
        from gpuclust_backends.cuda.kernels import stream_of

        return stream_of(self.xp.cuda.get_current_stream().ptr)


def open_gpu() -> Gpu:
    """The current device, tried out. Raises RuntimeError with the reason and the remedy."""
    for module, package in (("cupy", "CuPy"), ("numba_cuda", "numba-cuda")):
        if not find_spec(module):
            raise RuntimeError(f"{package} is not installed. {_INSTALL}")
    failure = f"CuPy does not import ({{}}). {_INSTALL} Keep only one CuPy package."
    try:
        gpu = CudaGpu()
        failure = (
            "CUDA finds no usable device ({}). It needs an NVIDIA GPU, a driver as new as CuPy's "
            "CUDA version, and a process that was not forked after using CUDA; see nvidia-smi."
        )
        gpu.xp.cuda.runtime.getDeviceCount()
        failure = f"CuPy cannot compute on the device ({{}}). {_INSTALL}"
        values = gpu.xp.ones((2, 2))
        values = (values @ values).sum(axis=0)
        failure = f"numba-cuda cannot run a kernel ({{}}). {_INSTALL}"
        gpu.each(_add_item, 2, values)
        if (found := gpu.to_host(values).tolist()) != [4, 5]:
            raise ArithmeticError(f"got {found} for [4, 5]")
    except Exception as error:
        # These libraries raise many unrelated types for a broken installation.
        raise RuntimeError(failure.format(" ".join(str(error).split())[:300])) from error
    return gpu


def _add_item(item: int, values: Array) -> None:
    values[item] += item
