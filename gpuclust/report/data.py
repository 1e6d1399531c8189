"""What a report needs to know beyond the model."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from gpuclust_backends.protocol import HostArray

#: Given positions in `points`, returns the column names and those rows' cells as they came.
Cells = Callable[[HostArray], tuple[Sequence[str], Sequence[Sequence[object]]]]


class ReportData(NamedTuple):
    """The fitted rows, then any that were labelled later, and where they came from."""

    title: str
    account: Sequence[str]  # lines on what was read, used and left out
    points: HostArray  # (n, d) as the model took them
    values: HostArray  # (n, d) the same rows in their original units, with NaN for gaps
    feature_names: Sequence[str]
    row_numbers: HostArray  # (n,) each row's number in the file, from 1
    confidence: HostArray  # (n,)
    cells: Cells | None = None
    scores: Mapping[str, float] = MappingProxyType({})  # against known labels, by name
    later_labels: HostArray | None = None  # of the rows that follow the fitted ones
