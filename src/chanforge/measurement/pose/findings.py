"""What a fit tells its user about the pose."""

import numpy as np
from jaxtyping import Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.measurement.aperture import wrap
from chanforge.measurement.geometry import Geometry, spoken
from chanforge.measurement.pose.prior import (
    BEARING,
    SURVEY_M,
    TILT,
    Stated,
    Z,
)
from chanforge.measurement.pose.search import Posterior


def pose_findings(
    geometry: Geometry,
    found: Posterior | None,
    measured: ChannelSet,
    stated: Stated,
    is_known: bool,
    is_image: bool,
) -> list[str]:
    if found is None or geometry.station is None:
        if is_known:
            return [
                "No direct path bears out the base station's position and bearing. They are taken "
                "as stated, with ports that count to the left."
            ]
        return ["No direct path explains the base station's beams: learning without geometry."]
    where, given, said = spoken(geometry.station, measured.as_coordinates), measured.bs_position, []
    apart = 0 if given is None else np.linalg.norm(geometry.station - given)
    if given is None:
        said.append(
            f"Found the base station at {where}, or its mirror image if all users hear one "
            "reflection."
        )
    elif is_image:
        said.append(
            f"No user seems to see the base station. The beams come from {where}, which may be its "
            "mirror image in a wall, so the way that it faces stays open. Give that with --bearing."
        )
    elif apart > 3 * SURVEY_M:
        said.append(
            f"The beams contradict the base station's given position: they come from {where}, "
            f"{apart:.0f} m away, which the model uses. That may be its mirror image."
        )
    elif apart > SURVEY_M:
        said.append(f"The beams come from {where}, {apart:.1f} m from the given position.")
    if given is None and is_overruled(found, stated.bearing_deg, BEARING):
        is_image = True
        said.append(
            "The beams don't show the stated bearing, so that may be a mirror image, and the way "
            "that the base station faces stays open. Give its position with --bs-position."
        )
    if not (is_known or is_image):
        said.append(
            "Another pose explains the beams about as well, so the way that the base station faces "
            "stays open. Give its position and --bearing, or measure users in more directions."
        )
    if geometry.other_station is not None:
        said.append(
            f"There seem to be two base stations: many users hear one at "
            f"{spoken(geometry.other_station, measured.as_coordinates)} instead. Fit each cell by "
            "itself."
        )
    diluted = found.best.positions[0] - found.observed.positions
    level, height = np.sqrt(found.fits.errors[0] + [0, diluted[Z].var()]).round(1)
    if level or height:
        said.append(
            f"The direct paths miss the users' positions by about {level} m level "
            f"and {height} m in height, which the model corrects where it can."
        )
    axes = " and ".join(map(_spoken_axis, geometry.at_station.steps))
    return [
        *said,
        *_contradictions(found, stated, is_image),
        f"The base station's array runs {axes}. The direct path is the strongest for "
        f"{found.best.direct[0, 0].mean():.0%} of the users with a path.",
    ]


def is_overruled(found: Posterior, stated_deg: float | None, unknown: int) -> bool:
    """By more than a statement's rounding, which is a degree."""
    shown_deg = np.degrees(found.fits.unknowns[0, unknown])
    return stated_deg is not None and bool(abs(wrap((shown_deg - stated_deg) / 360)) > 1 / 360)


def _contradictions(found: Posterior, stated: Stated, is_image: bool) -> list[str]:
    """Of statements that were overruled by more than their rounding: a degree, or 2%."""
    shown, angles = [], np.degrees(found.fits.unknowns[0])
    for name, value, unknown in (
        ("bearing", stated.bearing_deg, BEARING),
        ("tilt", stated.tilt_deg, TILT),
    ):
        if not is_image and is_overruled(found, value, unknown):
            shown.append(f"{name} of {value:g}°: they show {round(angles[unknown])}°")
    expected, lengths = (
        found.prior.spacings,
        np.linalg.norm(found.fits.steps(found.prior)[0], axis=1),
    )
    if found.prior.is_spacing_stated and not np.allclose(lengths, expected, rtol=0.02):
        old, new = (" and ".join(f"{step:.2f}" for step in each) for each in (expected, lengths))
        shown.append(f"spacing of {old} wavelengths: they show {new}")
    return [f"The beams contradict the stated {each}, which the model uses." for each in shown]


def _spoken_axis(axis: Float[np.ndarray, "3"]) -> str:
    spacing = float(np.linalg.norm(axis))
    rise = round(np.degrees(np.arcsin(np.clip(axis[2] / spacing, -1, 1))))
    azimuth = round(np.degrees(np.arctan2(axis[1], axis[0])))
    heading = "vertically" if abs(rise) > 85 else f"at azimuth {azimuth}°, elevation {rise}°"
    return f"{heading} ({spacing:.2f} wavelengths a step)"
