"""FLINCA as published: Wang et al., doi:10.19734/j.issn.1001-3695.2023.05.0185."""

import math

import numpy as np
from scipy.sparse import coo_array, csr_array

from gpuclust.flinca.density import SHORTEST, Field
from gpuclust.flinca.forest import find_guides, trees_of
from gpuclust.labels import inverse, without_gaps
from gpuclust_backends.protocol import Backend, HostArray, Neighbors, slices

TABLE_WIDTH = 100
#: k = 1 would divide by zero in the brightness.
LEAST_K = 2
#: Distances whose logarithms differ by less than this are equal but for rounding.
_TIE = 1e-5
_MESSENGERS_PER_BLOCK = 1 << 15


def brightness_of(backend: Backend, field: Field, omega: float, log_unit: float) -> HostArray:
    """The log density, in the data's own units, over its standard error."""
    k = backend.to_host(field.k).astype(float)
    density = backend.to_host(field.density) - math.log(omega) - field.dimension * log_unit
    return np.asarray(density * np.sqrt((k - 1) * k / (4 * k + 2)))


def two_nn_dimension(backend: Backend, graph: Neighbors) -> float:
    """TWO-NN: the dimension that the distances to the two nearest neighbours imply."""
    n = len(graph.distances)
    radii = np.log(np.maximum(backend.to_host(graph.distances[:, 1:3]), SHORTEST))
    ratios = np.sort(np.diff(radii).ravel())[: int(0.9 * n)]
    expected = -np.log1p(-np.arange(1, len(ratios) + 1) / n)
    # On a lattice both neighbours are equally far, and there is no slope.
    return float(ratios @ expected / (ratios @ ratios)) if ratios.max(initial=0) > _TIE else 1.0


def group_trees(
    backend: Backend, field: Field, brightness: HostArray, frequency_gap: float
) -> tuple[HostArray, HostArray]:
    """Return each point's guide and its cluster."""
    k = backend.to_host(field.k)
    columns = max(int(k.max()), 1)
    graph = Neighbors(*(backend.to_host(table[:, :columns]) for table in field.graph))
    guides = find_guides(graph, brightness, k, np.full(len(k), np.inf))
    trees, leaders = trees_of(guides)
    trees = inverse(np.argsort(-brightness[leaders], kind="stable"))[trees]
    frequencies = contact_frequencies(graph.indices, k, guides, trees)
    return guides, without_gaps(merge_trees(frequencies, frequency_gap)[trees])


def contact_frequencies(
    indices: HostArray, k: HostArray, guides: HostArray, trees: HostArray
) -> csr_array:
    """How often a messenger, a point that guides nobody, sees a point of another tree."""
    is_messenger = np.ones(len(guides), bool)
    is_messenger[guides[guides != np.arange(len(guides))]] = False
    messengers = np.flatnonzero(is_messenger)
    shape = (trees.max() + 1,) * 2
    blocks = []
    for some in slices(len(messengers), _MESSENGERS_PER_BLOCK):
        rows = messengers[some]
        seen = trees[indices[rows]]
        crosses = (seen != seen[:, :1]) & (np.arange(seen.shape[1]) < k[rows, None])
        own = np.repeat(seen[:, 0], crosses.sum(axis=1))
        counts = csr_array((np.ones(len(own)), (own, seen[crosses])), shape).tocoo()
        blocks.append((counts.data, counts.row, counts.col))
    counts, own, other = map(np.concatenate, zip(*blocks, strict=True))
    frequencies = coo_array((counts, (own, other)), shape).tocsr()
    return frequencies + frequencies.T


def merge_trees(frequencies: csr_array, frequency_gap: float) -> HostArray:
    """Return the group of each tree. A later group takes over the trees that it links to."""
    strongest = frequencies.max(axis=1).toarray().ravel()
    links = frequencies.copy()
    links.data = np.repeat(strongest, np.diff(links.indptr)) - links.data <= frequency_gap
    links.eliminate_zeros()
    starts, targets = links.indptr.tolist(), links.indices.tolist()

    groups = [-1] * len(strongest)
    for first in range(len(groups)):
        if groups[first] >= 0:
            continue
        groups[first] = first
        unwalked = [first]
        while unwalked:
            tree = unwalked.pop()
            for other in targets[starts[tree] : starts[tree + 1]]:
                if groups[other] < 0:
                    unwalked.append(other)
                groups[other] = first
    return np.array(groups)
