"""Which columns are features, and how they become points."""

import datetime
import decimal
import json

import numpy as np
import polars as pl
import pytest
from forms import NAMES, VALUES, delimited, features_of, save, with_column
from hypothesis import given
from hypothesis import strategies as st
from samples import ari, blobs

from gpuclust import FLINCA
from gpuclust.cli.inputs import Prepared
from gpuclust.cli.labelling import Labeller
from gpuclust.tables.features import from_matrix
from gpuclust.tables.preparation import Measured, Preparation
from gpuclust.tables.recipe import from_recipe, to_recipe
from gpuclust.tables.table import Matrix, Reading

ROWS = np.arange(60)
SCATTERED = ROWS * 37 % 61 * 13 + 5


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("customer_id", ROWS // 2, "an id"),
        ("customerId", SCATTERED, "an id"),
        ("CUSTOMERID", SCATTERED, "an id"),
        ("custid", ROWS * 7 % 11, "an id"),
        ("EMPNO", SCATTERED, "an id"),
        ("acct_nbr", SCATTERED, "an id"),
        ("Kundennummer", SCATTERED, "an id"),
        ("Respondent", SCATTERED, "an id"),
        ("app_version", SCATTERED / 10, "codes"),
        ("Order No.", SCATTERED, "an id"),
        ("Unnamed: 0", SCATTERED, "an id"),
        ("n", ROWS + 1001, "row numbers"),
        ("n", ROWS % 30 + 1, "row numbers"),
        ("n", ROWS * 37 % 60, "row numbers"),
        ("Zip", SCATTERED + 10_000, "codes"),
        ("area", [f"{value:05}" for value in SCATTERED], "codes"),
        ("contact", SCATTERED * 1013 + 4_155_000_000, "long codes"),
        ("ticket", [f"PC {v}" if v % 4 == 0 else v for v in SCATTERED], "codes such as 'PC 512'"),
        ("seat", [f"{value}{'CF'[value % 2]}" for value in SCATTERED], "text"),
        ("city", ["Oslo", "", "7"] * 19 + ["Rome"] * 3, "text"),
        ("host", [f"192.168.100.{100 + value % 150}" for value in SCATTERED], "text"),
        ("sold", ["01-Feb-24", "13-Feb-24"] * 30, "dates"),
        ("sold", ["01.02.2024", "13.02.2024"] * 30, "dates"),
        ("sold", 20240101 + ROWS % 5 * 100 + ROWS * 5 % 28, "dates"),
        ("created_at", SCATTERED * 1000.5 + 1.7e9, "dates"),
        ("order date", SCATTERED + 45_000, "dates"),
        ("year", ROWS // 20 + 2007, "dates"),
        ("member", ["Yes", "no"] * 30, "yes or no"),
        ("member", [0, 1, 1] * 20, "yes or no"),
        ("sex", [1, 2, 2] * 20, "yes or no"),
        ("side", [-1, "", 1] * 20, "yes or no"),
        ("Cluster", ROWS // 20, "class labels"),
        ("cluster_label", ROWS // 20, "class labels"),
        ("label", ROWS // 20, "class labels"),
        ("cluster", ROWS // 20, "an earlier result"),
        ("same", [4.5] * 60, "constant"),
        ("spare", ["n/a"] * 60, "empty"),
        ("rare", [1.5, 2.5, *[""] * 8] * 6, "80% gaps"),
    ],
)
def test_columns_that_are_left_out(tmp_path, name, cells, reason):
    features = features_of(save(tmp_path, with_column(name, cells)))
    assert features.names == NAMES
    assert features.left_out[name] == reason


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("number of rooms", ROWS * 3 % 7),
        ("children", ROWS * 2 % 3),
        ("paid", ROWS // 7 * 5),
        ("amount_paid", SCATTERED),
        ("squid", ROWS * 7 % 11),
        ("bid", SCATTERED),
        ("conversion", SCATTERED / 1000),
        ("Extraversion", SCATTERED % 5),
        ("NO", SCATTERED % 40),
        ("lines of code", SCATTERED),
        ("phone", SCATTERED),
        ("revenue", SCATTERED * 1013 + 400_000_000),
        ("age", ROWS + 18),
        ("acid", SCATTERED / 7),
        ("price index", SCATTERED),
        ("Mach number", SCATTERED / 7),
        ("lap time", SCATTERED + 45_000),
        ("confidence", SCATTERED / 1000),
        ("offset", SCATTERED / 7 + 1e9),
        ("sorted", np.sort(SCATTERED)),
        ("hour", ROWS % 12),
    ],
)
def test_measurements_that_resemble_them_are_used(tmp_path, name, cells):
    features = features_of(save(tmp_path, with_column(name, cells)))
    np.testing.assert_array_equal(features.values[:, 3], cells)


@pytest.mark.parametrize("names", [["X"], ["...1"], ["", ""]])
def test_an_index_of_filtered_rows_is_left_out(tmp_path, names):
    cells = [
        [key] * len(names) + row
        for key, row in zip(np.sort(SCATTERED), VALUES.tolist(), strict=True)
    ]
    assert features_of(save(tmp_path, delimited([names + NAMES, *cells]))).names == NAMES


def test_a_sorted_coordinate_is_no_index(tmp_path):
    cells = np.column_stack((np.sort(SCATTERED), SCATTERED)).tolist()
    assert features_of(save(tmp_path, delimited([["X", "Y"], *cells]))).names == ["X", "Y"]


def test_the_users_choice_overrides(tmp_path):
    path = save(tmp_path, with_column("member", ["true", "false"] * 30))
    assert features_of(path, ["ID", "member"]).values[:2].tolist() == [[1, 1], [2, 0]]
    assert features_of(path, ignored=["weight"]).names == ["height", "score"]
    with pytest.raises(ValueError, match="'name' holds text such as 'chêne'"):
        features_of(path, ["name"])
    with pytest.raises(ValueError, match=r"no column 'age'.*height, weight"):
        features_of(path, ["age"])


def test_repeated_names_are_told_apart(tmp_path):
    features = features_of(save(tmp_path, with_column("height", SCATTERED)))
    assert features.names == [*NAMES, "height_2"]


def parquet(folder, **columns):
    pl.DataFrame(columns).write_parquet(folder / "table.parquet")
    return folder / "table.parquet"


def test_parquet_types(tmp_path):
    path = parquet(
        tmp_path,
        price=[decimal.Decimal(int(value)) / 4 for value in SCATTERED],
        wait=[datetime.timedelta(seconds=int(value)) for value in SCATTERED],
        place=VALUES[:, :2],
        when=[datetime.datetime(2024, 1, 1)] * 60,
        kind=pl.Series(["a", "b"] * 30, dtype=pl.Categorical),
        flag=[True, False] * 30,
        tags=[[1] * (row % 5) for row in range(60)],
        nothing=[None] * 60,
    )
    features = features_of(path)
    assert features.names == ["price", "wait", "place[0]", "place[1]"]
    assert not features.is_embedding
    expected = np.column_stack((SCATTERED / 4, SCATTERED, VALUES[:, :2]))
    np.testing.assert_array_equal(features.values, expected)


def test_a_gap_code_is_known_in_single_precision(tmp_path):
    path = parquet(tmp_path, rain=np.float32([1.5, -999.9, 2.5]))
    np.testing.assert_array_equal(features_of(path).values[:, 0], [1.5, np.nan, 2.5])


@pytest.mark.parametrize("form", ["lists", "text", "named axes", "many columns"])
def test_embeddings_are_used_alone(tmp_path, rng, form):
    vectors = rng.normal(size=(60, 64 if form == "many columns" else 16))
    columns = {
        "lists": {"vector": vectors.tolist()},
        "text": {"vector": [str(vector) for vector in vectors.tolist()]},
        "named axes": {f"emb_{at}": axis for at, axis in enumerate(vectors.T)},
        "many columns": {f"f{at}": axis for at, axis in enumerate(vectors.T)},
    }[form]
    features = features_of(parquet(tmp_path, likes=SCATTERED, **columns))
    assert features.is_embedding
    assert features.left_out == {"likes": "beside an embedding"}
    np.testing.assert_array_equal(features.values, vectors)


def test_many_columns_in_different_units_are_no_embedding(tmp_path, rng):
    columns = {f"f{at}": rng.normal(0, 1000 if at < 5 else 1, 60) for at in range(70)}
    assert not features_of(parquet(tmp_path, **columns)).is_embedding


def test_a_vector_of_another_length_is_named(tmp_path, rng):
    vectors = [*rng.normal(size=(30, 16)).tolist(), None]
    assert np.isnan(features_of(parquet(tmp_path, vector=vectors)).values[-1]).all()
    with pytest.raises(ValueError, match="has 2 numbers in data row 32, and 16"):
        features_of(parquet(tmp_path, vector=[*vectors, [1.0, 2.0]]))


def prepare(values):
    source = Matrix(values, {}, [])
    features = from_matrix(source, list(range(values.shape[1])), ())
    measured = Measured.of(features, "euclidean")
    preparation = Preparation.learn(source, Reading(), features, measured, True)
    return Prepared.of(source, features, measured, preparation)


@pytest.mark.parametrize(
    ("size", "width", "share", "pattern"),
    [
        (50, 2, 0.02, "anywhere"),
        (200, 2, 0.3, "anywhere"),
        (3000, 2, 0.3, "anywhere"),
        (1500, 30, 0.3, "anywhere"),
        (200, 3, 1.0, "one cluster"),
    ],
)
def test_gaps_neither_invent_nor_hide_clusters(rng, size, width, share, pattern):
    # The means lie between the clusters, where filled rows would form clusters of their own.
    values, truth = blobs(size, 1.0, np.outer([0, 10, 40], np.ones(width)))
    is_gap = rng.random(values.shape) < share
    if pattern == "one cluster":
        is_gap &= (truth == 2)[:, None] & (np.arange(width) == 0)
    data = prepare(np.where(is_gap, np.nan, values))
    model = FLINCA(random_state=0).fit(data.points[data.is_for_fit])
    clusters = Labeller(model).label(data, was_fitted=True).clusters
    assert model.n_clusters_ == 3
    np.testing.assert_array_equal(clusters < 0, is_gap.all(axis=1))
    assert ari(clusters[data.measured.rows], truth[data.measured.rows]) > 0.99


@given(
    seed=st.integers(0, 1000),
    share=st.sampled_from([0, 0.01, 0.2, 0.5]),
    unit=st.sampled_from([1e-30, 1, 1e30]),
)
def test_a_stored_preparation_treats_each_row_as_the_fit_did(seed, share, unit):
    rng = np.random.default_rng(seed)
    values = rng.normal(5, 2, (80, 4)) * unit
    values[rng.random(values.shape) < share] = np.nan
    _, _, measured, preparation, points, _ = prepare(values)
    known = np.where(np.isnan(measured.values), np.nan, points)
    np.testing.assert_allclose(np.nanmean(known, axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(np.nanstd(known, axis=0), 1)

    stored = from_recipe(json.loads(json.dumps(to_recipe(preparation), allow_nan=False)), 4)
    some = rng.permutation(len(points))[:7]
    np.testing.assert_allclose(
        stored.apply(Measured(*(part[some] for part in measured))).values, points[some]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade gpuclust"),
        ({"scale": [1, 0, 1]}, "damaged: a scale is not positive"),
        ({"centre": [1, 2]}, "damaged: finite numbers"),
        ({"columns": []}, "damaged: its columns"),
        ({"columns": [{"name": "a"}]}, "damaged: it lacks"),
        ({"donors": "none"}, "damaged"),
        ({"n_blended": 0}, "damaged"),
    ],
)
def test_a_damaged_or_newer_preparation_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        from_recipe(to_recipe(prepare(VALUES).preparation) | change, 3)
