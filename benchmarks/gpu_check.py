"""Everything that needs a GPU: tests, compute-sanitizer, and timings beside the importable peers.

python benchmarks/gpu_check.py [--output DIR] [--minutes 7.5] [--scale 1]

It runs from a plain checkout and installs nothing. Each step has its own process and time cap,
so a failure stops no other. The results go to DIR/gpu_check.json, and are printed as tables.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
SOURCES = [str(ROOT), str(ROOT / "backends")]
sys.path += SOURCES

from gpu_cases import CASES  # noqa: E402
from report import print_header, print_row  # noqa: E402

#: Grouped to run side by side. The other test files need packages that a GPU machine may lack.
TESTS = {
    "tests of primitives": ("backend", "centroid_primitives", "affinity_steps", "swarm"),
    "tests of CUDA's own paths": ("cuda_primitives", "dlpack", "keops"),
    "tests of estimators": ("cuda_estimators",),
}
SANITIZERS = ("memcheck", "racecheck", "initcheck")
QUICK_CHECKS = """
from gpuclust_backends import get_backend
from gpuclust_backends.agreement import CHECKS, DTYPES
if {unpooled}:
    # Within CuPy's pool, a stray access would land in valid memory.
    get_backend("cupy").xp.cuda.set_allocator(None)
for check in CHECKS.values():
    for dtype in DTYPES:
        check(get_backend("cupy"), dtype, 101)
"""
#: The shares of the time by which the doctor, and then the other checks, must have ended.
DOCTOR_SHARE, CHECKS_SHARE = 0.25, 0.55


def run(command: list[str], deadline: float) -> dict[str, Any]:
    """Run a step to its end or the deadline, and keep what it printed either way."""
    paths = os.pathsep.join([*SOURCES, *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        options = {"cwd": ROOT, "env": environment, "stdout": log, "stderr": log}
        with subprocess.Popen(command, **options) as step:
            try:
                status = "failed" if step.wait(max(deadline - start, 0)) else "passed"
            except subprocess.TimeoutExpired:
                status = "out of time"
                # A sanitizer's own child would go on to share the GPU with the timings.
                for child in psutil.Process(step.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
                step.kill()
        log.seek(0)
        return {"status": status, "seconds": time.monotonic() - start, "output": log.read()}


def check_commands() -> dict[str, list[str] | None]:
    """The steps that judge results, with None for those whose tool is missing."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--require-gpu", "--tb=short"]
    commands: dict[str, list[str] | None] = {
        title: [*pytest, *(f"tests/test_{name}.py" for name in names)]
        for title, names in TESTS.items()
    }
    sanitizer = shutil.which("compute-sanitizer")
    for tool in SANITIZERS:
        program = [sys.executable, "-c", QUICK_CHECKS.format(unpooled=tool != "racecheck")]
        # Libraries probe the driver with calls that are meant to fail.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        commands[tool] = [sanitizer, *options, *program] if sanitizer else None
    return commands


def print_tables(results: dict[str, Any]) -> None:
    print(results["steps"]["doctor"]["output"])
    print_header("step", "status", "seconds", "last line")
    for title, step in results["steps"].items():
        last = "".join(step["output"].strip().splitlines()[-1:])
        print_row((title, step["status"], f"{step['seconds']:.0f}", last[:100]))
    print_header("case", "method", "seconds", "figures", "target", "met")
    for row in results["timings"]:
        named = ("case", "method", "seconds", "target", "met")
        figures = ", ".join(f"{key} {value:.6g}" for key, value in row.items() if key not in named)
        verdict = row.get("target", ""), {True: "yes", False: "NO"}.get(row.get("met"), "")
        print_row((row["case"], row["method"], f"{row['seconds']:.4g}", figures, *verdict))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("out"), metavar="DIR")
    parser.add_argument("--minutes", type=float, default=7.5, help="for all steps together")
    parser.add_argument("--scale", type=float, default=1, help="shrinks the timed inputs")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    start, seconds = time.monotonic(), 60 * options.minutes
    results: dict[str, Any] = {"scale": options.scale, "steps": {}, "timings": []}

    def record(title: str, step: dict[str, Any]) -> None:
        print(f"{title}: {step['status']}", file=sys.stderr, flush=True)
        results["steps"][title] = step
        (options.output / "gpu_check.json").write_text(json.dumps(results, indent=1))

    def check(command: list[str] | None) -> dict[str, Any]:
        if command is None:
            return {"status": "not installed", "seconds": 0, "output": ""}
        return run(command, start + CHECKS_SHARE * seconds)

    # It goes first and alone, as it fills the cache of kernels for the rest.
    record(
        "doctor", run([sys.executable, "-m", "gpuclust", "doctor"], start + DOCTOR_SHARE * seconds)
    )
    commands = check_commands()
    with ThreadPoolExecutor(len(commands)) as pool:
        for title, step in zip(commands, pool.map(check, commands.values()), strict=True):
            record(title, step)
    for done, case in enumerate(CASES):
        # A case may take twice its share of what is left.
        now, end = time.monotonic(), start + seconds
        deadline = min(now + 2 * (end - now) / (len(CASES) - done), end)
        step = run([sys.executable, "benchmarks/gpu_cases.py", case, str(options.scale)], deadline)
        lines = [line for line in step["output"].splitlines() if line.startswith('{"method"')]
        results["timings"] += [{"case": case, **json.loads(line)} for line in lines]
        record(case, step)
    print_tables(results)
    return int(
        any(step["status"] in ("failed", "out of time") for step in results["steps"].values())
    )


if __name__ == "__main__":
    sys.exit(main())
