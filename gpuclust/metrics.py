"""Scores against known labels that scikit-learn lacks."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn.metrics.cluster import contingency_matrix

__all__ = ["matched_accuracy"]


def matched_accuracy(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """The share of rows that are right when clusters are best matched, one to one, with classes.

    The rows of a cluster or class that is left without a match count as wrong.
    """
    classes, clusters = np.asarray(labels_true), np.asarray(labels_pred)
    if classes.ndim != 1 or classes.shape != clusters.shape or not classes.size:
        raise ValueError(
            "labels_true and labels_pred must be non-empty vectors of one length, "
            f"not of shapes {classes.shape} and {clusters.shape}."
        )
    counts = contingency_matrix(classes, clusters, sparse=True)
    if counts.shape[0] > counts.shape[1]:
        counts = counts.T.tocsr()
    # The solver needs a full matching, so each row gets a spare partner. Every edge gains 1,
    # since a weight of 0 would be no edge.
    counts.data += 1
    graph = hstack((counts, eye_array(counts.shape[0])), format="csr")
    rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
    return float((graph[rows, columns].sum() - len(rows)) / len(classes))
