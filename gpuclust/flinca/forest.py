"""The firefly forest: guides, trees, and groves of trees. Runs on the CPU for every backend."""

import numpy as np

from gpuclust.labels import without_gaps
from gpuclust_backends.cpu.threads import fill_rows
from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import Contacts, HostArray, Neighbors

#: A peak this far above its contact lies apart: its links are some seven times the usual length.
_ISOLATED = 8.0


def find_guides(
    graph: Neighbors, brightness: HostArray, columns: HostArray, reach: HostArray
) -> HostArray:
    """Each point's nearest brighter neighbour, or the point itself if it is a leader.

    The graph may have the rows of only some points. Row r looks in its first `columns[r]` columns,
    at neighbours j at most `reach[j]` away.
    """
    guides = np.empty(len(columns), np.int32)
    return fill_rows(_find_guides, guides, *graph, brightness, columns, reach)


@kernel()
def _find_guides(
    start: int,
    stop: int,
    guides: HostArray,
    distances: HostArray,
    indices: HostArray,
    brightness: HostArray,
    columns: HostArray,
    reach: HostArray,
) -> None:
    for row in range(start, stop):
        guides[row] = i = indices[row, 0]
        for c in range(1, columns[row]):
            j = indices[row, c]
            if brightness[j] > brightness[i] and distances[row, c] <= reach[j]:
                guides[row] = j
                break


def trees_of(guides: HostArray) -> tuple[HostArray, HostArray]:
    """Return the tree of each point and the leader of each tree."""
    roots = guides.copy()
    _point_at_roots(roots)
    return without_gaps(roots), np.flatnonzero(guides == np.arange(len(guides), dtype=np.int32))


def groves_of(
    contacts: Contacts,
    peaks: HostArray,
    noise: HostArray,
    masses: HostArray,
    least_mass: float,
    usual_mass: float,
) -> HostArray:
    """Return the grove of each tree: a tree that is only noise joins the one that it touches.

    Contacts are taken brightest first, as a falling water level would uncover them. A tree
    stands if it has `usual_mass` and its peak rises its `noise` above the contact, or if it has
    `least_mass` and lies far from all else.
    """
    islands, owners = np.arange(len(peaks), dtype=np.int32), np.arange(len(peaks), dtype=np.int32)
    order = np.argsort(-contacts.levels)
    is_firm = np.zeros(len(peaks), bool)
    mass_limits = least_mass, usual_mass
    _absorb(contacts, order, peaks, noise, masses.copy(), mass_limits, is_firm, islands, owners)
    _point_at_roots(owners)
    return without_gaps(owners)


@kernel()
def _absorb(
    contacts: Contacts,
    order: HostArray,
    peaks: HostArray,
    noise: HostArray,
    masses: HostArray,
    mass_limits: tuple[float, float],
    is_firm: HostArray,
    islands: HostArray,
    owners: HostArray,
) -> None:
    """`islands` joins all trees that touch, under their brightest; `owners` joins only groves.

    An island is firm once it holds two groves, after which it is never absorbed.
    """
    sources, targets, levels, _ = contacts
    for contact in order:
        high_tree, low_tree = sources[contact], targets[contact]
        high, low = _find_root(islands, high_tree), _find_root(islands, low_tree)
        if high == low:
            continue
        if peaks[high] < peaks[low]:
            high, low, high_tree, low_tree = low, high, low_tree, high_tree
        depth = peaks[low] - levels[contact]
        needed = mass_limits[0] if depth > _ISOLATED else mass_limits[1]
        is_noise = masses[low] < needed or depth < noise[low]
        if (is_noise and not is_firm[low]) or (masses[high] < needed and not is_firm[high]):
            owners[_find_root(owners, low_tree)] = _find_root(owners, high_tree)
            is_firm[high] |= is_firm[low]
        else:
            is_firm[high] = True
        islands[low] = high
        masses[high] += masses[low]


def connected_parts(contacts: Contacts, count: int) -> HostArray:
    """For each of `count` groups, the lowest one that a chain of contacts leads to."""
    parts = np.arange(count, dtype=np.int32)
    _connect(contacts.sources.astype(np.int32), contacts.targets.astype(np.int32), parts)
    _point_at_roots(parts)
    return parts


@kernel()
def _connect(sources: HostArray, targets: HostArray, parents: HostArray) -> None:
    # SciPy's sparse graphs would take a third of a small fit's time.
    for contact in range(len(sources)):
        a, b = _find_root(parents, sources[contact]), _find_root(parents, targets[contact])
        parents[max(a, b)] = min(a, b)


@kernel()
def _point_at_roots(parents: HostArray) -> None:
    for i in range(len(parents)):
        parents[i] = _find_root(parents, parents[i])


@kernel()
def _find_root(parents: HostArray, item: int) -> int:
    """Follow `parents` to an item that is its own parent, halving the path on the way."""
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item
