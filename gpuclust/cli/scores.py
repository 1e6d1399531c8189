"""Scores against known classes."""

from sklearn import metrics

from gpuclust.metrics import matched_accuracy
from gpuclust.tables.writing import Labels
from gpuclust_backends.protocol import HostArray

_SCORE_NAMES = {
    "ari": "ARI",
    "nmi": "NMI",
    "ami": "AMI",
    "rand": "Rand",
    "matched_accuracy": "matched accuracy",
    "homogeneity": "homogeneity",
    "completeness": "completeness",
    "v_measure": "V-measure",
    "fowlkes_mallows": "Fowlkes-Mallows",
}


def score(truth: HostArray | None, labels: Labels) -> dict[str, float]:
    """The usual measures of agreement, over the rows that have both a class and a cluster."""
    if truth is None:
        return {}
    is_scored = (truth >= 0) & (labels.clusters >= 0)
    if not is_scored.any():
        raise ValueError("No row has both a class and a cluster, so there is nothing to score.")
    pair = truth[is_scored], labels.clusters[is_scored]
    homogeneity, completeness, v_measure = metrics.homogeneity_completeness_v_measure(*pair)
    values = (
        metrics.adjusted_rand_score(*pair),
        v_measure,  # NMI, with the arithmetic mean of the entropies, is the same number
        metrics.adjusted_mutual_info_score(*pair),
        metrics.rand_score(*pair),
        matched_accuracy(*pair),
        homogeneity,
        completeness,
        v_measure,
        metrics.fowlkes_mallows_score(*pair),
    )
    return dict(zip(_SCORE_NAMES, map(float, values), strict=True))


def titled(scores: dict[str, float]) -> dict[str, float]:
    """Scores under the names that people know."""
    return {_SCORE_NAMES[key]: value for key, value in scores.items()}
