"""The one way from paths to channels."""

import math
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from jaxtyping import Complex, Float

from chanforge.errors import InputError
from chanforge.radio.arrays import SPEED_OF_LIGHT, array_axes, phasors
from chanforge.radio.paths import Array, Paths
from chanforge.radio.rig import Antennas, Rig

# The phase error, in radians rms, that is left to squint: -40 dB.
SQUINT_ERROR = 0.01
# Users are summed a few at a time, so that their factors stay in the processor's cache.
_CACHED_ENTRIES = 2**18


def render(
    paths: Paths,
    rig: Rig,
    *,
    time_s: float = 0.0,
    squint: bool = True,
    curvature: bool = True,
    out: Array | None = None,
) -> Complex[Array, "users rx tx *subcarriers"]:
    """The complex64 channels that `rig` measures, as NumPy arrays or tensors like `paths`.

    Args:
        time_s: how long after the paths' own instant, over which their Doppler shifts turn them.
        squint: whether the arrays' phases change across the band. They do so in steps that keep
            the error under -40 dB.
        curvature: whether wavefronts are spheres of the paths' radii, and not planes.
        out: where to put the channels, like `paths` in kind and device. It saves a copy.
    """
    _check_fits(paths, rig)
    xp, place = array_namespace(paths.gains), device(paths.gains)
    shape = (len(rig.user), len(rig.station), len(rig.tones_hz))
    if out is None:
        out = xp.empty((len(paths), *rig.channel_shape), dtype=xp.complex64, device=place)
    channels = out[..., None] if rig.offsets_hz is None else out
    channels = channels.swapaxes(1, 2) if rig.uplink else channels
    parts = subbands(rig, SQUINT_ERROR if squint else math.inf)
    ports = shape[1] * (shape[0] if shape[2] > 1 else 1)
    entries = max(1, paths.gains.shape[1]) * max(ports, shape[2])
    step = max(1, _CACHED_ENTRIES // entries if str(place) == "cpu" else len(paths))
    for start in range(0, len(paths), step):
        rows = slice(start, start + step)
        _sum_paths(paths[rows], rig, parts, time_s, curvature, channels[rows])

    if paths.diffuse is not None:
        channels += paths.diffuse
    if rig.user.responses is not None:
        channels *= _like(rig.user.responses[:, None], channels)
    if rig.station.responses is not None:
        channels *= _like(rig.station.responses, channels)
    if rig.leakage is not None:
        heard = (channels != 0).reshape(len(paths), math.prod(shape)).any(1)
        channels[heard] += _like(rig.leakage, channels)
    return out


def port_coefficients(
    paths: Paths, rig: Rig, *, curvature: bool = True
) -> Complex[Array, "users paths user station"]:
    """Each path's gain between each pair of ports at the carrier: the impulse response's taps."""
    _check_fits(paths, rig)
    return _Link(paths, rig, curvature).coefficients(rig.carrier_hz)


def subbands(rig: Rig, error: float) -> list[tuple[float, Any]]:
    """The offset and the index of each run of subcarriers over which array phases can be held."""
    tones = rig.tones_hz
    # Half the squared size, as for directions all round in the plane of the array.
    size = math.sqrt(sum(end.positions_m.var(0).sum() for end in (rig.station, rig.user)) / 2)
    radians_per_hz = 2 * math.pi * size / SPEED_OF_LIGHT
    if radians_per_hz * math.sqrt(np.mean(tones**2)) <= error:
        return [(0.0, slice(None))]
    bins = np.floor((tones - tones.min()) * radians_per_hz / (error * math.sqrt(12)))
    runs = [np.flatnonzero(bins == each) for each in np.unique(bins)]
    return [
        (float(tones[run].mean()), slice(run[0], run[-1] + 1) if np.ptp(run) < len(run) else run)
        for run in runs
    ]


def extra_lengths(
    ports: Float[Array, "ports 3"],
    directions: Float[Array, "*paths 3"],
    radii: Float[Array, "*paths"] | None,
) -> Float[Array, "*paths ports"]:
    """How much further each port is from a source than the array's centre is."""
    plane = directions @ -ports.T
    if radii is None:
        return plane
    # |r·u - p| - r, in a form that loses no digits to a distant source.
    curvatures = 1 / radii[..., None]
    doubled = 2 * plane + curvatures * (ports**2).sum(1)
    return doubled / (1 + abs(1 + curvatures * doubled) ** 0.5)


class _Link:
    """All of a few users' paths that doesn't change across the band."""

    def __init__(self, paths: Paths, rig: Rig, curvature: bool) -> None:
        arrivals = paths.arrivals
        if paths.facings_rad is not None:
            arrivals = turned(arrivals, -paths.facings_rad[:, None])
        radii = (paths.arrival_radii_m, paths.departure_radii_m) if curvature else (None, None)
        self._user_lengths, user_gains = _seen_by(rig.user, arrivals, radii[0])
        self._station_lengths, station_gains = _seen_by(rig.station, paths.departures, radii[1])
        if paths.port_gains is not None:
            station_gains = paths.port_gains * (1 if station_gains is None else station_gains)
        self._station_gains = station_gains

        slants, of_port = np.unique(rig.station.slants_deg, return_inverse=True)
        pairs = np.kron(_fields(rig.user.slants_deg), _fields(slants))
        xp = array_namespace(paths.gains)
        flat = xp.astype(paths.gains, xp.complex64, copy=False).reshape(*paths.gains.shape[:2], 4)
        coupling = (flat @ _like(pairs.T, flat)).reshape(
            *flat.shape[:2], len(rig.user), len(slants)
        )
        if user_gains is not None:
            coupling *= user_gains[..., None]
        self._coupling = coupling
        # Polarisations mostly come in equal runs of ports, and then need no copy for each port.
        runs = (
            of_port.reshape(len(slants), -1) if len(of_port) % len(slants) == 0 else of_port[None]
        )
        self._slant_of_run = (runs[:, 0] if (runs == runs[:, :1]).all() else of_port).tolist()

    def coefficients(self, frequency_hz: float) -> Array:
        user, station = self._factors(frequency_hz)
        pairs = user[..., None] * station[:, :, None]
        return pairs.reshape(*user.shape[:3], station.shape[2] * station.shape[3])

    def sum_into(self, out: Array, frequency_hz: float, band: Array) -> None:
        users, paths, tones = band.shape
        if tones == 1 and len(self._slant_of_run) == 1:
            # With one subcarrier, the pairs of ports need not be formed for each path.
            user, station = self._factors(frequency_hz)
            out[..., 0] = (user[..., 0] * band).mT @ station[:, :, 0]
            return
        flat = self.coefficients(frequency_hz).reshape(users, paths, out.shape[1] * out.shape[2])
        if _is_contiguous(out):
            array_namespace(out).matmul(flat.mT, band, out=out.reshape(users, -1, tones))
        else:
            out[...] = (flat.mT @ band).reshape(out.shape)

    def _factors(self, frequency_hz: float) -> tuple[Array, Array]:
        """(users, paths, user ports, runs) and (users, paths, runs, ports of a run)."""
        user, station = (
            phasors(lengths * (-frequency_hz / SPEED_OF_LIGHT))
            for lengths in (self._user_lengths, self._station_lengths)
        )
        if self._station_gains is not None:
            station *= self._station_gains
        runs = self._slant_of_run
        coupling = self._coupling if runs == [0] else self._coupling[..., runs]
        in_runs = station.reshape(*station.shape[:2], len(runs), station.shape[2] // len(runs))
        return coupling * user[..., None], in_runs


def turned(vectors: Float[Array, "*batch 3"], angles: Array) -> Float[Array, "*batch 3"]:
    """`vectors` turned about the vertical, from x towards y."""
    xp = array_namespace(vectors)
    cos, sin, x, y = xp.cos(angles), xp.sin(angles), vectors[..., 0], vectors[..., 1]
    return xp.stack([cos * x - sin * y, sin * x + cos * y, vectors[..., 2]], axis=-1)


def _sum_paths(
    paths: Paths, rig: Rig, parts: list[tuple[float, Any]], time_s: float, curved: bool, out: Array
) -> None:
    link = _Link(paths, rig, curved)
    cycles = paths.delays_s[..., None] * _like(-rig.tones_hz, paths.delays_s)
    if time_s and paths.doppler_hz is not None:
        cycles += time_s * paths.doppler_hz[..., None]
    band = phasors(cycles)
    for offset, tones in parts:
        # Indices, unlike a slice, select a copy.
        link.sum_into(some := out[..., tones], rig.carrier_hz + offset, band[..., tones])
        if not isinstance(tones, slice):
            out[..., tones] = some


def _is_contiguous(values: Array) -> bool:
    return values.flags.c_contiguous if isinstance(values, np.ndarray) else values.is_contiguous()


def _seen_by(antennas: Antennas, directions: Array, radii: Array | None) -> tuple[Array, Any]:
    """Each port's extra length to each path, and its pattern's gain unless it is isotropic."""
    ports = _like(antennas.positions_m @ antennas.axes.T, directions)
    lengths = extra_lengths(ports, directions, radii)
    if antennas.pattern is None:
        return lengths, None
    facings = np.eye(1, 3) if antennas.facings is None else antennas.facings
    frames = [array_axes(math.atan2(y, x), -math.atan2(z, math.hypot(x, y))) for x, y, z in facings]
    own = directions @ _like(antennas.axes @ np.hstack(frames), directions)
    return lengths, antennas.pattern.amplitudes(own.reshape(*own.shape[:2], len(frames), 3))


def _fields(slants_deg: Float[np.ndarray, " ports"]) -> Float[np.ndarray, "ports 2"]:
    return np.column_stack([np.cos(np.radians(slants_deg)), np.sin(np.radians(slants_deg))])


def _like(values: np.ndarray, other: Array) -> Array:
    return array_namespace(other).asarray(values.copy(), dtype=other.dtype, device=device(other))


def _check_fits(paths: Paths, rig: Rig) -> None:
    shape = (len(rig.user), len(rig.station), len(rig.tones_hz))
    if (paths.diffuse is not None and tuple(paths.diffuse.shape[1:]) != shape) or (
        paths.port_gains is not None and paths.port_gains.shape[2] != shape[1]
    ):
        raise InputError(
            "These paths hold a part for each port of the rig that measured them, and this rig "
            "has other ports or subcarriers. Ask the model for the paths of this rig."
        )
