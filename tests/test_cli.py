import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from forms import CLEAN, HEADER, NAMES, TRUTH, VALUES, delimited, rows, save, with_column
from samples import ari, blobs, same_partition, wide_blobs

import gpuclust
from gpuclust.cli import main
from gpuclust.model_file import read

ROOT = Path(__file__).parents[1]
FRAME = pl.DataFrame(VALUES, NAMES)


class Command:
    """Runs commands on a file's content, and returns the output table or the error message."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.fitted, self.predicted = folder / "out", folder / "new"

    def fit(self, content, *options):
        return self.run(["fit", self.file(content), *options], self.fitted)

    def predict(self, content, *options, model=None):
        arguments = ["predict", model or self.fitted / "model.npz", self.file(content), *options]
        return self.run(arguments, self.predicted)

    def file(self, content):
        if isinstance(content, np.ndarray):
            np.save(self.folder / "rows.npy", content)
            return self.folder / "rows.npy"
        if isinstance(content, pl.DataFrame):
            content.write_parquet(self.folder / "rows.parquet")
            return self.folder / "rows.parquet"
        return content if isinstance(content, Path) else save(self.folder, content)

    def run(self, arguments, output):
        before = contents(output)
        status = main([*map(str, arguments), "-o", str(output)])
        self.out, self.err = self.capsys.readouterr()
        if status:
            assert contents(output) == before
            assert self.err.count("\n") == 1
            return self.err
        (path,) = output.glob("labels.*")
        return pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()} if folder.is_dir() else None


@pytest.fixture
def with_report(tmp_path, capsys):
    return Command(tmp_path, capsys)


@pytest.fixture
def cli(with_report, monkeypatch):
    """Drawing is most of a small run's time."""
    page = f"gpuclust {gpuclust.__version__}"
    monkeypatch.setattr("gpuclust.cli.fit.write_report", lambda path, *_: path.write_text(page))
    return with_report


def test_a_fit_writes_its_three_files_and_gives_an_account(with_report):
    cli, cells = with_report, rows()
    cells[3][2], cells[7][2:] = "", ["", "NA", ""]
    text = delimited([HEADER, *cells, ["Total", "", *VALUES.sum(axis=0)]])
    table = cli.fit(text.replace("chêne", "<b>oak").replace("fir", "<b>fir"))
    assert table.columns == [*HEADER, "cluster", "confidence"]
    assert table["cluster"].is_null().arg_true().to_list() == [7, 60]
    assert same_partition(table["cluster"].drop_nulls(), np.delete(TRUTH, 7))
    assert table["confidence"].drop_nulls().is_between(0, 1).sum() == 59
    assert cli.out.splitlines()[1:6] == [
        "Used 3 columns, scaled to unit variance: height, weight, score.",
        "Left out: id (an id); name (text).",
        "Filled 1 gap in 1 row from similar rows.",
        "No label for 1 row with no measurements and the totals in data row 61.",
        "Clusters: 3, with rows 20, 20, 19.",
    ]
    assert read(cli.fitted / "model.npz")[0].n_clusters_ == 3
    page = (cli.fitted / "report.html").read_text(encoding="utf-8")
    assert "Left out: id" in page
    assert "&lt;b&gt;" in page
    assert "<b>oak" not in page


