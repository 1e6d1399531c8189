"""What a model file holds for each estimator. docs/models.md describes every name."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.affinity.estimator import TLBOAffinityPropagation
from gpuclust.centroids.fuzzy import FireflyFuzzyCMeans
from gpuclust.centroids.kmeans import FruitFlyKMeans
from gpuclust.errors import require
from gpuclust.flinca.estimator import FLINCA
from gpuclust.flinca.hierarchy import Hierarchy
from gpuclust.flinca.lookup import Lookup
from gpuclust.model_file.fields import Field
from gpuclust.points import METRICS, Frame

State = dict[str, Any]

_FINITE = (-sys.float_info.max, sys.float_info.max)
_POSITIVE = (sys.float_info.min, sys.float_info.max)
#: `Frame.place` clips within this, so that squares fit in float32.
_PLACED = (-(2.0**50), 2.0**50)
_EXPONENTS = (-1100, 1100)

_LABELS = Field("labels", "labels_", np.int32, ("rows",), below="clusters")
_FRAME = (
    Field("origin", "_frame.origin", None, ("features",), _FINITE),
    Field("unit_exponent", "_frame.exponent", int, within=_EXPONENTS),
)


def _order(name: str, attribute: str, size: str) -> Field:
    return Field(name, attribute, np.int64, (size,), below=size, is_permutation=True)


_FLINCA = (
    _LABELS,
    *_FRAME,
    Field("points", "_lookup.points", None, ("points", "features"), _PLACED),
    _order("point_search_order", "_lookup.order", "points"),
    Field("search_is_exact", "_lookup.is_exact", bool),
    Field("search_seed", "_lookup.seed", int, within=(0, np.inf)),
    Field("point_weights", "_weights", float, ("points",), _POSITIVE),
    Field("point_labels", "_point_labels", np.int32, ("points",), below="clusters"),
    Field("point_groves", "_hierarchy.groves", np.int32, ("points",), below="points"),
    Field("row_points", "_point_of_row", np.int32, ("rows",), below="points"),
    Field("joins", "_hierarchy.children", np.int64, ("joins", 2)),
    _order("join_order", "_hierarchy.order", "joins"),
    Field("n_clusters_found", "_hierarchy.n_chosen", int),
    Field("leaders", "leaders_", np.int64, ("clusters",), below="rows"),
    Field("guides", "guides_", np.int64, ("rows",), below="rows"),
    Field("outlier_scores", "outlier_scores_", float, ("rows",), (0, 1)),
    Field("brightness", "brightness_", float, ("rows",)),
    Field("n_neighbors", "n_neighbors_", np.int32, ("rows",)),
    Field("intrinsic_dim", "intrinsic_dim_", float),
)
_CENTROIDS = (
    _LABELS,
    *_FRAME,
    Field("centers", "cluster_centers_", float, ("clusters", "features")),
    Field("placed_centers", "_centres", float, ("clusters", "features"), _FINITE),
    _order("cluster_places", "_order", "clusters"),
    Field("history", "history_", float, ("stages",)),
    Field("n_iter", "n_iter_", int),
)
_KMEANS = (*_CENTROIDS, Field("objective", "inertia_", float))
_FUZZY = (
    *_CENTROIDS,
    Field("objective", "objective_", float),
    Field("fuzziness", "m_", float, within=(np.nextafter(1, 2), _FINITE[1])),
)
_AFFINITY = (
    _LABELS,
    Field("centers", "cluster_centers_", None, ("clusters", "features"), _FINITE),
    Field("center_rows", "cluster_centers_indices_", np.int64, ("clusters",), below="rows"),
    Field("exemplars", "_exemplar_rows", None, ("clusters", "features"), _FINITE),
    Field("exemplar_rows", "_exemplars", np.int64, ("clusters",), below="rows"),
    _order("cluster_places", "_order", "clusters"),
    Field("preference", "preference_", float, None),
    Field("converged", "converged_", bool),
    Field("n_iter", "n_iter_", int),
    Field("n_landmarks", "n_landmarks_", int),
    Field("run_preferences", "search_:preference", float, ("runs",)),
    Field("run_n_clusters", "search_:n_clusters", int, ("runs",)),
    Field("run_scores", "search_:score", float, ("runs",)),
    Field("run_converged", "search_:converged", bool, ("runs",)),
    Field("run_n_iter", "search_:n_iter", int, ("runs",)),
)


def _take(state: State, prefix: str) -> State:
    """Remove the parts of one attribute, and return them by their own names."""
    return {key[len(prefix) :]: state.pop(key) for key in list(state) if key.startswith(prefix)}


def _restore_common(model: Any, state: State) -> None:
    require(len(state["labels_"]), "it has no rows")
    if frame := _take(state, "_frame."):
        model._frame = Frame(**frame)
    vars(model).update(state)


def _restore_flinca(model: Any, state: State) -> None:
    lookup, hierarchy = Lookup(**_take(state, "_lookup.")), Hierarchy(**_take(state, "_hierarchy."))
    _restore_common(model, state | {"_lookup": lookup, "_hierarchy": hierarchy})
    require(lookup.points.dtype == model._frame.origin.dtype, "points and origin differ in type")
    children, count = hierarchy.children, len(hierarchy.children) + 1
    is_tree = np.array_equal(np.sort(children, axis=None), np.arange(2 * count - 2))
    is_bottom_up = (children.max(axis=1) < np.arange(count, 2 * count - 1)).all()
    require(is_tree and is_bottom_up, "joins is not a tree")
    sizes = np.bincount(hierarchy.groves)
    require(len(sizes) == count and sizes.all(), "point_groves does not match joins")
    require(1 <= hierarchy.n_chosen <= count, "n_clusters_found is out of range")


def _restore_kmeans(model: Any, state: State) -> None:
    _restore_common(model, state | {"_m": 1.0, "_n_features_out": model.n_clusters_})


def _restore_fuzzy(model: Any, state: State) -> None:
    _restore_kmeans(model, state)
    # The collapse is only a warning that a fit has yet to give.
    model._m, model._collapse = model.m_, None


def _restore_affinity(model: Any, state: State) -> None:
    columns = _take(state, "search_:")
    dtype = [(name, column.dtype) for name, column in columns.items()]
    model.search_ = np.array(list(zip(*columns.values(), strict=True)), dtype)
    _restore_common(model, state)
    n_rows = len(model.labels_)
    require(np.shape(model.preference_) in ((), (n_rows,)), "preference is not one per row")
    is_square = model.n_features_in_ == n_rows
    require(is_square or model._metric != "precomputed", "the similarities are not square")


class Layout(NamedTuple):
    """How one estimator is stored."""

    estimator: type
    all_fields: tuple[Field, ...]
    restore: Callable[[Any, State], None]
    metrics: tuple[str, ...] = METRICS

    def fields(self, metric: str) -> list[Field]:
        """The fields of a model fitted with this metric. Given similarities have no frame."""
        return [f for f in self.all_fields if metric != "precomputed" or f not in _FRAME]


LAYOUTS = {
    "flinca": Layout(FLINCA, _FLINCA, _restore_flinca),
    "kmeans": Layout(FruitFlyKMeans, _KMEANS, _restore_kmeans),
    "fuzzy": Layout(FireflyFuzzyCMeans, _FUZZY, _restore_fuzzy),
    "affinity": Layout(
        TLBOAffinityPropagation,
        (*_AFFINITY, *_FRAME),
        _restore_affinity,
        (*METRICS, "precomputed"),
    ),
}


def layout_of(model: object) -> tuple[str, Layout]:
    """The name and layout for one of the four estimators, or a subclass."""
    for name, layout in LAYOUTS.items():
        if isinstance(model, layout.estimator):
            return name, layout
    raise TypeError(f"Expected a gpuclust estimator, not {type(model).__name__}.")
