"""Finding a column by a name that someone typed."""

import re
import unicodedata
from collections.abc import Sequence

from gpuclust.wording import listed


def find_column(names: Sequence[str], name: str) -> int:
    """A column's position. Case, spacing and punctuation matter only where names differ by them."""
    if (position := match_name(names, name)) is None:
        raise ValueError(f"There is no column {name!r}. The columns are: {listed(names, 30)}.")
    return position


def match_name(names: Sequence[str], name: str) -> int | None:
    """As `find_column`, or None."""
    if name in names:
        return names.index(name)
    alike = [position for position, other in enumerate(names) if _key(other) == _key(name)]
    return alike[0] if len(alike) == 1 else None


def _key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())
