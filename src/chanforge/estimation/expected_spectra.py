"""What the site model leads one to expect of a user's spectrum, before anything is observed."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize

from chanforge.learning.magnitudes import power
from chanforge.priors.beam_grid import BeamGrid
from chanforge.priors.path_prior import PathPrior
from chanforge.priors.site_draws import channels_at, hardware_phases, row_runs
from chanforge.sampling.fitted_site import FittedSite

_DRAWS = 16
# Of those, how many pass over the nearest measurements: one, then two, and so on.
_FURTHER = 8


class Expectation(NamedTuple):
    """For each user. A spectrum is each cell's share of the power.

    Attributes:
        likely: the mean spectrum of the model's draws.
        possible: a spectrum in which faint paths and further measurements have more say.
        site: the mean spectrum of the whole site.
        level: the logarithm of the power of an entry.
        placed: whether these are for the user's position. If not, all three spectra are the site's.
    """

    likely: Float[Tensor, "users cells"]
    possible: Float[Tensor, "users cells"]
    site: Float[Tensor, "users cells"]
    level: Float[Tensor, " users"]
    placed: Bool[Tensor, " users"]

    @classmethod
    def anywhere(cls, site: Float[Tensor, "users cells"], level: Tensor) -> "Expectation":
        level = level.expand(len(site))
        return cls(site, site, site, level, torch.zeros_like(level, dtype=torch.bool))

    def placing(
        self, placed: Tensor, likely: Tensor, possible: Tensor, level: Tensor
    ) -> "Expectation":
        """With these values, one row for each user who is `placed`."""
        own = (self.likely, likely), (self.possible, possible), (self.level, level)
        likely, possible, level = (old.index_put((placed,), new) for old, new in own)
        return Expectation(likely, possible, self.site, level, placed)


def spectra_at(
    model: FittedSite,
    grid: BeamGrid,
    path_prior: PathPrior | None,
    positions: Float[np.ndarray, "users 3"],
    key: int = 0,
    skipped: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`likely`, `possible` and `level`. A `path_prior` leaves out the `skipped` nearest users."""
    parts = [
        _of_channels(model, grid, positions[rows], key + rows.start)
        if path_prior is None
        else _of_paths(path_prior, grid, positions[rows], key + rows.start, skipped)
        for rows in row_runs(
            len(positions), grid.cells * (_DRAWS if path_prior is None else 1), 2**19
        )
    ]
    likely, possible, level = map(torch.cat, zip(*parts, strict=True))
    return normalize(likely, 1), normalize(possible, 1), level


def _of_channels(
    model: FittedSite, grid: BeamGrid, positions: np.ndarray, key: int
) -> tuple[Tensor, ...]:
    shapes, levels = channels_at(model, positions.repeat(_DRAWS, axis=0), 1, key)
    spectra = power(grid.analyse(shapes * hardware_phases(model).conj())).unflatten(0, (-1, _DRAWS))
    return spectra.sum(1), spectra.sqrt().sum(1), levels.view(-1, _DRAWS).mean(1)


def _of_paths(
    path_prior: PathPrior, grid: BeamGrid, positions: np.ndarray, key: int, skipped: int
) -> tuple[Tensor, ...]:
    """Paths go straight into their cells, which is sharper and quicker than by way of channels."""
    own = _DRAWS - _FURTHER
    draws = [path_prior.drawn(positions.repeat(own, axis=0), key, skipped)]
    draws += [path_prior.moved(positions, key, skipped + 1 + rank) for rank in range(_FURTHER)]
    shares, frequencies, levels = (
        torch.cat([part.unflatten(0, (len(positions), -1)) for part in column], 1)
        for column in zip(*draws, strict=True)
    )
    ranks = torch.arange(2.0, 2 + _FURTHER).to(shares)
    say = torch.cat([shares.new_full((own,), 1 / own), ranks**-1.5])[:, None]
    weights = torch.stack([say.minimum(say[0]) * shares, say * shares.sqrt()])
    return *grid.deposit(frequencies.flatten(1, 2), weights.flatten(2)), levels[:, :own].mean(1)