def test_a_field_table_needs_no_options(cli, rng):
    """As in the Palmer penguins: ids that restart, dates, text, gaps and units that differ."""
    values, species = blobs(115, 1.0, [(0, 6, 0, 0), (7, 6, 1, 0), (6, 0, 6, 2)])
    values = values * [2, 0.7, 5, 400] + [39, 15, 190, 3700]
    cells = [["Sample Number", "Species", "Ring", "Date Egg", "Bill", "Depth", "Wing", "Mass (g)"]]
    cells[0] += ["Delta 15 N", "Comments"]
    for row, (bill, depth, wing, mass) in enumerate(values):
        about = [row % 115 + 1, "ACG"[species[row]], f"{row:03}", f"11/{row % 28 + 1}/07"]
        sizes = [f"{bill:.2f}", f"{depth:.1f}", round(wing), round(mass), f"{rng.normal(9):.5f}"]
        sizes[-1] = sizes[-1] if row % 25 else ""
        sizes = [""] * 5 if row in (3, 339) else sizes
        cells.append([*about, *sizes, "Nest lost, no clutch." * (row % 26 == 1)])
    text = delimited(cells, end="\r\n")

    clusters = cli.fit(text, "--json")["cluster"]
    assert json.loads(cli.out)["used"] == cells[0][4:9]
    assert clusters.is_null().arg_true().to_list() == [3, 339]
    assert ari(clusters.drop_nulls(), np.delete(species, [3, 339])) >= 0.9
    written = (cli.fitted / "labels.csv").read_text(encoding="utf-8").splitlines()
    assert [line.rsplit(",", 2)[0] for line in written] == text.splitlines()
    assert ari(cli.fit(text, "--scale", "none")["cluster"].fill_null(-1), species) < 0.5


def test_the_report_counts_the_rows_that_were_labelled_after_the_fit(with_report):
    cells = rows()
    for row in range(0, 60, 6):
        cells[row][2] = ""
    clusters = with_report.fit(delimited([HEADER, *cells]))["cluster"]
    assert "after the fit" in with_report.out
    page = (with_report.fitted / "report.html").read_text(encoding="utf-8")
    cards = re.findall(r"<h3>Cluster (\d+) <small>(\d+) rows(.*?)</section>", page, re.DOTALL)
    assert [int(size) for _, size, _ in cards] == np.bincount(clusters).tolist()
    for cluster, _, card in cards:
        examples = re.findall(r'</th><td class="n">(\d+)</td>.*?<bdi>(\d+)<', card)
        assert {(row == key, clusters[int(row) - 1]) for row, key in examples} == {
            (True, int(cluster))
        }


def test_one_wild_value_does_not_flatten_its_column(cli, rng):
    truth = np.repeat([0, 1, 2], 100)
    values = 20 * np.column_stack((truth, truth == 2)) + rng.normal(size=(300, 2))
    values[0, 0] = 99_999
    clusters = cli.fit(delimited([["x", "y"], *values.tolist()]))["cluster"]
    assert same_partition(clusters[1:], truth[1:])


def test_cells_are_written_back_untouched(cli):
    text = with_column("agent", ["007", "=1+1", " x ", ""] * 15)
    cli.fit(text)
    written = (cli.fitted / "labels.csv").read_text(encoding="utf-8").splitlines()
    assert [line.rsplit(",", 2)[0] for line in written] == text.splitlines()


def test_earlier_results_are_kept_and_not_used(cli):
    first = cli.fit(CLEAN, "-k", "5")
    second = cli.fit(first.write_csv())
    assert second[:, :-2].equals(first)
    assert second.columns[-2:] == ["cluster_new", "confidence_new"]
    assert "cluster, confidence (an earlier result)" in cli.out


def test_parquet_stays_parquet_and_replaces_the_earlier_labels(cli):
    cli.fit(CLEAN)
    frame = FRAME.with_columns(day=pl.date(2024, 1, 2), small=pl.lit(3, pl.Int8))
    table = cli.fit(frame)
    assert sorted(contents(cli.fitted)) == ["labels.parquet", "model.npz", "report.html"]
    assert table[:, :-2].schema == frame.schema
    assert table[:, :-2].equals(frame)
    assert same_partition(table["cluster"], TRUTH)


def test_a_pandas_index_is_no_feature(cli):
    frame = FRAME.with_columns(shop=np.arange(60) * 37 % 61 * 9)
    metadata = {"pandas": json.dumps({"index_columns": ["shop"]})}
    frame.write_parquet(path := cli.folder / "shops.parquet", metadata=metadata)
    assert cli.fit(path)[:, :-2].equals(frame)
    assert "shop (an index)" in cli.out


