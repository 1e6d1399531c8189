"""Constructor parameters as JSON, with arrays kept beside it."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np

from gpuclust.errors import require
from gpuclust.model_file.archive import Archive
from gpuclust_backends.protocol import HostArray


def encode(model: Any, estimator: type) -> tuple[dict[str, Any], dict[str, HostArray]]:
    """The model's values for the parameters of `estimator`, which it may be a subclass of."""
    settings, arrays = {}, {}
    for name, default in estimator().get_params().items():
        value = getattr(model, name, default)
        if name == "random_state" and not isinstance(value, Integral):
            # A generator has moved on since the fit, so its state would not repeat it.
            value = None
        elif callable(value):
            message = f"A model file holds no code, so {name} is saved as {default!r}."
            warnings.warn(f"{message} Only a new fit is affected.", stacklevel=3)
            value = default
        elif isinstance(value, np.generic):
            value = value.item()
        elif not isinstance(value, str | int | float | None):
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                raise TypeError(f"A model file cannot hold the parameter {name}={value!r}.")
            arrays[f"parameter_{name}"], value = array, {"array": f"parameter_{name}"}
        settings[name] = value
    return settings, arrays


def decode(settings: Any, contents: Archive) -> dict[str, Any]:
    """Undo `encode`. As with a constructor, the values are checked by the next fit."""
    require(isinstance(settings, dict), "parameters is no dict")
    return {
        name: contents.array(value["array"]) if isinstance(value, dict) else value
        for name, value in settings.items()
    }
