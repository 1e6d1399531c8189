"""Model files: a fitted estimator as a JSON header and plain arrays, in one .npz file."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust import __version__
from gpuclust.atomic import replacing
from gpuclust.errors import require
from gpuclust.model_file import archive, parameters
from gpuclust.model_file.fields import Reader
from gpuclust.model_file.layouts import LAYOUTS, layout_of
from gpuclust_backends import BACKEND_NAMES

FORMAT = "gpuclust model"
#: Raise this when an earlier release would misread a file, and keep reading every lower one.
FORMAT_VERSION = 1


class _NewerFileError(ValueError):
    """The file is sound, but holds something that this release does not know."""


def save(
    model: Any, path: str | os.PathLike[str], preparation: dict[str, Any] | None = None
) -> None:
    """Write a fitted estimator to `path`, which is replaced only once the file is complete.

    `preparation` is any JSON-serialisable dict; `read` gives it back.
    """
    name, layout = layout_of(model)
    check_is_fitted(model, "labels_")
    # A Dask estimator's own rows are too many for a file.
    model = model.to_local() if hasattr(model, "to_local") else model
    if not isinstance(preparation, dict | None):
        raise TypeError(f"preparation must be a dict or None, not {type(preparation).__name__}.")
    settings, setting_arrays = parameters.encode(model, layout.estimator)
    names = getattr(model, "feature_names_in_", None)
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "estimator": name,
        "parameters": settings,
        "metric": model._metric,
        "backend": model.backend_,
        "n_features": int(model.n_features_in_),
        "n_clusters": int(model.n_clusters_),
        "feature_names": None if names is None else list(names),
        "transform_output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        "preparation": preparation,
    }
    arrays = {field.name: field.stored(model) for field in layout.fields(model._metric)}
    with replacing(path) as temporary:
        archive.write(temporary, header, arrays | setting_arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator in a file that `save` wrote.

    Raises ValueError if the file is damaged, is not a model, or needs a later release.
    """
    model, preparation = read(path)
    if preparation and preparation.get("scale") is not None:
        warnings.warn(
            f"The model in {path} takes scaled rows, and gives wrong labels for raw ones. Use "
            "`gpuclust predict`, or the centre and scale from gpuclust.model_file.read.",
            stacklevel=2,
        )
    return model


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any] | None]:
    """Like `load`, but also return the preparation that was saved, or None."""
    with Path(path).open("rb") as file:
        try:
            contents = archive.Archive(file)
            header = contents.header()
            if header.get("format") == FORMAT:
                _check_version(header["format_version"])
                require(isinstance(header["preparation"], dict | None), "preparation is no dict")
                return _restore(header, contents), header["preparation"]
        except _NewerFileError as error:
            raise ValueError(
                f"{path} needs a newer gpuclust than {__version__}: {error}. Upgrade to open it."
            ) from None
        except archive.ForeignFileError:
            pass
        except KeyError as error:
            raise ValueError(f"{path} is a damaged model file: it lacks {error}.") from error
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is a damaged model file: {error}.") from error
    raise ValueError(f"{path} is not a gpuclust model file.")


def _check_version(version: Any) -> None:
    require(type(version) is int and version > 0, f"the format version is {version!r}")
    if version > FORMAT_VERSION:
        raise _NewerFileError(f"its format is version {version}, and {FORMAT_VERSION} is the limit")


def _restore(header: dict[str, Any], contents: archive.Archive) -> Any:
    if header["estimator"] not in LAYOUTS:
        raise _NewerFileError(f"it holds the estimator {header['estimator']!r}")
    layout = LAYOUTS[header["estimator"]]
    model = layout.estimator()
    settings = parameters.decode(header["parameters"], contents)
    if unknown := sorted(settings.keys() - model.get_params().keys()):
        raise _NewerFileError(f"it has the parameter {unknown[0]!r}")
    model.set_params(**settings)

    n_features, n_clusters, metric = header["n_features"], header["n_clusters"], header["metric"]
    require(type(n_features) is type(n_clusters) is int, "a count is not a whole number")
    require(min(n_features, n_clusters) > 0, "a count is below 1")
    require(metric in layout.metrics, f"the metric is {metric!r}")
    require(header["backend"] in BACKEND_NAMES, f"the backend is {header['backend']!r}")
    model.n_features_in_, model.n_clusters_ = n_features, n_clusters
    model._metric, model.backend_ = metric, header["backend"]
    if (names := header["feature_names"]) is not None:
        is_valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
        require(is_valid and len(names) == n_features, "feature_names does not name each feature")
        model.feature_names_in_ = np.array(names, object)
    if header["transform_output"] is not None and hasattr(model, "set_output"):
        model.set_output(transform=header["transform_output"])

    reader = Reader(contents, {"features": n_features, "clusters": n_clusters})
    layout.restore(model, reader.state(layout.fields(metric)))
    return model
