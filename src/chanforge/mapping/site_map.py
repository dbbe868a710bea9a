"""The map of a site, drawn from its model alone."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from chanforge.errors import InputError
from chanforge.mapping.planning import Plan
from chanforge.mapping.site_grid import SiteGrid, site_grid
from chanforge.plotting import style
from chanforge.plotting.picture import Picture
from chanforge.sampling.fitted_site import FittedSite
from chanforge.site.generator import PathGenerator
from chanforge.storage.atomic import PathLike, atomic_path, check_output

_SUFFIXES = (".png", ".svg", ".pdf")
_COLUMNS = 3
_PANEL_INCHES = 3.3
_MOST_DOTS = 5000
_MOST_SOURCES = 40
# Sources and ports are shown up to this many widths of the site away from it.
_MARGIN = 0.3
_LAYERS = {
    "coverage": ("Coverage (chance of a path)", "cividis"),
    "gain_db": ("Gain, summed over antennas (dB)", style.POWER_COLOURS),
    "beam": ("Best beam (index)", style.BEAM_COLOURS),
    "delay_spread_ns": ("Delay spread (ns)", "magma"),
    "delay_spread_taps": ("Delay spread (taps)", "magma"),
    "uncertainty_db": ("Uncertainty of the gain (± dB)", "YlOrRd"),
}
_CAPTION = (
    "What the model expects, seen from above. Grey places more likely than not have no path, and "
    "white ones are far from every measurement. Eight gains in ten lie within the uncertainty. "
    "A source is where a path seems to come from: a scatterer, or the base "
    "station's mirror image in a wall."
)


@dataclass(frozen=True, eq=False, repr=False)
class SiteMap:
    """A picture, which a notebook shows, and the grid of figures behind it."""

    figure: Figure
    png: bytes
    grid: SiteGrid

    def __repr__(self) -> str:
        return f"<SiteMap: {', '.join(self.grid.layers)}>"

    def _repr_png_(self) -> bytes:
        return self.png

    def picture(self) -> Picture:
        """For a report."""
        return Picture("Map of the site", _CAPTION, self.png)

    def save(self, path: PathLike) -> None:
        """Write the picture as .png, .svg or .pdf."""
        suffix = check_picture_suffix(path)
        with atomic_path(path) as partial:
            self.figure.savefig(partial, format=suffix[1:], dpi=130, facecolor="white")


def check_picture_suffix(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in _SUFFIXES:
        raise InputError(f"{path}: the extension chooses the format. Use .png, .svg or .pdf.")
    return suffix


def plot_site(
    model: FittedSite,
    path: PathLike | None = None,
    *,
    step: Any = None,
    height: Any = None,
    plan: Plan | None = None,
) -> SiteMap:
    """See `Model.plot`."""
    if path is not None:
        check_picture_suffix(path)
        check_output(path, [model.path])
    grid = site_grid(model, step=step, height=height)
    names = [name for name in _LAYERS if name in grid.layers]
    rows, tallness = math.ceil((len(names) + 1) / _COLUMNS), len(grid.y_m) / len(grid.x_m)
    size = (
        _COLUMNS * (_PANEL_INCHES + 0.9),
        rows * (_PANEL_INCHES * np.clip(tallness, 0.4, 1.3) + 0.8),
    )
    # Axes that count from a round number nearby keep UTM's seven digits off the ticks.
    origin = np.array([grid.x_m[0], grid.y_m[0]])
    origin = np.where(np.abs(origin) > 1e4, origin // 1000 * 1000, 0)
    with style.drawing(rows, _COLUMNS, size) as canvas:
        panels = list(canvas.axes.flat)
        for axes, name in zip(panels, names, strict=False):
            _draw_layer(axes, grid, name, origin)
            _mark_station(axes, model, origin)
        _draw_evidence(panels[len(names)], model, grid, origin)
        if plan is not None:
            for axes in panels[len(names) - 1 : len(names) + 1]:
                dots = (plan.metres[:, :2] - origin).T
                axes.scatter(*dots, s=22, c=style.COLOURS[0], marker="+", label="Planned")
        for axes in panels[: len(names) + 1]:
            labels = (
                f"{a} − {o:,.0f} (m)" if o else f"{a} (m)"
                for a, o in zip("xy", origin, strict=True)
            )
            axes.set(aspect="equal", **dict(zip(("xlabel", "ylabel"), labels, strict=True)))
            axes.locator_params(nbins=5)
        for axes in panels[len(names) + 1 :]:
            axes.set_visible(False)
        marks = panels[len(names)].get_legend_handles_labels()
        canvas.figure.legend(*marks, loc="outside lower center", ncols=5)
    drawn = SiteMap(canvas.figure, canvas.png, grid)
    if path is not None:
        drawn.save(path)
    return drawn


def _draw_layer(axes: Axes, grid: SiteGrid, name: str, origin: np.ndarray) -> None:
    title, colours = _LAYERS[name]
    values, dead = grid.layers[name], grid.layers["coverage"] < 0.5
    if name != "coverage" and not (dead | np.isnan(values)).all():
        values = np.where(dead, np.nan, values)
        _draw_cells(axes, grid, origin, np.where(dead, 0.25, np.nan), cmap="Greys", vmin=0, vmax=1)
    low, high = (0, 1) if name == "coverage" else np.nanpercentile(values, (0.5, 99.5))
    image = _draw_cells(axes, grid, origin, values, cmap=colours, vmin=low, vmax=high)
    ticks = MaxNLocator(6, integer=name == "beam")
    axes.figure.colorbar(image, ax=axes, shrink=0.8, ticks=ticks)
    axes.set_title(title)


def _draw_cells(axes: Axes, grid: SiteGrid, origin: np.ndarray, values: Any, **look: Any) -> Any:
    centres = np.array([grid.x_m[[0, -1]], grid.y_m[[0, -1]]]) - origin[:, None]
    left, right, bottom, top = (centres + np.array([-0.5, 0.5]) * grid.step_m).ravel()
    extent = left, right, bottom, top
    return axes.imshow(values, origin="lower", extent=extent, interpolation="nearest", **look)


def _mark_station(axes: Axes, model: FittedSite, origin: np.ndarray) -> None:
    """Port by port, if they stand far enough apart for the map to show it."""
    if (station := model.bs_position) is None:
        return
    look: dict[str, Any]
    points, look = station[None], {"label": "Base station", "ms": 9, "mec": "white"}
    if isinstance(model.generator, PathGenerator):
        antennas = model.generator.rig.station
        ports = antennas.positions_m @ antennas.axes.T
        if np.ptp(ports[:, :2], axis=0).max() > 0.05 * _frame(model)[1].max():
            points, look = station + ports, {"label": "Base station's ports", "ms": 4}
    # A mast may stand further off than a source, and still be worth the space.
    if (_overshoot(points, model) <= 2).all():
        axes.plot(*(points[:, :2] - origin).T, "k^", **look)


def _draw_evidence(axes: Axes, model: FittedSite, grid: SiteGrid, origin: np.ndarray) -> None:
    measured = model.region.positions
    region = np.where(np.isnan(grid.layers["coverage"]), np.nan, 0.1)
    _draw_cells(axes, grid, origin, region, cmap="Greys", vmin=0, vmax=1)
    dots = measured[:: -(-len(measured) // _MOST_DOTS), :2] - origin
    label = f"Measured ({len(measured):,})"
    axes.scatter(dots[:, 0], dots[:, 1], s=6, c="black", linewidths=0, label=label)
    _mark_station(axes, model, origin)
    axes.set_title("Measurements")
    if isinstance(model.generator, PathGenerator) and len(sources := model.generator.sources()):
        _draw_sources(axes, model, sources, 2 * grid.step_m, origin)
        axes.set_title("Measurements and sources")


def _draw_sources(
    axes: Axes, model: FittedSite, sources: np.ndarray, cell_m: float, origin: np.ndarray
) -> None:
    """Those in one cell count as one. Those beyond the frame stand on it, in their direction."""
    centre, overshoot = _frame(model)[0], _overshoot(sources, model)
    places = centre + (sources[:, :2] - centre) / np.maximum(overshoot, 1)[:, None]
    cells = np.column_stack([np.rint((places - centre) / cell_m), overshoot > 1])
    _, first, group = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    powers = np.bincount(group.ravel(), sources[:, 3])
    shown = np.argsort(-powers)[:_MOST_SOURCES]
    for far, marker, label in (
        (False, "o", "Source, by power"),
        (True, "s", "Source further that way"),
    ):
        if len(kept := shown[(overshoot[first[shown]] > 1) == far]):
            sizes = 10 + 110 * np.sqrt(powers[kept] / powers.max())
            look: dict[str, Any] = {
                "facecolors": "none",
                "edgecolors": style.COLOURS[1],
                "s": sizes,
            }
            axes.scatter(*(places[first[kept]] - origin).T, marker=marker, label=label, **look)


def _frame(model: FittedSite) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the half sides of what a map can take in and still show the site."""
    ground = model.region.positions[:, :2]
    sides = np.ptp(ground, axis=0)
    return ground.min(0) + sides / 2, sides / 2 + _MARGIN * max(sides.max(), 10.0)


def _overshoot(points: np.ndarray, model: FittedSite) -> np.ndarray:
    """Up to 1 for a point within the frame."""
    centre, halves = _frame(model)
    return np.abs((points[:, :2] - centre) / halves).max(1)
