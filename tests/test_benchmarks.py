"""The scaling benchmark runs, and its arithmetic is right."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_the_scaling_command_records_and_draws(tmp_path):
    options = ["--quick", "--only", "kmeans", "--sweeps", "clusters", "--cap", "60"]
    command = [sys.executable, BENCHMARKS / "scaling.py", *options, "--output", tmp_path]
    subprocess.run(command, check=True)
    record = json.loads((tmp_path / "scaling.json").read_text())
    assert record["hardware"]["memory_gibibytes"] > 0
    assert {result["program"] for result in record["results"]} >= {"gpuclust", "scikit-learn"}
    assert all(result["ari"] > 0.7 and result["seconds"] > 0 for result in record["results"])
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")


def test_the_growth_exponent_comes_from_the_largest_cases(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    exponent = import_module("scaling_plots").exponent
    series = [{"value": n, "seconds": max(n**1.5, 500)} for n in (1, 10, 100, 1000, 10_000)]
    assert exponent(series, "seconds") == "1.50"
