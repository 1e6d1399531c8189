"""The report is one self-contained page that says what the fit found."""

import re
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs
from sklearn.exceptions import ConvergenceWarning

from gpuclust import FLINCA, FireflyFuzzyCMeans, FruitFlyKMeans, TLBOAffinityPropagation
from gpuclust.confidence import confidence
from gpuclust.report import ReportData, write_report

X = blobs(centres=((0, 0, 0), (10, 0, 0), (0, 10, 0)))[0][7:]


class Page(HTMLParser):
    """A report's tags, links and pieces of text, as a browser would read them."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts, self.rows = [], [], [], []
        self.feed(source)
        self.words = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        if data.strip() and self.tags[-1] != "style":
            self.texts.append(data)
            if self.rows:
                self.rows[-1].append(data.strip())


def data_for(model, points, **changes):
    n, d = points.shape
    names, values = [f"c{i}" for i in range(d)], confidence(model, points, fitted=True)
    data = ReportData("a.csv", ["Read it."], points, points, names, np.arange(n) + 11, values)
    return data._replace(**changes)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"

    def write(model, points, **changes):
        write_report(path, model, data_for(model, points, **changes))
        assert list(path.parent.iterdir()) == [path]
        return Page(path.read_text(encoding="utf-8"))

    return write


@pytest.mark.parametrize(
    ("model", "picture", "role"),
    [
        (FLINCA(), "Hierarchy", "leader"),
        (FruitFlyKMeans(3, random_state=0), "Convergence", "surest"),
        (FireflyFuzzyCMeans(3, random_state=0), "Convergence", "surest"),
        (TLBOAffinityPropagation(random_state=0), "Preference", "exemplar"),
    ],
)
def test_holds_every_part_and_needs_no_network(report, model, picture, role):
    values = X * [100, 1, 1] + [5000, 0, 0]
    values[::9, 0] = np.nan
    page = report(
        model.fit(X),
        X,
        values=values,
        scores={"ARI": 0.98765},
        cells=lambda rows: (["id"], [[f"00{row}"] for row in rows]),
    )
    assert page.tags.count("svg") == 4
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert {picture, "Read it.", "ARI", "0.988"} <= set(page.texts)

    cluster = model.labels_[60]
    line = next(row for row in page.rows if row[:2] == [str(cluster), "50"])
    assert line[5:8] == ["high", "c0", f"{np.nanmean(values[model.labels_ == cluster, 0]):,.0f}"]
    examples = [row for row in page.rows if row[0] in (role, "typical", "least sure")]
    positions = [int(row[1]) - 11 for row in examples]
    assert [row[3] for row in examples] == [f"00{position}" for position in positions]
    assert model.labels_[positions].tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert confidence(model, X).argmin() in positions


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ['</svg><script>"$\\b{$&lt;', "{{ 7 }} 年齢 العمر आयु 🙂"])
def test_users_text_stays_text(report, text):
    page = report(
        FLINCA().fit(X[:, :2]),
        X[:, :2],
        title=text,
        account=[text],
        feature_names=[text, "broken \0\ud800"],
        scores={text: 1.0},
        cells=lambda rows: ([text], [[text]] * len(rows)),
    )
    assert "script" not in page.tags
    # The heading, the account, the score, two axes, and each cluster's heading and four rows.
    assert page.texts.count(text) >= 5 + 2 * 5


@settings(max_examples=8)
@given(
    model=st.sampled_from([FLINCA, FruitFlyKMeans, TLBOAffinityPropagation]),
    n=st.sampled_from([1, 2, 30]),
    d=st.sampled_from([1, 2, 50]),
    k=st.integers(1, 2),
    unit=st.sampled_from([1e-200, 1, 1e200, 4e307]),
)
def test_any_small_shape_and_scale_is_reported(report, model, n, d, k, unit):
    points = np.random.default_rng(0).normal(size=(n, d)) * unit
    points[:, 2:3] = unit
    values = points.copy()
    values[:, 1:2] = np.nan
    page = report(model(min(k, n), random_state=0).fit(points), points, values=values)
    assert page.tags.count("details") == min(k, n)
    assert not re.search(r"\b(nan|inf)\b", page.words)


def test_with_many_clusters_the_smallest_are_still_shown(report, rng):
    points = rng.random((900, 2))
    page = report(FruitFlyKMeans(300, max_iter=1, random_state=0).fit(points), points)
    lines = [row for row in page.rows if len(row) > 2 and row[2].endswith("%")]
    assert sum(int(line[1]) for line in lines) == 900
    assert page.tags.count("details") == 60
    assert "Cluster 299" in page.words


def test_a_cluster_without_rows_and_a_search_without_a_result(report):
    model = FruitFlyKMeans(3, random_state=0).fit(X)
    model.labels_ = model.labels_.clip(max=1)
    assert "No rows." in report(model, X).texts
    with pytest.warns(ConvergenceWarning):
        model = TLBOAffinityPropagation(max_iter=1, random_state=0).fit(X)
    assert "not converged" in report(model, X).texts


def test_the_users_style_is_neither_used_nor_changed(tmp_path):
    model = FLINCA().fit(X)
    write_report(tmp_path / "plain", model, data_for(model, X))
    with matplotlib.rc_context({"text.usetex": True, "axes.grid": True}):
        write_report(tmp_path / "styled", model, data_for(model, X))
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "styled").read_bytes()


def test_rows_that_do_not_match_the_model_are_refused(tmp_path):
    model = FLINCA().fit(X)
    with pytest.raises(ValueError, match="row_numbers must have the shape"):
        write_report(tmp_path / "report.html", model, data_for(model, X, row_numbers=[1]))
    assert not list(tmp_path.iterdir())


def test_a_bare_import_is_light_and_reaches_the_plots():
    code = """
import sys, gpuclust
assert not {"matplotlib", "numpy"} & set(sys.modules)
print(gpuclust.plot.scatter.__name__, gpuclust.load.__name__, "matplotlib.pyplot" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.split() == ["scatter", "load", "False"], result.stderr
