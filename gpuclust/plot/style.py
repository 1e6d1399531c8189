"""What the plots and the report share: colours, axes, and how names and numbers are written."""

import math
import unicodedata
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpuclust_backends.protocol import HostArray

#: The strongest contrasts come first, since the largest clusters do.
_PALETTE = np.array(
    [
        *("#3b6fd4", "#f08a24", "#2aa876", "#dc4a4a", "#8e5fd0", "#22b1cc", "#e66fb2", "#a5b324"),
        *("#9a6644", "#27407a", "#f2c230", "#1d6b50", "#96244e", "#8db4f0", "#f5a98a", "#7fd69a"),
        *("#c9a4ec", "#667a1c", "#5b2f86"),
    ]
)
ACCENT, HIGHLIGHT, MUTED, INK = str(_PALETTE[0]), str(_PALETTE[3]), "#8a919e", "#1f2530"
#: Keeps a name such as "cost in $ or $k" from being read as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def colours(clusters: Any) -> HostArray:
    """The colour of each cluster number."""
    return np.asarray(_PALETTE[np.asarray(clusters) % len(_PALETTE)])


def axes(ax: Axes | None, size: tuple[float, float] = (7, 4)) -> Axes:
    """The given axes, or those of a new figure that notebooks and `pyplot.show` will display."""
    if ax is None:
        # pyplot picks a window system and keeps figures alive, neither of which a report needs.
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text_width(text: str) -> int:
    """The width in Latin letters."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def short_name(name: str, width: int = 30) -> str:
    """One line that fits an axis. Both ends stay, since related names often share a start."""
    breaks = ("Cc", "Cs", "Cn", "Zl", "Zp")
    name = "".join(" " if unicodedata.category(letter) in breaks else letter for letter in name)
    shown, kept = name, min(len(name), width) // 2
    while text_width(shown) > width:
        shown, kept = f"{name[:kept]}…{name[len(name) - kept :]}", kept - 1
    return shown


def number(value: float, spread: float = 0.0) -> str:
    """The value to about a tenth of `spread`, or without one to four digits."""
    if not math.isfinite(value):
        return "n/a"
    if value == 0:
        return "0"
    size = math.floor(math.log10(abs(value)))
    last = math.floor(math.log10(spread)) - 1 if 0 < spread < math.inf else size - 3
    last = max(last, size - 14)
    if last < -6 or size > 8:
        text = f"{value:.{max(size - last + 1, 3)}g}"
    else:
        text = f"{value:z,.{max(-last, 0)}f}"
        text = text.rstrip("0").rstrip(".") if spread == 0 and "." in text else text
    return text.replace("-", "\N{MINUS SIGN}", 1) if text.startswith("-") else text
