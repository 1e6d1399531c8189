"""Compile every kernel for sm_80 and sm_90, with no GPU, and print a JSON summary of each.

Usage: python -m standin.compile_offline [FOLDER FOR THE PTX]
"""

import json
import re
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numba import cuda

from gpuclust_backends.agreement import CHECKS, DTYPES
from gpuclust_backends.cuda.backend import CupyBackend
from gpuclust_backends.cuda.hardware import _add_item
from standin.arrays import unwrap
from standin.devices import CompiledGpu


class RecordingGpu(CompiledGpu):
    """Notes the kernel and argument types of each launch."""

    def __init__(self):
        self.launches, self.dtype, self.check = {}, None, None

    def _launch(self, body, statics, count, arguments):
        self._note(body, kernels.item_kernel(body, statics), count, arguments)
        super()._launch(body, statics, count, arguments)

    def _launch_teams(self, phases, teams, size, rounds, arguments):
        self._note(phases[0], kernels.team_kernel(phases), teams, rounds, arguments)
        super()._launch_teams(phases, teams, size, rounds, arguments)

    def _note(self, body, kernel, *arguments):
        name = f"{body.__module__.rpartition('.')[2]}.{body.__name__}"
        self.launches.setdefault(
            (kernel, tuple(map(kernel.typeof_pyval, unwrap(arguments)))),
            (name, self.dtype, self.check),
        )


def main(folder):
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    gpu = RecordingGpu()
    backend = CupyBackend(gpu)
    for dtype in DTYPES:
        gpu.dtype = dtype.__name__
        gpu.each(_add_item, 1, gpu.xp.ones(1))
        for gpu.check, check in CHECKS.items():
            check(backend, dtype, 41)
        # The widest rows that a thread holds.
        gpu.check, points = "widest", gpu.xp.ones((4, 32), dtype)
        for m in (1, 2):
            backend.tally(points, gpu.xp.ones(4), gpu.xp.zeros((1, 2, 32)), m)

    summaries = []
    jobs = product(gpu.launches.items(), [(8, 0), (9, 0)])
    for number, (((kernel, signature), (name, dtype, check)), capability) in enumerate(jobs):
        bounds = kernel.targetoptions.get("launch_bounds")
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=capability, launch_bounds=bounds)
        if folder:
            Path(folder, f"{number:03}-{name}-{dtype}.ptx").write_text(ptx)
        summaries.append(
            {
                "name": name,
                "dtype": dtype,
                "check": check,
                "target": re.search(r"\.target (\w+)", ptx)[1],
                "float64": sorted(set(re.findall(r"^\s*(\w+)[.\w]*\.f64\b", ptx, re.MULTILINE))),
                "has_local_memory": ".local" in ptx,
                "barriers": len(re.findall(r"\bbar(?:rier)?\.sync", ptx)),
                "atomics": len(re.findall(r"^\s*(?:atom|red)\.", ptx, re.MULTILINE)),
            }
        )
    print(json.dumps(summaries))


if __name__ == "__main__":
    # As under NumPy 2.5, whichever is installed.
    vars(np).pop("row_stack", None)
    from gpuclust_backends.cuda import kernels

    main("".join(sys.argv[1:]))
