"""Run the quick checks through the real kernels in Numba's simulator, and print the bodies run.

Usage: NUMBA_ENABLE_CUDASIM=1 python -m standin.simulate
"""

from gpuclust_backends.agreement import CHECKS, DTYPES
from gpuclust_backends.cuda.backend import CupyBackend
from standin.devices import SimulatedGpu


class TellingGpu(SimulatedGpu):
    def _run(self, kernel, *arguments):
        print(kernel.fn.__qualname__)
        super()._run(kernel, *arguments)


if __name__ == "__main__":
    for name, check in CHECKS.items():
        # The sweep is float32 either way, and each of its barriers stops 32 Python threads.
        for dtype in DTYPES[:1] if name == "affinity sweep" else DTYPES:
            check(CupyBackend(TellingGpu()), dtype, 37)
