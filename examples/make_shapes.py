"""Write examples/shapes.csv: two moons, a ring and two blobs."""

from pathlib import Path

import numpy as np
from sklearn.datasets import make_moons

rng = np.random.default_rng(0)
moons, moon = make_moons(500, noise=0.06, random_state=0)
angles = rng.uniform(0, 2 * np.pi, 300)
ring = np.c_[np.cos(angles), np.sin(angles)] + rng.normal((4, 0.3), 0.05, (300, 2))
points = np.vstack(
    [moons, ring, rng.normal((4, 0.3), 0.15, (100, 2)), rng.normal((1.8, 2), 0.2, (100, 2))]
)
names = (
    [("upper moon", "lower moon")[side] for side in moon]
    + ["ring"] * 300
    + ["core"] * 100
    + ["blob"] * 100
)
lines = [f"{x:.3f},{y:.3f},{name}\n" for (x, y), name in zip(points, names, strict=True)]
Path(__file__).with_name("shapes.csv").write_text("x,y,shape\n" + "".join(lines))
