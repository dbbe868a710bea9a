"""The network that turns an observation, and what the site leads one to expect, into a channel.

It never outputs a channel itself. Each stage says how much power each wave of the grid is likely to
have, and the Gaussian posterior under those powers gives the estimate that the next stage reads.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from scipy.linalg import block_diag, circulant
from torch import Tensor, nn

from chanforge.estimation.expected_spectra import Expectation
from chanforge.estimation.sparse_bayes import GridObservation, WaveBelief
from chanforge.learning.magnitudes import power
from chanforge.priors.beam_grid import BeamGrid, bump

# On a grid past this size, a third stage costs more than it finds.
_CELLS_FOR_THREE_STAGES = 2**12
_WIDTH = 40
_REACH = 2
# The network looks at the strongest cells one by one, so its cost doesn't grow with the grid.
_MOST_CELLS, _CELL_SHARE = 768, 4
_USER_FEATURES = 18
_CELL_FEATURES = 12
_AXIS_FEATURES = 6
# In cells: the blur of a whole spectrum, and those of its sums along each axis.
_BLUR, _WIDTHS = 1.5, (2.5, 8.0)
# Before training, a stage is a step of expectation-maximisation with a little of each prior.
_FIRST_MIXTURE = (1.0, 0.5, 0.03, 0.03, 0.03, 0.01, 0.01, 0.01, 0.003)


@dataclass(frozen=True)
class Inference:
    """What the network concludes.

    Attributes:
        channels: the estimate after each stage.
        powers: the last stage's, of the grid's waves.
        nmse: as expected over all subcarriers, and over those that were seen at any port.
        misfit: the log odds that the channel is not of this site and position.
        verdict_inputs: what those two were judged on.
    """

    channels: list[Tensor]
    powers: Float[Tensor, "users cells"]
    nmse: Float[Tensor, "2 users"]
    misfit: Float[Tensor, " users"]
    verdict_inputs: Float[Tensor, "users features"]


class SiteEstimator(nn.Module):
    """Its buffers are the site's own: the hardware's response, and the mean spectrum and level."""

    response: Tensor
    site_spectrum: Tensor
    site_level: Tensor

    def __init__(self, grid: BeamGrid, entries: int) -> None:
        super().__init__()
        self.grid, self._tables = grid, _Tables(grid)
        self.register_buffer("response", torch.zeros(entries, 2))
        self.register_buffer("site_spectrum", torch.zeros(grid.cells))
        self.register_buffer("site_level", torch.zeros(()))
        features = _CELL_FEATURES + 2 * self._tables.neighbours + _AXIS_FEATURES * len(grid.shape)
        self.stages = nn.ModuleList(
            _Stage(features) for _ in range(2 + (grid.cells <= _CELLS_FOR_THREE_STAGES))
        )
        self.verdict = nn.Sequential(
            nn.Linear(_USER_FEATURES + 3 + _WIDTH, _WIDTH), nn.SiLU(), _silent(_WIDTH, 7)
        )

    def site_expectation(self, users: int) -> Expectation:
        """For users of unknown position."""
        return Expectation.anywhere(self.site_spectrum.expand(users, -1), self.site_level)

    def forward(
        self,
        observed: Complex[Tensor, "users entries"],
        mask: Bool[Tensor, "users entries"],
        noise: Float[Tensor, " users"],
        usual_snr: Float[Tensor, "users 2"],
        expected: Expectation,
    ) -> Inference:
        response = torch.view_as_complex(self.response)
        observation = GridObservation(self.grid, response, observed, mask, noise, usual_snr)
        inputs = _Features(observation, expected, self._tables)
        belief = observation.first_belief(inputs.first_powers())
        left, summary = torch.ones_like(observation.noise), noise.new_zeros(len(noise), _WIDTH)
        estimates = []
        for stage in self.stages:
            powers, kept, summary = stage(inputs, belief, left, summary)
            belief = observation.belief(powers, belief.waves * kept)
            channels, left = observation.channels(belief)
            estimates.append(channels * observation.scale)

        with torch.no_grad():
            errors = self._error_parts(observation, belief, left).log()
            verdict_inputs = torch.cat([inputs.of_users(belief, left), summary, errors / 4], 1)
        nmse, misfit = self.judged(verdict_inputs)
        if not self.training:
            distrust = misfit.sigmoid()[:, None]
            estimates[-1] = observation.guarded(channels, belief, distrust) * observation.scale
        return Inference(estimates, belief.powers, nmse, misfit, verdict_inputs)

    def judged(self, verdict_inputs: Float[Tensor, "users features"]) -> tuple[Tensor, Tensor]:
        """`nmse` and `misfit`. The former corrects the rough errors that end the inputs."""
        verdict = 3 * self.verdict(verdict_inputs)
        parts = 4 * verdict_inputs[:, None, -3:] + verdict[:, :6].unflatten(1, (2, 3))
        return parts.exp().sum(2).T, verdict[:, 6]

    def interpolated(
        self, channels: Complex[Tensor, "users entries"], mask: Tensor, powers: Tensor
    ) -> Complex[Tensor, "users entries"]:
        """`channels` filled in from the entries of `mask`, if their waves have these `powers`."""
        size = (power(channels) * mask).sum(1) / mask.sum(1) + 1e-20
        response, usual = torch.view_as_complex(self.response), size.new_tensor([[100.0, 0.0]])
        observation = GridObservation(self.grid, response, channels, mask, size / 100, usual)
        powers = nn.functional.normalize(powers.sqrt(), 1)
        return channels.where(
            mask, observation.channels(observation.first_belief(powers))[0] * observation.scale
        )

    def _error_parts(
        self, observation: GridObservation, belief: WaveBelief, left: Tensor
    ) -> Tensor:
        """Rough NMSEs from noise, from waves that the mask confuses, and from the unexplained."""
        weights = power(torch.view_as_complex(self.response))[None]
        unmasked = self.grid.spread(belief.powers, self.grid.leakage(weights / weights.sum()))
        shares = belief.powers / belief.powers.sum(1, keepdim=True)
        shares = shares / (belief.seen + observation.cell_noise)
        resolved = (observation.noise / observation.count).minimum(observation.cell_noise)
        noisy = (shares * resolved).sum(1, keepdim=True)
        confused = (shares * (belief.seen - unmasked).clamp(min=0)).sum(1, keepdim=True)
        hidden = 1 - observation.mask.mean(1, keepdim=True)
        excess = (left - observation.noise).clamp(min=0) * (hidden + observation.noise / left)
        return (
            torch.cat([1.5 * noisy, 0.3 * confused, excess / observation.signal], 1)
            + 1e-3 * noisy
            + 1e-12
        )


class _Tables:
    """Where each cell's steps, lines and neighbours are, and the kernels that blur powers."""

    def __init__(self, grid: BeamGrid) -> None:
        neighbours = grid.neighbours(_REACH)
        self.neighbours, self.blur = neighbours.shape[1], grid.blur(_BLUR)
        self.places = torch.cat([_sum_places(grid).to(neighbours), neighbours], 1)
        entries = grid.lattice.rx.size * grid.lattice.tx.size * len(grid.lattice.tones)
        self.unmasked = grid.leakage(self.blur.new_full((1, entries), 1 / entries))
        rings = [[circulant(bump(size, width)) for size in grid.shape] for width in _WIDTHS]
        self.smoothing = self.blur.new_tensor(np.stack([block_diag(*each) for each in rings]))


