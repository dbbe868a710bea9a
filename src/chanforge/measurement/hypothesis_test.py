"""The one test by which the measurements choose between two hypotheses about a rig.

The right one lets a few paths explain more of every channel. With a Gaussian residual, the log of
its power is minus the log-likelihood, and both hypotheses get the same number of unknowns.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.stats import t as student

from chanforge.measurement.aperture import Link, squared_norms, unit_norm
from chanforge.measurement.pursuit import Channels, find_components, residual_powers

_UNKNOWNS = 36
_CHANCE = 1e-3
# Channels are not matched more closely than squint is.
_FLOOR = 1e-3


@dataclass(frozen=True, eq=False)
class RigHypothesis:
    """A link, and some users' channels with what it blames on the hardware taken out."""

    link: Link
    channels: Channels

    @cached_property
    def misfits(self) -> Float[np.ndarray, " users"]:
        unknowns = min(_UNKNOWNS, self.link.entries // 2)
        paths, spare = divmod(unknowns, self.link.unknowns)
        shapes = unit_norm(self.channels)
        components = find_components(self.link, shapes, max(1, paths + (spare > 0)), rounds=1)
        # Between two whole numbers of paths, so that no hypothesis gains by rounding.
        fewer, more = (
            np.log(residual_powers(self.link, shapes, some).numpy() + _FLOOR)
            for some in (
                components[:, :paths] if paths else components.scaled(0 * components.powers),
                components,
            )
        )
        share = spare / self.link.unknowns
        powers = squared_norms(self.channels).numpy()
        return (1 - share) * fewer + share * more + np.log(powers + 1e-12)

    def beats(self, other: "RigHypothesis") -> bool:
        """Whether its lead over `other`, user by user, is more than chance gives."""
        leads = other.misfits - self.misfits
        if len(leads) < 3:
            return False
        # A hundredth in the log is a lead that no draw would show.
        uncertainty = leads.std(ddof=1) / len(leads) ** 0.5
        return bool(leads.mean() > 0.01 + student.isf(_CHANCE, len(leads) - 1) * uncertainty)
