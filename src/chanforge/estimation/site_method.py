"""The method "site": the network's estimate, with delays de-aliased where pilots form a comb."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor, nn

from chanforge.estimation.dealiasing import Dealiaser
from chanforge.estimation.estimator_training import train_estimator
from chanforge.estimation.expected_spectra import Expectation, spectra_at
from chanforge.estimation.network import SiteEstimator
from chanforge.learning.magnitudes import power
from chanforge.learning.randomness import seeded_weights
from chanforge.priors.beam_grid import BeamGrid
from chanforge.priors.lattice import Lattice
from chanforge.priors.path_prior import PathPrior
from chanforge.priors.site_draws import row_runs
from chanforge.sampling.fitted_site import FittedSite

# Of the grid, for the users of one call of the network: on a CPU, what stays in the cache.
_CELLS_AT_ONCE = {"cpu": 2**17, "cuda": 2**23}


class SiteMethod(nn.Module):
    """All that is trained for one model. It doesn't hold the model, which can then be freed."""

    def __init__(self, model: FittedSite) -> None:
        super().__init__()
        self.grid, self._path_prior = BeamGrid(Lattice.of(model), model.device), PathPrior.of(model)
        with seeded_weights(0):
            network = SiteEstimator(self.grid, math.prod(model.channel_shape))
        self.network, self.dealiaser = network.to(model.device).eval(), None
        if self._path_prior is not None and len(self.grid.lattice.tones) > 1:
            self.dealiaser = Dealiaser(model, self._path_prior)

    @torch.no_grad()
    def fit(self, model: FittedSite, steps: int | None) -> None:
        train_estimator(model, self.network, self._path_prior, steps)
        if self.dealiaser is not None:
            self.dealiaser.fit()

    def expectation(
        self,
        model: FittedSite,
        positions: Float[np.ndarray, "users 3"],
        log_units: Tensor,
        key: int,
    ) -> Expectation:
        """For observations in these units of power. An unknown position is NaN."""
        expected, placed = self.network.site_expectation(len(positions)), ~np.isnan(positions[:, 0])
        if placed.any():
            local = spectra_at(model, self.grid, self._path_prior, positions[placed], key)
            expected = expected.placing(torch.tensor(placed, device=model.device), *local)
        return expected._replace(level=expected.level - log_units)

    def estimate(
        self,
        observed: Complex[Tensor, "users entries"],
        mask: Bool[Tensor, "users entries"],
        noise: Float[Tensor, " users"],
        usual_snr: Float[Tensor, "users 2"],
        expected: Expectation,
        positions: Float[np.ndarray, "users 3"],
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The channels, their expected NMSE, and the probability of a misfit."""
        parts = []
        for rows in row_runs(len(noise), self.grid.cells, _CELLS_AT_ONCE[noise.device.type]):
            given = (part[rows] for part in (observed, mask, noise, usual_snr))
            found = self.network(*given, Expectation(*(part[rows] for part in expected)))
            parts.append((found.channels[-1], found.powers, *found.nmse, found.misfit.sigmoid()))
        channels, powers, nmse, on_pilots, misfit = map(torch.cat, zip(*parts, strict=True))
        if self.dealiaser is None:
            return channels, nmse, misfit

        lattice, path_noise = self.grid.lattice, noise / mask.sum(1).clamp(min=1)
        seen = mask.unflatten(1, (-1, len(lattice.tones))).any(1)
        kinds, kind_of = torch.cat([seen, expected.placed[:, None]], 1).unique(
            dim=0, return_inverse=True
        )
        for index, kind in enumerate(kinds):
            tones, rows = np.flatnonzero(kind[:-1].cpu()), (kind_of == index).nonzero()[:, 0]
            if lattice.stride(tones) == 1:
                continue
            at = positions[rows.numpy(force=True)] if kind[-1] else None
            dealiased = self.dealiaser.dealias(
                channels[rows].cpu(), tones, path_noise[rows].cpu(), at
            )
            paths, uncertainty = (part.to(channels.device) for part in dealiased)
            comb = seen[rows].repeat(1, mask.shape[1] // seen.shape[1])
            rest = (channels[rows] - paths) * comb
            left = power(rest).sum(1) / ((power(channels[rows]) * comb).sum(1) + 1e-20)
            whole = paths + self.network.interpolated(rest, comb, powers[rows])
            # The paths of another site are not to be recognised among this one's.
            trust = (1 - 2 * misfit[rows]).clamp(min=0)
            channels[rows] += trust[:, None] * (whole - channels[rows])
            lost = on_pilots[rows].clamp(max=1)
            nmse[rows] = nmse[rows].lerp(lost + (1 - lost) * (uncertainty + left / 2), trust)
        return channels, nmse, misfit
