"""What `chanforge inspect` shows: a summary in words, and a picture."""

import html
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import summarise
from chanforge.dataset.loading import as_channel_set, opened
from chanforge.errors import InputError
from chanforge.formats.naming import listing
from chanforge.reporting.terminal import wrapped
from chanforge.storage.atomic import PathLike, atomic_path, check_output

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CHANNELS_SHOWN = 4
_GAIN = "Gain, summed over antennas (dB)"
_ALL_WELL = "Nothing found that will hurt."


class Overview(dict[str, Any]):
    """The facts that `chanforge inspect --json` prints. It shows itself in words."""

    def __repr__(self) -> str:
        facts = [wrapped(text, f"  {label:<14}") for label, text in _facts(self) if text]
        warnings = [wrapped(warning["message"], "Warning: ") for warning in self["warnings"]]
        return "\n".join([self["file"], *facts, "", *(warnings or [_ALL_WELL])])

    def _repr_html_(self) -> str:
        warnings = [("Warning", warning["message"]) for warning in self["warnings"]]
        rows = "".join(
            f'<tr><th>{label}</th><td style="text-align:left">{html.escape(text)}</td></tr>'
            for label, text in _facts(self) + (warnings or [("", _ALL_WELL)])
            if text
        )
        return f"<table><caption>{html.escape(self['file'])}</caption>{rows}</table>"


def inspect(data: Any, *, plot: PathLike | None = None, **options: Any) -> Overview:
    """What a file or `ChannelSet` holds, how it was read, and what in it will hurt.

    Args:
        plot: a .png, .svg or .pdf to draw the site and a few channels in.
        options: those of `load`, for a file.
    """
    notes: list[str] = []
    if plot is not None:
        inputs = (data, options.get("positions"))
        _check_picture_path(plot, [each for each in inputs if isinstance(each, str | os.PathLike)])
    if options or isinstance(data, str | os.PathLike):
        with opened(data, **options) as source:
            data, notes = source.take(), source.contents.notes
    data = as_channel_set(data)
    if plot is not None:
        figure = picture(data)
        with atomic_path(plot) as file:
            figure.savefig(file, format=Path(plot).suffix[1:].lower(), dpi=130)
    return Overview(summarise(data), read_as=notes)


def _check_picture_path(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    check_output(path, inputs)
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: the extension chooses the format. Use .png, .svg or .pdf.")


def picture(data: ChannelSet) -> "Figure":
    """The site's map, or its gains if it has no positions, beside a few channels in beamspace."""
    # Imported here, so that the summary in words never waits for matplotlib.
    from chanforge.metrics.users import Users, View
    from chanforge.plotting import style
    from chanforge.reporting import plots

    if not data.has_path.any():
        raise InputError(f"{data.source}: no user has a path, so there is nothing to plot.")
    users = Users.with_path(data, View.of(data))
    # From the strongest to the weakest, so that the few shown differ.
    ranks = np.unique(np.linspace(0, len(users) - 1, _CHANNELS_SHOWN + 2)[1:-1].astype(int))
    shown = users[np.argsort(-users.gain_db())[ranks]]
    with style.drawing(_CHANNELS_SHOWN, 2, (11.0, 5.2), width_ratios=(1.1, 1)) as canvas:
        figure, panels = canvas.figure, canvas.axes[: len(shown), 1]
        site = figure.add_subplot(canvas.axes[0, 0].get_gridspec()[:, 0])
        for unused in (*canvas.axes[:, 0], *canvas.axes[len(shown) :, 1]):
            unused.remove()
        _draw_site(site, data, shown.rows)
        pictures = plots.beam_pictures(shown)
        for axes, row, picture in zip(panels, shown.rows, pictures, strict=True):
            limits = {"vmin": -plots.POWER_RANGE_DB, "vmax": 0}
            image = axes.imshow(picture, style.POWER_COLOURS, aspect="auto", **limits)
            axes.set(
                title=f"User {row}", ylabel="User's beam", yticks=sorted({0, len(picture) - 1})
            )
            axes.locator_params("x", integer=True, min_n_ticks=1)
        panels[-1].set_xlabel("Base station's beam (index)")
        figure.colorbar(image, ax=panels, label="Power under the peak (dB)", aspect=30)
    # A notebook shows a figure that pyplot doesn't know only if it brings its own picture.
    vars(figure)["_repr_png_"] = partial(bytes, canvas.png)
    return figure


def _draw_site(axes: "Axes", data: ChannelSet, marked: np.ndarray) -> None:
    from chanforge.plotting import style
    from chanforge.reporting import plots

    # A random part: every nth row of a grid would draw stripes.
    part = data[np.random.default_rng(0).permutation(len(data))[: 4 * plots.MAP_POINTS]]
    covered = part.has_path
    gains = 10 * np.log10(part.power[covered])
    if data.positions is None or part.positions is None:
        axes.hist(gains, 40, color=style.COLOURS[0])
        axes.set(xlabel=_GAIN, ylabel="Users", title="No positions, so no map")
        return
    dots: dict[str, Any] = {"s": np.clip(60_000 / len(part), 3, 30), "lw": 0, "rasterized": True}
    x, y, _ = part.positions.T
    if not covered.all():
        axes.scatter(x[~covered], y[~covered], c=style.NO_PATH_COLOUR, label="No path", **dots)
    users = axes.scatter(x[covered], y[covered], c=gains, cmap=style.POWER_COLOURS, **dots)
    axes.figure.colorbar(users, ax=axes, label=_GAIN, aspect=30)
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.85, "lw": 0}
    for row, place in zip(marked, data.positions[marked, :2], strict=True):
        axes.plot(*place, "o", mfc="none", mec=style.COLOURS[1], mew=1.5, ms=7)
        axes.annotate(str(row), place, (6, 5), textcoords="offset points", bbox=box)
    if data.bs_position is not None:
        axes.plot(*data.bs_position[:2], "k^", mec="white", ms=10, label="Base station")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.locator_params(nbins=5)


