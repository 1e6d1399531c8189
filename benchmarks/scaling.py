"""How each estimator scales on this machine, beside the peers that are installed.

python benchmarks/scaling.py [--quick] [--output DIR] [--only ESTIMATOR ...] [--sweeps NAME ...]

Each case has its own process and time cap. DIR gets scaling.json and scaling.png.
"""

import argparse
import json
import math
import platform
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from llvmlite.binding import get_host_cpu_name

from cases import ESTIMATORS, OURS, Case, peers_of
from datasets import of_kind
from gpuclust.centroids.objective import Objective
from gpuclust_backends import HOST, get_backend, gpu_or_host
from gpuclust_backends.cpu.threads import thread_count
from isolated import measure
from scaling_plots import draw, print_exponents, print_tenfold

#: The rows, features and clusters that a sweep leaves alone.
USUAL = {"n": 100_000, "d": 8, "k": 16}
CORES = thread_count()
THREADS = sorted({*(2**power for power in range(CORES.bit_length())), CORES})
#: For each sweep: the field of `Case` that it sets, its values, and those for `--quick`.
SWEEPS = {
    "rows": ("n", [10**power for power in range(3, 8)], [10**3, 10**4, 10**5]),
    "dimensions": ("d", [2, 8, 32, 128, 512], [2, 32]),
    "clusters": ("k", [4, 16, 64, 256], [4, 64]),
    "population": ("population", [2, 4, 16, 64], [2, 16]),
    "threads": (None, THREADS, [1, CORES]),
}
_PACKAGES = ("gpuclust", "numpy", "numba", "scikit-learn", "fast_hdbscan", "scikit-fuzzy", "cuml")


@dataclass(frozen=True)
class PopulationPass:
    """The search's unit of work: one evaluation of every member, on a summary's worth of points."""

    estimator: str
    backend: str
    is_batched: bool
    population: int

    def __call__(self) -> tuple[Callable[[], Any], Callable[[Any], dict[str, float]]]:
        backend, rows = get_backend(self.backend), of_kind("mixture", 1024, 8, 16).rows
        on_device = map(backend.to_device, (rows, np.ones(len(rows))))
        objective = Objective(backend, *on_device, m=1 if self.estimator == "kmeans" else 2)
        members = np.random.default_rng(0).choice(rows, (self.population, 16)).astype(float)
        batches = [members] if self.is_batched else members[:, None]
        objective.costs(members)
        return lambda: [objective.costs(batch) for batch in batches], lambda _: {}


def series(
    estimator: str, sweep: str, program: str, options: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    """Measure rising values, up to the first that fails."""
    field, *lists = SWEEPS[sweep]
    usual = Case(estimator, program, **USUAL)
    usual = replace(usual, n=usual.n // 5) if options.quick else usual
    for value in sorted(set(lists[options.quick])):
        case = replace(usual, **{field: value}) if field else usual
        if (estimator, program) == (
            "affinity",
            "scikit-learn",
        ) and 32 * case.n**2 > psutil.virtual_memory().available:
            return
        found = measure(case, CORES if field else value, options.cap)
        yield {**asdict(case), "sweep": sweep, "value": value, **found}
        if found["status"] != "ok":
            return


def batching(estimator: str, ours: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for is_batched in (True, False):
        program = f"{ours}, {'batched' if is_batched else 'looped'}"
        for size in SWEEPS["population"][1 + options.quick]:
            found = measure(
                PopulationPass(estimator, OURS[ours], is_batched, size), CORES, options.cap
            )
            yield {
                "estimator": estimator,
                "program": program,
                "sweep": "batching",
                "value": size,
                **found,
            }


def all_results(ours: list[str], options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for estimator in options.only:
        # Ten starts are ten times one, and a small fit's yardstick only.
        peers = [peer for peer in peers_of(estimator) if "x 10" not in peer]
        for sweep in options.sweeps:
            if sweep == "batching":
                for program in ours if estimator in ("kmeans", "fuzzy") else ():
                    yield from batching(estimator, program, options)
            elif sweep != "population":
                for program in ours + (peers[:1] if options.quick else peers):
                    yield from series(estimator, sweep, program, options)
            elif estimator != "flinca":
                for program in ours:
                    yield from series(estimator, sweep, program, options)


def hardware(ours: list[str]) -> dict[str, Any]:
    versions = {
        found.name: found.version
        for name in _PACKAGES
        for found in metadata.distributions(name=name)
    }
    return {
        "platform": platform.platform(),
        "processor": get_host_cpu_name(),
        "memory_gibibytes": round(psutil.virtual_memory().total / 2**30, 1),
        "devices": {name: get_backend(OURS[name]).devices() for name in ours},
        "versions": {"python": platform.python_version(), **versions},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer, smaller cases and one peer")
    parser.add_argument("--output", type=Path, default=Path("out"), metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    parser.add_argument(
        "--sweeps", nargs="+", choices=[*SWEEPS, "batching"], default=[*SWEEPS, "batching"]
    )
    parser.add_argument(
        "--cap", type=float, help="seconds for one fit (default: 20, or 4 if quick)"
    )
    options = parser.parse_args()
    options.cap = options.cap or (4 if options.quick else 20)
    options.output.mkdir(parents=True, exist_ok=True)
    ours = list(OURS)[: 1 if gpu_or_host() is HOST else 2]
    record: dict[str, Any] = {"hardware": hardware(ours), "results": []}
    for result in all_results(ours, options):
        title = "{estimator}, {sweep} {value:,}, {program}".format(**result)
        print(f"{title}: {result['status']} {result.get('seconds', math.nan):.3g} s", flush=True)
        record["results"].append(result)
        (options.output / "scaling.json").write_text(json.dumps(record, indent=1))
    print_exponents(record["results"])
    print_tenfold(record["results"])
    draw(record["results"]).savefig(options.output / "scaling.png", dpi=80)


if __name__ == "__main__":
    main()
