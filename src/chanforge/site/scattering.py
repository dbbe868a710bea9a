"""Rich scattering beside a few clear paths, as in a Rician channel."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from chanforge.measurement.aperture import unit_norm
from chanforge.measurement.pursuit import rest_powers
from chanforge.measurement.survey import Survey
from chanforge.radio.arrays import phasors
from chanforge.radio.paths import Paths
from chanforge.radio.rig import Rig
from chanforge.site.diffuse import Covariance
from chanforge.training.randomness import RowNoise

_MOST_ENTRIES = 2**21


@dataclass(frozen=True, eq=False)
class Scattering:
    """Paths that a search would find in any Gaussian field give their power back to one.

    Attributes:
        clear: the paths that stand out from it.
        shares: of each user's power, in the field.
        covariance: of the field, with delays that count from each user's first path.
    """

    clear: Bool[Tensor, "users paths"]
    shares: Float[Tensor, " users"]
    covariance: Covariance

    @classmethod
    def fit(cls, survey: Survey) -> "Scattering":
        users = max(100, _MOST_ENTRIES // survey.link.entries)
        shares, clear = survey.shares, torch.zeros_like(survey.shares, dtype=torch.bool)
        clear[:, 0] = True
        # A field that fills only some delays or beams has fewer entries, and so higher peaks.
        entries = Covariance.fit(survey.rests(clear[:users])).dimensions
        weaker = shares.sum(1, keepdim=True) - shares.cumsum(1)
        stands_out = shares * entries > survey.link.noise_peak * weaker
        clear |= stands_out.cumprod(1).bool() & (torch.arange(shares.shape[1]) < survey.distinct)
        left = rest_powers(survey.link, survey.channels, survey.components.scaled(clear))
        return cls(clear, left.clamp(max=1), Covariance.fit(survey.rests(clear[:users])))

    @property
    def matters(self) -> bool:
        """Whether the usual user has a field that a receiver could see: within 30 dB."""
        return bool(self.shares.median() > 1e-3)

    def applied(
        self,
        paths: Paths,
        donors: Int[np.ndarray, " users"],
        powers: Float[Tensor, "users paths"],
        starts_s: Float[np.ndarray, " users"],
        rig: Rig,
        noise: RowNoise,
    ) -> Paths:
        """`paths` of these `powers`, with a field that starts as given for the unclear ones."""
        clear, shares = (p[donors].to(powers.device) for p in (self.clear, self.shares[:, None]))
        total = powers.sum(1, keepdim=True)
        kept = clear * ((1 - shares) * total / (powers * clear).sum(1, keepdim=True)).sqrt()
        sizes = (shares * total * len(rig.tones_hz)).sqrt()
        ramps = phasors(torch.from_numpy(-np.outer(starts_s, rig.tones_hz))).to(powers.device)
        # A donor's share has faded once already.
        field = unit_norm(self.covariance.draw(len(donors), noise)).to(powers.device)
        diffuse = field * (sizes * ramps)[:, None, None]
        return replace(paths, gains=paths.gains * kept[..., None, None], diffuse=diffuse)
