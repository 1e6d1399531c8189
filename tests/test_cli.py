import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import blobs, same_partition, wide_blobs

from gpuclust.cli import main

B, TRUTH = blobs()
LINES = [f"{x:.4f},{y:.4f}" for x, y in B]
CLEAN = "\n".join(["x,y", *LINES]) + "\n"


@pytest.fixture
def fit(tmp_path, capsys):
    """Run the command on a file's content; return the output table, or the error message."""

    def run(content, *options):
        is_matrix = isinstance(content, np.ndarray)
        path = tmp_path / ("rows.npy" if is_matrix else "rows.csv")
        if is_matrix:
            np.save(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["fit", str(path), "-o", str(tmp_path / "out"), *options])
        run.printed = capsys.readouterr()
        if status:
            assert not (tmp_path / "out" / "labels.csv").exists()
            assert run.printed.err.count("\n") == 1
            return run.printed.err
        return pl.read_csv(tmp_path / "out" / "labels.csv")

    return run


def with_column(name, cells):
    return "\n".join([f"{name},x,y", *map("{},{}".format, cells, LINES)])


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(B, id="npy"),
        pytest.param(B[:, 0], id="npy vector"),
        pytest.param(CLEAN, id="clean"),
        pytest.param("\n".join(LINES), id="no header"),
        pytest.param(CLEAN.replace("x,y", "0,1"), id="counted header"),
        pytest.param(CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), id="Excel"),
        pytest.param(CLEAN.replace("\n", "\n\n") + ",\n", id="blank rows"),
        pytest.param(CLEAN.replace(",", " , "), id="padded"),
        pytest.param(gzip.compress(CLEAN.encode()), id="gzip"),
        pytest.param(with_column("", range(150)), id="pandas index"),
        pytest.param(with_column("customer_id", np.arange(150) * 37 % 151), id="id"),
        pytest.param(with_column("city", ['"Oslo, NO"', "Łódź", ""] * 50), id="text"),
        pytest.param(with_column("CUSTOMERID", np.arange(150) * 37 % 151), id="joined id"),
        pytest.param(with_column("day", ["01.02.2024"] * 150), id="dates"),
        pytest.param(CLEAN.replace("x,y", "x,P(a|b)"), id="bar in a name"),
        pytest.param(with_column("same", [4] * 150), id="constant"),
    ],
)
def test_forms_of_one_table(fit, content):
    assert same_partition(fit(content)["cluster"], TRUTH)


def test_cells_are_written_back_untouched(fit, tmp_path):
    text = with_column("id", [f"{row:03}" for row in range(150)])
    fit(text)
    written = (tmp_path / "out" / "labels.csv").read_text().splitlines()
    assert [line.rpartition(",")[0] for line in written] == text.splitlines()
    assert "Left out: id (an id)." in fit.printed.out


def test_earlier_labels_are_kept_and_not_used(fit):
    table = fit(with_column("cluster", [0, 9] * 75))
    assert table["cluster"].to_list() == [0, 9] * 75
    assert same_partition(table["cluster_new"], TRUTH)


def test_columns_are_scaled_unless_told_not_to(fit, rng):
    text = with_column("salary", rng.normal(5e4, 1e4, 150))
    assert same_partition(fit(text)["cluster"], TRUTH)
    assert not same_partition(fit(text, "--scale", "none")["cluster"], TRUTH)
    assert same_partition(fit(text, "--scale", "none", "--ignore", "salary")["cluster"], TRUTH)
    assert same_partition(fit(text, "--scale", "none", "--columns", "x,y")["cluster"], TRUTH)


def test_numeric_names_with_the_header_option(fit):
    table = fit(CLEAN.replace("x,y", "2019,2020"), "--header")
    assert table.columns == ["2019", "2020", "cluster"]
    assert same_partition(table["cluster"], TRUTH)


def test_parameters_reach_the_estimator(fit):
    assert fit(CLEAN, "-k", "5", "-q")["cluster"].n_unique() == 5
    assert fit.printed.out == ""
    assert fit(CLEAN, "--min-cluster-size", "100")["cluster"].n_unique() == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), "comma"),
        ("\n".join(LINES).replace(",", ";").replace(".", ","), "semicolons"),
        (CLEAN.replace(",", "\t"), "tabs"),
        (CLEAN.replace(",", " "), "spaces"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "1,\n", "'y' has a gap in data row 151"),
        (CLEAN + "1,oops\n", "'y' has 'oops' in data row 151"),
        (with_column("price", ['"1,200.50"'] * 150), "'price' has '1,200.50'"),
        (with_column("mass", ["10.3 kg"] * 150), "'mass' has '10.3 kg'"),
        (CLEAN.replace("x,y", "2019,2020"), "--header or --no-header"),
        ("NA,1.5\n" + "\n".join(LINES), "'NA' in data row 1"),
        (CLEAN + "{:.2f},{:.2f}\n".format(*B.sum(axis=0)), "totals"),
        (CLEAN.replace("\n", "\r"), "bare CRs"),
        ("x,y\n", "no rows"),
        ("a,b\nc,d\n", "No column holds measurements"),
        (np.zeros((2, 2, 2)), "not rows of numbers"),
        (np.array([[1, np.nan]]), "NaN in row 0, column 1"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_files_get_one_line_that_names_the_cause(fit, content, message):
    assert message in fit(content)


def test_affinity_names_its_exemplars(fit):
    labels = fit(CLEAN, "-a", "affinity")["cluster"]
    assert same_partition(labels, TRUTH)
    rows = fit.printed.out.split("data rows ")[1].split(".")[0].split(", ")
    assert [labels[int(row) - 1] for row in rows] == [0, 1, 2]
    assert fit(CLEAN, "-a", "affinity", "--preference", "-0.05")["cluster"].n_unique() > 3


def test_the_input_is_never_overwritten(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(CLEAN)
    assert main(["fit", str(path), "-o", str(tmp_path)]) == 1
    assert path.read_text() == CLEAN


def test_the_readme_example(tmp_path):
    example = Path(__file__).parents[1] / "examples" / "shapes.csv"
    command = [sys.executable, "-m", "gpuclust", "fit", example, "-o", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    table = pl.read_csv(tmp_path / "labels.csv")
    assert same_partition(table["cluster"], table["shape"])


def test_help_imports_nothing_heavy():
    code = "import sys, gpuclust.cli; print({'numpy', 'numba', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("algorithm", ["kmeans", "fuzzy"])
def test_centroid_algorithms(fit, algorithm):
    assert "needs the number of clusters" in fit(CLEAN, "-a", algorithm)
    assert "applies to -a flinca" in fit(CLEAN, "-a", algorithm, "-k", "3", "--significance", "2")
    assert same_partition(fit(CLEAN, "-a", algorithm, "-k", "3")["cluster"], TRUTH)


def test_fuzziness_option(fit):
    assert "-m applies to -a fuzzy" in fit(CLEAN, "-m", "2")
    fit(wide_blobs()[0], "-a", "fuzzy", "-k", "10", "-m", "3")
    assert "gpuclust: warning: With m=3 the 10 centres collapse" in fit.printed.err
    assert "m = 3." in fit.printed.out
