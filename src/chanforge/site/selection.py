"""Model selection: the models that a site may have, and the choice between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float

from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.errors import InputError
from chanforge.learning.randomness import RowNoise
from chanforge.measurement.aperture import unit_norm
from chanforge.measurement.extraction import Extraction
from chanforge.measurement.geometry import spoken
from chanforge.measurement.hardware import Hardware
from chanforge.measurement.noise_shares import white_noise
from chanforge.measurement.pose.estimate import Pose
from chanforge.radio.render import render
from chanforge.radio.rig import Rig
from chanforge.site.drops import OwnDrops
from chanforge.site.energy_score import DRAWS, energy_scores
from chanforge.site.field.fitting import AS_GIVEN, FieldFit
from chanforge.site.field.model import FieldModel
from chanforge.site.interface import Site, Support
from chanforge.site.multipath.measurements import Measurements
from chanforge.site.multipath.model import MultipathSite
from chanforge.site.multipath.network import pretrained_weights
from chanforge.site.multipath.rician import as_rician

_JUDGES, _JUDGED_ENTRIES = 192, 2**18
_MOST_SKIPPED = 24
_SCATTERING = (
    "Beside their clear paths the channels hold rich scattering, which is kept. If that is noise, "
    "give its level with --snr."
)


@dataclass(frozen=True, eq=False)
class CandidateModel:
    """A model, and what to tell about it.

    Attributes:
        searched: whether it has parts that a search would find in any data.
        noise: the share of each user's power that it left out as noise.
    """

    model: Site
    findings: list[str]
    support: Support
    searched: bool = False
    noise: Float[np.ndarray, " users"] | None = None


def select_model(
    hardware: Hardware,
    pose: Pose | None,
    silent: Float[np.ndarray, "silent 3"],
    snr_db: float | None,
    rng: np.random.Generator,
) -> CandidateModel:
    """The model that best predicts each measurement from the others.

    `silent` are the positions of the users who had no path.
    """
    options, heard = [], np.ones(len(hardware.powers), bool)
    has_pose = pose is not None and pose.geometry.at_station.found
    if pose is not None:
        hardware = hardware.in_likeliest_quarters(pose.offsets)
        extraction = Extraction.of(hardware, pose, snr_db)
        if extraction.heard.sum() >= FEWEST_USERS:
            heard = extraction.heard
            silent = np.concatenate([silent, hardware.positions[~heard]])
            # Calibration makes any ports look a little like an array. Only a pose bears it out.
            if has_pose or hardware.phases is None:
                options += _multipath(hardware, extraction, pose, silent, rng)
        elif snr_db is not None:
            raise InputError(
                f"{hardware.measured.source}: only {extraction.heard.sum()} users have a path "
                f"above the noise, and a model needs at least {FEWEST_USERS}. Add stronger "
                "measurements, or correct --snr."
            )
    fields = FieldFit.of(hardware, heard, silent, rng)
    direct, oriented = fields.images(rng), True
    if direct is not None and direct[1] != AS_GIVEN:
        ports = direct[0].snapshots.ports
        oriented = not _on_one_line(fields.positions, hardware.wavelength_m)
        if pose is not None and not surround(ports, fields.positions):
            # From afar, phases along one street fit ports of almost any size and mounting.
            is_invented = not (_agree(ports, pose, hardware) if has_pose else oriented)
            direct, oriented = None if is_invented else direct, pose.is_known or not has_pose
    # With the ports' true places, a field only adds the direct wave to what ports alone give.
    if direct is None or direct[1] != AS_GIVEN:
        findings = _port_by_port_findings(hardware)
        options += [
            CandidateModel(field, findings, _field_support(hardware, field, False))
            for field in fields.port_by_port()
        ]
    if direct is not None:
        # From afar, an array's place is open along the line of sight, and the paths say more.
        searched = has_pose and direct[1] != AS_GIVEN
        room = fields.with_images(direct[0])
        options.append(CandidateModel(room, [], _field_support(hardware, room, oriented), searched))

    count = int(np.clip(_JUDGED_ENTRIES // hardware.channels[0].numel(), 64, _JUDGES))
    judges = np.resize(rng.permutation(fields.rows), count)
    best = _best(options, lambda option: held_out_scores(option, hardware, judges))
    if direct is None or best is not options[-1]:
        return best
    # Only now are the walls worth a search.
    direct[0].add_mirrors(rng)
    room = fields.with_images(direct[0])
    return replace(best, model=room, findings=_room_findings(hardware, room, direct[1]))


def _multipath(
    hardware: Hardware,
    extraction: Extraction,
    pose: Pose,
    silent: np.ndarray,
    rng: np.random.Generator,
) -> list[CandidateModel]:
    """As paths alone and, where that may be so, as a few clear ones in rich scattering."""
    powers, geometry = (hardware.powers * (1 - extraction.noise))[extraction.heard], pose.geometry
    spherical = hardware.measured.carrier_hz is not None and geometry.station is not None
    support = _support(hardware, extraction.rig, pose.is_known)
    measurements = Measurements.of(extraction, extraction.paths, powers, silent, rng)
    site = MultipathSite(extraction.rig, measurements, pretrained_weights(), spherical)
    options = [CandidateModel(site, extraction.findings, support, noise=extraction.noise)]
    if not extraction.noise.any() and (rician := as_rician(extraction)) is not None:
        measurements = Measurements.of(extraction, rician[0], powers, silent, rng)
        site = replace(site, measurements=measurements, scattering=rician[1])
        options.append(CandidateModel(site, [*extraction.findings, _SCATTERING], support, True))
    return options


def _support(hardware: Hardware, rig: Rig, oriented: bool) -> Support:
    link = hardware.link
    return Support(
        carrier=hardware.measured.carrier_hz is not None,
        band=hardware.spacing_hz is not None,
        delays=bool(link.band.axes),
        station_axes=min(2, link.station.axes),
        user_axes=min(2, link.user.axes),
        station_polarisations=len(np.unique(rig.station.slants_deg)),
        user_polarisations=len(np.unique(rig.user.slants_deg)),
        orientation=oriented,
        directions=True,
    )


def _field_support(hardware: Hardware, field: FieldModel, oriented: bool) -> Support:
    """The mirror images' directions follow from geometry, whatever the array resolves."""
    images, positions = field.images, field.neighbours.positions
    return replace(
        _support(hardware, field.rig, oriented),
        station_axes=2,
        directions=images is not None,
        surrounding=images is not None and surround(images.ports, positions),
    )