def _facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    users, rx, tx, *tones = summary["shape"]
    rx_text, tx_text = ("x".join(map(str, summary[f"{side}_shape"])) for side in ("rx", "tx"))
    side = summary["bs_side"]
    layout = f"{users:,} users, {rx} rx, {tx} tx" + "".join(f", {n:,} subcarriers" for n in tones)
    facts = [
        ("Read as", "; ".join(summary["read_as"])),
        ("Channels", f"{tuple(summary['shape'])}: {layout}"),
        (
            "Arrays",
            f"rx {rx_text}, tx {tx_text}" + (f", the base station at {side}" if side else ""),
        ),
        ("No path", f"{summary['no_path']:,} users ({summary['no_path'] / max(1, users):.0%})"),
    ]
    if summary["synthetic"]:
        facts.append(("Generated", f"{summary['synthetic']:,} users"))
    if summary["routes"]:
        facts.append(("Routes", f"{summary['routes']:,}"))
    tables = {"base station": summary["bs_ports"], "user": summary["ue_ports"]}
    ports = [f"{len(t['coordinates'])} of the {end}" for end, t in tables.items() if t]
    facts.append(("Known ports", ", ".join(ports)))
    if empty := summary["empty_subcarriers"]:
        facts.append(("No signal", f"subcarriers {listing(empty)} (from 0)"))
    repeats = {kind: summary[f"duplicate_{kind}"] for kind in ("channels", "positions")}
    facts.append(
        ("Duplicates", ", ".join(f"{n:,} {k}" for k, n in repeats.items() if n is not None))
    )
    if gain := summary["gain_db"]:
        facts.append(("Gain", "{min:.1f} to {max:.1f} dB, median {median:.1f} dB".format(**gain)))
    if extent := summary["extent"]:
        spans = (
            f"{axis} {span['min']:.2f} to {span['max']:.2f} m" for axis, span in extent.items()
        )
        facts.append(("Extent", ", ".join(spans)))
    if station := summary["bs_position"]:
        facts.append(("Base station", "x {:.2f}, y {:.2f}, z {:.2f} m".format(*station)))
    if carrier := summary["carrier_hz"]:
        facts.append(("Carrier", f"{carrier / 1e9:g} GHz"))
    if offsets := summary["subcarrier_offsets_hz"]:
        facts.append(("Subcarriers", f"{min(offsets) / 1e6:g} to {max(offsets) / 1e6:g} MHz"))
    return facts
