"""A saved model opens whole, and a bad file is refused with the reason."""

import dataclasses
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs, wide_blobs
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError

import gpuclust
from gpuclust import FLINCA, FireflyFuzzyCMeans, FruitFlyKMeans, TLBOAffinityPropagation
from gpuclust.model_file import FORMAT_VERSION, read
from gpuclust.model_file.layouts import LAYOUTS

KEPT = Path(__file__).parent / "models"
X = blobs(20, centres=((1, 9), (10, 10), (20, 2)))[0]
MODELS = {
    "flinca": FLINCA(random_state=0),
    "kmeans": FruitFlyKMeans(3, random_state=0),
    "fuzzy": FireflyFuzzyCMeans(3, random_state=0),
    "affinity": TLBOAffinityPropagation(random_state=0),
}
each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.npz"


def reopened(model, path):
    gpuclust.save(model, path)
    return gpuclust.load(path)


def assert_same(found, expected, where):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected.keys() - {"indexes"}:
            assert_same(found[key], expected[key], f"{where}.{key}")
    elif hasattr(expected, "_asdict"):
        assert_same(found._asdict(), expected._asdict(), where)
    elif dataclasses.is_dataclass(expected):
        assert_same(vars(found), vars(expected), where)
    elif isinstance(expected, np.ndarray) and expected.dtype.names:
        assert found.dtype == expected.dtype, where
        for column in expected.dtype.names:
            assert_same(found[column], expected[column], f"{where}.{column}")
    else:
        assert isinstance(found, np.ndarray) == isinstance(expected, np.ndarray), where
        # Search indexes differ in the width of their row numbers.
        is_strict = not where.endswith("_lookup.order")
        np.testing.assert_array_equal(found, expected, where, strict=is_strict)


def results(model, rows):
    methods = ("predict", "predict_proba", "transform", "score")
    found = {name: getattr(model, name)(rows) for name in methods if hasattr(model, name)}
    if hasattr(model, "cut"):
        counts = {min(count, len(set(model.guides_))) for count in (1, 2, 7)}
        found["cut"] = np.array([model.cut(count) for count in sorted(counts)])
    return found


def assert_whole(model, rows, path):
    """Fails for any attribute, private ones included, that the file does not carry."""
    loaded = reopened(model, path)
    assert type(loaded) is type(model)
    assert_same(vars(loaded), vars(model), "model")
    assert_same(results(loaded, rows), results(model, rows), "results")


def rewritten(name, path, change):
    """A kept file, after `change(header, arrays)`."""
    with np.load(KEPT / f"{name}-1.npz") as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("header").tobytes())
    change(header, arrays)
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return path


@each_model
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"variant": "paper"}])
def test_every_attribute_and_method_survives(name, options, path):
    frame = pd.DataFrame(X.astype(np.float32), columns=["größe $", "年齢\0"])
    assert_whole(clone(MODELS[name]).set_params(**options).fit(frame), frame + 0.3, path)


@each_model
@settings(max_examples=8)
@given(n=st.integers(1, 40), d=st.integers(1, 4), power=st.integers(-200, 200), seed=st.integers(0))
def test_any_small_fit_survives(name, path, n, d, power, seed):
    rng = np.random.default_rng(seed)
    rows = (rng.normal(size=(n, d)).round(1) + 100) * 10.0**power
    weights = np.append(1, rng.integers(0, 3, n - 1))
    count = min(2, len(np.unique(rows[weights > 0], axis=0)))
    model = clone(MODELS[name]).set_params(n_clusters=count).fit(rows, sample_weight=weights)
    assert_whole(model, rows, path)


def test_approximate_search_is_rebuilt_alike(path, rng):
    rows = wide_blobs()[0]
    assert_whole(FLINCA(neighbors="approximate").fit(rows), rng.normal(size=(50, 100)), path)


def test_given_similarities_and_preferences_survive(path):
    similarities = -np.square(X[:, None] - X).sum(axis=2)
    model = TLBOAffinityPropagation(metric="precomputed", preference=np.linspace(-60, -50, len(X)))
    assert_whole(model.fit(similarities), similarities[:9], path)


@each_model
def test_parameters_set_after_the_fit_stay_apart_from_it(name, path):
    model = clone(MODELS[name]).fit(X).set_params(metric="cosine", n_clusters=9)
    assert_whole(model, X, path)


def test_output_container_survives(path):
    loaded = reopened(FruitFlyKMeans(3).set_output(transform="pandas").fit(X), path)
    assert list(loaded.transform(X).columns) == list(loaded.get_feature_names_out())


@pytest.mark.parametrize(
    ("seed", "kept"),
    [(np.int64(7), 7), (np.random.default_rng(0), None), (np.random.RandomState(0), None)],
)
def test_only_a_numeric_seed_is_kept(path, seed, kept):
    assert reopened(FruitFlyKMeans(3, random_state=seed).fit(X), path).random_state == kept


def test_code_is_left_out_with_a_warning(path):
    model = TLBOAffinityPropagation(criterion=lambda _, labels: -abs(labels.max() - 2)).fit(X)
    with pytest.warns(UserWarning, match="criterion is saved as 'auto'"):
        loaded = reopened(model, path)
    assert loaded.criterion == "auto"
    assert (loaded.predict(X) == model.labels_).all()


