"""Rich scattering beside a few clear paths, as in a Rician channel."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float

from chanforge.measurement.aperture import unit_norm
from chanforge.measurement.extraction import Extraction
from chanforge.measurement.pursuit import residual_powers
from chanforge.radio.arrays import phasors
from chanforge.radio.paths import Paths
from chanforge.radio.rig import Rig
from chanforge.site.covariance import Covariance
from chanforge.site.multipath.campaign import DRAWN_PATHS
from chanforge.site.multipath.measurements import with_room

_MOST_ENTRIES = 2**21
# A field that is weaker than this share of the power is beyond any receiver.
_VISIBLE = 1e-3


def as_rician(extraction: Extraction) -> tuple[Paths, Covariance] | None:
    """The paths with only the clear ones among the drawn, and the law of the field beside those.

    The others are peaks that a search finds in any Gaussian field. They become the dense multipath,
    with all of the field's power. None if the usual user has no field.
    """
    users = max(100, _MOST_ENTRIES // extraction.link.entries)
    shares, clear = extraction.shares, torch.zeros_like(extraction.shares, dtype=torch.bool)
    clear[:, 0] = True
    # A field that fills only some delays or beams has fewer entries, and so higher peaks.
    entries = Covariance.fit(extraction.residuals(clear[:users])).dimensions
    weaker = shares.sum(1, keepdim=True) - shares.cumsum(1)
    stands_out = shares * entries > extraction.link.noise_peak * weaker
    drawn = torch.arange(shares.shape[1]) < min(DRAWN_PATHS, extraction.distinct)
    clear |= stands_out.cumprod(1).bool() & drawn
    left = residual_powers(
        extraction.link, extraction.channels, extraction.components.scaled(clear)
    )
    # Each clear path has taken a little of the field with it.
    taken = clear.sum(1) * extraction.link.unknowns / (2 * entries)
    left = (left / (1 - taken).clamp(min=0.5)).clamp(max=0.999)
    if left.median() < _VISIBLE:
        return None

    def scaled(kept: torch.Tensor, share: torch.Tensor) -> Paths:
        sizes = (share / ((shares * kept).sum(1) + 1e-12)).sqrt()[:, None] * kept
        return replace(extraction.paths, gains=extraction.paths.gains * sizes[..., None, None])

    first = scaled(clear, 1 - left).map(lambda part: part[:, :DRAWN_PATHS])
    first = with_room(first, 0, DRAWN_PATHS - first.gains.shape[1])
    dense = scaled(~clear, left).parts()
    joined = {name: torch.cat([part, dense[name]], 1) for name, part in first.parts().items()}
    return Paths(**joined), Covariance.fit(extraction.residuals(clear[:users]))


def with_field(
    paths: Paths,
    is_dense: torch.Tensor,
    field: torch.Tensor,
    starts_s: Float[np.ndarray, " users"],
    rig: Rig,
    array_gain_db: float,
) -> Paths:
    """`paths`, with a `field` of unit power that starts as given in place of the dense ones."""
    dense = (paths.gains * is_dense[..., None, None]).flatten(1).to(torch.cdouble).norm(dim=1)
    sizes = (dense * (len(rig.tones_hz) * 10 ** (array_gain_db / 10)) ** 0.5).float()
    ramps = phasors(torch.from_numpy(-np.outer(starts_s, rig.tones_hz))).to(sizes.device)
    diffuse = unit_norm(field).to(sizes.device) * (sizes[:, None] * ramps)[:, None, None]
    return replace(paths, gains=paths.gains * ~is_dense[..., None, None], diffuse=diffuse)
