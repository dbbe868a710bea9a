"""What a channel set holds, and what in it will hurt."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.tones import dead_tones
from chanforge.dataset.validation import row_blocks
from chanforge.dataset.values import is_offset
from chanforge.errors import InputError
from chanforge.formats.degrees import looks_like_degrees
from chanforge.formats.naming import listing

logger = logging.getLogger(__name__)

# A site is learned from no fewer users with a path.
FEWEST_USERS = 10
_SAMPLE_VALUES = 2**18
_SAME = 1e-5
_FEWEST_TONES = 12

_REAL = (
    "The channels are real-valued, so they have no phase and no direction. If the imaginary parts "
    "are another variable or axis, say so with --channels-name REAL,IMAG or --axes."
)
_OFFSET = (
    "The values lie between 0 and 1 about 0.5, as in CSI feedback datasets. That offset is no part "
    "of the channel and will be learned as a strong path: subtract 0.5 from both parts."
)


@dataclass(frozen=True)
class Finding:
    """Something that will hurt: a fixed name for scripts, and a sentence for people."""

    kind: str
    message: str


def summarise(data: ChannelSet) -> dict[str, Any]:
    """The facts that `chanforge inspect` prints, as JSON."""
    empty, junk = dead_tones(data.channels)
    signal = data.with_rows(np.compress(~junk, data.channels, -1)) if junk.any() else data
    power = signal.power
    covered = np.flatnonzero(power)
    gains = 10 * np.log10(power[covered])
    duplicates = _repeats(data.channels, covered)
    summary = {
        "file": data.source,
        "shape": list(data.channels.shape),
        "users": len(data),
        "no_path": len(data) - len(covered),
        "synthetic": int(data.synthetic.sum()),
        "duplicate_channels": duplicates,
        "routes": len(data.route_rows()),
        "empty_subcarriers": np.flatnonzero(empty | junk).tolist(),
        **data.description(),
        "gain_db": _range(gains) if len(gains) else None,
        "extent": None,
        "duplicate_positions": None,
    }
    if data.positions is not None and len(data):
        summary["extent"] = {
            axis: _range(v) for axis, v in zip("xyz", data.positions.T, strict=True)
        }
        # Adding zero turns -0.0 into 0.0, whose bits differ.
        summary["duplicate_positions"] = _repeats(data.positions + 0.0, np.arange(len(data)))
    findings = _channel_findings(signal, covered, gains, duplicates) + _position_findings(data)
    findings += band_findings(data)
    if junk.any():
        message = (
            f"Subcarriers {listing(np.flatnonzero(junk).tolist())} (from 0) hold the same values "
            "for every user, as some chips fill their empty ones. A fit leaves them out."
        )
        findings.append(Finding("junk_subcarriers", message))
    return summary | {"warnings": [vars(finding) for finding in findings]}


def band_findings(data: ChannelSet) -> list[Finding]:
    """Lines of antennas that behave as subcarriers.

    Users in different directions have different phase slopes along an array. Along a band, the
    slope is a delay, and subcarriers lie close enough to make all delays nearly alike.
    """
    covered, findings = np.flatnonzero(data.has_path), []
    if data.channels.ndim > 3 or len(covered) < FEWEST_USERS or data.bs_ports or data.ue_ports:
        return []
    if data.positions is not None and data.bs_position is not None:
        # Half a wavelength apart, antennas see a small bearing as a slope π times as large.
        bearings = (data.positions[covered] - data.bs_position) @ [1, 1j, 0]
        if _are_aligned(np.pi * np.angle(bearings * bearings.mean().conj())):
            return []
    sample = _sample(data.channels, covered).astype(np.complex128)
    for axis, side, shape in ((1, "rx", data.rx_shape), (2, "tx", data.tx_shape)):
        spectra = (np.abs(np.fft.fft(sample, axis=axis)) ** 2).sum(3 - axis)
        slopes = 2 * np.pi * spectra.argmax(1) / shape[0]
        if len(shape) == 1 and shape[0] >= _FEWEST_TONES and _are_aligned(slopes):
            message = (
                f"The {shape[0]} {side} antennas behave as a band: nearly all users have the same "
                "phase slope along them. Unless the users do lie in one direction, they are "
                "subcarriers: say so with --axes, such as --axes users,tx,subcarriers."
            )
            findings.append(Finding("band_as_antennas", message))
    return findings


def _are_aligned(angles: np.ndarray) -> bool:
    """Whether they spread less than over ±90°, evenly."""
    return bool(abs(np.exp(1j * angles).mean()) > 2 / np.pi)


def check_real_values(sample: np.ndarray, name: str) -> None:
    """For channels that were stored as one real array: refuse powers, and warn of the rest."""
    values = sample[np.isfinite(sample) & (sample != 0)]
    if values.size and not is_offset(values) and (values.min() > 0 or values.max() < 0):
        raise InputError(
            f"{name} has real values of one sign, so it holds powers or magnitudes without phase. "
            "Name both parts with --channels-name MAGNITUDE,PHASE, or save the complex channels."
        )
    if values.size:
        logger.warning(f"{name}: {_REAL}")


def warn_if_paper_form(channels: np.ndarray, name: str) -> None:
    """For real and imaginary planes of unstated domain: the paper's code scales each peak to 1."""
    first = channels[:16]
    if np.allclose(np.abs(first).reshape(len(first), -1).max(1), 1):
        logger.warning(
            f"{name}: read as antennas, but laid out and normalised as the cDDIM paper's code "
            "saves beams. Add --domain beamspace if they are beams, or --domain antenna if not."
        )