class _Features:
    """The network's inputs. Powers are logarithms against the noise, so no scale is special."""

    def __init__(
        self, observation: GridObservation, expected: Expectation, tables: _Tables
    ) -> None:
        self.observation, self._tables, grid = observation, tables, observation.grid
        self.likely, self.possible, self.site = (observation.signal * each for each in expected[:3])
        self.local = (self.likely + self.possible) / 2
        self.blurred = grid.spread(self.local, tables.blur, True)
        self.flat = observation.signal / grid.cells
        self._observed = power(observation.amplitudes)
        self._local_seen = grid.spread(self.local + self.blurred, observation.leakage)
        self._local_lines, self._local_margins = _sums(grid.unflatten(self.local))

        self._odds = [(each / self.flat + 0.01).log() for each in (self.local, self.blurred)]
        noise, total = observation.cell_noise, self._observed.mean(1, keepdim=True)
        surprise = expected.level[:, None] - 2 * observation.scale.log()
        columns = [
            noise.log() / 4 + 1,
            observation.signal.log(),
            2 * observation.borrowed,
            ((1 - observation.noise) / observation.signal / 2).tanh(),
            observation.mask.mean(1, keepdim=True).clamp(min=1e-3).log(),
            # A comb or a run of entries misses whole lags, and scattered ones hardly any.
            (observation.leakage - tables.unmasked).flatten(1).clamp(max=0).sum(1, keepdim=True)
            / tables.unmasked.sum()
            * 4,
            expected.placed[:, None].float(),
            (surprise / 3).clamp(-3, 3),
            ((surprise - observation.signal.log()) / 2).tanh(),
            self._level(self._observed.amax(1, keepdim=True)),
        ]
        for prior in (self.likely, self.possible, self.site):
            matched = (self._observed * prior).sum(1, keepdim=True) / observation.signal
            columns.append(((matched + 0.01 * noise) / (total + 0.01 * noise)).log() / 2)
        self._constant = torch.cat(columns, 1)

    def first_powers(self) -> Tensor:
        return 0.5 * self.local + 0.3 * self.blurred + 0.15 * self.site + 0.05 * self.flat

    def of_users(self, belief: WaveBelief, left: Tensor) -> Tensor:
        found, noise = power(belief.waves), self.observation.cell_noise
        total = found.sum(1, keepdim=True) + 0.01 * noise
        columns = [
            (left / (noise * self.observation.count) + 0.01).log(),
            self._level(total),
            self._level(power(belief.unexplained).amax(1, keepdim=True)),
        ]
        columns += [(found * odds).sum(1, keepdim=True) / total / 2 for odds in self._odds]
        return torch.cat([self._constant, *columns], 1)

    def surroundings(self, found: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The power that was found, blurred; as a product over the axes; and its sums."""
        grid = self.observation.grid
        lines, margins = _sums(grid.unflatten(found))
        smooth = margins @ self._tables.smoothing
        product, total = (
            found.sum(1, keepdim=True) + 1e-12,
            margins.sum(1, keepdim=True) / len(grid.shape) + 1e-12,
        )
        for shares in ((smooth[0] + margins) / (2 * total)).split(grid.shape, 1):
            product = (product[:, :, None] * shares[:, None]).flatten(1)
        return grid.spread(found, self._tables.blur, True), product, [lines, margins, *smooth]

    def of_cells(
        self,
        belief: WaveBelief,
        found: Tensor,
        mixed: Tensor,
        blurred: Tensor,
        sums: list[Tensor],
    ) -> tuple[Tensor, Tensor]:
        """The cells that matter most, and their features."""
        grid, unexplained = self.observation.grid, power(belief.unexplained)
        urgency = mixed + unexplained * (self.observation.count / grid.cells / 4)
        cells = urgency.topk(min(_MOST_CELLS, -(-grid.cells // _CELL_SHARE)), sorted=False).indices
        own = [found, self.local, self._observed, unexplained, self._local_seen, self.site]
        own += [self.likely, self.possible, self.blurred, blurred, belief.powers, belief.seen]
        picked = [values.gather(1, cells) for values in own]
        places = self._tables.places.index_select(0, cells.flatten()).unflatten(0, cells.shape).mT
        axes = len(grid.shape)
        steps, lines = places[:, :axes].flatten(1), places[:, axes : 2 * axes].flatten(1)
        around = places[:, 2 * axes :].flatten(1)
        picked += [margins.gather(1, steps) for margins in (*sums[1:], self._local_margins)]
        picked += [each.gather(1, lines) for each in (sums[0], self._local_lines)]
        picked += [values.gather(1, around) for values in (found, self.local)]
        levels = self._level(torch.cat(picked, 1)).unflatten(1, (-1, cells.shape[1]))
        plain = _CELL_FEATURES + _AXIS_FEATURES * axes
        levels[:, plain:].unflatten(1, (2, -1)).sub_(levels[:, :2, None]).mul_(2)
        # Differences are of one size at every SNR, and so are learned sooner.
        levels[:, 1:plain] -= levels[:, :1]
        levels[:, 0] = (levels[:, 0] / 2).tanh() * 2
        return cells, levels

    def _level(self, powers: Tensor) -> Tensor:
        return (powers / self.observation.cell_noise).add_(0.003).log_().mul_(1 / 3)


class _Stage(nn.Module):
    """Guesses all powers as a mixture of spectra, and then corrects the strongest cells."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.user = nn.Sequential(nn.Linear(_USER_FEATURES + _WIDTH, _WIDTH), nn.SiLU())
        self.mixture = _silent(_WIDTH, len(_FIRST_MIXTURE) + 1)
        self.first, self.first_context = (
            nn.Linear(features, _WIDTH, False),
            nn.Linear(_WIDTH, _WIDTH),
        )
        self.second = nn.Linear(_WIDTH, _WIDTH, False)
        self.second_context = nn.Linear(2 * _WIDTH, _WIDTH)
        self.last, self.shortcut = _silent(_WIDTH, 2), _silent(features, 2)

    def forward(
        self, inputs: _Features, belief: WaveBelief, left: Tensor, summary: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """New powers, the share of each wave's amplitude to start from, and a summary of them."""
        with torch.no_grad():
            noise = inputs.observation.cell_noise
            found = power(belief.waves) * belief.seen / belief.powers
            uncertainty = belief.powers * noise / (belief.seen + noise)
            user_features = inputs.of_users(belief, left)
            blurred, product, sums = inputs.surroundings(found)
        user = self.user(torch.cat([user_features, summary], 1))
        *mixture, kept = self.mixture(user).split(1, 1)
        spectra = (
            found,
            uncertainty,
            blurred,
            product,
            inputs.likely,
            inputs.possible,
            inputs.blurred,
            inputs.site,
            inputs.flat,
        )
        weights = [
            first * _bounded(w).exp() for first, w in zip(_FIRST_MIXTURE, mixture, strict=True)
        ]
        mixed = weights[-1] * spectra[-1]
        for weight, spectrum in zip(weights[:-1], spectra[:-1], strict=True):
            mixed = mixed.addcmul(weight, spectrum)

        with torch.no_grad():
            cells, features = inputs.of_cells(belief, found, mixed, blurred, sums)
            shares = mixed.gather(1, cells)
            shares /= shares.sum(1, keepdim=True)
            features = features.transpose(0, 1).contiguous()
        hidden = _on_cells(self.first, features, self.first_context(user)).relu_()
        context = self.second_context(torch.cat([user, _pooled(hidden, shares)], 1))
        hidden = _on_cells(self.second, hidden, context).relu_()
        direct = _on_cells(self.shortcut, features, self.shortcut.bias[None])
        factors, keeping = _on_cells(self.last, hidden, self.last.bias[None]) + direct
        powers = mixed.scatter(1, cells, mixed.gather(1, cells) * _bounded(2 * factors).exp())
        kept = kept.sigmoid().expand_as(powers).scatter(1, cells, (2 * keeping + 1).sigmoid())
        return powers, kept, _pooled(hidden, shares)


def _silent(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _bounded(logarithms: Tensor) -> Tensor:
    return 7 * (logarithms / 7).tanh()


def _on_cells(layer: nn.Linear, features: Tensor, bias: Tensor) -> Tensor:
    """`layer` on (features, users, cells), with a bias for each user."""
    products = layer.weight @ features.flatten(1)
    return products.unflatten(1, features.shape[1:]) + bias.T[..., None]


def _pooled(hidden: Float[Tensor, "width users cells"], shares: Tensor) -> Tensor:
    return (hidden * shares).sum(2).T


def _sums(powers: Tensor) -> tuple[Tensor, Tensor]:
    """For each axis in turn, the mean power on each line along it; and the power at each step."""
    axes = range(1, powers.ndim)
    lines = [powers.mean(axis, keepdim=True) for axis in axes]
    margins = [powers[..., None].sum([a for a in (*axes, -1) if a != axis]) for axis in axes]
    return torch.cat([line.flatten(1) for line in lines], 1), torch.cat(margins, 1)


def _sum_places(grid: BeamGrid) -> Tensor:
    """Where each cell's steps, and then its lines, are among the results of `_sums`."""
    steps, lines, first_step, first_line = [], [], 0, 0
    for axis, index in enumerate(torch.unravel_index(torch.arange(grid.cells), grid.shape)):
        flat = (*grid.shape[:axis], 1, *grid.shape[axis + 1 :])
        line = torch.arange(grid.cells // grid.shape[axis]).view(flat)
        steps.append(first_step + index)
        lines.append(first_line + line.expand(grid.shape).flatten())
        first_step, first_line = first_step + grid.shape[axis], first_line + line.numel()
    return torch.stack(steps + lines, 1)