def surround(ports: Float[np.ndarray, "ports 3"], positions: Float[np.ndarray, "users 3"]) -> bool:
    """Whether the usual user sees the ports over more than about 20° of direction."""
    distance = np.median(np.linalg.norm(positions - ports.mean(0), axis=1))
    return bool(np.sqrt(ports.var(0).sum()) > distance / 10)


def _on_one_line(positions: np.ndarray, wavelength_m: float) -> bool:
    """Within half a wavelength, so that no phase tells one side of the line from another."""
    return bool(np.linalg.eigvalsh(np.cov(positions.T))[1] < (wavelength_m / 2) ** 2)


def _agree(ports: np.ndarray, pose: Pose, hardware: Hardware) -> bool:
    """Whether `ports` are laid out as the pose has them, within a tenth of the array's size."""
    posed = hardware.link.station.coordinates @ pose.geometry.at_station.steps
    misses = (ports - ports.mean(0)) / hardware.wavelength_m - posed
    return bool(np.linalg.norm(misses) < np.linalg.norm(posed) / 10)


def _best(
    options: list[CandidateModel], scores: Callable[[CandidateModel], np.ndarray]
) -> CandidateModel:
    """The least mean score, where an option that is `searched` must lead by more than chance."""
    first, *others = sorted(options, key=lambda option: option.searched)
    best, least = first, scores(first) if others else np.zeros(0)
    for option in others:
        leads = least - (losses := scores(option))
        if leads.mean() > option.searched * 3 * leads.std() / len(leads) ** 0.5:
            best, least = option, losses
    return best


@torch.no_grad()
def held_out_scores(
    option: CandidateModel, hardware: Hardware, judges: np.ndarray
) -> Float[np.ndarray, " users"]:
    """Each judge's own place is hidden, and for a quarter of them their surroundings too.

    On a dense track anything interpolates, and only the second tells what carries further.
    """
    rig, scores = replace(option.model.rig, uplink=False, leakage=None), []
    around = int(np.clip(len(hardware.sample) // 4, 1, _MOST_SKIPPED))
    for rows, skipped in zip(np.split(judges, [3 * len(judges) // 4]), (1, around), strict=True):
        users = np.tile(rows, DRAWS)
        paths = option.model.paths(
            hardware.positions[users], OwnDrops(RowNoise(0)), skipped=skipped
        )
        drawn = render(paths, rig).reshape(len(users), *hardware.channels.shape[1:])
        drawn = unit_norm(drawn / drawn.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-38))
        if option.noise is not None:
            # A field keeps the noise of the measurements, and paths are given it back.
            shares = torch.from_numpy(option.noise[users]).float()[:, None, None, None]
            added = unit_norm(white_noise(hardware.link, len(users), RowNoise(1)))
            drawn = drawn * (1 - shares).sqrt() + added * shares.sqrt()
        real, drawn = hardware.as_ideal(hardware.channels[rows]), hardware.as_ideal(drawn)
        scores.append(energy_scores(real, drawn.chunk(DRAWS)))
    # A user who judges several times is still one piece of evidence.
    of_user = np.unique(judges, return_inverse=True)[1]
    return np.bincount(of_user, np.concatenate(scores)) / np.bincount(of_user)


def _port_by_port_findings(hardware: Hardware) -> list[str]:
    measured = hardware.measured
    missing = ["a table of the ports (--bs-ports)"] * (
        measured.bs_ports is None and hardware.link.station.ports > 1
    )
    missing += ["the carrier (--carrier-hz)"] * (measured.carrier_hz is None)
    advice = f" It may help to give {' and '.join(missing)}." if missing else ""
    if measured.bs_ports is not None and not missing:
        advice = (
            " Waves are followed in phase to the ports of a table only for users with one antenna:"
            " fitting one antenna at a time may do better."
            if hardware.link.user.ports > 1
            else " No direct wave fits the table of ports. If it has a frame of its own, give it in"
            " the users' frame, in metres."
        )
    return [
        "No beam structure predicts held-out users as well as their neighbours and the channels' "
        f"covariance do, so the site is learned port by port.{advice}"
    ]


def _room_findings(hardware: Hardware, model: FieldModel, how: str) -> list[str]:
    assert model.images is not None
    centre = spoken(model.images.ports.mean(0), hardware.measured.as_coordinates)
    mirrored = len(model.images.maps) - 1
    waves = "The direct wave" + f" and {mirrored} mirror image{'s' * (mirrored > 1)}" * bool(
        mirrored
    )
    return [
        f"{waves} can be predicted in phase, from the ports' places {how}, centred on {centre}.",
        "Each port's cable has been learned, and generated channels carry it. They have no timing "
        "offsets.",
    ]