def _range(values: np.ndarray) -> dict[str, float]:
    low, median, high = np.quantile(values, (0, 0.5, 1)).tolist()
    return {"min": low, "median": median, "max": high}


def stray_positions(positions: Float[np.ndarray, "users 3"]) -> Bool[np.ndarray, " users"]:
    """Positions that can't belong to the site, such as the zeros of a receiver with no fix."""
    distances = np.linalg.norm(positions - np.median(positions, 0), axis=1)
    return distances > max(50 * np.quantile(distances, 0.75), 2000)


def _repeats(values: np.ndarray, rows: np.ndarray) -> int:
    """How many of `rows` repeat an earlier one bit for bit, by a 64-bit hash of each."""
    words = (
        np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1)
        if len(rows)
        else values
    )
    weights = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    hashes = np.zeros(len(values), np.uint64)
    for block in row_blocks(words) if len(rows) else ():
        wide = words[block].astype(np.uint64)
        # Mixed first, or flipped sign bits would leave only a few bits of the weights in play.
        hashes[block] = (wide ^ (wide >> 16)) @ weights
    return int((np.diff(np.sort(hashes[rows])) == 0).sum())


def _sample(channels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Some of `rows`, spread over the file."""
    wanted = max(16, _SAMPLE_VALUES * len(channels) // max(1, channels.size))
    return channels[rows[:: max(1, len(rows) // wanted)]]


def _channel_findings(
    data: ChannelSet, covered: np.ndarray, gains: np.ndarray, duplicates: int
) -> list[Finding]:
    findings = []
    if len(covered) < FEWEST_USERS:
        message = f"Only {len(covered)} users have a path, and a site needs {FEWEST_USERS} or more."
        findings.append(Finding("few_users", message))
    if len(covered) < 2:
        return findings
    sample = _sample(data.channels, covered)
    if is_offset(sample.view(np.float32) if sample.imag.any() else sample.real):
        findings.append(Finding("offset", _OFFSET))
    if not sample.imag.any():
        findings.append(Finding("real_valued", _REAL))
    unit = sample.astype(np.complex128).reshape(*sample.shape[:3], -1)
    peaks = np.abs(unit).max(axis=(1, 2, 3))
    constant = np.abs(unit - unit[0]).max() <= _SAME * peaks[0]
    unit /= peaks[:, None, None, None]
    if constant:
        message = "The channels are constant: every user has the same one. Check the export's loop."
        findings.append(Finding("constant", message))
    elif duplicates:
        message = (
            f"{duplicates:,} channels are duplicates of others. They add nothing, and flatter a "
            "test set that shares them with the training set."
        )
        findings.append(Finding("duplicates", message))
    if not constant and (np.ptp(gains) < 0.01 or np.ptp(peaks) < _SAME * peaks[0]):
        message = "Each channel was normalised, so path loss is lost and can't be generated."
        findings.append(Finding("normalised", message))
    return findings + _antenna_findings(unit, 1, "receive") + _antenna_findings(unit, 2, "transmit")


def _antenna_findings(unit: np.ndarray, axis: int, side: str) -> list[Finding]:
    antennas = np.moveaxis(unit, axis, 0).reshape(unit.shape[axis], -1)
    dead = ~antennas.any(1)
    findings = []
    if dead.any():
        message = (
            f"{dead.sum():,} of the {side} antennas are zero for every user, the first at index "
            f"{dead.argmax()}. Check those ports."
        )
        findings.append(Finding("dead_antennas", message))
    # Antennas that are equal project equally on a random direction, so sorting finds them.
    live = np.flatnonzero(~dead)
    order = live[
        np.argsort((antennas[live] @ np.random.default_rng(0).normal(size=antennas.shape[1])).real)
    ]
    same = np.abs(np.diff(antennas[order], axis=0)).max(1) <= _SAME
    if same.any():
        first, second = sorted(order[same.argmax() :][:2])
        message = (
            f"{same.sum():,} of the {side} antennas are identical to another, such as {first} and "
            f"{second} (counting from 0). Check that no port was copied or axis repeated."
        )
        findings.append(Finding("identical_antennas", message))
    return findings


def _position_findings(data: ChannelSet) -> list[Finding]:
    positions = data.positions
    if positions is None:
        message = "There are no positions. Learning a site needs them: give --positions FILE."
        return [Finding("no_positions", message)]
    if len(positions) < 2:
        return []
    if not np.ptp(positions, axis=0).any():
        return [Finding("one_position", "All users have the same position. Check the positions.")]
    if (stray := stray_positions(positions)).any():
        message = (
            f"{stray.sum():,} positions lie kilometres from all the rest, the first in row "
            f"{stray.argmax()} (from 0), as where a receiver had no fix. A fit leaves them out."
        )
        return [Finding("stray_positions", message)]
    if looks_like_degrees(positions):
        message = "The positions look like degrees. If they are, add --position-units latlon."
        return [Finding("degrees", message)]
    step = np.spacing(np.float32(np.abs(positions).max()))
    if step > 0.05 and (positions.astype(np.float32) == positions).all():
        message = (
            f"The positions seem to have been stored in single precision, which holds them only "
            f"to {step:.2g} m this far from the origin. Save them as doubles."
        )
        return [Finding("coarse_positions", message)]
    return []
