"""The pose that the measurements and the user's statements together support."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.measurement.aperture import Link, wrap
from chanforge.measurement.geometry import Geometry
from chanforge.measurement.hardware import Hardware
from chanforge.measurement.layout import table_aperture
from chanforge.measurement.mounting import Mounting
from chanforge.measurement.pose.findings import is_overruled, pose_findings
from chanforge.measurement.pose.frames import own_frames
from chanforge.measurement.pose.likelihood import Likelihood
from chanforge.measurement.pose.observed import Observed
from chanforge.measurement.pose.prior import (
    BEARING,
    MISSTATED,
    OFFSETS,
    SURVEY_M,
    TILT,
    Prior,
    Stated,
    Z,
)
from chanforge.measurement.pose.search import DECISIVE, STRONG, Posterior, search, stated_steps
from chanforge.measurement.pursuit import Components, find_components
from chanforge.measurement.timing import first_arrivals
from chanforge.radio.arrays import array_axes

_PATHS = 4
# As many as a station and its mounting have unknowns.
_FEWEST_PLACES = 6
# The direct path comes first. One that seems later is direct only if delays wrap round, or if an
# earlier one is spurious: these are the odds of that.
_LATE = 0.1
# The steps that real arrays have, in wavelengths. A table with others has another unit.
_REAL_STEPS = 0.25, 2.0
# Of the users who hear a source, the share that may be there by chance.
_STRAYS = 0.1
# A second cell serves this share of the users or more, and is as loud as the first within the
# least that a wall takes from a reflection, in dB.
_CELL_SHARE, _CELL_DB = 0.15, 4.0


@dataclass(frozen=True, eq=False)
class Pose:
    """A `Geometry`, and how far it can be trusted.

    Attributes:
        is_known: whether it is the true pose, and neither a mirror image nor one of several.
        boresight: the side that the base station's array faces.
        offsets: frequencies that this array adds to every path.
        posterior: of the station, if its array showed it.
    """

    geometry: Geometry
    is_known: bool
    boresight: Float[np.ndarray, "3"]
    offsets: Float[np.ndarray, " axes"]
    findings: list[str]
    posterior: Posterior | None

    @classmethod
    def of(
        cls, hardware: Hardware, rng: np.random.Generator, stated: Stated | None = None
    ) -> "Pose":
        """From the strongest paths of a sample of the users."""
        link, rows, measured = hardware.link, hardware.sample, hardware.measured
        stated, given = stated or Stated(), measured.bs_position
        phases = 1 if hardware.phases is None else hardware.phases.conj()
        paths = find_components(
            link, hardware.channels[rows] * phases, min(_PATHS, link.most_paths)
        )
        positions, gains = hardware.positions[rows], hardware.powers[rows]
        layout, is_stated = _layout(hardware, "bs", stated.spacing)

        found, is_image, other = None, False, None
        if link.station.axes and len(rows) >= _FEWEST_PLACES:
            seen = _observed(link, 1, paths, positions, gains)
            uncalibrated = hardware.phases is not None
            prior = Prior(layout, is_stated, stated, given, positions, seen.spreads, uncalibrated)
            found, is_image, other = _station(prior, seen, rng)
        is_told = given is not None and stated.bearing_deg is not None
        station, offsets, is_known = given, np.zeros(link.station.axes), is_told
        if found is not None and is_image and is_told:
            layout, stated = _shared_with_image(found, stated)
            offsets = found.fits.offsets[0]
            found, is_image = None, False
        assumed = stated
        if given is not None and not is_told:
            # A sector most likely faces its users.
            x, y, _ = (positions - given).mean(0)
            assumed = replace(stated, bearing_deg=math.degrees(math.atan2(y, x)))
        at_station = Mounting(stated_steps(layout, assumed), is_told)
        if found is not None:
            is_kept = found.answers["place"] in ("stated", "raised")
            station, offsets = given if is_kept else found.station, found.fits.offsets[0]
            at_station = Mounting(found.fits.steps(found.prior)[0], True)
            is_known = not is_image and (found.is_unique or found.answers["bearing"] == "stated")
            # With no stated place, one wall would explain any other bearing than the stated one.
            is_known &= given is not None or not is_overruled(found, stated.bearing_deg, BEARING)

        at_user = Mounting(_layout(hardware, "ue", None)[0], False)
        if (back := _user(hardware, paths, station, found, rng)) is not None:
            at_user = Mounting(-back.fits.steps(back.prior)[0], True)
            station = back.station if station is None else station
        in_sight = 0 if found is None else int(found.best.is_direct[0].sum())
        users_turn = back is None and in_sight >= _FEWEST_PLACES
        geometry = Geometry(station, at_station, at_user, other, users_turn)
        boresight = _boresight(geometry, stated, found, positions, gains)
        findings = pose_findings(geometry, found, measured, stated, is_known, is_image)
        return cls(geometry, is_known, boresight, offsets, findings, found)

    def corrected(self, hardware: Hardware, paths: Components) -> Float[np.ndarray, "users 3"]:
        """Where the users stood, from their `paths` as found with the `offsets` taken out."""
        if self.posterior is None or self.posterior.answers["positions"] == "exact":
            return hardware.positions
        fit = self.posterior.fits[[0]]
        fit.unknowns[:, OFFSETS] = 0
        corrected = hardware.positions
        # Each step is linear in the error, which near the station isn't small.
        for _ in range(2):
            seen = _observed(hardware.link, 1, paths[:, :_PATHS], corrected, hardware.powers)
            corrected = Likelihood(fit, self.posterior.prior, seen).corrected_positions()[0]
        # A station that was kept at its stated height leaves the difference to the users.
        return corrected + (self.geometry.station - self.posterior.station)


def _station(
    prior: Prior, seen: Observed, rng: np.random.Generator
) -> tuple[Posterior | None, bool, np.ndarray | None]:
    """The source of direct paths, whether it is an image of the stated one, and another cell."""
    anywhere = replace(prior, station=None)
    if prior.station is None:
        best, is_image = _found(prior, seen, rng), False
    else:
        best, is_image = _stated_or_found(prior, prior.station, seen, rng)
    # Some user sees nine stations in ten, so at a stated place even evidence leaves strong odds.
    if best.evidence < (DECISIVE if best.prior.station is None else 0):
        return None, False, None

    rest = ~best.best.is_direct[0]
    if is_image or rest.sum() < max(_FEWEST_PLACES, _CELL_SHARE * len(seen)):
        return best, is_image, None
    second = search(replace(anywhere, stated=Stated()), best.best.left_over()[rest], rng)
    return best, False, second.station if _is_another_cell(best, second) else None


def _found(prior: Prior, seen: Observed, rng: np.random.Generator) -> Posterior:
    """The source that explains most, unless it is the mirror image of one that is heard too."""
    first = search(prior, seen, rng)
    if first.evidence < DECISIVE:
        return first
    second = search(prior, first.best.left_over(), rng)
    is_nearer = _may_be_image(first, second.station) and not _may_be_image(second, first.station)
    return replace(second, observed=seen) if second.evidence > DECISIVE and is_nearer else first


def _stated_or_found(
    prior: Prior, given: np.ndarray, seen: Observed, rng: np.random.Generator
) -> tuple[Posterior, bool]:
    """The stated station, unless another source explains more and no direct path bears it out."""
    rounds: list[tuple[Posterior, Posterior]] = []
    # A few may see it beside its images, which a pose at its place could also be bent to fit.
    # So each source that explains more joins the background, until none does.
    for _ in range(_PATHS):
        rest, like = (rounds[-1][1].best.left_over(), rounds[-1][0]) if rounds else (seen, None)
        stated = search(prior, rest, rng, like)
        free = search(replace(prior, station=None), rest, rng, stated)
        if free.evidence < max(stated.evidence, 0) + DECISIVE:
            if stated.evidence > STRONG or not rounds:
                return replace(stated, observed=seen), False
            break
        rounds.append((stated, free))
    first, free = rounds[0]
    if _may_be_image(free, given):
        # One wall would give the station the mirrored mounting, which fewer users can bear out.
        mirrored = search(_mirrored_back(prior, free, given), rounds[-1][1].best.left_over(), rng)
        if mirrored.answers["bearing"] == "stated" and mirrored.evidence > STRONG:
            return replace(mirrored, observed=seen), False
        return free, True
    is_disproved = free.evidence + math.log(MISSTATED) > max(first.evidence, 0) + DECISIVE
    return free if is_disproved else first, False


def _mirrored_back(prior: Prior, image: Posterior, given: np.ndarray) -> Prior:
    """With the bearing that one wall would turn into that of `image`, unless one is stated."""
    if prior.stated.bearing_deg is not None:
        return prior
    x, y, _ = image.station - given
    bearing = 2 * math.atan2(y, x) + math.pi - image.fits.unknowns[0, BEARING]
    return replace(prior, stated=replace(prior.stated, bearing_deg=math.degrees(bearing)))


def _shared_with_image(image: Posterior, stated: Stated) -> tuple[np.ndarray, Stated]:
    """The layout and the tilt, which walls keep. Only the way that columns count is lost."""
    counting = image.fits.counting[0].copy()
    counting[:, 1] = np.abs(counting[:, 1])
    lengths = np.linalg.norm(image.fits.steps(image.prior)[0], axis=1, keepdims=True)
    if stated.tilt_deg is None and counting[:, Z].any():
        stated = replace(stated, tilt_deg=math.degrees(image.fits.unknowns[0, TILT]))
    return lengths * counting, stated


def _may_be_image(source: Posterior, station: np.ndarray) -> bool:
    """Upright walls keep a source's height, and no reflection is shorter than the direct path."""
    heard = source.best.direct[0].sum(0)
    direct = np.linalg.norm(source.observed.positions.T - station, axis=1)
    is_shorter = source.best.distances[0] < direct - SURVEY_M
    tolerance = 3 * math.hypot(source.best.deviations[0, Z], SURVEY_M)
    is_level = abs(source.station[Z] - station[Z]) < tolerance
    return bool(is_level and heard @ is_shorter <= _STRAYS * heard.sum())


