"""Where the base station stands, and what the direct path looks like from any position."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.generators.site.paths import Link, Paths, wrap
from chanforge.generators.site.sightline import Sightline, Strongest, find_sightline


@dataclass(frozen=True, eq=False)
class Geometry:
    """Any part may be missing: an array without a sightline keeps its paths where they are."""

    station: Float[np.ndarray, "3"] | None
    at_user: Sightline | None
    at_station: Sightline | None
    # Band frequency for each metre of distance, where delays count from transmission.
    delay_slope: float = 0.0

    @classmethod
    def fit(
        cls,
        link: Link,
        paths: Paths,
        positions: Float[np.ndarray, "users 3"],
        station: Float[np.ndarray, "3"] | None,
        calibrated: bool,
        rng: np.random.Generator,
    ) -> "Geometry":
        strongest = wrap(paths.frequencies[:, 0].double().numpy())
        shares = paths.powers[:, 0].double().numpy()
        on_user, on_station = (
            Strongest.among(strongest[:, span], shares) for span in link.spans[:2]
        )
        at_station = find_sightline(positions, on_station, station, calibrated, rng)
        if at_station is not None:
            station = at_station.station
        at_user = find_sightline(positions, on_user, station, False, rng)
        return cls(station if at_user is None else at_user.station, at_user, at_station)

    def direct(
        self, link: Link, positions: Float[np.ndarray, "users 3"]
    ) -> Float[Tensor, "users dims"]:
        """The frequencies of the direct path, whether or not it is blocked."""
        frequencies = np.zeros((len(positions), len(link.beam_widths)), np.float32)
        for sightline, span in zip((self.at_user, self.at_station), link.spans, strict=False):
            if sightline is not None:
                frequencies[:, span] = sightline.frequencies(positions)
        if self.delay_slope:
            frequencies[:, -1] = self.delay_slope * self.distances(positions)
        return torch.from_numpy(frequencies)

    def turns(
        self,
        link: Link,
        frequencies: Float[Tensor, "users paths dims"],
        before: Float[Tensor, "users dims"],
        after: Float[Tensor, "users dims"],
    ) -> Float[Tensor, "users paths dims"]:
        """The change in paths that keep their angle to a direct path, as that changes.

        Frequency is the sine of an angle, so paths crowd together towards the array's ends.
        """
        turns = (after - before)[:, None].repeat(1, frequencies.shape[1], 1)
        if self.at_station is not None:
            span = link.spans[1]
            mapping = torch.from_numpy(self.at_station.mapping).to(frequencies)
            spacings, offsets = mapping[:, :3].norm(dim=1), mapping[:, 3]
            start, end = before[:, None, span], after[:, None, span]
            own = start + wrap(frequencies[..., span] - start)
            own, start, end = (
                ((f - offsets) / spacings).clamp(-1, 1).asin() for f in (own, start, end)
            )
            turns[..., span] = spacings * ((own + end - start).sin() - own.sin())
        return turns

    def distances(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        """Metres from the base station; all ones where it is unknown."""
        if self.station is None:
            return np.ones(len(positions))
        return np.maximum(np.linalg.norm(positions - self.station, axis=1), 1e-3)

    def describe(
        self, station_given: bool, as_coordinates: Callable[[np.ndarray], np.ndarray]
    ) -> list[str]:
        if self.station is None or self.at_station is None:
            return ["No direct path explains the base station's beams: learning without geometry."]
        coordinates = as_coordinates(self.station[None])[0]
        digits = 1 if np.array_equal(coordinates, self.station) else 6
        x, y, z = coordinates
        findings = (
            []
            if station_given
            else [f"Found the base station at ({x:.{digits}f}, {y:.{digits}f}, {z:.1f})."]
        )
        axes = " and ".join(map(_describe_axis, self.at_station.mapping[:, :3]))
        return [
            *findings,
            f"The base station's array runs {axes}. The direct path is the strongest for "
            f"{float(self.at_station.share):.0%} of the users with a path.",
        ]


def _describe_axis(axis: Float[np.ndarray, "3"]) -> str:
    spacing = float(np.linalg.norm(axis))
    rise = round(np.degrees(np.arcsin(axis[2] / spacing)))
    azimuth = round(np.degrees(np.arctan2(axis[1], axis[0])))
    heading = "vertically" if abs(rise) > 85 else f"at azimuth {azimuth}°, elevation {rise}°"
    return f"{heading} ({spacing:.2f} wavelengths a step)"
