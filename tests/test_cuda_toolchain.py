"""The kernels under numba-cuda's simulator and compiler, and the stand-in beside the real CuPy.

These need the "cuda13" or "cuda12" extra, but no GPU.
"""

import inspect
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from standin import arrays

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "backends" / "gpuclust_backends"
pytestmark = pytest.mark.skipif(
    not (find_spec("numba_cuda") and find_spec("cupy")), reason="needs a CUDA extra"
)

#: Bodies whose results are float64 by the backend's contract, for float32 points too.
IN_FLOAT64 = ("rows.", "flinca.", "bisection.", "segments.", "contacts.", "hardware.")
#: Bodies that work in float32 and only add the results to float64 sums.
SUMMING = {"nearest._add_slab": {"fma"}, "fuzzy._add_slab": {"add"}}


def run(module, **variables):
    paths = os.pathsep.join([str(ROOT / "tests"), str(ROOT / "backends"), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths, **variables}
    done = subprocess.run(
        [sys.executable, "-m", module], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def launched_bodies():
    """Every body that the source hands to a launch, and the first phase of a team's."""
    pattern = r"(?:gpu\.each\(|self\.fill\(|phases = )\s*(?:\w+\.)?(?!body)(\w+)"
    paths = [*PACKAGE.glob("cuda/*.py"), *PACKAGE.glob("steps/*.py")]
    return {name for path in paths for name in re.findall(pattern, path.read_text("utf-8"))}


@pytest.fixture(scope="module")
def kernels():
    return json.loads(run("standin.compile_offline"))


def test_every_kernel_agrees_with_the_reference_in_the_simulator():
    ran = run("standin.simulate", NUMBA_ENABLE_CUDASIM="1")
    assert {name for name in launched_bodies() if f"_{name}_" not in ran} == {"_add_item"}


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_every_kernel_compiles_in_both_precisions(kernels, target):
    compiled = {
        dtype: {
            k["name"].split(".")[1] for k in kernels if (k["target"], k["dtype"]) == (target, dtype)
        }
        for dtype in ("float32", "float64")
    }
    assert compiled["float32"] == launched_bodies()
    # These never see the points, so they have one form.
    assert compiled["float32"] - compiled["float64"] == {
        *("_add_item", "_make_key", "_move", "_reduce_run", "vote", "_offer", "sum_backing"),
        "thin",
    }


def test_float32_kernels_use_float64_only_where_they_must(kernels):
    checked = 0
    for kernel in kernels:
        name = kernel["name"]
        is_exact = name.startswith("nearest.") and kernel["check"].startswith("assignment")
        is_exempt = is_exact or name.startswith(IN_FLOAT64) or name == "affinity.sum_backing"
        if kernel["dtype"] == "float32" and not is_exempt:
            allowed = {"ld", "st", "cvt", *SUMMING[name]} if name in SUMMING else set()
            assert set(kernel["float64"]) == allowed, kernel
            checked += 1
    assert checked > 30


def test_kernels_stay_in_registers_and_have_no_atomics(kernels):
    assert [k["name"] for k in kernels if k["has_local_memory"] or k["atomics"]] == []
    assert {k["name"]: k["barriers"] for k in kernels if k["barriers"]} == {"affinity._offer": 3}


def keywords_of(function):
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:
        # Compiled functions give their signature in their text.
        return set(re.findall(r"\w+", function.__doc__.partition(")")[0]))


def test_the_standin_offers_only_what_cupy_has():
    import cupy

    offered = {
        **arrays.CREATORS,
        **arrays.FUNCTIONS,
        "asarray": "order",
        "asnumpy": "",
        "from_dlpack": "",
    }
    for owner, listed in ((cupy, offered), (cupy.ndarray, arrays.METHODS)):
        for name, keywords in listed.items():
            function = getattr(owner, name)
            assert not keywords or set(keywords.split()) <= keywords_of(function), name
    assert all(isinstance(getattr(cupy, name), cupy.ufunc) for name in arrays.UFUNCS)
    functions = {name for name in vars(arrays.xp) if not name.startswith("__")}
    assert functions == {*offered, *arrays.UFUNCS, "ndarray"}