def _is_another_cell(first: Posterior, second: Posterior) -> bool:
    # Only a user's strongest path has about the user's gain.
    served = [source.best.direct[0, 0] > 0.5 for source in (first, second)]
    if second.evidence < DECISIVE or min(map(np.sum, served)) < _CELL_SHARE * len(first.observed):
        return False
    if _may_be_image(second, first.station) or _may_be_image(first, second.station):
        return False
    one, other = (
        np.median((source.observed.gains * source.best.distances[0] ** 2)[users])
        for source, users in zip((first, second), served, strict=True)
    )
    return abs(10 * math.log10(one / other)) < _CELL_DB


def _user(
    hardware: Hardware,
    paths: Components,
    station: np.ndarray | None,
    found: Posterior | None,
    rng: np.random.Generator,
) -> Posterior | None:
    """The mounting that all users share, with its steps reversed as their paths arrive."""
    link, chances = hardware.link, None
    positions, gains = hardware.positions[hardware.sample], hardware.powers[hardware.sample]
    if found is not None:
        # Reflections that many users share would pull their array askew.
        users = np.flatnonzero(found.best.is_direct[0])
        paths, gains, chances = paths[users], gains[users], found.best.direct[0][:, users]
        positions = found.best.corrected_positions()[0, users]
    if not link.user.axes or len(positions) < _FEWEST_PLACES:
        return None
    seen = _observed(link, 0, paths, positions, gains, chances)
    prior = Prior(*_layout(hardware, "ue", None), Stated(), station, positions, seen.spreads, False)
    posterior = search(prior, seen, rng)
    return posterior if posterior.evidence > DECISIVE else None


