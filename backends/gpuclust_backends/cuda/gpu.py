"""What the CUDA primitives need of a device: arrays, transfers, memory and two kinds of launch."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from gpuclust_backends.bodies import Body
from gpuclust_backends.protocol import Array, HostArray, slices

Statics: TypeAlias = tuple[tuple[str, int], ...]
Phases: TypeAlias = tuple[Body, Body, Body]

#: The shape of the float32 table that a team shares.
TEAM_ROWS, MOST_THREADS = 4, 1024
#: In a body, `thread.local.array(static size, dtype)` is an array in registers. A kernel puts
#: `numba.cuda` in this module's place; anywhere else it is an ordinary array.
thread: Any = ModuleType("thread")
thread.local = ModuleType("local")
thread.local.array = np.empty


class Gpu(ABC):
    """A CUDA device."""

    xp: ModuleType
    #: Temporaries up to the first size are taken for granted. Beyond the second they gain nothing,
    #: and a fixed size keeps the order of sums the same from run to run.
    batch_bytes = 1 << 24, 1 << 30

    @abstractmethod
    def free_memory(self) -> int:
        """The bytes that can be allocated."""

    @abstractmethod
    def devices(self) -> list[str]:
        """A line on each of the machine's devices."""

    @abstractmethod
    def number(self) -> int:
        """Which of the machine's devices is the current one."""

    @abstractmethod
    def wait(self) -> None:
        """Return when all work is done."""

    @abstractmethod
    def _launch(self, body: Body, statics: Statics, count: int, arguments: tuple[Any, ...]) -> None:
        """See `each`."""

    @abstractmethod
    def _launch_teams(
        self, phases: Phases, teams: int, size: int, rounds: int, arguments: tuple[Any, ...]
    ) -> None:
        """See `in_teams`."""

    def to_device(self, array: Array) -> Array:
        """A C-contiguous device array with these values, which is `array` if that is one."""
        return self.xp.asarray(array, order="C")

    def to_host(self, array: Array) -> HostArray:
        """A copy in host memory."""
        copy: HostArray = self.xp.asnumpy(array)
        return copy

    def batches(self, count: int, bytes_each: int) -> list[slice]:
        """Divide items, so that the temporaries of a batch fit in memory."""
        least, most = self.batch_bytes
        room = least if count * bytes_each <= least else min(self.free_memory() // 4, most)
        return slices(count, room // bytes_each)

    def each(self, body: Body, count: int, *arguments: object, **statics: int) -> None:
        """Call `body(item, *arguments)` for all items at once, in no particular order."""
        self._check(arguments)
        if count:
            self._launch(body, tuple(sorted(statics.items())), int(count), arguments)

    def in_teams(
        self, phases: Phases, teams: int, size: int, rounds: int, *arguments: object
    ) -> None:
        """In each round, call each `phase(team, round, member, size, shared, *arguments)`.

        All of a team's members finish a phase before any starts the next.
        """
        self._check(arguments)
        self._launch_teams(phases, teams, size, rounds, arguments)

    def _check(self, arguments: tuple[object, ...]) -> None:
        # Numba would copy a host array both ways, and compile again for another layout.
        for argument in arguments:
            if isinstance(argument, tuple):
                self._check(argument)
            elif not np.isscalar(argument) and not (
                isinstance(argument, self.xp.ndarray) and argument.flags.c_contiguous
            ):
                raise TypeError(f"A kernel needs contiguous device arrays, not {type(argument)}.")
