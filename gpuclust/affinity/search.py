"""Choosing a preference: tuning it for a score, or steering it to a number of clusters."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuclust.affinity.matrix import LEAST_SIMILARITY
from gpuclust.affinity.preferences import Gains, add_greedily, published_range
from gpuclust.affinity.propagation import Run, Schedule, propagate
from gpuclust.affinity.rating import Rating, standings
from gpuclust.swarm import loop
from gpuclust.swarm.tlbo import teach_and_learn
from gpuclust_backends.protocol import HostArray, Progress

_PAPER_STOPPING = loop.Stopping(max_iter=10, patience=2)
_NARROWING_ROUNDS = 8
#: Preferences whose logarithms are this close are not worth telling apart.
_RESOLUTION = 0.03
#: The same for learners, who need only come near the best.
_SAME_PLACE = 0.3
#: A run with this share of the clusters wanted is completed greedily, which is far quicker.
_NEAR = 0.95
#: How far to look beyond the preferences tried, if all gave too many clusters or too few.
_LEAP = 64
#: Gains are held above this, so that they have logarithms.
_LEAST_GAIN = 1e-25
#: Greedy choices that fall short of the best score or clarity by this share are not worth a run.
_SHORTFALL = 0.4


class Trial(NamedTuple):
    """A preference and what came of it."""

    preference: float
    run: Run
    rating: Rating

    @property
    def n_clusters(self) -> int:
        return len(self.run.exemplars)


class Search:
    """Runs preferences over one matrix, and keeps every trial."""

    def __init__(
        self,
        gains: Gains,
        rate: Callable[[HostArray], Rating],
        schedule: Schedule,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.trials: list[Trial] = []
        self._gains, self._matrix, self._rate = gains, gains.matrix, rate
        self._schedule, self._rng, self._progress = schedule, rng, progress
        self._jitter = rng.random(len(self._matrix))
        self._ratings: dict[bytes, Rating] = {}

    def run(self, preferences: HostArray) -> list[Trial]:
        """Run (P, 1) preferences, or (P, n) with one for each point, as a batch."""
        table = np.broadcast_to(preferences, (len(preferences), len(self._matrix)))
        table = table.clip(LEAST_SIMILARITY, -LEAST_SIMILARITY)
        runs = propagate(
            self._gains.backend, self._matrix, table, self._jitter, self._schedule, self._progress
        )
        trials = [
            Trial(float(row.mean()), run, self._rated(run.exemplars) if run.converged else Rating())
            for row, run in zip(preferences, runs, strict=True)
        ]
        self.trials += trials
        return trials

    def tune(self, most_clusters: int, class_size: int) -> Trial | None:
        """Search ln(-preference) for the best score, then try the counts around the best."""
        bounds = self._promising_logs(most_clusters)
        optimiser = teach_and_learn(self._costs_at_logs, bounds, class_size, False, self._rng)
        loop.search(optimiser, loop.Stopping(max_iter=1))
        for _ in range(_NARROWING_ROUNDS):
            if (best := self._best()) is None:
                break
            gaps = [
                pair
                for pair in self._gaps()
                if best.n_clusters in (pair[0].n_clusters, pair[1].n_clusters)
            ]
            if not gaps:
                break
            self.run(np.array([[-math.sqrt(a.preference * b.preference)] for a, b in gaps]))
        return self._best()

    def tune_as_published(self, class_size: int) -> Trial | None:
        """Search the preference itself, between the published bounds."""

        def costs_at(preferences: HostArray) -> HostArray:
            known = {trial.preference: trial for trial in self.trials}
            new = sorted(set(preferences.tolist()) - known.keys())
            known.update(zip(new, self.run(np.array(new)[:, None]), strict=True))
            return self._costs([known[preference] for preference in preferences.tolist()])

        bounds = published_range(self._gains)
        loop.search(teach_and_learn(costs_at, bounds, class_size, True, self._rng), _PAPER_STOPPING)
        return self._best()

    def aim(self, count: int) -> Trial | None:
        """Find a trial with `count` clusters or, failing that, the nearest with fewer."""
        _, gains = self._greedy(min(count + 1, len(self._matrix)))
        # The last exemplar wanted must pay its way, and the next must not.
        centre = -math.sqrt(gains[-2:].prod()) if len(gains) > 1 else -gains[0]
        proposals = centre * np.array([0.5, 1, 2])
        for _ in range(_NARROWING_ROUNDS):
            self.run(proposals[:, None])
            settled = self._settled()
            fewer = [trial.preference for trial in settled if trial.n_clusters < count]
            more = [trial.preference for trial in settled if trial.n_clusters > count]
            is_near = any(_NEAR * count < trial.n_clusters <= count for trial in settled)
            if is_near or not settled:
                break
            low = max(fewer) if fewer else min(more) * _LEAP
            high = min(more) if more else low / _LEAP
            if abs(math.log(low / high)) < _RESOLUTION:
                break
            proposals = np.geomspace(low, high, 5)[1:-1]
        within = [trial for trial in self._settled() if trial.n_clusters <= count]
        return max(within, key=lambda trial: (trial.n_clusters, trial.rating.score), default=None)

    def _greedy(self, count: int) -> tuple[HostArray, HostArray]:
        chosen, gains = add_greedily(self._gains, np.empty(0, int), max(count, 2))
        return chosen, gains.clip(_LEAST_GAIN)

    def _promising_logs(self, most_clusters: int) -> tuple[float, float]:
        """The range of ln(-preference) in which exemplars chosen greedily do well.

        They cost far less than a run, above all one that ends with many clusters.
        """
        chosen, gains = self._greedy(most_clusters)
        low, high = math.log(gains.min() / 2), math.log(2 * gains.max())
        logs = np.linspace(low, high, math.ceil((high - low) / math.log(2)) + 1)
        ratings = [self._rated(np.sort(chosen[: 1 + (np.log(gains) > at).sum()])) for at in logs]
        scores, clarities = standings(ratings), np.array([rating.clarity for rating in ratings])
        is_promising = scores >= scores.max() - _SHORTFALL * abs(scores.max())
        is_promising |= np.isfinite(scores) & (
            clarities > max((1 - _SHORTFALL) * clarities.max(), 1)
        )
        first, last = np.flatnonzero(is_promising)[[0, -1]]
        return logs[max(first - 1, 0)], logs[min(last + 1, len(logs) - 1)]

    def _costs_at_logs(self, logs: HostArray) -> HostArray:
        preferences = (-np.exp(logs)).tolist()
        known = {preference: self._implied(preference) for preference in preferences}
        new = [preference for preference, trial in known.items() if trial is None]
        known.update(zip(new, self.run(np.array(new)[:, None]), strict=True))
        return self._costs([trial for preference in preferences if (trial := known[preference])])

    def _implied(self, preference: float) -> Trial | None:
        """A trial that makes a run needless: one very near, or either of two alike around it."""
        for trial in self.trials:
            if abs(math.log(trial.preference / preference)) < _SAME_PLACE:
                return trial
        for a, b in pairwise(self._settled()):
            if a.preference < preference < b.preference and a.n_clusters == b.n_clusters:
                return a
        return None

    def _gaps(self) -> list[tuple[Trial, Trial]]:
        """Neighbouring trials between which an untried count may lie."""
        ordered = sorted(self.trials, key=lambda trial: trial.preference)
        return [
            (a, b)
            for a, b in pairwise(ordered)
            if abs(a.n_clusters - b.n_clusters) > 1
            and math.log(a.preference / b.preference) > _RESOLUTION
        ]

    def _settled(self) -> list[Trial]:
        return sorted((t for t in self.trials if t.run.converged), key=lambda t: t.preference)

    def _best(self) -> Trial | None:
        """Of the trials that share the best score, the middle one is the safest to run again."""
        if not (settled := self._settled()):
            return None
        costs = self._costs(settled)
        best = np.flatnonzero(costs == costs.min())
        return settled[int(best[len(best) // 2])]

    def _costs(self, trials: list[Trial]) -> HostArray:
        ratings = [*(trial.rating for trial in trials), *self._ratings.values()]
        return -standings(ratings)[: len(trials)]

    def _rated(self, exemplars: HostArray) -> Rating:
        if (key := exemplars.tobytes()) not in self._ratings:
            self._ratings[key] = self._rate(exemplars)
        return self._ratings[key]