def test_preparation_is_stored_whole_under_any_file_name(tmp_path):
    preparation = {"columns": [{"name": "é\ud800", "fill": float("inf")}], "scale": 0.1 + 0.2}
    model = FLINCA().fit(X)
    gpuclust.save(model, tmp_path / "model", preparation)
    assert read(tmp_path / "model")[1] == preparation
    gpuclust.save(model, tmp_path / "model")
    assert read(tmp_path / "model")[1] is None


def test_a_refused_save_leaves_nothing(tmp_path):
    target = tmp_path / "model.npz"
    with pytest.raises(NotFittedError):
        gpuclust.save(FLINCA(), target)
    with pytest.raises(TypeError, match="not KMeans"):
        gpuclust.save(KMeans(), target)
    with pytest.raises(TypeError, match="JSON"):
        gpuclust.save(FLINCA().fit(X), target, {"rows": {1}})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", sorted(KEPT.glob("*.npz")), ids=lambda file: file.stem)
def test_released_files_give_their_recorded_results(file):
    """These files and their results are never rewritten: a new format version adds its own."""
    expected = json.loads(file.with_suffix(".json").read_text())
    model, preparation = read(file)
    assert preparation == {"note": "kept"}
    rows = pd.DataFrame(expected.pop("rows"), columns=model.feature_names_in_)
    for name, values in expected.pop("attributes").items():
        found = getattr(model, name)
        np.testing.assert_equal(found.tolist() if name == "search_" else found, values, name)
    for count, labels in expected.pop("cuts", {}).items():
        assert model.cut(int(count)).tolist() == labels
    for method, values in expected.items():
        np.testing.assert_allclose(getattr(model, method)(rows), values, rtol=1e-6, atol=1e-12)


def test_each_estimator_has_a_kept_file_in_each_format():
    names = {f"{name}-{version + 1}" for name in LAYOUTS for version in range(FORMAT_VERSION)}
    assert names == {file.stem for file in KEPT.glob("*.npz")}


def test_every_name_in_a_file_is_documented(path):
    page = (Path(__file__).parents[1] / "docs/models.md").read_text(encoding="utf-8")
    names = {field.name for layout in LAYOUTS.values() for field in layout.all_fields}
    gpuclust.save(FLINCA().fit(X), path)
    with np.load(path) as file:
        names.update(json.loads(file["header"].tobytes()))
    assert not {name for name in names if f"`{name}`" not in page}


def test_a_missing_parameter_takes_its_default(path):
    model = gpuclust.load(rewritten("affinity", path, lambda h, _: h["parameters"].clear()))
    assert model.get_params() == TLBOAffinityPropagation().get_params()


@each_model
def test_a_model_from_a_gpu_predicts_anywhere(name, path):
    def from_gpu(header, _):
        header["backend"] = header["parameters"]["backend"] = "cupy"

    rows = pd.DataFrame(X, columns=["width", "höhe"])
    expected = gpuclust.load(KEPT / f"{name}-1.npz").predict(rows)
    assert (gpuclust.load(rewritten(name, path, from_gpu)).predict(rows) == expected).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda header, _: header.update(format_version=FORMAT_VERSION + 1),
        lambda header, _: header.update(estimator="spectral"),
        lambda header, _: header["parameters"].update(novel=1),
    ],
)
def test_a_newer_file_says_to_upgrade(path, change):
    with pytest.raises(ValueError, match="needs a newer gpuclust"):
        gpuclust.load(rewritten("flinca", path, change))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(pickle.dumps(FLINCA())),
        lambda path: np.savez(path, X=X),
        lambda path: np.savez(path, header=["a", "b"]),
    ],
)
def test_another_kind_of_file_is_named_as_such(path, write):
    write(path)
    with pytest.raises(ValueError, match="not a gpuclust model file"):
        gpuclust.load(path)


@each_model
def test_a_missing_misshapen_or_out_of_range_array_is_refused(name, path):
    for field in LAYOUTS[name].all_fields:
        changes = [lambda array: np.stack([array, array]), lambda array: array.astype(object)]
        if field.below or field.within or field.name == "joins":
            changes.append(lambda array: array * (np.nan if array.dtype.kind == "f" else 0.0))
        if field.below or field.name == "joins":
            changes += [lambda array: array + np.int64(10**6), lambda array: array - np.int64(99)]
        if field.is_permutation or field.name in ("joins", "point_groves"):
            changes.append(np.zeros_like)
        edits = [lambda _, arrays, key=field.name: arrays.pop(key)] + [
            lambda _, arrays, key=field.name, change=change: arrays.update(
                {key: change(arrays[key])}
            )
            for change in changes
        ]
        for edit in edits:
            with pytest.raises(ValueError, match=f"damaged model file.*{field.name}"):
                gpuclust.load(rewritten(name, path, edit))


@pytest.mark.parametrize("key", ["n_features", "n_clusters", "metric", "feature_names", "backend"])
@pytest.mark.parametrize("value", [1, "x", [1]])
def test_a_wrong_header_is_refused(path, key, value):
    with pytest.raises(ValueError, match="damaged model file"):
        gpuclust.load(rewritten("kmeans", path, lambda header, _: header.update({key: value})))


@settings(max_examples=150)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_cut_or_flipped_file_is_refused_unless_no_data_changed(path, place, flip):
    original = KEPT / "flinca-1.npz"
    data = bytearray(original.read_bytes())
    at = int(place * len(data))
    data[at] ^= flip
    path.write_bytes(data if flip else data[:at])
    try:
        outcome = gpuclust.load(path)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert re.search("damaged model file|not a gpuclust model", outcome)
    else:
        assert_same(vars(outcome), vars(gpuclust.load(original)), "model")
