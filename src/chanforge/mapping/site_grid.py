"""What the model expects all over its site, on a square grid."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.special import ndtri

from chanforge.checks import positive_number, real_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.errors import InputError
from chanforge.formats.containers import WRITTEN_SUFFIXES, write_variables
from chanforge.metrics.quantities import quantities
from chanforge.metrics.users import Users, View
from chanforge.priors.place_tables import place_columns, save_columns
from chanforge.priors.site_draws import channels_at, row_runs
from chanforge.priors.spatial_profiles import SpatialProfiler
from chanforge.progress import track
from chanforge.radio.beamspace import to_beamspace
from chanforge.sampling.deployment import station_shape
from chanforge.sampling.fitted_site import FittedSite
from chanforge.site.interface import QUANTILES
from chanforge.storage.atomic import PathLike, atomic_path

GRID_SUFFIXES = (".csv", *WRITTEN_SUFFIXES)
_USUAL_CELLS = 4000
_MOST_CELLS = 1_000_000
_DRAWS = 6


@dataclass(frozen=True, eq=False, repr=False)
class SiteGrid:
    """Figures at the centres of square cells. Rows follow y, and columns x.

    Attributes:
        x_m, y_m: the centres, in the model's metres (UTM, if it was measured in degrees).
        positions: (rows, columns, 3), in the coordinates of the measurements.
        layers: (rows, columns) for each figure, NaN far from every measurement: `coverage`,
            `gain_db`, `gain_low_db`, `gain_high_db`, `uncertainty_db` (half of that range), `beam`,
            `doubt` and, with several subcarriers, `delay_spread_ns` (or `delay_spread_taps`, if
            their spacing is unknown).
    """

    x_m: Float[np.ndarray, " columns"]
    y_m: Float[np.ndarray, " rows"]
    step_m: float
    positions: Float[np.ndarray, "rows columns 3"]
    in_degrees: bool
    layers: dict[str, np.ndarray]

    def __repr__(self) -> str:
        return f"<SiteGrid: {len(self.y_m)}×{len(self.x_m)} cells of {self.step_m:.3g} m>"

    def save(self, path: PathLike) -> None:
        """Write a .npz, .mat or .h5 file of these arrays, or a .csv with a row for each cell."""
        suffix = check_grid_suffix(path)
        if suffix == ".csv":
            known = ~np.isnan(self.layers["coverage"])
            figures = {name: layer[known].round(4) for name, layer in self.layers.items()}
            figures["beam"] = figures["beam"].astype(int)
            return save_columns(
                path, place_columns(self.positions[known], self.in_degrees) | figures
            )
        axes = {"x_m": self.x_m, "y_m": self.y_m, "positions": self.positions}
        with atomic_path(path) as partial:
            return write_variables(partial, suffix, axes | self.layers)


def check_grid_suffix(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in GRID_SUFFIXES:
        raise InputError(f"{path}: the extension chooses the format. Use .csv, .npz, .mat or .h5.")
    return suffix


def site_grid(model: FittedSite, *, step: Any = None, height: Any = None) -> SiteGrid:
    """The site's figures wherever a measurement is within reach.

    Args:
        step: the side of a cell in metres. By default, what gives about 4,000 cells.
        height: of the users. By default, that of the measurements nearby.
    """
    measured = model.region.positions
    tree, spread = KDTree(measured[:, :2]), np.ptp(measured[:, :2], axis=0)
    margin = min(model.region.reach / 2, 0.05 * spread.max()) or model.region.reach
    sides = spread + 2 * margin
    usual = math.sqrt(sides.prod() / _USUAL_CELLS)
    step = usual if step is None else positive_number("The step in metres", step)
    if np.ceil(sides / step).prod() > _MOST_CELLS:
        raise InputError(
            f"A step of {step:g} m makes more than {_MOST_CELLS:,} cells on this site of "
            f"{sides[0]:,.0f} by {sides[1]:,.0f} m. Choose a larger one, such as {usual:.2g}."
        )
    middles, counts = measured[:, :2].min(0) + spread / 2, np.ceil(sides / step)
    x, y = (c + step * (np.arange(n) - (n - 1) / 2) for c, n in zip(middles, counts, strict=True))
    ground = np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)
    if height is None:
        nearby = measured[tree.query(ground, range(1, min(len(measured), 15) + 1))[1], 2]
        heights = np.quantile(nearby, 0.5, axis=1, method="lower")
    else:
        heights = np.full(len(ground), real_number("The height in metres", height, -1e5, 1e5))
    positions = np.column_stack([ground, heights])
    known = model.region.distances(positions) <= model.region.reach
    if not known.any():
        raise InputError(
            "No cell of this grid lies near a measurement. Choose a smaller step, or a height "
            f"from {measured[:, 2].min():g} to {measured[:, 2].max():g} m."
        )

    places = positions[known]
    figures = {"coverage": model.generator.coverage_chance(places)} | _drawn_figures(model, places)
    # Without a forecast of the method's own, `predict` would count more draws than a map needs.
    if (forecast := model.generator.forecast(places, station_shape(model.layout))) is not None:
        figures |= _gain_layers(forecast.gains_db) | {"beam": forecast.beams.argmax(1)}
    layers = {name: np.full((len(y), len(x)), np.nan) for name in figures}
    for name, values in figures.items():
        np.place(layers[name], known, values)
    coordinates = model.layout.as_coordinates(positions).reshape(len(y), len(x), 3)
    return SiteGrid(x, y, step, coordinates, model.layout.projection_epsg is not None, layers)


def _gain_layers(gains_db: Float[np.ndarray, "places 3"]) -> dict[str, np.ndarray]:
    low, median, high = gains_db.T
    ends = {"gain_low_db": low, "gain_high_db": high, "uncertainty_db": (high - low) / 2}
    return {"gain_db": median} | ends


def _drawn_figures(
    model: FittedSite, positions: Float[np.ndarray, "places 3"]
) -> dict[str, np.ndarray]:
    """The gain, the strongest beam, the doubt, and the median delay spread."""
    viewer, parts = SpatialProfiler(model), []
    for rows in track(
        list(row_runs(len(positions), _DRAWS * math.prod(model.channel_shape))), "Mapping"
    ):
        channels, levels = channels_at(model, positions[rows].repeat(_DRAWS, axis=0), 3, rows.start)
        drawn = ChannelSet(channels.view(-1, *model.channel_shape).cpu(), **model.description)
        beams = np.abs(to_beamspace(drawn.channels, drawn.rx_shape, drawn.tx_shape)) ** 2
        beams = beams.reshape(
            -1, _DRAWS, *model.channel_shape[:2], math.prod(model.channel_shape[2:])
        ).sum((1, 4))
        level = levels.view(-1, _DRAWS).numpy(force=True)
        gains_db = 10 * (level / math.log(10) + math.log10(beams[0].size))
        # So few draws have no 10% point, so a normal law is fitted to them.
        spread = np.outer(gains_db.std(1, ddof=1), ndtri(QUANTILES))
        figures = _gain_layers(gains_db.mean(1, keepdims=True) + spread) | {
            "beam": beams.max(1 + model.layout.is_uplink()).argmax(1),
            "doubt": viewer.doubt(channels, _DRAWS),
        }
        for name, values in quantities(Users(drawn, View.of(drawn), np.arange(len(drawn)))).items():
            if name.startswith("delay_spread"):
                figures[name] = np.median(values.reshape(-1, _DRAWS), axis=1)
        parts.append(figures)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