def test_matrices_are_not_scaled_and_may_have_gaps(cli):
    values = VALUES.copy()
    values[0, 0] = values[1] = np.nan
    table = cli.fit(values)
    assert table.columns == ["cluster", "confidence"]
    assert same_partition(table["cluster"].drop_nulls(), np.delete(TRUTH, 1))
    assert "unscaled" in cli.out
    assert "not rows of numbers" in cli.fit(np.zeros((2, 2, 2)))


def test_columns_are_scaled_unless_told_not_to(cli, rng):
    text = with_column("pay, gross", rng.normal(5e5, 1e5, 60))
    assert same_partition(cli.fit(text)["cluster"], TRUTH)
    for options, is_right in (
        ((), False),
        (("--ignore", "pay, gross"), True),
        (("--columns", "height,score"), True),
    ):
        assert (
            same_partition(cli.fit(text, "--scale", "none", *options)["cluster"], TRUTH) == is_right
        )


def test_a_row_of_zeros_has_no_cosine_label(cli):
    vectors, truth = wide_blobs()
    vectors[4] = 0
    clusters = cli.fit(vectors, "--metric", "cosine", "-a", "kmeans", "-k", "10")["cluster"]
    assert clusters[4] is None
    assert same_partition(clusters.drop_nulls(), np.delete(truth, 4))


def test_truth_is_scored_and_never_a_feature(cli):
    known = [*(TRUTH[:54] * 7), *[0] * 5, ""]
    cli.fit(with_column("kind", known), "--truth", "kind", "--json")
    summary = json.loads(cli.out)
    assert summary["used"] == NAMES
    assert summary["cluster_sizes"] == [20, 20, 20]
    assert len(summary["scores"]) == 9
    assert summary["scores"]["matched_accuracy"] == pytest.approx(54 / 59)
    cli.fit(with_column("kind", [*TRUTH[:30], *TRUTH[30:] * 1.0]), "--truth", "kind")
    assert "Scores: ARI 1.000, NMI 1.000" in cli.out
    for classes in TRUTH, TRUTH[:, None]:
        np.savez(cli.folder / "rows.npz", X=VALUES, y=classes)
        cli.fit(cli.folder / "rows.npz", "--truth", "y")
        assert "Scores: ARI 1.000, NMI 1.000" in cli.out


def test_parameters_reach_the_estimator(cli):
    assert cli.fit(CLEAN, "-k", "5", "-q")["cluster"].n_unique() == 5
    assert cli.out == ""
    assert cli.fit(CLEAN, "--min-cluster-size", "50")["cluster"].n_unique() == 1
    cli.fit(CLEAN, "-a", "affinity", "--n-landmarks", "all", "--damping", "0.8", "--seed", "4")
    given = {"n_landmarks": None, "damping": 0.8, "random_state": 4}
    assert given.items() <= read(cli.fitted / "model.npz")[0].get_params().items()


def test_options_that_do_not_apply_are_refused(cli):
    assert "needs the number of clusters" in cli.fit(CLEAN, "-a", "kmeans")
    assert "-m applies to -a fuzzy" in cli.fit(CLEAN, "-m", "2")
    with pytest.raises(SystemExit, match="2"):
        cli.fit(CLEAN, "-k", "many")
    assert cli.capsys.readouterr().err.count("\n") == 1


def test_affinity_names_its_exemplars_by_their_rows_in_the_file(cli):
    labels = cli.fit(
        delimited([HEADER, *[["0", "fir", "", "", ""]] * 25, *rows()]), "-a", "affinity"
    )
    exemplars = cli.out.split("data rows ")[1].split(".")[0].split(", ")
    assert [labels["cluster"][int(row) - 1] for row in exemplars] == [0, 1, 2]


