"""The Dask estimators and the command, on a cluster of real processes."""

import json
import os
import signal

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client
from samples import ari, blobs

import gpuclust.dask
from gpuclust.cli import fit_folder, main
from gpuclust.dask import passes
from gpuclust.dask.clusters import local_cluster
from gpuclust.tables import folder as folders


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, threads_per_worker=1) as cluster:
        yield cluster


@pytest.fixture
def data(tmp_path):
    """Three files, one to a cluster, with an id, a text, a class, gaps and unequal scales."""
    rows, truth = blobs(7000, 1.0, [(0, 0, 0), (10, 0, 10), (0, 10, 20)])
    rows[5::1000, 1], rows[77] = np.nan, np.nan
    frame = pl.DataFrame(rows * [1000, 1, 1], schema=list("abc"), nan_to_null=True).with_columns(
        n=np.arange(len(rows)), note=pl.lit("text"), kind=truth
    )
    for number, part in enumerate(frame.iter_slices(7000)):
        (tmp_path / f"data/day={number}").mkdir(parents=True)
        part.write_parquet(tmp_path / f"data/day={number}/0.parquet")
    (tmp_path / "data/_SUCCESS").touch()
    return tmp_path / "data", frame


def fit(source, output, *options):
    return main(["fit", str(source), "-o", str(output), *map(str, options)])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_folder_is_labelled_as_predict_would(cluster, data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(folders, "_PIECE_ROWS", 4000)
    monkeypatch.setattr(fit_folder, "_SAMPLE_ROWS", 3000)
    (source, frame), out = data, tmp_path / "out"
    address = cluster.scheduler_address
    options = "-a", "affinity", "--n-landmarks", 100, "--truth", "kind", "--json"
    assert fit(source, out, "--scheduler", address, *options) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["used"] == ["a", "b", "c"]
    assert (summary["n_rows"], summary["n_gaps"], summary["n_unlabelled"]) == (21_000, 21, 1)
    assert summary["scores"]["ari"] > 0.99
    assert sorted(path.name for path in out.iterdir()) == ["labels", "model.npz", "report.html"]

    assert len(list(out.glob("labels/day=*/part-*.parquet"))) == 6
    labelled = pl.read_parquet(out / "labels", hive_partitioning=False)
    assert labelled.drop("cluster", "confidence").equals(frame)
    clusters = labelled["cluster"]
    assert clusters.is_null().arg_true().to_list() == [77]
    assert ari(clusters.fill_null(-1), frame["kind"]) > 0.999
    assert np.bincount(clusters.drop_nulls()).tolist() == summary["cluster_sizes"]
    assert [clusters[row - 1] for row in summary["exemplar_rows"]] == [0, 1, 2]

    frame.write_parquet(tmp_path / "all.parquet")
    assert main(["predict", str(out), str(tmp_path / "all.parquet"), "-o", str(tmp_path)]) == 0
    assert pl.read_parquet(tmp_path / "labels.parquet").equals(labelled)


def test_a_failed_run_keeps_earlier_results_and_a_good_one_replaces_them(data, tmp_path, capsys):
    (source, _), out = data, tmp_path / "out"
    assert fit(source, out) == 0
    assert "Clusters: 3" in capsys.readouterr().out
    before = contents(out)
    assert fit(source, out, "-a", "kmeans", "-k", 30_000) == 1
    assert "distinct rows" in capsys.readouterr().err
    assert contents(out) == before

    assert fit(source / "day=0", out, "--workers", 1, "-a", "kmeans", "-k", 2) == 0
    assert [path.name for path in (out / "labels").iterdir()] == ["part-00000.parquet"]
    assert pl.read_parquet(out / "labels")["cluster"].max() == 1


def test_odd_folders_are_read_whole_and_in_order(tmp_path, capsys):
    frame = pd.DataFrame(blobs(60)[0], columns=["a", "b"]).assign(n=np.arange(180))
    frame.index = pd.Index(np.random.default_rng(0).normal(size=180), name="when")
    source, out = tmp_path / "data", tmp_path / "out"
    for folder in source / "_day=1", tmp_path / "elsewhere":
        folder.mkdir(parents=True)
    (source / "z").symlink_to(tmp_path / "elsewhere")
    (source / "loop").symlink_to(source)
    (source / "README").write_text("Not data.")
    frame[:30].to_parquet(source / "_day=1/000000_0")
    frame[30:60].to_parquet(source / "part.9.parquet")
    frame[60:90][["n", "b", "a"]].to_parquet(source / "part.10.parquet")
    frame[90:120].to_parquet(source / "part.11.parquet.gzip")
    frame[120:].set_index(np.arange(60) ** 2, append=True).to_parquet(source / "z/0.parquet")
    assert fit(source, out, "--ignore", "n", "--json") == 0
    assert json.loads(capsys.readouterr().out)["used"] == ["a", "b"]
    parts = sorted(out.glob("labels/**/*.parquet"), key=lambda path: path.name)
    labelled = pl.concat(map(pl.read_parquet, parts), how="diagonal")
    assert labelled["n"].to_list() == list(range(180))
    assert ari(labelled["cluster"], blobs(60)[1]) == 1

    frame.to_parquet(tmp_path / "all.parquet")
    assert main(["predict", str(out), str(tmp_path / "all.parquet"), "-o", str(tmp_path)]) == 0
    results = ["cluster", "confidence"]
    assert pl.read_parquet(tmp_path / "labels.parquet")[results].equals(labelled[results])


def test_columns_whose_names_differ_only_in_spacing_are_told_apart(tmp_path):
    rows, truth = blobs()
    (source := tmp_path / "data").mkdir()
    pl.DataFrame({"a": rows[:, 1] % 1, "a ": rows[:, 0]}).write_parquet(source / "0.parquet")
    assert fit(source, tmp_path / "out", "--columns", "a_2", "-a", "kmeans", "-k", 3) == 0
    assert ari(pl.read_parquet(tmp_path / "out/labels")["cluster"], truth) == 1


def test_a_fit_removes_earlier_labels_of_either_form_and_nothing_else(tmp_path):
    file, out = tmp_path / "data/0.parquet", tmp_path / "out"
    file.parent.mkdir()
    pl.DataFrame(blobs()[0]).write_parquet(file)
    part = out / "labels/part-00000.parquet"

    def labels_after(source):
        assert fit(source, out, "-a", "kmeans", "-k", 3) == 0
        return sorted(path.name for path in out.glob("labels*"))

    assert labels_after(file.parent) == ["labels"]
    assert labels_after(file) == ["labels.parquet"]
    assert labels_after(file.parent) == ["labels"]
    assert labels_after(part) == ["labels", "labels.parquet"]
    part.write_bytes(file.read_bytes())
    assert labels_after(file) == ["labels", "labels.parquet"]
    assert fit(file.parent, out) == 1
    assert part.read_bytes() == file.read_bytes()


def test_input_and_other_files_are_never_overwritten(data, tmp_path, capsys):
    source, frame = data
    (tmp_path / "empty").mkdir()
    (tmp_path / "mine/labels").mkdir(parents=True)
    frame.write_parquet(tmp_path / "mine/labels/part-1.parquet")
    frame.drop("b").write_parquet(tmp_path / "mine/other.parquet")
    before = contents(tmp_path)
    for given, output, message in [
        (source, source, "overlaps the input"),
        (tmp_path / "mine/labels", tmp_path / "mine", "overlaps the input"),
        (source, tmp_path / "mine", "is in the way"),
        (tmp_path / "empty", tmp_path / "out", "no Parquet files"),
        (tmp_path / "mine", tmp_path / "out", "has the column 'b'"),
    ]:
        assert fit(given, output) == 1
        assert message in capsys.readouterr().err
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["FireflyFuzzyCMeans", "FLINCA"])
def test_a_killed_worker_changes_nothing(cluster, name, tmp_path, monkeypatch):
    rows = blobs(10_000, 3.0)[0]
    X, model = da.from_array(rows, (4000, 2)), getattr(gpuclust.dask, name)(3, random_state=0)
    reduce, calls, marker = passes.Data.reduce, [], tmp_path / "killed"

    def deadly_in_the_third_pass(data, work, merge):
        def deadly(part):
            if part.chunk == 5 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return work(part)

        calls.append(work)
        return reduce(data, deadly if len(calls) == 3 else work, merge)

    with dask.config.set({"gpuclust.sample-rows": 4000}):
        calm = model.fit(X).to_local(), model.labels_.compute()
        with Client(cluster):
            monkeypatch.setattr(passes.Data, "reduce", deadly_in_the_third_pass)
            labels = model.fit_predict(X).compute()
    assert marker.exists()
    assert np.array_equal(labels, calm[1])
    assert np.array_equal(model.predict_proba(rows[::50]), calm[0].predict_proba(rows[::50]))
