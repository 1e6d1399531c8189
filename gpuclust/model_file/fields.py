"""One array of a model file: where it comes from, and what it must be like to be trusted.

Kernels check no bounds, so a file's shapes and indices are all checked before any of them runs.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.errors import require
from gpuclust.model_file.archive import Archive
from gpuclust_backends.protocol import HostArray


class Field(NamedTuple):
    """An array, or with no shape a scalar. Sizes are named, and agree wherever a name recurs."""

    name: str  # in the file; it never changes once released
    attribute: str  # in the estimator; "a.b" is part b of attribute a, and "a:b" its column b
    dtype: DTypeLike | None  # in the estimator; None for either float32 or float64
    shape: tuple[str | int, ...] | None = ()  # None for any
    within: tuple[float, float] | None = None  # the least and greatest values; bars NaN
    below: str | None = None  # the size that it holds indices into
    is_permutation: bool = False

    def stored(self, model: Any) -> HostArray:
        """The model's value, with indices and counts in the narrowest type that holds them."""
        attribute, _, column = self.attribute.partition(":")
        value = attrgetter(attribute)(model)
        array = np.asarray(value[column] if column else value, self.dtype)
        if array.dtype.kind == "i" and array.size > 1 and array.min() >= 0:
            return array.astype(np.min_scalar_type(array.max()))
        return array


class Reader:
    """Reads fields, and learns each named size from the first field that has it."""

    def __init__(self, contents: Archive, sizes: dict[str, int]) -> None:
        self._contents, self._sizes = contents, sizes

    def state(self, fields: Iterable[Field]) -> dict[str, Any]:
        """The checked values, by attribute."""
        return {field.attribute: self._read(field) for field in fields}

    def _read(self, field: Field) -> Any:
        array = self._contents.array(field.name)
        self._check_shape(field, array)
        dtype = np.dtype(field.dtype or (np.float32 if array.itemsize == 4 else np.float64))
        kinds = "iu" if dtype.kind == "i" else dtype.kind
        require(array.dtype.kind in kinds, f"{field.name} has the type {array.dtype}")
        within = field.within if field.below is None else (0, self._sizes[field.below] - 1)
        if within is not None and array.size:
            is_inside = within[0] <= array.min().item() and array.max().item() <= within[1]
            require(is_inside, f"{field.name} has a value out of range")
        if field.is_permutation:
            is_seen = np.zeros(array.size, bool)
            is_seen[array] = True
            require(is_seen.all(), f"{field.name} repeats a value")
        return np.asarray(array, dtype, order="C") if array.ndim else array.item()

    def _check_shape(self, field: Field, array: HostArray) -> None:
        if field.shape is None:
            return
        require(array.ndim == len(field.shape), f"{field.name} has the shape {array.shape}")
        expected = tuple(
            self._sizes.setdefault(size, found) if isinstance(size, str) else size
            for size, found in zip(field.shape, array.shape, strict=True)
        )
        require(array.shape == expected, f"{field.name} is {array.shape} in place of {expected}")
