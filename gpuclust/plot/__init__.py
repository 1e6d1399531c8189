"""The report's plots. Each draws on `ax`, or on a new figure, and returns the axes."""

from gpuclust.plot.clusters import profiles, sizes
from gpuclust.plot.methods import convergence, preference
from gpuclust.plot.rows import scatter
from gpuclust.plot.tree import hierarchy

__all__ = ["convergence", "hierarchy", "preference", "profiles", "scatter", "sizes"]
