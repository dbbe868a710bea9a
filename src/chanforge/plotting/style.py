"""The look that all plots share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's colours for the colour-blind. Markers and dashes repeat the distinction.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666")
MARKERS = "osD^vPX"
REAL_LINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1.4}
POWER_COLOURS = "viridis"
BEAM_COLOURS = "plasma"
NO_PATH_COLOUR = "#cccccc"

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "text.usetex": False,
}


class Canvas:
    """A grid of axes. Its picture is in `png` once the `drawing` block has ended."""

    def __init__(self, rows: int, columns: int, size: tuple[float, float], **sharing: Any) -> None:
        self.figure = Figure(figsize=size, layout="constrained")
        self.axes: np.ndarray = self.figure.subplots(rows, columns, squeeze=False, **sharing)
        self.png = b""


@contextmanager
def drawing(rows: int, columns: int, size: tuple[float, float], **sharing: Any) -> Iterator[Canvas]:
    """Draw without pyplot, so that no window opens and the user's own plots are left alone."""
    with matplotlib.rc_context(_STYLE):
        canvas = Canvas(rows, columns, size, **sharing)
        yield canvas
        buffer = io.BytesIO()
        canvas.figure.savefig(buffer, format="png", dpi=130, facecolor="white")
        canvas.png = buffer.getvalue()


def series(index: int) -> dict[str, Any]:
    """Line properties of the `index`th method in a plot."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
