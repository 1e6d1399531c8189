"""Embeddings: columns that are axes of one space, and so share a unit."""

import re
from collections import defaultdict

import numpy as np

from gpuclust.points import even_sample
from gpuclust.tables.columns import Column, Kind
from gpuclust.wording import listed

#: This many columns of like spread are taken for an embedding.
EMBEDDING_COLUMNS = 64
_LIKE_SPREAD = 10
#: A vector, or columns named as an embedding's axes, this wide is not mixed with other columns.
_WIDE = 16
_AXIS_NAME = re.compile(r"(?i)(.*[\W_])?(emb\w*|vec(tor)?|latent|dim|pca?|umap|t-?sne)[\W_]?")


def embedding_among(columns: list[Column], is_chosen: bool) -> list[Column]:
    """The columns that make up an embedding, if some do."""
    families = defaultdict(list)
    for column in columns:
        if column.kind is Kind.NUMBERS:
            families[column.name.rstrip("0123456789")].append(column)
    found = [[column] for column in columns if is_wide([column])]
    found += [
        family
        for stem, family in families.items()
        if (len(family) > 1 and _AXIS_NAME.fullmatch(stem)) or _are_like_axes(family)
    ]
    if len(wide := list(filter(is_wide, found))) > 1:
        if is_chosen:
            return []
        starts = listed([repr(family[0].name) for family in wide])
        raise ValueError(f"There are several embeddings, at {starts}. Choose with --columns.")
    return (wide or found or [columns if _are_like_axes(columns) else []])[0]


def is_wide(columns: list[Column]) -> bool:
    """Whether an embedding is wide enough to be used alone."""
    return sum(column.width for column in columns) >= _WIDE


def _are_like_axes(columns: list[Column]) -> bool:
    if len(columns) < EMBEDDING_COLUMNS or any(c.kind is not Kind.NUMBERS for c in columns):
        return False
    sample = np.ma.masked_invalid([even_sample(column.values) for column in columns])
    spreads = sample.std(axis=1).compressed()
    return bool(spreads.max() <= _LIKE_SPREAD * np.quantile(spreads, 0.75))