def test_codes_that_cut_the_clusters_are_named(cli, rng):
    points, truth = blobs(200)
    frame = pl.DataFrame(points, ["x", "y"]).with_columns(region=rng.integers(1, 4, 600))
    cli.fit(frame)
    assert "single value of 'region'" in cli.err
    assert same_partition(cli.fit(frame, "--ignore", "region")["cluster"], truth)
    assert cli.err == ""


def test_warnings_are_one_line_even_when_quiet(cli):
    cli.fit(wide_blobs()[0], "-a", "fuzzy", "-k", "10", "-m", "3", "-q")
    assert cli.err.startswith("gpuclust: warning: With m=3 the 10 centres collapse")
    assert cli.err.count("\n") == 1


@pytest.mark.parametrize("algorithm", ["flinca", "kmeans -k 3", "fuzzy -k 3", "affinity"])
def test_predict_repeats_the_fit(cli, algorithm):
    cells = rows()
    for row in range(0, 60, 7):
        cells[row][2 + row % 3] = ""
    text = delimited([HEADER, *cells])
    fitted = cli.fit(text, "-a", *algorithm.split())
    assert same_partition(fitted["cluster"], TRUTH)
    predicted = cli.predict(text)
    assert predicted["cluster"].equals(fitted["cluster"])
    np.testing.assert_allclose(predicted["confidence"], fitted["confidence"], atol=1e-3)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (delimited([[40, 21, 70], *VALUES.tolist()]), ["--header"]),
        (delimited([[40, 21, 7], *VALUES.tolist()]), ["--header"]),
        (delimited(VALUES.tolist()), ["--columns", "column_3,column_1,column_2"]),
        (
            delimited([["x"], *([f"{x:.3f}".replace(".", ",")] for x in VALUES[:, 0])]),
            ["--decimal", ","],
        ),
        (
            delimited([["x", "n"], *([f"{x + 1:.3f}", int(n)] for x, n, _ in VALUES)], ";"),
            ["--decimal", ","],
        ),
        (with_column("lead", [0.7, "<0.5", 0.7] * 20), ["--skip-unreadable"]),
    ],
    ids=["header", "unclear header", "columns", "decimal commas", "thousands dots", "unreadable"],
)
def test_predict_needs_no_reminder_of_the_fits_options(cli, text, options):
    fitted = cli.fit(text, "-a", "kmeans", "-k", "3", *options)
    assert cli.predict(text).equals(fitted)


def test_loading_says_that_a_model_takes_scaled_rows(cli):
    cli.fit(CLEAN)
    with pytest.warns(UserWarning, match="takes scaled rows"):
        gpuclust.load(cli.fitted / "model.npz")


def test_predict_finds_the_columns_in_other_forms(cli):
    expected = cli.fit(CLEAN)["cluster"]
    shuffled = FRAME.select(
        SCORE="score", extra=pl.col("score") * 9, Weight="weight", height="height"
    )
    for content in (shuffled.write_csv(separator=";").replace(".", ","), delimited(rows()), VALUES):
        assert cli.predict(content)["cluster"].equals(expected)
    # One row's columns are all constant, and one is empty.
    assert cli.predict("score,weight,height\n6,-999,14\n")["cluster"].to_list() == [expected[-1]]
    assert cli.predict("score,weight,height\n,,\n7,,\n")["cluster"].to_list() == [expected[-1]]
    assert cli.predict("name,score,weight,height\nfir,,,\n")["cluster"].to_list() == [None]


def test_predict_refuses_what_does_not_match(cli):
    cli.fit(with_column("load", [f"{row % 7} kg" for row in range(60)]))
    assert "The model needs 'load'" in cli.predict(CLEAN)
    assert "'load' is in lb, but the model was fitted on kg" in cli.predict(
        with_column("load", ["3 lb"] * 60)
    )
    for option in "--ignore", "--truth":
        assert "needs 'load', so" in cli.predict(with_column("load", ["3 kg"] * 60), option, "load")
    assert "takes 4 features, but the file has 3" in cli.predict(VALUES)
    assert "model" in cli.predict(CLEAN, model=save(cli.folder, "text", "model.npz"))
    cli.predicted = cli.fitted
    assert "holds the results of a fit" in cli.predict(CLEAN)


