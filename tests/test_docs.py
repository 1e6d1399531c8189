"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from gpuclust.cli import main
from gpuclust.cli.parser import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
#: These need a cluster, or seconds to start one. test_dask_cluster.py runs both.
ONLY_PARSED = {"--scheduler", "--workers"}


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [
        pytest.param(code, id=page.name)
        for page in PAGES
        for code in pattern.findall(page.read_text(encoding="utf-8"))
    ]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("code", blocks("python"))
def test_example_finds_clusters(code):
    names = {}
    exec(code, names)
    assert names["model"].n_clusters_ > 1


@pytest.mark.parametrize("script", [b for b in blocks("sh") if "gpuclust " in b.values[0]])
def test_commands_succeed(script):
    for line in re.split(r"\n|&&", script.replace("\\\n", "")):
        match shlex.split(line, comments=True):
            case ["gpuclust", *arguments] if ONLY_PARSED & set(arguments):
                build_parser().parse_args(arguments)
            case ["gpuclust", *arguments]:
                assert main(arguments) == 0, line
            case ["python", "-c", code]:
                exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
