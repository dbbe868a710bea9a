"""Where the base station stands and how both arrays are mounted, from users' strongest paths."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from chanforge.measurement.aperture import Aperture, Link, wrap
from chanforge.measurement.mounting import Mounting
from chanforge.measurement.pursuit import Components
from chanforge.measurement.sightline import NEAR_SCATTER, Sightline, Strongest, find_sightline

# With nothing to show where it is, the base station is so far off that no path turns.
_FAR_AWAY = np.array([-1e6, 0.0, 0.0])
# Log-likelihood by which a station that is found must beat the one that was given.
_DOUBT_OF_GIVEN = 25.0
# A share of a beam width that costs under 0.02 dB.
_UNNOTICED = 0.03


@dataclass(frozen=True, eq=False)
class Geometry:
    """Any part may be an assumption: paths then keep the angles at which they were measured.

    Attributes:
        station: None where it was neither given nor found.
        other_station: a second one that many users hear in its place.
    """

    station: Float[np.ndarray, "3"] | None
    at_station: Mounting
    at_user: Mounting
    other_station: Float[np.ndarray, "3"] | None = None

    def from_station(self, positions: Float[np.ndarray, "users 3"]) -> Float[Tensor, "3 users"]:
        # Subtract before casting: float32 holds a UTM northing only to half a metre.
        offsets = -_FAR_AWAY + 0 * positions if self.station is None else positions - self.station
        return torch.tensor((offsets + 1e-6 * np.eye(3)[0]).T, dtype=torch.float32)

    def distances(self, positions: Float[np.ndarray, "users 3"]) -> Float[np.ndarray, " users"]:
        """Metres from the base station; all ones where it is unknown."""
        if self.station is None:
            return np.ones(len(positions))
        return np.maximum(np.linalg.norm(positions - self.station, axis=1), 1e-3)


@dataclass(frozen=True, eq=False)
class Sighting:
    """A `Geometry`, with the evidence for it.

    Attributes:
        offsets: frequencies that the base station's array adds to every path.
        direct_share: of users whose strongest path is the direct one.
    """

    geometry: Geometry
    offsets: Float[np.ndarray, " axes"]
    direct_share: float

    @classmethod
    def of(
        cls,
        link: Link,
        components: Components,
        positions: Float[np.ndarray, "users 3"],
        gains_db: Float[np.ndarray, " users"],
        given: Float[np.ndarray, "3"] | None,
        uncalibrated: bool,
        spacings: Float[np.ndarray, " axes"] | float,
        rng: np.random.Generator,
    ) -> "Sighting":
        strongest = wrap(components.frequencies[:, 0].double().numpy())
        shares = components.powers[:, 0].double().numpy()
        on_user, on_station = (
            Strongest.among(strongest[:, span][:, : aperture.axes], shares)
            for aperture, span in zip(link.apertures[:2], link.spans, strict=False)
        )

        def search(rows: np.ndarray | slice, station: np.ndarray | None) -> Sightline | None:
            seen = on_station[rows]
            return find_sightline(positions[rows], seen, station, uncalibrated, rng, spacings)

        line = search(np.s_[:], None)
        if given is not None:
            stated = search(np.s_[:], given)
            evidence = [
                0 if f is None else f.evidence(positions, on_station) for f in (line, stated)
            ]
            line = line if evidence[0] > evidence[1] + _DOUBT_OF_GIVEN else stated
        station = given if line is None else line.station
        direct = np.ones(len(positions), bool)
        if line is not None:
            direct = line.is_direct(positions, on_station)
        # Reflections that many users share would pull the user's array askew.
        back = find_sightline(positions[direct], on_user[direct], station, False, rng)
        geometry = Geometry(
            station if back is None else back.station,
            _mounting(line, 1, link.station, spacings),
            _mounting(back, -1, link.user, 0.5),
        )
        if line is None:
            return cls(geometry, np.zeros(link.station.axes), 0.0)
        if direct.mean() < 0.8 and (second := search(~direct, None)) is not None:
            others = ~direct & second.is_direct(positions, on_station)
            if _is_another_station(line, second, positions, gains_db, direct, others):
                geometry = replace(geometry, other_station=second.station)
        return cls(geometry, line.mapping[:, 3], float(line.share))

    def findings(
        self,
        given: Float[np.ndarray, "3"] | None,
        as_coordinates: Callable[[np.ndarray], np.ndarray],
    ) -> list[str]:
        station, mounting = self.geometry.station, self.geometry.at_station
        if station is None or not mounting.found:
            return ["No direct path explains the base station's beams: learning without geometry."]
        where, said = spoken(station, as_coordinates), []
        if given is None:
            said.append(
                f"Found the base station at {where}, or its mirror image if all users hear one "
                "reflection."
            )
        elif (apart := np.linalg.norm(station - given)) >= 1:
            said.append(
                f"The beams contradict the base station's given position: they come from {where}, "
                f"{apart:.0f} m away, which the model uses. That may be its mirror image."
            )
        if (other := self.geometry.other_station) is not None:
            said.append(
                f"There seem to be two base stations: many users hear one at "
                f"{spoken(other, as_coordinates)} instead. Fit each cell by itself."
            )
        axes = " and ".join(map(_spoken_axis, mounting.steps))
        return [
            *said,
            f"The base station's array runs {axes}. The direct path is the strongest for "
            f"{self.direct_share:.0%} of the users with a path.",
        ]


def spoken(
    point: Float[np.ndarray, "3"], as_coordinates: Callable[[np.ndarray], np.ndarray]
) -> str:
    x, y, z = coordinates = as_coordinates(point[None])[0]
    digits = 1 if np.array_equal(coordinates, point) else 6
    return f"({x:.{digits}f}, {y:.{digits}f}, {z:.1f})"


def _mounting(
    line: Sightline | None, sign: int, array: Aperture, spacings: np.ndarray | float
) -> Mounting:
    """With square axes of the expected steps, or steps in that ratio, if no beam would tell."""
    if line is None:
        return Mounting.assumed(array.axes)
    steps, expected = sign * line.mapping[:, :3], np.reshape(spacings, (-1, 1))
    left, scales, right = np.linalg.svd(steps / expected, full_matrices=False)
    for scale in (1, scales.mean()):
        regular = scale * expected * (left @ right)
        misses = np.linalg.norm(regular - steps, axis=1) / array.beam_widths[: array.axes]
        if misses.max() < _UNNOTICED:
            return Mounting(regular, True)
    return Mounting(steps, True)


def _is_another_station(
    first: Sightline,
    second: Sightline,
    positions: np.ndarray,
    gains_db: np.ndarray,
    of_first: np.ndarray,
    of_second: np.ndarray,
) -> bool:
    """An image in a wall has the mirrored axes, and one in several walls is fainter and rarer."""
    if of_second.mean() < 0.15:
        return False
    # The clusters round a direct path can pass for a second one, close by.
    gaps = wrap(first.frequencies(positions[of_second]) - second.frequencies(positions[of_second]))
    if np.median(np.abs(gaps).max(1)) < 2 * NEAR_SCATTER:
        return False
    apart = second.station - first.station
    distances = [np.linalg.norm(positions - line.station, axis=1) for line in (first, second)]
    normal, axes = apart / np.linalg.norm(apart), first.mapping[:, :3]
    mirrored = axes - 2 * np.outer(axes @ normal, normal)
    is_image = np.linalg.norm(mirrored - second.mapping[:, :3]) < 0.1 * np.linalg.norm(axes)
    loud, other = (
        np.median((gains_db + 20 * np.log10(distance))[users])
        for distance, users in zip(distances, (of_first, of_second), strict=True)
    )
    return not is_image and bool(abs(loud - other) < 4)


def _spoken_axis(axis: Float[np.ndarray, "3"]) -> str:
    spacing = float(np.linalg.norm(axis))
    rise = round(np.degrees(np.arcsin(axis[2] / spacing)))
    azimuth = round(np.degrees(np.arctan2(axis[1], axis[0])))
    heading = "vertically" if abs(rise) > 85 else f"at azimuth {azimuth}°, elevation {rise}°"
    return f"{heading} ({spacing:.2f} wavelengths a step)"
