"""The explanations that a site may have, and the choice between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float

from chanforge.dataset.diagnosis import FEWEST_USERS
from chanforge.errors import InputError
from chanforge.measurement.aperture import unit_norm
from chanforge.measurement.geometry import spoken
from chanforge.measurement.hardware import Hardware
from chanforge.measurement.noise import white_noise
from chanforge.measurement.pose.estimate import Pose
from chanforge.measurement.survey import Survey
from chanforge.radio.render import render
from chanforge.site.field_fit import AS_GIVEN, FieldFit
from chanforge.site.field_model import FieldModel
from chanforge.site.path_model import PathModel
from chanforge.site.scattering import Scattering
from chanforge.site.score import energy_scores
from chanforge.training.randomness import RowNoise

_JUDGES, _JUDGED_ENTRIES = 192, 2**18
_MOST_SKIPPED = 24
_SCATTERING = (
    "Beside their clear paths the channels hold rich scattering, which is kept. If that is noise, "
    "give its level with --snr."
)


@dataclass(frozen=True, eq=False)
class Explanation:
    """A model, which of the users it takes to have a path, and what to tell about it.

    It is `doubted` if it has parts that a search would find in any data, and `oriented` if its
    directions are the site's true ones.
    """

    model: PathModel | FieldModel
    heard: Bool[np.ndarray, " users"]
    findings: list[str]
    doubted: bool = False
    oriented: bool = False


def explain(
    hardware: Hardware, pose: Pose | None, snr_db: float | None, rng: np.random.Generator
) -> Explanation:
    """The explanation that best predicts each measurement from the others."""
    options, everyone = [], np.ones(len(hardware.powers), bool)
    heard, noise = everyone, np.zeros(len(everyone))
    has_pose = pose is not None and pose.geometry.at_station.found
    if pose is not None:
        hardware = hardware.in_likeliest_quarters(pose.offsets)
        survey = Survey.of(hardware, pose, snr_db)
        if survey.heard.sum() >= FEWEST_USERS:
            heard, noise = survey.heard, survey.noise
            gains_db = 10 * np.log10(hardware.powers * (1 - noise))[heard]
            carrier_known = hardware.measured.carrier_hz is not None
            model = PathModel.fit(survey, survey.positions, gains_db, carrier_known, rng)
            options.append(Explanation(model, heard, survey.findings, not has_pose, pose.is_known))
            if not noise.any() and (scattering := Scattering.fit(survey)).matters:
                scattered = replace(model, scattering=scattering)
                findings = [*survey.findings, _SCATTERING]
                options.append(Explanation(scattered, heard, findings, True, pose.is_known))
        elif snr_db is not None:
            raise InputError(
                f"{hardware.measured.source}: only {survey.heard.sum()} users have a path above "
                f"the noise, and a model needs at least {FEWEST_USERS}. Add stronger measurements, "
                "or correct --snr."
            )
    fields = FieldFit.of(hardware, heard, rng)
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
        options += [Explanation(field, heard, findings) for field in fields.port_by_port()]
    if direct is not None:
        # From afar, an array's place is open along the line of sight, and the paths say more.
        doubted = has_pose and direct[1] != AS_GIVEN
        options.append(Explanation(fields.with_images(direct[0]), heard, [], doubted, oriented))

    count = int(np.clip(_JUDGED_ENTRIES // hardware.channels[0].numel(), 64, _JUDGES))
    judges = np.resize(rng.permutation(fields.rows), count)
    best = _best(options, lambda option: held_out_scores(option.model, hardware, judges, noise))
    if direct is None or best is not options[-1]:
        return best
    # Only now are the walls worth a search.
    direct[0].add_mirrors(rng)
    room = fields.with_images(direct[0])
    return replace(best, model=room, findings=_room_findings(hardware, room, direct[1]))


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


def _best(options: list[Explanation], scores: Callable[[Explanation], np.ndarray]) -> Explanation:
    """The least mean score, where an option that is `doubted` must lead by more than chance."""
    first, *others = sorted(options, key=lambda option: option.doubted)
    best, least = first, scores(first) if others else np.zeros(0)
    for option in others:
        leads = least - (losses := scores(option))
        if leads.mean() > option.doubted * 3 * leads.std() / len(leads) ** 0.5:
            best, least = option, losses
    return best


@torch.no_grad()
def held_out_scores(
    model: PathModel | FieldModel, hardware: Hardware, judges: np.ndarray, noise: np.ndarray
) -> Float[np.ndarray, " judges"]:
    """Each judge's own place is hidden, and for a quarter of them their surroundings too.

    On a dense track anything interpolates, and only the second tells what carries further.
    """
    rig, scores = replace(model.rig, uplink=False, leakage=None), []
    around = int(np.clip(len(hardware.sample) // 4, 1, _MOST_SKIPPED))
    for rows, skipped in zip(np.split(judges, [3 * len(judges) // 4]), (1, around), strict=True):
        real = hardware.as_ideal(hardware.channels[rows])
        # A field keeps the noise of the measurements, and paths are given it back.
        shares = (
            torch.from_numpy(noise[rows] * isinstance(model, PathModel))
            .float()
            .reshape(-1, 1, 1, 1)
        )

        def draw(
            seed: int,
            rows: np.ndarray = rows,
            skipped: int = skipped,
            shares: torch.Tensor = shares,
        ) -> torch.Tensor:
            drawn = render(model.paths(hardware.positions[rows], RowNoise(seed), skipped), rig)
            drawn = drawn.reshape(len(rows), *hardware.channels.shape[1:])
            drawn = unit_norm(drawn / drawn.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-38))
            added = unit_norm(white_noise(hardware.link, len(rows), RowNoise(seed, 1)))
            return hardware.as_ideal(drawn * (1 - shares).sqrt() + added * shares.sqrt())

        scores.append(energy_scores(real, draw))
    return np.concatenate(scores)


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
