"""The Dask estimators, under the local scheduler."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
from samples import ari, blobs, same_partition
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError
from standin.arrays import LEDGER, DeviceArray

import gpuclust
import gpuclust.dask
from gpuclust.confidence import confidence
from gpuclust.dask import passes
from gpuclust.flinca.confidence import Densities

NAMES = ("FruitFlyKMeans", "FireflyFuzzyCMeans", "TLBOAffinityPropagation", "FLINCA")
SIZES = (12_000, 10_000, 8_000)
TRUTH = np.repeat(np.arange(3), SIZES)[::-1]
CENTRES = np.array([[0, 0, 9], [10, 10, 0], [20, -5, 3]])
X = (CENTRES[TRUTH] + np.random.default_rng(0).normal(size=(len(TRUTH), 3))).astype(np.float32)
CHUNKS = (0, 1, 7_999, 0, 13_000, 9_000)


@pytest.fixture(autouse=True)
def _summaries_of_small_data(monkeypatch):
    """Make these few rows take the paths of many: a sample, parts, and a tree of merges."""
    monkeypatch.setattr(passes, "_PART_ROWS", 10_000)
    monkeypatch.setattr(passes, "_FAN_IN", 4)
    with dask.config.set({"gpuclust.sample-rows": 4000}):
        yield


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def make(name, k=3, module=gpuclust.dask, **options):
    if name == NAMES[2]:
        options.setdefault("n_landmarks", 100)
    return getattr(module, name)(k if name in NAMES[:2] else None, random_state=0, **options)


def chunked(rows=X):
    return da.from_array(rows, (CHUNKS, *rows.shape[1:]))


def unsized(array):
    return array[array[:, 0] != 1e9]


def test_sorted_uneven_empty_and_unsized_chunks_agree_with_one_machine(name, tmp_path):
    model, one = make(name).fit(unsized(chunked())), make(name, module=gpuclust).fit(X)
    assert isinstance(model.labels_, da.Array)
    assert model.labels_.chunks == (CHUNKS,)
    assert len(model.sample_indices_) < 0.6 * len(X)
    labels = model.labels_.compute()
    assert np.array_equal(labels, one.labels_)
    assert np.array_equal(labels, TRUTH)
    assert np.array_equal(model.predict(unsized(chunked())).compute(), labels)
    assert np.array_equal(model.predict(X), labels)
    if name != "FLINCA":
        np.testing.assert_allclose(model.cluster_centers_, one.cluster_centers_, atol=1e-3)
    for attribute in {"inertia_", "objective_", "cluster_centers_indices_"} & set(vars(one)):
        np.testing.assert_allclose(getattr(model, attribute), getattr(one, attribute), rtol=1e-6)

    gpuclust.save(model, tmp_path / "model.npz")
    probes = np.random.default_rng(1).uniform(-5, 20, (500, 3))
    for copy in gpuclust.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict(probes), model.predict(da.from_array(probes)).compute())


def test_lazy_results_outlive_a_refit(name):
    model = make(name).fit(chunked())
    labels, predicted = model.labels_, model.predict(chunked())
    model.set_params(n_clusters=2).fit(chunked(-X))
    assert model.n_clusters_ == 2
    assert np.array_equal(labels.compute(), TRUTH)
    assert np.array_equal(predicted.compute(), TRUTH)
    assert clone(model).get_params() == model.get_params()


def test_weights_rank_the_clusters_and_rows_of_no_weight_have_no_say(name):
    rows, weights = X.copy(), np.array([1.0, 2, 4])[TRUTH]
    rows[:500], weights[:500] = 1000 + X[:500], 0
    model = make(name).fit(unsized(chunked(rows)), sample_weight=weights)
    assert model.n_clusters_ == 3
    assert np.array_equal(model.labels_.compute()[500:], 2 - TRUTH[500:])


def test_cosine_ignores_lengths(name):
    lengths = np.random.default_rng(0).lognormal(0, 2, (len(X), 1))
    rows = lengths * (X + 20 * np.eye(3)[TRUTH] - CENTRES[TRUTH])
    assert np.array_equal(make(name, metric="cosine").fit_predict(chunked(rows)).compute(), TRUTH)


def test_frames_keep_their_column_names(name):
    frame = pd.DataFrame({"a": X[:, 0], "b": pd.array(X[:, 1] // 0.01, "Int64") / 100, "w": 2})
    frame = dd.from_pandas(frame, npartitions=5)
    model = make(name).fit(frame[["a", "b"]], sample_weight=frame["w"])
    assert list(model.feature_names_in_) == ["a", "b"]
    assert np.array_equal(model.predict(frame[["a", "b"]]).compute(), TRUTH)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[["b", "a"]])


@pytest.fixture
def stored(tmp_path):
    """A frame from Parquet, with enough other columns for Dask to merge partitions of a few."""
    others = np.random.default_rng(0).random((len(X), 6))
    frame = pd.DataFrame(np.c_[X, others], columns=list("abcdefghi")).assign(kind=TRUTH)
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


def test_labels_have_the_partitions_of_their_frame(stored):
    frame = stored[stored.d > 0.3]
    model = make(NAMES[0]).fit(frame[["a", "b"]])
    frame = frame.assign(fitted=model.labels_, new=model.predict(frame[["a", "b"]])).compute()
    assert (frame.fitted == frame.kind).all()
    assert (frame.new == frame.kind).all()


def test_weights_stay_with_their_rows_through_a_shuffle(stored):
    frame, columns = stored.shuffle("d"), ["a", "b", "c"]
    model = make(NAMES[0], 1).fit(frame[columns], sample_weight=frame.kind == 2)
    np.testing.assert_allclose(model.cluster_centers_[0], X[TRUTH == 2].mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_remembered_reaches_give_the_usual_labels_and_confidence(metric):
    model = gpuclust.FLINCA(metric=metric).fit(X[::20])
    densities = Densities(model)
    for rows in X[::20], X[::7], X[::11], 2 * X[::13]:
        labels, values = densities.label(rows)
        assert np.array_equal(labels, model.predict(rows))
        assert np.array_equal(values, confidence(model, rows))


@pytest.mark.parametrize("repeats", [1, 200])
def test_few_distinct_rows_are_fitted_exactly(name, repeats):
    rows, truth = blobs()
    rows, truth = np.repeat(rows, repeats, axis=0), np.repeat(truth, repeats)
    model = make(name).fit(da.from_array(rows, (len(rows) // 7, 1)))
    assert len(model.sample_indices_) == 150
    assert same_partition(model.labels_.compute(), truth)


@pytest.mark.parametrize("name", NAMES[:2])
def test_tables_and_scores_match_the_local_model(name):
    model = make(name).fit(chunked(X.astype(float) + 1e9))
    rows, local = X.astype(float) + 1e9, model.to_local()
    assert type(local) is getattr(gpuclust, name)
    assert np.array_equal(model.labels_.compute(), TRUTH)
    for method in {"transform", "predict_proba"} & set(dir(model)):
        table = getattr(model, method)(chunked(rows))
        assert table.shape == (len(X), 3)
        np.testing.assert_allclose(table.compute(), getattr(local, method)(rows))
    assert model.score(chunked(rows), sample_weight=2) == pytest.approx(2 * local.score(rows))
    assert model.history_[-1] == pytest.approx(-local.score(rows))


def test_overlapping_fuzzy_clusters_converge_in_few_passes(monkeypatch):
    rows, calls, reduce = (
        blobs(6000, 1.0, [(0, 0), (2, 0), (4, 1), (9, 9)])[0],
        [],
        passes.Data.reduce,
    )
    monkeypatch.setattr(passes.Data, "reduce", lambda *given: calls.append(1) or reduce(*given))
    model = make(NAMES[1], 4).fit(da.from_array(rows, (5000, 2)))
    one = make(NAMES[1], 4, gpuclust).fit(rows)
    assert model.objective_ == pytest.approx(one.objective_, rel=1e-7)
    assert len(calls) <= 12


def test_published_variant_runs_on_the_chunks():
    models = [make(NAMES[0], 3, m, variant="paper", max_iter=3) for m in (gpuclust, gpuclust.dask)]
    assert models[1].fit(chunked()).inertia_ == pytest.approx(models[0].fit(X).inertia_, rel=1e-5)


def test_flinca_finds_shapes_and_a_far_cluster_too_small_for_a_uniform_sample():
    rows, truth = make_moons(100_000, shuffle=False, noise=0.06, random_state=0)
    rows[::8000], truth[::8000] = 9 + np.random.default_rng(0).normal(0, 0.05, (13, 2)), 2
    model = make("FLINCA").fit(da.from_array(rows, (30_000, 2)))
    labels = model.labels_.compute()
    assert ari(labels, truth) > 0.999
    assert np.array_equal(labels == 2, truth == 2)
    assert np.array_equal(labels, model.to_local().predict(rows))

    assert np.array_equal(labels[model.leaders_], np.arange(3))
    scores, guides, two, three = dask.compute(
        model.outlier_scores_, model.guides_, model.cut(2), model.cut(3)
    )
    assert not scores[model.leaders_].any()
    assert np.mean(labels[guides] == labels) > 0.999
    assert np.array_equal(three, labels)
    assert len(np.unique(3 * two + labels)) == 3
    shares = model.predict_proba(da.from_array(rows[::100])).compute()
    assert np.array_equal(shares.argmax(axis=1), labels[::100])


@pytest.mark.parametrize(("least", "count"), [(7000, 3), (9000, 2)])
def test_min_cluster_size_counts_rows_of_the_data(least, count):
    assert make("FLINCA", min_cluster_size=least).fit(chunked()).n_clusters_ == count


def test_a_fixed_preference_is_in_the_units_of_the_data():
    for preference, count in (-1e5, 3), (-1e8, 1):
        assert make(NAMES[2], preference=preference).fit(chunked()).n_clusters_ == count


def test_chunks_on_the_standin_stay_there(name, standin):
    meta = standin.to_device(np.empty((0, 3), np.float32))
    rows = chunked().map_blocks(standin.to_device, meta=meta)
    with dask.config.set(scheduler="synchronous"):
        model = make(name).fit(rows)
        chunks = dask.compute(*model.labels_.to_delayed())
    assert model.backend_ == "cupy"
    assert all(isinstance(chunk, DeviceArray) for chunk in chunks)
    assert LEDGER.largest_download <= X[:13_000].nbytes
    assert np.array_equal(np.concatenate([standin.to_host(chunk) for chunk in chunks]), TRUTH)


def changed(array, place, value):
    array = array.astype(float)
    array[place] = value
    return chunked(array)


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (changed(X, ([20_500, 29_000], 2), np.nan), None, "NaN in row 20500, column 2"),
        (dd.from_pandas(pd.DataFrame({"a": [1, 2, np.inf]}), 2), None, "row 2, column 'a'"),
        (dd.from_pandas(pd.DataFrame({"a": [1], "b": ["x"]}), 1), None, "Column 'b' holds"),
        (unsized(da.full((9, 2), 1e9, chunks=3)), None, "no rows"),
        (da.ones(9), None, "2 dimensions"),
        (da.ones((9, 2), dtype=complex), None, "real numbers"),
        (chunked(np.sign(X[:, :1] + 50)), None, r"the 1 distinct rows \(n_samples=30000\)"),
        (chunked(), changed(np.ones(len(X)), 25_000, -1), "-1.0 in row 25000"),
        (chunked(), np.zeros(len(X)), "zero in every row"),
        (unsized(chunked()), np.ones(5), "X has 30000 rows"),
    ],
)
def test_bad_input_is_named(name, rows, weights, message):
    model = make(name).set_params(n_clusters=3)
    with pytest.raises(ValueError, match=message):
        model.fit(rows, sample_weight=weights)
    with pytest.raises(NotFittedError):
        model.predict(chunked())


@pytest.mark.parametrize(
    ("name", "options", "rows", "message"),
    [
        (NAMES[0], {"metric": "cosine"}, changed(X, 22_000, 0), "Row 22000 is all zeros"),
        (NAMES[0], {}, changed(X, (22_000, 1), -1e200), "row 22000, column 1, too far"),
        (NAMES[1], {"m": 1}, chunked(), "m must be"),
        (NAMES[2], {"metric": "precomputed"}, chunked(), "on one machine"),
        (NAMES[2], {"preference": np.zeros(len(X))}, chunked(), "on one machine"),
        (NAMES[2], {"n_landmarks": None}, chunked(), "on one machine"),
    ],
)
def test_what_cannot_be_done_is_refused(name, options, rows, message):
    with pytest.raises(ValueError, match=message):
        make(name, **options).fit(rows)


def test_a_gap_in_new_rows_is_named_and_the_thread_count_is_restored():
    threads = numba.config.NUMBA_NUM_THREADS
    lazy = make(NAMES[0]).fit(chunked()).predict(changed(X, (20_500, 1), np.nan))
    with pytest.raises(ValueError, match="chunk 4: X contains NaN in row 12500, column 1"):
        lazy.compute(scheduler="synchronous")
    assert threads == numba.config.NUMBA_NUM_THREADS
