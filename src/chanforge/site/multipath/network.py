"""The encoder and the denoiser together, and how well they predict a measured user."""

from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from safetensors.numpy import load
from torch import Tensor, nn
from torch.nn import functional

from chanforge.learning.randomness import seeded_weights
from chanforge.learning.weights import import_weights
from chanforge.site.multipath.association import (
    Association,
    arrival_gaps,
    is_present,
    measured_coordinates,
)
from chanforge.site.multipath.campaign import DRAWN_PATHS, FAINTEST_DB, Campaign, wrapped
from chanforge.site.multipath.denoiser import Denoiser, chosen_laws, scores_of
from chanforge.site.multipath.encoder import NEVER, Candidates, Encoder

WEIGHTS_FILE = "weights.safetensors"
# An absent path's level is spread over about this many dB under the faintest, to give it a density.
_ABSENT_DB = 4.0


class Truth(NamedTuple):
    """What held-out users had, and where their candidates should lie.

    Attributes:
        coordinates, expected: as `Moved.coordinates`, of which only those that were `seen` count.
        levels: the user's level and then their profile, in dB.
    """

    heard: Bool[Tensor, " users"]
    present: Bool[Tensor, "users drawn"]
    seen: Bool[Tensor, "users 4"]
    coordinates: Float[Tensor, "users 4 drawn"]
    expected: Float[Tensor, "users 4 candidates hypotheses"]
    levels: Float[Tensor, "users levels"]

    @classmethod
    def of(cls, users: Campaign, association: Association, rows: Tensor) -> "Truth":
        """`rows` are the candidates for each of `users`."""
        known, coordinates = association.campaign, measured_coordinates(users).movedim(0, 1)
        expected = association.sources.expected(rows, users.offsets).movedim(0, 1).contiguous()
        straight = users.offsets[:, 1].atan2(users.offsets[:, 0])
        for values in (coordinates, expected.flatten(2)):
            values[:, 0] = wrapped(values[:, 0] - straight[:, None])
            values[:, 3] = arrival_gaps(
                values[:, 3], torch.zeros(()), known.resolution.arrival_axis_rad
            )
        levels = torch.column_stack([known.levels_of(users), users.profiles_db])
        seen = known.resolution.seen.expand(len(users), -1)
        return cls(users.heard, is_present(users), seen, coordinates, expected, levels)


class Losses(NamedTuple):
    """Negative log-likelihoods of each user up to constants, and the denoiser's squared error."""

    coverage: Tensor
    level: Tensor
    departure: Tensor
    strongest: Tensor
    others: Tensor
    profile: Tensor
    denoising: Tensor

    def total(self) -> Float[Tensor, " users"]:
        """Coverage, level and the strongest departure are what users see, so they count again."""
        seen = 2 * self.coverage + self.level + 0.5 * self.departure
        return seen + 0.5 * (self.strongest + self.others + self.profile) + self.denoising


class PathNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.denoiser = Encoder(), Denoiser()

    @classmethod
    def holding(cls, weights: dict[str, np.ndarray]) -> "PathNetwork":
        """Ready for inference, with no gradients."""
        with seeded_weights(0):
            network = cls()
        import_weights(network, weights)
        return network.requires_grad_(False)

    def losses(self, candidates: Candidates, truth: Truth, generator: torch.Generator) -> Losses:
        """Which candidate each true path is stays hidden: it is summed out, and then drawn."""
        users = torch.arange(len(truth.heard), device=truth.heard.device)
        # (users, coordinates, true paths, candidates, hypotheses)
        widths = candidates.widths.movedim(3, 1)[:, :, None]
        gaps = truth.coordinates[..., None, None] - truth.expected[:, :, None]
        misses = gaps * (truth.seen[..., None, None, None] / widths)
        tails = 1 + misses * misses / 2
        log_widths = widths.log() * truth.seen[..., None, None, None]
        azimuth, elevation, excess, arrival = tails.unbind(1)
        by_angle = azimuth * elevation
        prior = candidates.hypotheses[:, None]
        fits = prior - log_widths.sum(1) - 1.5 * (by_angle * (excess * arrival)).log()
        departs = prior[:, 0] - log_widths[:, :2, 0].sum(1) - 1.5 * by_angle[:, 0].log()

        first = candidates.first[..., None]
        level = _log_normal(truth.levels[:, :1, None], candidates.level)
        joint = (first + fits[:, 0] + level).flatten(1)
        cell = _drawn(joint, generator)
        chosen, hypotheses = [cell // fits.shape[3]], [cell % fits.shape[3]]

        logits, others = candidates.later[users, chosen[0]], torch.zeros(())
        for rank, either in enumerate(fits[:, 1:].logsumexp(3).unbind(1), 1):
            # A path that is absent has no candidate of its own, and gets one as in a draw.
            is_there = truth.present[:, rank] & (logits.amax(1) > NEVER / 2)
            posterior = logits.log_softmax(1) + either * is_there[:, None]
            others = others - posterior.logsumexp(1) * is_there * 10 ** (truth.levels[:, rank] / 40)
            chosen.append(_drawn(posterior, generator))
            own = fits[users, rank, chosen[-1]].where(
                is_there[:, None], prior[users, 0, chosen[-1]]
            )
            hypotheses.append(_drawn(own, generator))
            logits = logits + NEVER * functional.one_hot(chosen[-1], logits.shape[1])

        picks = torch.stack(chosen, 1), torch.stack(hypotheses, 1)
        traits, laws, own_widths = chosen_laws(candidates, users, *picks)
        noise = torch.randn(len(users), 4, DRAWN_PATHS, generator=generator, device=users.device)
        under = functional.pad(_ABSENT_DB * noise[:, 3].abs(), (1, 0))
        levels = truth.levels - under * (truth.levels == FAINTEST_DB)
        own = misses.detach()[users[:, None], :3, torch.arange(DRAWN_PATHS), *picks].mT
        is_measured = truth.present[:, None] & truth.seen[:, :3, None]
        corrections = scores_of(own).where(is_measured, noise[:, :3])
        standard = ((levels - laws[..., 0]) / laws[..., 1]).detach().clamp(-5, 5)
        context = self.denoiser.context(traits, laws.detach(), own_widths.detach())
        scores = torch.cat([standard, corrections.flatten(1)], 1)
        # Twice over, since the denoiser is cheap beside the encoder.
        errors = self.denoiser.loss(scores.repeat(2, 1), context.repeat(2, 1), generator)

        if_heard = (
            -(first + prior[:, 0] + level).flatten(1).logsumexp(1),
            -(first + departs).flatten(1).logsumexp(1),
            -joint.logsumexp(1),
            others,
            -_log_normal(levels[:, 1:], laws[:, 1:]).sum(1) / 3,
            errors.view(2, len(users), -1).mean(0).sum(1) / 8,
        )
        coverage = functional.binary_cross_entropy_with_logits(
            candidates.coverage, truth.heard.float(), reduction="none"
        )
        return Losses(coverage, *(loss * truth.heard for loss in if_heard))


def pretrained_weights() -> dict[str, np.ndarray]:
    """Those that come with the package. See docs/pretraining.md."""
    return load(files(__package__).joinpath(WEIGHTS_FILE).read_bytes())


def _log_normal(values: Tensor, laws: Tensor) -> Tensor:
    means, deviations = laws.unbind(-1)
    return -(((values - means) / deviations) ** 2) / 2 - deviations.log()


def _drawn(logits: Tensor, generator: torch.Generator) -> Tensor:
    return torch.multinomial(logits.detach().softmax(1), 1, generator=generator)[:, 0]
