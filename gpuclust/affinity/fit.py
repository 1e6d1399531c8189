"""One fit: choose the landmarks, find a preference, and settle on real exemplars."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.affinity.criteria import Criterion, silhouette
from gpuclust.affinity.preferences import add_greedily
from gpuclust.affinity.propagation import Run, Schedule
from gpuclust.affinity.rating import Rating, rate
from gpuclust.affinity.search import Search, Trial
from gpuclust.affinity.spaces import Landmarks, Space, refine
from gpuclust.progress import progress_bar
from gpuclust_backends.protocol import HostArray

_LEAST_LANDMARKS, _USUAL_LANDMARKS, _MOST_LANDMARKS = 500, 1000, 4000
#: With fewer landmarks than this per cluster, the summary is too coarse to trust.
_LANDMARKS_PER_CLUSTER = 8
#: However few the points, a search looks for up to this many clusters.
_LEAST_REACH = 10
SUMMARY_REFINEMENTS = 5
#: The silhouette of clusters that are more than a tiling of the data, which scores about 0.55.
_CLEAR = 0.65
#: A tiling's does not rise as tiles are added. It does while clusters are still being told apart.
_FEWER, _RISE = 0.6, 1.08
#: A landmark that costs this many times the usual to join its nearest is an outlier.
_OUTLYING = 1000


class Settings(NamedTuple):
    """The estimator's parameters, checked. None stands for "auto"."""

    n_clusters: int | None
    preferences: HostArray | None  # (1,) or one per point, in the space's unit
    n_landmarks: int | None
    criterion: Criterion
    class_size: int
    is_paper: bool
    schedule: Schedule
    rng: np.random.Generator
    verbose: bool


class Found(NamedTuple):
    """The result of a search, in the space's unit."""

    places: HostArray  # of the landmarks that are exemplars
    chosen: Trial
    trials: list[Trial]
    n_landmarks: int
    is_coarse: bool  # the most landmarks allowed were too few for the clusters found


def search_space(space: Space, settings: Settings) -> Found:
    """Search, with twice the landmarks again and again while they prove too few."""
    n = space.n_points
    count = min(settings.n_landmarks or _first_landmarks(n, settings), n)
    while True:
        landmarks = space.landmarks(count)
        chosen, trials = _search(space, landmarks, settings)
        is_coarse = count < n and _needs_more(space, landmarks, chosen, trials, settings)
        if not is_coarse or settings.n_landmarks or count >= _MOST_LANDMARKS:
            break
        count = min(2 * count, _MOST_LANDMARKS, n)
        del landmarks

    found = chosen.run.exemplars
    if len(found) < (wanted := min(settings.n_clusters or 1, len(landmarks.places))):
        found = add_greedily(landmarks.gains, found, wanted)[0]
    is_coarse = is_coarse and not settings.n_landmarks
    return Found(landmarks.places[found], chosen, trials, count, is_coarse)


def settle_exemplars(space: Space, found: Found, settings: Settings) -> HostArray:
    """The numbers of the points that take the landmarks' places."""
    preferences = 0.0 if settings.preferences is None else settings.preferences
    rounds = SUMMARY_REFINEMENTS if found.n_landmarks < space.n_points else 1
    return topped_up(space, refine(space, found.places, preferences, rounds), settings.n_clusters)


def topped_up(space: Space, exemplars: HostArray, n_clusters: int | None) -> HostArray:
    """Add the worst served points as needed, since the mean of a cell can be nearest to none."""
    while len(exemplars) < (n_clusters or 1):
        costs = space.weights * space.assign(space.places(exemplars))[1]
        costs[exemplars] = -1
        exemplars = np.append(exemplars, costs.argmax())
    return exemplars


def _first_landmarks(n: int, settings: Settings) -> int:
    if settings.preferences is not None:
        # A single run, unlike a search, can afford them all.
        return _MOST_LANDMARKS
    usual = min(max(round(8 * math.sqrt(n)), _LEAST_LANDMARKS), _USUAL_LANDMARKS)
    wanted = settings.n_clusters or 1
    return max(usual, min(_LANDMARKS_PER_CLUSTER * wanted, _MOST_LANDMARKS), 2 * wanted)


def _needs_more(
    space: Space, landmarks: Landmarks, chosen: Trial, trials: list[Trial], settings: Settings
) -> bool:
    if settings.n_clusters or chosen.n_clusters * _LANDMARKS_PER_CLUSTER <= len(landmarks.places):
        return False
    if settings.preferences is not None:
        return True

    def silhouette_of(trial: Trial) -> float:
        return silhouette(space.partition(landmarks.places[trial.run.exemplars]))

    # Where there are only tiles, more landmarks would give more of them, at great cost.
    fewer = [t for t in trials if t.run.converged and t.n_clusters <= _FEWER * chosen.n_clusters]
    coarser = max(fewer, key=lambda trial: trial.n_clusters, default=None)
    least = min(_RISE * silhouette_of(coarser), _CLEAR) if coarser else 0.0
    return silhouette_of(chosen) > least


def _most_clusters(n: int, landmarks: Landmarks) -> int:
    count, gains = len(landmarks.places), landmarks.gains
    most = max(min(round(2 * math.sqrt(n)), n if count == n else count // 4), _LEAST_REACH)
    # Outliers become exemplars first, and must not use up the others' room.
    costs = np.abs(gains.backend.to_host(gains.matrix.max(axis=1)), dtype=float)
    outliers = int((costs > _OUTLYING * np.median(costs)).sum())
    return min(most + min(outliers, 2 * most), count)


def _search(space: Space, landmarks: Landmarks, settings: Settings) -> tuple[Trial, list[Trial]]:
    count = len(landmarks.places)
    if count == 1:
        # There is nobody to pass a message to.
        only = Trial(0.0, Run(np.zeros(1, int), converged=True, sweeps=0), Rating(0.0))
        return only, [only]

    def rating_of(exemplars: HostArray) -> Rating:
        return rate(space.partition(landmarks.places[exemplars]), settings.criterion)

    with progress_bar(
        f"Passing messages among {count:,}", None, "sweep", settings.verbose
    ) as progress:
        search = Search(landmarks.gains, rating_of, settings.schedule, settings.rng, progress)
        if settings.preferences is not None:
            return search.run(settings.preferences[None])[0], search.trials
        if settings.n_clusters is not None:
            chosen = search.aim(min(settings.n_clusters, count))
        elif settings.is_paper:
            chosen = search.tune_as_published(settings.class_size)
        else:
            chosen = search.tune(_most_clusters(space.n_points, landmarks), settings.class_size)
    # An unsettled run's exemplars are not to be trusted, so none are taken.
    failed = Trial(math.nan, Run(np.empty(0, int), False, settings.schedule.max_sweeps), Rating())
    return chosen or failed, search.trials
