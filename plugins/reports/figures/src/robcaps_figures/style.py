"""How every picture looks, and saving it."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from robcaps_core import storage
from robcaps_figures.text import FONT

# Okabe and Ito's colours, which the colour-blind can tell apart, without their pale yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
_FURTHER = ("#882255", "#999933", "#332288", "#44AA99", "#888888")  # where colour alone tells curves apart
_MARKERS = "osD^vPX<>*hp"
_LINES = ("-", "--", ":", "-.")
_SETTINGS: Any = {
    "text.parse_math": False,  # so that a class named `$x$` stays text
    "font.family": FONT,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS + _FURTHER),
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


def styled() -> AbstractContextManager[None]:
    """Draw and save inside this. It sets aside the user's own settings, which might hand names to LaTeX."""
    return matplotlib.style.context(_SETTINGS, after_reset=True)


def look(number: int, variant: int = 0) -> dict[str, Any]:
    """A colour, marker and line. Markers differ too, for print in grey."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "linestyle": _LINES[(variant + number // len(COLOURS)) % len(_LINES)],
    }


def save(figure: Figure, path: Path) -> Path:
    """In the format of the path's suffix. The same figure gives the same bytes."""
    with storage.atomically(path) as temporary:
        figure.savefig(temporary, dpi=160, metadata={"CreationDate": None} if path.suffix == ".pdf" else None)
    figure.set_layout_engine("none")  # a second format keeps the layout, which is slow to find
    return path
