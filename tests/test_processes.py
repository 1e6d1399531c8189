"""Threads, forks and the compile cache."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from numpy.testing import assert_array_equal
from samples import blobs, wide_blobs

from gpuclust import FLINCA

X, TRUTH = blobs(15_000, 2.5)


def fit_labels(rows):
    return FLINCA().fit_predict(rows)


@pytest.mark.parametrize("d", [2, 16])
def test_thread_count_changes_nothing(monkeypatch, rng, d):
    rows = blobs(10_000, 1.0, rng.normal(0, 2, (4, d)))[0]
    models = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        search = "exact" if d == 2 else "approximate"
        models.append(FLINCA(neighbors=search, random_state=0).fit(rows))
    for model in models[1:]:
        assert_array_equal(model.brightness_, models[0].brightness_)
        assert_array_equal(model.cut(20), models[0].cut(20))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_then_fork_then_fit():
    inputs = [X, wide_blobs()[0]]
    expected = [fit_labels(rows) for rows in inputs]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.map_async(fit_labels, inputs).get(timeout=120)
    for labels, wanted in zip(found, expected, strict=True):
        assert_array_equal(labels, wanted)


def test_fits_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        for labels in pool.map(fit_labels, [X] * 4):
            assert_array_equal(labels, fit_labels(X))


def test_compiling_is_announced_once_and_then_cached(tmp_path):
    command = [sys.executable, "-c", "import gpuclust; gpuclust.FLINCA().fit([[0], [1], [3]])"]
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stderr.count("compiling kernels") == 1
    assert second.stderr == ""
