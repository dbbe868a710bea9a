"""A task's figure against a doubling quantity, for each kind of training set."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from chanforge.plotting import style

_LEVEL_DASHES = ("-", "-.", "--", ":")


class Panel(NamedTuple):
    """`lines` have a value for each point of the axis, and `levels` one for all."""

    title: str
    label: str
    lines: Mapping[str, Sequence[float]]
    levels: Mapping[str, float]


def curves(rows: Sequence[Sequence[Panel]], label: str, points: Sequence[int]) -> bytes:
    """A grid of panels over the same `points`, with one legend."""
    size = (3.5 + 3.5 * len(rows[0]), 0.8 + 3.2 * len(rows))
    with style.drawing(len(rows), len(rows[0]), size, sharex=True) as canvas:
        for axes, panel in zip(canvas.axes.flat, (p for row in rows for p in row), strict=True):
            for index, (name, line) in enumerate(panel.lines.items()):
                # Colours and markers run out after a round.
                dashes = "-" if index < len(style.COLOURS) else "--"
                axes.plot(points, line, label=name, linestyle=dashes, **style.series(index))
            for (name, level), dashes in zip(panel.levels.items(), cycle(_LEVEL_DASHES)):
                axes.axhline(level, label=name, color="black", linestyle=dashes, linewidth=0.9)
            axes.set(title=panel.title, xlabel=label, ylabel=panel.label, xscale="log")
            axes.set_xticks(points, [f"{point:,}" for point in points])
            axes.minorticks_off()
            axes.grid()
        canvas.figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return canvas.png
