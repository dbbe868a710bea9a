"""What `chanforge inspect` shows: a summary in words, and a picture."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.reporting.terminal import wrapped
from chanforge.storage.atomic import PathLike, atomic_path, check_output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHANNELS_SHOWN = 4


def summary_text(summary: dict[str, Any]) -> str:
    """The result of `summarise`, with its "read_as" notes, for people."""
    facts = [wrapped(text, f"  {label:<14}") for label, text in _facts(summary) if text]
    warnings = [wrapped(warning["message"], "Warning: ") for warning in summary["warnings"]]
    return "\n".join(
        [summary["file"], *facts, "", *(warnings or ["Nothing found that will hurt."])]
    )


def check_picture_path(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    check_output(path, inputs)
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: the extension chooses the format. Use .png, .svg or .pdf.")


def save_picture(data: ChannelSet, path: PathLike) -> None:
    """The site's map, or its gains if it has no positions, beside a few channels in beamspace."""
    # Imported here, so that the summary in words never waits for matplotlib.
    from chanforge.metrics.users import Users, View
    from chanforge.reporting import plots, style

    if not data.has_path.any():
        raise InputError(f"{data.source}: no user has a path, so there is nothing to --plot.")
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
        with atomic_path(path) as partial:
            figure.savefig(partial, format=Path(path).suffix[1:].lower(), dpi=130)


def _draw_site(axes: "Axes", data: ChannelSet, marked: np.ndarray) -> None:
    from chanforge.reporting import plots, style

    # A random part: every nth row of a grid would draw stripes.
    part = data[np.random.default_rng(0).permutation(len(data))[: 4 * plots.MAP_POINTS]]
    covered = part.has_path
    gains = 10 * np.log10(part.power[covered])
    if data.positions is None or part.positions is None:
        axes.hist(gains, 40, color=style.COLOURS[0])
        axes.set(xlabel="Gain (dB)", ylabel="Users", title="No positions, so no map")
        return
    dots: dict[str, Any] = {"s": np.clip(60_000 / len(part), 3, 30), "lw": 0, "rasterized": True}
    x, y, _ = part.positions.T
    if not covered.all():
        axes.scatter(x[~covered], y[~covered], c=style.NO_PATH_COLOUR, label="No path", **dots)
    users = axes.scatter(x[covered], y[covered], c=gains, cmap=style.POWER_COLOURS, **dots)
    axes.figure.colorbar(users, ax=axes, label="Gain (dB)", aspect=30)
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
    layout = f"{users:,} users, {rx} rx, {tx} tx" + "".join(f", {n:,} subcarriers" for n in tones)
    facts = [
        ("Read as", "; ".join(summary["read_as"])),
        ("Channels", f"{tuple(summary['shape'])}: {layout}"),
        ("Arrays", f"rx {rx_text}, tx {tx_text}"),
        ("No path", f"{summary['no_path']:,} users ({summary['no_path'] / max(1, users):.0%})"),
    ]
    if summary["synthetic"]:
        facts.append(("Generated", f"{summary['synthetic']:,} users"))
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
