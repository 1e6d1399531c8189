"""FLINCA's contacts between groups: list the links, sort them by pair, and reduce each run."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust_backends.cuda.gpu import Gpu
from gpuclust_backends.cuda.segments import reduce_runs
from gpuclust_backends.protocol import Array, Contacts, Neighbors
from gpuclust_backends.steps.flinca import link_level, measure_link

#: A link, its copies and the sort's own buffers.
_BYTES_PER_LINK = 96
_NO_LINK = -1


class _Links(NamedTuple):
    pairs: Array  # the source group times the number of groups, plus the target
    levels: Array
    flows: Array


def contacts(
    gpu: Gpu,
    graph: Neighbors,
    weights: Array,
    groups: Array,
    brightness: Array,
    reach: Array,
    say: Array,
) -> tuple[Contacts, Array]:
    """See `Backend.contacts`."""
    xp, count, parts = gpu.xp, int(groups.max()) + 1, []
    for rows in gpu.batches(len(groups), _BYTES_PER_LINK * len(say)):
        shape = len(say), rows.stop - rows.start
        links = _Links(xp.empty(shape, np.int64), xp.empty(shape), xp.empty(shape))
        known = graph, weights, groups, brightness, reach, say
        gpu.each(_list_links, shape[1], rows.start, count, links, *known)
        kept = xp.flatnonzero(links.pairs != _NO_LINK)
        parts.append(_merged(gpu, _Links(*(column.ravel()[kept] for column in links))))
    pairs, levels, flows = _merged(gpu, _Links(*map(xp.concatenate, zip(*parts, strict=True))))
    sources, targets = (pairs // count).astype(np.int32), (pairs % count).astype(np.int32)
    strengths = reduce_runs(gpu, flows, xp.searchsorted(pairs, xp.arange(count + 1) * count))
    kept = xp.flatnonzero(sources != targets)
    return Contacts(sources[kept], targets[kept], levels[kept], flows[kept]), strengths


def _merged(gpu: Gpu, links: _Links) -> _Links:
    xp = gpu.xp
    order = xp.argsort(links.pairs, kind="stable")
    pairs, ends = links.pairs[order], xp.ones(1, bool)
    edges = xp.flatnonzero(xp.concatenate((ends, pairs[1:] != pairs[:-1], ends)))
    levels = reduce_runs(gpu, links.levels[order], edges, is_maximum=True)
    return _Links(pairs[edges[:-1]], levels, reduce_runs(gpu, links.flows[order], edges))


def _list_links(
    item: int,
    start: int,
    count: int,
    links: _Links,
    graph: Neighbors,
    weights: Array,
    groups: Array,
    brightness: Array,
    reach: Array,
    say: Array,
) -> None:
    """List a point's links. Most stay in its group, so those become one, in column 0."""
    i, inner = start + item, 0.0
    source = np.int64(groups[i]) * count
    for c in range(1, len(say)):
        j = graph.indices[i, c]
        stretch, strength = measure_link(i, j, graph.distances[i, c], say[c], weights, reach)
        if groups[j] == groups[i]:
            inner += strength
            links.pairs[c, item] = _NO_LINK
        else:
            links.pairs[c, item], links.flows[c, item] = source + groups[j], strength
            links.levels[c, item] = link_level(min(brightness[i], brightness[j]), stretch)
    links.pairs[0, item], links.flows[0, item] = source + groups[i], inner
    links.levels[0, item] = -math.inf
