"""One number for each user, whose distribution a faithful generator keeps."""

import numpy as np
from jaxtyping import Complex, Float

from chanforge.metrics.users import Users, flat_rows

SNR_DB = 10.0
# A dead port or a null counts as a fade of 30 dB, not an endless one.
DEEPEST_FADE = 1e-3


def quantities(users: Users) -> dict[str, Float[np.ndarray, " users"]]:
    """Each quantity that these arrays and subcarriers define, named with its unit."""
    view = users.view
    modes = users.map_shapes(mode_powers)
    user_antennas = int(np.prod(view.user_shape))
    found = {
        "gain_db": users.gain_db(),
        "spectral_efficiency": np.log2(1 + 10 ** (SNR_DB / 10) * user_antennas * modes).sum(1),
    }
    if modes.shape[1] > 1:
        found["effective_rank"] = _effective_rank(modes)
    if view.wideband or user_antennas * max(view.bs_shape) > 1:
        found["fading_depth_db"] = fading_depth_db(users)
    if max(view.bs_shape) > 1:
        found["angular_spread_deg"] = _angular_spread_deg(users)
    if view.wideband:
        cycles = np.concatenate([_spread(block) for block in users.blocks(view.tones)])
        if view.tone_spacing_hz:
            found["delay_spread_ns"] = 1e9 * cycles / view.tone_spacing_hz
        else:
            found["delay_spread_taps"] = len(view.tones) * cycles
    return found


def fading_depth_db(users: Users) -> Float[np.ndarray, " users"]:
    """How far the mean level in dB, over antennas and subcarriers, lies under the mean power.

    One plane wave gives 0 dB, and Rayleigh fading 2.5 dB.
    """
    found = []
    for block in users.blocks(users.view.tones):
        powers = flat_rows(block.real**2 + block.imag**2)
        levels = np.maximum(powers / powers.mean(1, keepdims=True), DEEPEST_FADE)
        found.append(-10 * np.log10(levels).mean(1))
    return np.concatenate(found)


def mode_powers(channels: Complex[np.ndarray, "users rx tx"]) -> Float[np.ndarray, "users modes"]:
    """Squared singular values, largest first."""
    wide = channels if channels.shape[1] <= channels.shape[2] else channels.swapaxes(1, 2)
    return np.maximum(np.linalg.eigvalsh(wide @ wide.conj().swapaxes(1, 2))[:, ::-1], 0)


def _effective_rank(modes: np.ndarray) -> np.ndarray:
    """The exponential of the entropy of the singular values."""
    shares = np.sqrt(modes) / np.sqrt(modes).sum(1, keepdims=True)
    return 1 / np.prod(shares**shares, axis=1)


def _angular_spread_deg(users: Users) -> np.ndarray:
    """Along the base station's longer axis, read as half-wavelength spacing near broadside."""
    shape = users.view.bs_shape
    axis = -1 if shape[-1] == max(shape) else -2

    def cycles(shapes: np.ndarray) -> np.ndarray:
        return _spread(np.moveaxis(shapes.reshape(*shapes.shape[:2], *shape), axis, -1))

    return np.degrees(2 * users.map_shapes(cycles))


def _spread(values: np.ndarray) -> np.ndarray:
    """Circular standard deviation of the spectrum along the last axis, in cycles a sample.

    It comes from the correlation of neighbouring samples (as in TR 38.901, annex A.1), so it has
    no DFT leakage, and a timing offset leaves it alone.
    """
    low, high = (part.reshape(len(values), -1) for part in (values[..., :-1], values[..., 1:]))
    norms = np.sqrt(np.vecdot(low, low).real * np.vecdot(high, high).real)
    correlation = np.abs(np.vecdot(low, high)) / np.where(norms > 0, norms, 1)
    return np.sqrt(2 * np.log(1 / np.clip(correlation, 1e-6, 1))) / (2 * np.pi)