@pytest.mark.parametrize("points", [FRAME, VALUES], ids=["named", "unnamed"])
def test_predict_with_a_model_saved_from_python(cli, points):
    model = gpuclust.FruitFlyKMeans(3, random_state=0).fit(points)
    gpuclust.save(model, path := cli.folder / "own.npz")
    text = FRAME[:, ::-1].write_csv() if points is FRAME else CLEAN
    np.testing.assert_array_equal(cli.predict(text, model=path)["cluster"], model.labels_)
    assert cli.err == ""
    assert "'weight' has a gap in data row 61" in cli.predict(CLEAN + "61,fir,1,,3\n", model=path)


def test_a_model_from_the_first_release_still_predicts(cli):
    text = "score;weight;height\n-6;500;2\n0;1.505;8\n6;;14\n6;2.400;-999\n"
    table = cli.predict(text, model=ROOT / "tests" / "models" / "command-1")
    assert table["cluster"].to_list() == [1, 0, 2, 2]


def test_the_input_is_never_overwritten(cli):
    cli.fitted.mkdir()
    path = save(cli.fitted, CLEAN, "labels.csv")
    (cli.folder / "link.csv").symlink_to(path)
    assert "is the input file" in cli.fit(path)
    assert "is the input file" in cli.fit(cli.folder / "link.csv")


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet", "model.npz", "report.html"])
def test_a_users_own_file_is_never_overwritten(cli, name):
    cli.fit(CLEAN)
    own = save(cli.fitted, "id,cluster,confidence,checked\n1,0,0.5,yes\n", name)
    if name == "labels.parquet":
        assert main(["fit", str(cli.file(CLEAN)), "-qo", str(cli.fitted)]) == 0
        assert own.exists()
    assert f"{name} is not an earlier run's" in cli.fit(FRAME if "parquet" in name else CLEAN)


def test_a_real_report_is_replaced(with_report):
    with_report.fit(CLEAN)
    assert with_report.fit(CLEAN, "-k", "2")["cluster"].n_unique() == 2


def test_predict_replaces_only_its_own_labels(cli):
    cli.fit(VALUES)
    assert [len(cli.predict(part)) for part in (VALUES[:5], CLEAN, VALUES[:9])] == [5, 60, 9]
    save(cli.predicted, CLEAN, "labels.csv")
    assert "labels.csv is not an earlier run's" in cli.predict(VALUES)


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), "interrupted"),
        (lambda: signal.raise_signal(signal.SIGTERM), "interrupted"),
        (lambda: 1 / 0, "Unexpected ZeroDivisionError"),
    ],
)
def test_a_run_that_stops_late_changes_nothing(cli, monkeypatch, mishap, message):
    cli.fit(CLEAN)
    monkeypatch.setattr("gpuclust.cli.fit.write_report", lambda *_: mishap())
    assert message in cli.fit(CLEAN, "-k", "5")
    cli.fitted = cli.folder / "fresh" / "out"
    assert message in cli.fit(CLEAN)
    assert not (cli.folder / "fresh").exists()


def test_a_missing_file_is_named(cli):
    assert "absent.csv: No such file" in cli.fit(cli.folder / "absent.csv")


def test_progress_bars_are_for_terminals(cli, monkeypatch):
    cli.fit(CLEAN)
    assert cli.err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    cli.fit(CLEAN)
    assert "Writing: 100%" in cli.err
    cli.fit(CLEAN, "-q")
    assert cli.err == ""


def test_the_example_files_shapes_are_found(cli):
    table = cli.fit(ROOT / "examples" / "shapes.csv")
    assert same_partition(table["cluster"], table["shape"])


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpuclust", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("usage: gpuclust")
    assert not {"numpy", "polars", "sklearn"} & set(result.stderr.split())