def _observed(
    link: Link,
    end: int,
    paths: Components,
    positions: np.ndarray,
    gains: np.ndarray,
    chances: np.ndarray | None = None,
) -> Observed:
    """On the user's array (0) or the base station's (1)."""
    powers = paths.powers.double().numpy().T
    if chances is None:
        # By amplitude, so that a direct path that foliage or a pattern weakens keeps a chance.
        chances = np.sqrt(powers)
        if link.band.axes:
            lags = wrap(-paths.frequencies[..., -1] - first_arrivals(link, paths)[:, None])
            chances *= np.where(link.band.beam_widths[0] / 4 > lags.numpy().T, 1, _LATE)
    frequencies = paths.frequencies[..., link.spans[end]][..., : link.apertures[end].axes]
    frequencies = wrap(frequencies).permute(2, 1, 0).double().contiguous()
    return Observed.of(positions, frequencies.numpy(), chances, powers, gains)


def _layout(
    hardware: Hardware, end: str, spacing: tuple[float, float] | None
) -> tuple[Float[np.ndarray, "axes 3"], bool]:
    """An array's expected steps in its own frame, and whether their lengths were stated."""
    measured, is_station = hardware.measured, end == "bs"
    table = getattr(measured, f"{end}_ports")
    axes = (hardware.link.station if is_station else hardware.link.user).axes
    shape = measured.rx_shape if is_station == hardware.uplink else measured.tx_shape
    steps, is_stated = Mounting.assumed(axes).steps, False
    if table is not None and axes:
        steps = table_aperture(table)[1]
        in_metres = table.unit == "metres" and bool(measured.carrier_hz)
        steps = steps / hardware.wavelength_m if in_metres else steps
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        is_stated = in_metres or table.unit == "wavelengths"
        if not is_stated and (table.unit or not _REAL_STEPS[0] <= lengths.min() <= _REAL_STEPS[1]):
            lengths = lengths / lengths.min() / 2
        # The table may be in the site's frame. Only a level array has a side that faces up.
        angles, counting = own_frames(steps[None], np.eye(3)[:1])
        is_flat = abs(angles[0, 1]) > math.pi / 4
        steps = lengths * (counting[0] @ array_axes(*angles[0]).T if is_flat else counting[0])
    elif axes == 1 and len(shape) == 2 and shape[1] == 1:
        steps = steps[:, [0, 2, 1]]
    if spacing is None:
        return steps, is_stated
    if is_stated:
        raise InputError("The table of --bs-ports has the spacing in it. Give only one.")
    units = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    return units * np.where(units[:, 2:] ** 2 > 0.5, *spacing), True


