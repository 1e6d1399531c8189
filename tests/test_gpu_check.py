"""The benchmark that needs a GPU, as far as it can go without one."""

import sys
import time
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module


def test_every_case_runs_and_its_methods_agree(benchmark_module, standin, monkeypatch):
    cases = benchmark_module("gpu_cases")
    monkeypatch.setattr(cases, "find_spec", lambda peer: None)
    for name, case in cases.CASES.items():
        rows = list(case(standin, 2e-3 if "FLINCA, 1,0" in name else 2e-4))
        ours = next(row for row in rows if row["method"] == "gpuclust")
        assert ours.get("ARI", 1) > 0.9
        for row in rows:
            assert row.get("objective", 0) == pytest.approx(ours.get("objective", 0), rel=1e-4)


@pytest.mark.parametrize(
    ("ending", "status"), [("", "passed"), ("1 / 0", "failed"), ("time.sleep(60)", "out of time")]
)
def test_a_step_keeps_its_output_however_it_ends(benchmark_module, ending, status):
    command = [sys.executable, "-c", f"import time; print('so far')\n{ending}"]
    step = benchmark_module("gpu_check").run(
        command, time.monotonic() + (2 if "sleep" in ending else 60)
    )
    assert step["status"] == status
    assert step["output"].startswith("so far")
