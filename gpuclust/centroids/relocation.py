"""The jump out of a local optimum: take centres that are little use to clusters of large error."""

from typing import NamedTuple

import numpy as np

from gpuclust.centroids.objective import Objective
from gpuclust_backends import HOST
from gpuclust_backends.cpu.lanes import entry_kernel, summing_kernel
from gpuclust_backends.cpu.threads import read_only
from gpuclust_backends.protocol import HostArray

#: Sources are drawn in proportion to utility^-4, and targets to error^4.
_GREED = 4
#: A target recoils in full from a point within this many variances.
_RECOIL = 4
#: A flight of fewer moves is judged as a whole.
_LEAST_JUDGED = 3
#: The other centres close in when one is lost, which can halve the rise. This leaves a margin.
_MERGE_SAVING = 3
_TINY = np.finfo(float).tiny


class Survey(NamedTuple):
    """What relocation needs to know of one set of centres, on the host."""

    centres: HostArray  # (k, d)
    errors: HostArray  # (k,)
    utilities: HostArray  # (k,)
    variances: HostArray  # (k,) mean squared distance of a centre's points
    points: HostArray  # (n, d)
    labels: HostArray  # (n,)
    costs: HostArray  # (n,) weight times squared distance to the nearest centre

    @property
    def is_settled(self) -> bool:
        """Whether losing any centre would cost more than the worst cluster's whole error."""
        return bool(self.utilities.min() > _MERGE_SAVING * self.errors.max())


class Flights(NamedTuple):
    """P copies of some centres, in which a few sources have gone to share a target's cluster."""

    centres: HostArray  # (P, k, d)
    targets: HostArray  # (P, k) of each source, and -1 for the other centres


def survey(objective: Objective, centres: HostArray) -> Survey:
    """Measure (k, d) centres."""
    masses, _, errors, utilities = (column[0] for column in objective.tally(centres[None]))
    points, weights = objective.on_host
    labels, squares = map(objective.backend.to_host, objective.assign(centres))
    variances = errors / (masses + _TINY)
    return Survey(centres, errors, utilities, variances, points, labels, squares * weights)


def relocate(seen: Survey, counts: HostArray, rng: np.random.Generator) -> Flights:
    """Move up to `counts` (P,) of the centres.

    A source and its target end up on opposite sides of the target's place, the source halfway
    to one of the target's points.
    """
    shape = len(counts), len(seen.centres)
    # Sorting logarithms plus Gumbel noise draws without replacement.
    noise = rng.gumbel(size=(2, *shape))
    sources = np.argsort(_GREED * np.log(np.maximum(seen.utilities, _TINY)) - noise[0])
    targets = np.argsort(-_GREED * np.log(np.maximum(seen.errors, _TINY)) - noise[1])
    totals = np.bincount(seen.labels, seen.costs, shape[1])
    picks = np.full(shape, -1)
    _pick_points(seen.labels, seen.costs, totals * rng.random(shape), picks)
    moved = np.repeat(seen.centres[None], len(counts), axis=0)
    is_taken = np.zeros((2, *shape), bool)
    known = seen.centres, seen.variances, read_only(seen.points)
    flights = Flights(moved, np.full(shape, -1))
    _move(*flights, *known, sources, targets, picks, counts, is_taken)
    return flights


def keep_gains(objective: Objective, seen: Survey, fly: HostArray, targets: HostArray) -> HostArray:
    """Undo the moves of a flight that did not pay, given the (k, d) centres that it ended at.

    A removal or a split changes the cost only nearby. So each is judged on the points of the
    centres around it, and the cheapest removals are paired anew with the best splits.
    """
    sources = np.flatnonzero(targets >= 0)
    if (count := len(sources)) < _LEAST_JUDGED:
        return fly
    sites = np.concatenate((sources, targets[sources]))
    site_of_centre = HOST.assign(seen.centres, seen.centres[sites])[0]
    site_of_centre[sites] = np.arange(2 * count)
    costs = objective.backend.to_host(objective.assign(fly)[1]) * objective.on_host[1]
    rises = np.bincount(site_of_centre[seen.labels], costs - seen.costs, 2 * count)
    removals, splits = rises[:count].argsort(), count + rises[count:].argsort()
    if not (pays := rises[removals] + rises[splits] < 0).any():
        return fly
    is_kept = np.zeros(2 * count, bool)
    is_kept[removals[pays]] = is_kept[splits[pays]] = True
    centres = np.where(is_kept[site_of_centre, None], fly, seen.centres)
    centres[sources[removals[pays]]] = fly[sources[splits[pays] - count]]
    return centres


@entry_kernel
def _pick_points(labels: HostArray, costs: HostArray, marks: HostArray, picks: HostArray) -> None:
    """In each cluster, pick the point at which the running cost passes the cluster's mark."""
    for member in range(len(marks)):
        for point in range(len(labels)):
            label = labels[point]
            marks[member, label] -= costs[point]
            if marks[member, label] < 0:
                marks[member, label], picks[member, label] = np.inf, point


@summing_kernel
def _square_gap(first: HostArray, second: HostArray) -> float:
    square = 0.0
    for feature in range(len(first)):
        square += (first[feature] - second[feature]) * (first[feature] - second[feature])
    return square


@entry_kernel
def _move(
    moved: HostArray,
    joined: HostArray,
    centres: HostArray,
    variances: HostArray,
    points: HostArray,
    sources: HostArray,
    targets: HostArray,
    picks: HostArray,
    counts: HostArray,
    is_taken: HostArray,
) -> None:
    k, d = centres.shape
    for member in range(len(moved)):
        is_moved, is_needed, left = is_taken[0, member], is_taken[1, member], counts[member]
        for source in sources[member]:
            if is_moved[source] or is_needed[source] or left == 0:
                continue
            for target in targets[member]:
                if is_moved[target] or target == source or picks[member, target] < 0:
                    continue
                point, place = points[picks[member, target]], centres[target]
                # An outlier must not throw the target out of its own cluster.
                recoil = _RECOIL * variances[target] / _square_gap(point, place)
                for feature in range(d):
                    shift = (point[feature] - place[feature]) / 2
                    moved[member, source, feature] = place[feature] + shift
                    moved[member, target, feature] = place[feature] - shift * min(recoil, 1.0)
                is_moved[source] = is_moved[target] = True
                joined[member, source], left = target, left - 1
                break

            # The source is of little use only so long as its nearest neighbour stays.
            neighbour, least = source, np.inf
            for other in range(k):
                square = _square_gap(centres[other], centres[source])
                if square < least and other != source:
                    neighbour, least = other, square
            is_needed[neighbour] = True
