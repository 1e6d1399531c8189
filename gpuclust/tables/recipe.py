"""A preparation as plain data, for model files.

Every later release must read what this one writes, so a key never changes its meaning.
docs/tables.md describes the keys.
"""

from typing import Any, TypeVar

import numpy as np

from gpuclust.errors import require
from gpuclust.tables.features import Input
from gpuclust.tables.gaps import Donors
from gpuclust.tables.preparation import Preparation
from gpuclust.tables.table import Notation
from gpuclust_backends.protocol import HostArray

VERSION = 1
_T = TypeVar("_T")


def to_recipe(preparation: Preparation) -> dict[str, Any]:
    """JSON-serialisable data that `from_recipe` turns back into the preparation."""
    centre, scale = preparation.centre, preparation.scale
    return {
        "version": VERSION,
        "columns": [
            {"name": name, "position": position, "width": width, "unit": unit, "span": span}
            for name, position, width, unit, span in preparation.inputs
        ],
        "n_columns": preparation.n_columns,
        "named": preparation.is_named,
        "separator": preparation.notation.separator,
        "decimal": preparation.notation.decimal,
        "missing": list(preparation.missing),
        "skip_unreadable": preparation.skips_unreadable,
        "centre": None if centre is None else centre.tolist(),
        "scale": None if scale is None else scale.tolist(),
        "donors": preparation.donors.rows.tolist(),
        "n_blended": preparation.donors.n_blended,
    }


def from_recipe(recipe: dict[str, Any], n_features: int) -> Preparation:
    """Check and read the preparation of a model that takes `n_features`."""
    version = recipe.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"The model's preparation has version {version}, and this release reads up to "
            f"{VERSION}. Upgrade gpuclust."
        )
    try:
        return _read(recipe, n_features)
    except KeyError as error:
        raise ValueError(f"The model's preparation is damaged: it lacks {error}.") from error
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The model's preparation is damaged: {error}.") from error


def _read(recipe: dict[str, Any], n_features: int) -> Preparation:
    require(_typed(recipe["version"], int) >= 1, "its version is not known")
    n_columns = _typed(recipe["n_columns"], int)
    inputs = [_input(_typed(column, dict)) for column in _typed(recipe["columns"], list)]
    require(
        all(0 <= source.position < n_columns and source.width > 0 for source in inputs)
        and sum(source.width for source in inputs) == n_features,
        f"its columns do not make up the model's {n_features} features",
    )
    require(recipe["decimal"] in (".", ",", None), "its decimal mark is not known")
    centre = scale = None
    if recipe["centre"] is not None or recipe["scale"] is not None:
        centre, scale = (_numbers(recipe[key], (n_features,)) for key in ("centre", "scale"))
        require((scale > 0).all(), "a scale is not positive")
    donors = _numbers(recipe["donors"], (len(_typed(recipe["donors"], list)), n_features))
    n_blended = _typed(recipe["n_blended"], int)
    require(1 <= n_blended <= len(donors), "it has too few donors")
    return Preparation(
        inputs,
        n_columns,
        _typed(recipe["named"], bool),
        Notation(_typed(recipe["separator"], str), recipe["decimal"]),
        tuple(_typed(cell, str) for cell in _typed(recipe["missing"], list)),
        _typed(recipe["skip_unreadable"], bool),
        centre,
        scale,
        Donors(donors, n_blended),
    )


def _input(column: dict[str, Any]) -> Input:
    span = None if column["span"] is None else _numbers(column["span"], (2,))
    return Input(
        _typed(column["name"], str),
        _typed(column["position"], int),
        _typed(column["width"], int),
        _typed(column["unit"], str),
        None if span is None else (float(span[0]), float(span[1])),
    )


def _typed(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"{str(value)[:40]!r} is not of type {kind.__name__}")
    return value


def _numbers(value: object, shape: tuple[int, ...]) -> HostArray:
    array = np.array(value, float)
    is_sound = array.shape == shape and np.isfinite(array).all()
    require(is_sound, f"finite numbers of shape {shape} were expected")
    return array
