"""What to expect at a place: the range of its gain, its likeliest beams, and the best guess."""

import math
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from chanforge.learning.magnitudes import power
from chanforge.measurement.aperture import unit_norm
from chanforge.radio.beamspace import to_beamspace
from chanforge.radio.paths import Paths
from chanforge.radio.render import port_coefficients, render
from chanforge.radio.rig import Antennas, Rig
from chanforge.site.interface import QUANTILES
from chanforge.site.multipath.encoder import Candidates

FORECAST_DRAWS, MEAN_DRAWS = 32, 96
# Of each draw. The weaker ones seldom decide a beam.
STRONGEST_PATHS = 3
_LIKELIEST_LAWS = 64
_BISECTIONS, _POWER_STEPS = 16, 10


def level_quantiles(
    candidates: Candidates, anchors: Int[Tensor, " users"]
) -> Float[Tensor, "users 3"]:
    """The level's law is a mixture of normal ones: one for each path that may be the strongest."""
    anchors, of_user = anchors.unique(return_inverse=True)
    chances = (candidates.first[anchors, :, None] + candidates.hypotheses[anchors]).flatten(1)
    chances, likeliest = chances.topk(_LIKELIEST_LAWS)
    laws = candidates.level[anchors].flatten(1, 2).take_along_dim(likeliest[..., None], 1)
    means, deviations = laws[:, None].unbind(3)
    low, high = (means - 2 * deviations).amin(2), (means + 2 * deviations).amax(2)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        below = torch.special.ndtr((middle[..., None] - means) / deviations)
        is_low = (below @ chances.softmax(1)[..., None])[..., 0] < middle.new_tensor(QUANTILES)
        low, high = middle.where(is_low, low), high.where(is_low, middle)
    return ((low + high) / 2)[of_user]


def beam_chances(
    draws: Paths, users: int, rig: Rig, shape: tuple[int, ...]
) -> Float[np.ndarray, "users beams"]:
    """How often each beam is the strongest in each user's run of `draws`."""
    user = Antennas(np.zeros((1, 3)), rig.user.slants_deg[:1])
    taps = unit_norm(port_coefficients(draws, replace(rig, user=user), curvature=False))
    if (responses := rig.station.responses) is not None:
        live = np.flatnonzero(np.abs(responses).sum(0))
        taps = taps * torch.from_numpy(responses[:, live[len(live) // 2]]).to(taps)
    beams = to_beamspace(taps.flatten(0, 1).numpy(force=True), (1,), shape)
    powers = (beams.real**2 + beams.imag**2).reshape(len(draws), taps.shape[1], -1).sum(1)
    best = powers.argmax(1).reshape(users, -1) + powers.shape[1] * np.arange(users)[:, None]
    counts = np.bincount(best.ravel(), minlength=users * powers.shape[1])
    return counts.reshape(users, -1) / best.shape[1]


def best_guesses(draws: Paths, users: int, rig: Rig) -> Complex[Tensor, "users rx tx *subcarriers"]:
    """The channel of rank one whose beams get the largest share of each user's run of `draws`.

    It has the delay of the path that those beams get most of, and the power that they usually get.
    """
    taps = port_coefficients(draws, rig)
    scale = taps.abs().amax((1, 2, 3), keepdim=True).clamp_(min=1e-38)
    levels = scale.flatten().log() + power(taps / scale).sum((1, 2, 3)).clamp(min=1e-20).log() / 2
    taps = unit_norm(taps / scale).reshape(users, -1, *taps.shape[2:])
    station = _principal(taps.flatten(1, 2))
    received = (taps @ station.conj()[:, None, :, None])[..., 0]
    user = _principal(received)
    delivered = power(received @ user.conj()[..., None])[..., 0]
    sizes = levels.view(users, -1).mean(1).exp() * (delivered.sum(1) * users / len(draws)).sqrt()

    # That path alone, between bare ports, shows how the band and the cables turn each entry.
    best = delivered.argmax(1) + delivered.shape[1] * torch.arange(users, device=taps.device)
    alone = replace(draws, facings_rad=None).map(lambda part: part.flatten(0, 1)[best, None])
    alone = replace(alone, gains=torch.ones_like(alone.gains))
    station_ports, user_ports = (
        replace(end, slants_deg=0 * end.slants_deg, pattern=None) for end in (rig.station, rig.user)
    )
    bare = Rig(station_ports, user_ports, rig.carrier_hz, rig.tones_hz)
    weights = sizes[:, None, None] * user[:, :, None] * station[:, None]
    channels = (
        render(alone, bare) * (weights * port_coefficients(alone, bare)[:, 0].conj())[..., None]
    )
    return (channels.swapaxes(1, 2) if rig.uplink else channels).reshape(users, *rig.channel_shape)


def _principal(looks: Complex[Tensor, "users looks ports"]) -> Complex[Tensor, "users ports"]:
    """The unit vector that the looks have most power along, from those of a random mix of them."""
    if looks.shape[2] <= math.isqrt(looks.shape[1] * _POWER_STEPS):
        return torch.linalg.eigh((looks.mT @ looks.conj()).to(torch.cdouble))[1][..., -1].to(looks)
    strong = looks.take_along_dim(
        power(looks).sum(2).topk(min(32, looks.shape[1])).indices[..., None], 1
    )
    overlaps = looks @ strong.mH
    weights = overlaps.take_along_dim(power(overlaps).sum(1).argmax(1)[:, None, None], 2)
    for _ in range(_POWER_STEPS):
        vector = unit_norm(weights.mH @ looks)
        weights = looks @ vector.mH
    return vector[:, 0]
