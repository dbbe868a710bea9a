"""Plots as PNG bytes. No text of the user's goes into them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics.beams import beam_pair_powers, peak_beams
from chanforge.metrics.catalogue import QUANTITIES
from chanforge.metrics.intervals import Interval
from chanforge.metrics.users import Users, View
from chanforge.plotting import style
from chanforge.plotting.style import drawing

MAP_POINTS = 6000
POWER_RANGE_DB = 25


def site_map(sets: Mapping[str, ChannelSet], view: View) -> bytes:
    """A column for each set: its users' gain above, and their strongest beam below."""
    shown = {label: whole[:: -(-len(whole) // MAP_POINTS)] for label, whole in sets.items()}
    users = {label: Users.with_path(part, view) for label, part in shown.items()}
    gains = {label: some.gain_db() for label, some in users.items() if len(some)}
    peaks = {label: peak_beams(users[label]) for label in gains}
    gain_limits = np.percentile(np.concatenate(list(gains.values())), (1, 99))
    beam_limits = np.array([0, np.prod(view.bs_shape) - 1])
    layers = (
        (gains, QUANTITIES["gain_db"], style.POWER_COLOURS, gain_limits),
        (peaks, "Strongest beam (index)", style.BEAM_COLOURS, beam_limits),
    )
    with drawing(2, len(sets), (1 + 3.0 * len(sets), 5.9), sharex=True, sharey=True) as canvas:
        for row, (values, unit, colours, (low, high)) in zip(canvas.axes, layers, strict=True):
            for axes, (label, part) in zip(row, shown.items(), strict=True):
                size = float(np.clip(25_000 / len(part), 4, 30))
                scatter = partial(axes.scatter, s=size, linewidths=0)
                scatter(
                    *part.require_positions()[~view.has_path(part), :2].T, c=style.NO_PATH_COLOUR
                )
                ground = users[label].positions[:, :2].T
                dots = scatter(*ground, c=values.get(label, []), cmap=colours, vmin=low, vmax=high)
                if part.bs_position is not None:
                    axes.plot(*part.bs_position[:2], "^", color="black", mec="white", ms=9)
                axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
                axes.locator_params(nbins=4)
                axes.label_outer()
            canvas.figure.colorbar(dots, ax=row, label=unit, shrink=0.9)
        for axes, (label, whole) in zip(canvas.axes[0], sets.items(), strict=True):
            axes.set_title(f"{label} ({len(whole):,})")
    return canvas.png


def beam_pictures(users: Users) -> np.ndarray:
    """Power in each pair of beams, in dB under each channel's strongest."""
    powers = users.map_shapes(partial(beam_pair_powers, view=users.view))
    strongest = np.maximum(powers.max(axis=(1, 2), keepdims=True), 1e-30)
    return 10 * np.log10(np.maximum(powers / strongest, 10 ** (-POWER_RANGE_DB / 10)))


def channel_grid(columns: Mapping[str, np.ndarray], rows: Sequence[str]) -> bytes:
    """`beam_pictures` side by side, with a cross on each channel's strongest pair."""
    size = (max(9.0, 1.5 + 1.9 * len(columns)), 1.3 + 0.72 * len(rows))
    with drawing(len(rows), len(columns), size, sharex=True, sharey=True) as canvas:
        for column, (label, pictures) in zip(canvas.axes.T, columns.items(), strict=True):
            column[0].set_title(label)
            for axes, picture in zip(column, pictures, strict=True):
                image = axes.imshow(
                    picture, style.POWER_COLOURS, aspect="auto", vmin=-POWER_RANGE_DB, vmax=0
                )
                if np.ptp(picture):
                    axes.plot(*np.unravel_index(picture.argmax(), picture.shape)[::-1], "kx")
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
                axes.set_yticks(sorted({0, len(picture) - 1}))
        for axes, label in zip(canvas.axes[:, 0], rows, strict=True):
            axes.set_ylabel(label, rotation=0, ha="right", va="center")
        canvas.figure.supxlabel("Base station's beam (index)", fontsize=9)
        canvas.figure.supylabel("User's beam (index)", fontsize=9)
        canvas.figure.colorbar(image, ax=canvas.axes, label="Power under the peak (dB)", aspect=30)
    return canvas.png


def peak_cdfs(methods: Mapping[str, Sequence[float]], real: Sequence[float]) -> bytes:
    """The paper's peak-index CDF for each method, beside that of real neighbouring users."""
    with drawing(1, 1, (9.0, 3.8)) as canvas:
        axes = canvas.axes[0, 0]
        for index, (label, shares) in enumerate(methods.items()):
            axes.plot(shares, label=label, **style.series(index))
        axes.plot(real, label="Nearest real user", **style.REAL_LINE)
        axes.set(xlabel="Distance from the true peak, D (beams)", ylim=(0, 1.02))
        axes.set(ylabel="Share of users within D", xticks=range(len(real)))
        axes.grid()
        canvas.figure.legend(loc="outside right upper")
    return canvas.png


def distributions(real: Mapping[str, np.ndarray], generated: Mapping[str, np.ndarray]) -> bytes:
    """The CDF of each quantity, for both sets."""
    shares = np.linspace(0.002, 0.998, 250)
    with _panels(len(real), 2.7, sharey=True) as (canvas, row):
        for axes, name in zip(row, real, strict=True):
            axes.plot(np.quantile(generated[name], shares), shares, color=style.COLOURS[0])
            axes.plot(np.quantile(real[name], shares), shares, **style.REAL_LINE)
            axes.set(xlabel=QUANTITIES[name], ylim=(0, 1))
            axes.grid()
        canvas.figure.supylabel("Share of users below", fontsize=9)
        canvas.figure.legend(axes.lines, ["Generated", "Real"], loc="outside upper center", ncols=2)
    return canvas.png


def error_bars(panels: Mapping[str, Mapping[str, Interval]]) -> bytes:
    """A panel for each axis label, with each method's estimate and its interval."""
    with _panels(len(panels), 2.2, sharey=True) as (canvas, row):
        for axes, (label, estimates) in zip(row, panels.items(), strict=True):
            for index, (mean, error) in enumerate(estimates.values()):
                axes.errorbar(mean, index, xerr=error, capsize=3, **style.series(index))
            _name_rows(axes, list(estimates), label)
    return canvas.png


def learning_curves(panels: Mapping[str, Mapping[int, Interval]]) -> bytes:
    """A panel for each axis label, with the figure at each number of measurements."""
    with _panels(len(panels), 2.8) as (canvas, row):
        for axes, (label, points) in zip(row, panels.items(), strict=True):
            means, errors = np.transpose(list(points.values()))
            axes.errorbar(list(points), means, yerr=errors, capsize=3, **style.series(0))
            axes.set(xlabel="Measured users with a path", ylabel=label, xscale="log")
            axes.set_xticks(list(points), [f"{users:,}" for users in points])
            axes.minorticks_off()
            axes.grid()
    return canvas.png


def costs(panels: Mapping[str, Mapping[str, int | float]]) -> bytes:
    """A panel for each axis label, with each method's value on a logarithmic scale."""
    with drawing(1, len(panels), (9.5, 2.8), sharey=True) as canvas:
        for axes, (label, values) in zip(canvas.axes[0], panels.items(), strict=True):
            for index, value in enumerate(values.values()):
                text = f"{value:,.0f}" if value >= 100 else f"{value:.2g}"
                axes.plot(value, index, **style.series(index))
                axes.annotate(text, (value, index), (6, -3), textcoords="offset points")
            axes.set_xscale("symlog", linthresh=1)
            axes.set_xlim(-0.3, 30 * max(1, *values.values()))
            axes.xaxis.get_major_locator().set_params(numticks=5)
            _name_rows(axes, list(values), label)
    return canvas.png


@contextmanager
def _panels(
    count: int, height: float, **sharing: bool
) -> Iterator[tuple[style.Canvas, np.ndarray]]:
    """A canvas and its `count` axes, in as few rows as stay legible."""
    rows = -(-count // 4)
    with drawing(rows, -(-count // rows), (10.0, 0.3 + height * rows), **sharing) as canvas:
        for unused in canvas.axes.flat[count:]:
            unused.remove()
        yield canvas, canvas.axes.flat[:count]


def _name_rows(axes: Axes, names: list[str], label: str) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x")
