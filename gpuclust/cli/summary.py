"""What a run did, as a few lines or as JSON."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpuclust.cli.console import complain, one_line
from gpuclust.cli.inputs import Prepared
from gpuclust.cli.scores import titled
from gpuclust.points import even_sample
from gpuclust.tables.writing import Labels, new_columns
from gpuclust.wording import counted, listed
from gpuclust_backends.protocol import HostArray

#: Clusters with fewer rows than this on average may have one value by chance.
_TELLING_ROWS = 5


def shows_progress(options: Namespace) -> bool:
    """Bars are for a person at a terminal."""
    return sys.stderr.isatty() and not options.quiet


@dataclass
class Summary:
    """The fields are the keys of `--json`, so programs rely on them."""

    file: str
    n_rows: int
    read_as: list[str]
    used: list[str]
    n_features: int
    scaled: bool
    left_out: dict[str, str]
    n_gaps: int
    n_rows_with_gaps: int
    n_unlabelled: int
    total_rows: list[int]
    estimator: str
    n_clusters: int
    cluster_sizes: list[int]
    new_columns: list[str]
    warnings: list[str]
    n_fitted: int | None = None
    m: float | None = None
    exemplar_rows: list[int] | None = None
    scores: dict[str, float] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, file: Path, data: Prepared, model: Any, labels: Labels) -> Self:
        """The part that a fit and a prediction share."""
        source, features, measured = data.source, data.features, data.measured
        sizes = np.bincount(labels.clusters[measured.rows], minlength=model.n_clusters_)
        return cls(
            file=str(file),
            n_rows=len(features.values),
            read_as=source.remarks + ["decimal commas"] * (features.decimal == ","),
            used=[column.name for column in features.inputs],
            n_features=features.values.shape[1],
            scaled=data.preparation.scale is not None,
            left_out=features.left_out,
            n_gaps=int(measured.n_gaps.sum()),
            n_rows_with_gaps=int(np.count_nonzero(measured.n_gaps)),
            n_unlabelled=len(features.values) - len(measured.rows),
            total_rows=(features.totals + 1).tolist(),
            estimator=type(model).__name__,
            n_clusters=int(model.n_clusters_),
            cluster_sizes=sizes.tolist(),
            new_columns=new_columns(source),
            warnings=features.warnings,
        )

    def add_results(self, model: Any, fitted_rows: HostArray) -> None:
        """Add what only some algorithms find, given where in the file the model's rows are."""
        if hasattr(model, "m_"):
            self.m = float(model.m_)
        if hasattr(model, "cluster_centers_indices_"):
            self.exemplar_rows = (fitted_rows[model.cluster_centers_indices_] + 1).tolist()

    def warn_of_codes(self, data: Prepared, labels: Labels) -> None:
        """Codes such as region 1, 2 and 3 lie far apart, so they cut every cluster into pieces."""
        if data.features.is_embedding:
            return
        values = even_sample(data.measured.values)
        clusters = labels.clusters[even_sample(data.measured.rows)]
        order = np.argsort(clusters)
        starts = np.unique(clusters[order], return_index=True)[1]
        lows, highs = (extreme.reduceat(values[order], starts) for extreme in (np.fmin, np.fmax))
        is_code = (lows == highs).all(axis=0) & (lows != lows[0]).any(axis=0)
        if is_code.any() and not is_code.all() and len(values) >= _TELLING_ROWS * len(starts):
            names = listed([repr(data.features.names[at]) for at in np.flatnonzero(is_code)])
            self.warnings.append(
                f"Each cluster has a single value of {names}. "
                "If these are codes rather than measurements, leave them out with --ignore."
            )

    def account(self) -> list[str]:
        """What was read, used, left out and filled in."""
        how = f" ({'; '.join(self.read_as)})" if self.read_as else ""
        vectors = f" ({self.n_features:,} numbers a row)" * (self.n_features != len(self.used))
        scaling = "scaled to unit variance" if self.scaled else "unscaled"
        lines = [
            f"Read {counted(self.n_rows, 'row')} from {self.file}{how}.",
            f"Used {counted(len(self.used), 'column')}{vectors}, {scaling}: {listed(self.used)}.",
        ]
        if self.left_out:
            by_reason: dict[str, list[str]] = {}
            for name, reason in self.left_out.items():
                by_reason.setdefault(reason, []).append(name)
            groups = (f"{listed(names)} ({reason})" for reason, names in by_reason.items())
            lines.append(f"Left out: {'; '.join(groups)}.")
        if self.n_gaps:
            later = self.n_rows - self.n_unlabelled - (self.n_fitted or self.n_rows)
            after = f"; {later:,} of them got a label after the fit" * (later > 0)
            rows = counted(self.n_rows_with_gaps, "row")
            lines.append(
                f"Filled {counted(self.n_gaps, 'gap')} in {rows} from similar rows{after}."
            )
        reasons = []
        if n_empty := self.n_unlabelled - len(self.total_rows):
            reasons.append(f"{counted(n_empty, 'row')} with no measurements")
        if self.total_rows:
            reasons.append(f"the totals in data row {listed(self.total_rows)}")
        if reasons:
            lines.append(f"No label for {' and '.join(reasons)}.")
        return lines

    def show(self, options: Namespace) -> None:
        """Print the warnings, and the summary in the form asked for."""
        for warning in self.warnings:
            complain(f"warning: {warning}")
        if options.json:
            print(json.dumps(asdict(self), indent=2))
        elif not options.quiet:
            print(*map(one_line, self.account() + self._results()), sep="\n")

    def _results(self) -> list[str]:
        lines = [f"Clusters: {self.n_clusters}, with rows {listed(self.cluster_sizes)}."]
        if self.m is not None:
            lines.append(f"Fuzziness: m = {self.m:g}.")
        if self.exemplar_rows is not None:
            lines.append(f"Exemplars: data rows {listed(self.exemplar_rows)}.")
        if self.scores:
            scores = (f"{name} {value:.3f}" for name, value in titled(self.scores).items())
            lines.append(f"Scores: {', '.join(scores)}.")
        labels, *others = self.written
        columns = " and ".join(map(repr, self.new_columns))
        return [*lines, f"Wrote {listed([f'{labels} (new columns {columns})', *others])}."]
