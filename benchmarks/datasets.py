"""The data that the benchmarks share."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gpuclust_backends.protocol import HostArray


class Labelled(NamedTuple):
    name: str
    rows: HostArray
    truths: list[HostArray]  # valid labellings; 0 is noise


def mixture(n: int, d: int, k: int = 20, gap: float = 6.0, seed: int = 0) -> Labelled:
    """k unit Gaussians of unequal size, with centres at least `gap` apart."""
    rng = np.random.default_rng(seed)
    spread = max(0.7 * gap * k ** (1 / d) / np.sqrt(d), 1.0)
    centres = rng.normal(0, spread, (1, d))
    while len(centres) < k:
        candidate = rng.normal(0, spread, (1, d))
        if cdist(candidate, centres).min() >= gap:
            centres = np.vstack((centres, candidate))
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 2.0)))
    rows = rng.normal(size=(n, d))
    rows += centres[labels]
    return Labelled(f"{n:,} x {d}", rows, [labels + 1])


def overlapping(n: int, d: int, k: int, gap: float, seed: int = 0) -> Labelled:
    """k unit Gaussians of unequal size at random, half of them within `gap` of another."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d))
    centres *= gap / np.median(np.sort(cdist(centres, centres))[:, 1])
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 2.0)))
    rows = rng.normal(size=(n, d))
    rows += centres[labels]
    return Labelled(f"{n:,} x {d}, k = {k}", rows, [labels + 1])


def raw(data: Path, name: str) -> Labelled:
    """One set of Gagolewski's suite, unscaled."""
    path = next(data.glob(f"suite/*/{name}.data.gz"))
    return Labelled(name, np.loadtxt(path), [np.loadtxt(path.parent / f"{name}.labels0.gz", int)])


def suite(data: Path) -> Iterator[Labelled]:
    """Gagolewski's benchmark suite, with its `uci` battery standardised."""
    for path in sorted(data.glob("suite/*/*.data.gz")):
        name, rows = path.name.removesuffix(".data.gz"), np.loadtxt(path)
        if path.parent.name == "uci":
            rows = rows[:, rows.std(axis=0) > 0]
            rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
        truths = [np.loadtxt(file, int) for file in sorted(path.parent.glob(f"{name}.labels*"))]
        yield Labelled(name, rows, truths)


def real(data: Path, name: str) -> Labelled:
    """A set stored as `real/NAME.npz`, with rows `X` and classes `y`."""
    with np.load(data / "real" / f"{name}.npz") as file:
        classes = np.unique(file["y"], return_inverse=True)[1]
        return Labelled(name, file["X"].astype(np.float64), [classes + 1])


KINDS = ("mixture", "heavy tails", "repeats", "unequal", "no structure", "sorted")


def of_kind(kind: str, n: int, d: int, k: int, seed: int = 7) -> Labelled:
    """One of `KINDS`: k clusters of unit scale, half of them within 8 or so of another."""
    rng = np.random.default_rng(seed)
    if kind == "no structure":
        return Labelled(kind, rng.random((n, d), np.float32), [np.ones(n, int)])
    centres = rng.normal(size=(k, d))
    # Distances in noise vary more in many dimensions, so clusters need more room there.
    centres *= 8 * max(d / 16, 1) ** 0.25 / np.median(np.sort(cdist(centres, centres))[:, 1])
    # The largest of the unequal clusters has 1,000 times the rows of the smallest.
    shares = np.geomspace(1, 1e-3, k) if kind == "unequal" else np.ones(k)
    distinct = max(n // 100, min(10 * k, n)) if kind == "repeats" else n
    labels = rng.choice(k, distinct, p=shares / shares.sum())
    labels = np.sort(labels) if kind == "sorted" else labels
    rows = rng.standard_normal((distinct, d), np.float32)
    if kind == "heavy tails":
        # Student's t with 2 degrees of freedom, whose variance is infinite.
        rows /= np.sqrt(rng.exponential(size=(n, 1)))
    rows += centres.astype(np.float32)[labels]
    if kind == "repeats":
        picks = rng.integers(distinct, size=n)
        rows, labels = rows[picks], labels[picks]
    return Labelled(kind, rows, [labels + 1])