def _boresight(
    geometry: Geometry,
    stated: Stated,
    found: Posterior | None,
    positions: np.ndarray,
    gains: np.ndarray,
) -> Float[np.ndarray, "3"]:
    """As stated, or else towards the users who are loud for their distance."""
    away = geometry.from_station(positions).double().numpy()
    if geometry.at_station.is_flat:
        return np.array([0, 0, math.copysign(1, away[Z].mean())])
    away = away[:2]
    towards = np.sqrt(gains / gains.max()) * away
    ahead = towards.sum(1)
    if geometry.at_station.found and len(steps := geometry.at_station.steps):
        # Where users all round leave the side open, ports count to the left, as is usual.
        left = steps[np.abs(steps[:, 2]).argmin()]
        sizes = np.linalg.norm(towards, axis=0)
        by_chance = min(3 * np.sqrt(sizes @ sizes / 2), sizes.sum() / 2)
        ahead += by_chance * np.array([left[1], -left[0]]) / np.linalg.norm(left)
    bearing = math.atan2(ahead[1], ahead[0])
    if stated.bearing_deg is not None and (found is None or found.answers["bearing"] == "stated"):
        bearing = math.radians(stated.bearing_deg)
    if len(steps := geometry.at_station.steps) == 1 and steps[0, 2] ** 2 < steps[0] @ steps[0] / 2:
        # A level line's tilt turns it about itself, so it needs the bearing square to the line.
        square = math.atan2(-steps[0, 0], steps[0, 1])
        bearing = square + math.pi * (math.cos(bearing - square) < 0)
    return array_axes(bearing, math.radians(stated.tilt_deg or 0))[:, 0]
