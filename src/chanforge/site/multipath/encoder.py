"""The network that reads a place's surroundings, and says which paths it may have."""

import math
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from chanforge.site.multipath.campaign import DRAWN_PATHS
from chanforge.site.multipath.features import Features
from chanforge.site.multipath.sources import HYPOTHESES

# The numbers that the denoiser is given about each path that it draws.
TRAITS = 10
NEVER = -1e4
_SITE, _USER, _PATH, _HYPOTHESIS, _SIGHTING = 50, 22, 29, 9, 12
_WIDTH, _USER_WIDTH, _PAIR_WIDTH, _LAYERS, _AFFINITIES = 80, 32, 24, 3, 8
# The least and the most by which a candidate may miss in each coordinate.
_WIDTHS = ((5e-4, 1.0), (1e-3, 0.5), (0.02, 2.0), (0.01, 1.5))
# The direct path is where it is: only the measurement misses it.
_WIDEST_DIRECT = (0.02, 0.03, 0.3, 0.3)


class Candidates(NamedTuple):
    """The law of the paths at each place. Chances are logarithms, and levels are in dB.

    Attributes:
        coverage: the log-odds of having any path.
        first: the chance of being the strongest path.
        later: given the strongest, the weight of each other candidate for the next places.
        widths: the scale of a candidate's miss in each of `Moved.coordinates`.
        level: the mean and the deviation of the user's level, if this path is the strongest.
        profile: likewise, of the other paths against it.
    """

    rows: Int[Tensor, "places candidates"]
    coverage: Float[Tensor, " places"]
    first: Float[Tensor, "places candidates"]
    later: Float[Tensor, "places candidates candidates"]
    hypotheses: Float[Tensor, "places candidates hypotheses"]
    widths: Float[Tensor, "places candidates hypotheses 4"]
    level: Float[Tensor, "places candidates hypotheses 2"]
    profile: Float[Tensor, "places candidates drawn 2"]
    traits: Float[Tensor, "places candidates traits"]

    def at(self, places: Any) -> "Candidates":
        return Candidates(*(part[places] for part in self))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.read_site = _mlp(_SITE, _WIDTH, _USER_WIDTH)
        self.read_user = _mlp(_USER, 2 * _USER_WIDTH, _USER_WIDTH)
        self.user_layers = nn.ModuleList(_Layer(_USER_WIDTH, 2) for _ in range(2))
        self.read_sighting = _mlp(_SIGHTING, _PAIR_WIDTH, _PAIR_WIDTH)
        self.weigh_sighting = nn.Linear(_PAIR_WIDTH, 2)
        self.read_hypothesis = nn.Linear(_HYPOTHESIS, 16)
        self.kinds = nn.Parameter(torch.zeros(HYPOTHESES, 16))
        self.read_path = _mlp(_PATH + 2 * _PAIR_WIDTH + HYPOTHESES + _HYPOTHESIS, _WIDTH, _WIDTH)
        self.read_summary = nn.Linear(_SITE + 2 * _USER_WIDTH, _WIDTH)
        self.layers = nn.ModuleList(_Layer(_WIDTH, 4) for _ in range(_LAYERS))
        self.heads = Heads()

    def forward(self, features: Features) -> Candidates:
        return self.heads(self.embedded(features))

    def embedded(self, features: Features) -> "Embedding":
        users = self.read_user(features.users)
        site = self.read_site(features.site)[:, None]
        users = torch.cat([site, users + site], 1)
        for layer in self.user_layers:
            users = layer(users)
        summary = self.read_summary(torch.cat([features.site, users[:, 0], users.mean(1)], 1))

        sightings = self.read_sighting(features.sightings)
        pooled = self.weigh_sighting(sightings).mT.softmax(3) @ sightings
        chances = features.hypotheses[..., 4:5]
        evidence = [chances[..., 0], (chances * features.hypotheses).sum(2)]
        tokens = self.read_path(torch.cat([features.paths, pooled.flatten(2), *evidence], 2))
        tokens = tokens + summary[:, None]
        for layer in self.layers:
            tokens = layer(tokens, NEVER * ~features.live[:, None, None])
        hypotheses = self.read_hypothesis(features.hypotheses) + self.kinds
        tokens = functional.layer_norm(tokens, (_WIDTH,))
        learned = (part.float() for part in (tokens, sightings, hypotheses))
        return Embedding(features.rows, features.live, features.outcomes, *learned)


class Embedding(NamedTuple):
    """What the costly part of the encoder makes of the features."""

    rows: Tensor
    live: Tensor
    outcomes: Tensor
    tokens: Tensor
    sightings: Tensor
    hypotheses: Tensor


class Heads(nn.Module):
    """The encoder's last layer."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = (
            3,
            2 * _AFFINITIES,
            7 * HYPOTHESES,
            2 * DRAWN_PATHS,
            16,
            2 * _PAIR_WIDTH,
            TRAITS,
        )
        self.of_token = nn.Linear(_WIDTH, sum(self.sizes))
        self.of_hypothesis = nn.Linear(16, 7, bias=False)
        self.of_token.weight.data *= 0.2
        # Fine-tuning changes only these and the biases, which a few users can tell.
        self.scales = nn.Parameter(torch.ones(sum(self.sizes)))

    def forward(self, embedding: Embedding) -> Candidates:
        outputs = (self.of_token(embedding.tokens) * self.scales).split(self.sizes, 2)
        logits, affinities, by_hypothesis, profile, context, interest, traits = outputs
        dead = NEVER * ~embedding.live
        asks, offers = affinities.chunk(2, 2)
        later = asks @ offers.mT + (logits[..., 2] + dead)[:, None]
        later = later + NEVER * torch.eye(later.shape[1], device=later.device)

        own = self.of_hypothesis(functional.silu(embedding.hypotheses + context[:, :, None]))
        by_hypothesis = by_hypothesis.unflatten(2, (HYPOTHESES, 7)) + own
        least, most = torch.tensor(_WIDTHS, device=own.device).log().T
        most = most.repeat(own.shape[1], 1, 1)
        most[0] = torch.tensor(_WIDEST_DIRECT).log()
        widths = (least + (most - least) * by_hypothesis[..., 1:5].sigmoid()).exp()

        # Levels start from a weighted mean of the neighbours', so that precision is easy to learn.
        weights = (interest.unflatten(2, (2, -1)) @ embedding.sightings.mT).softmax(3)
        usual_level = (weights[:, :, 0] * embedding.outcomes[:, None, :, 0]).sum(2)
        usual_profile = (weights[:, :, 1, :, None] * embedding.outcomes[:, None, :, 1:]).sum(2)
        return Candidates(
            embedding.rows,
            2 * logits[:, 0, 0],
            (2 * logits[..., 1] + dead).log_softmax(1),
            later,
            by_hypothesis[..., 0].log_softmax(2),
            widths,
            _normal_law(usual_level[..., None], by_hypothesis[..., 5:]),
            _normal_law(usual_profile, profile.unflatten(2, (DRAWN_PATHS, 2))),
            traits,
        )


class _Layer(nn.Module):
    """Self-attention and a perceptron, each normalised first."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.perceptron = _mlp(width, 2 * width, width)

    def forward(self, tokens: Tensor, barred: Tensor | None = None) -> Tensor:
        normal = functional.layer_norm(tokens, tokens.shape[2:])
        parts = self.project(normal).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # Written out: at this size it trains twice as fast as the fused form does on a CPU.
        queries, keys, values = parts
        scores = (queries @ keys.mT).float() * queries.shape[3] ** -0.5
        attended = (scores if barred is None else scores + barred).softmax(3) @ values
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.perceptron(functional.layer_norm(tokens, tokens.shape[2:]))


def _normal_law(usual_db: Tensor, outputs: Tensor) -> Tensor:
    """A mean, and a deviation between 0.2 and 30 dB."""
    deviations = 0.2 * (math.log(150) * (outputs[..., 1] + 0.7).sigmoid()).exp()
    return torch.stack([usual_db + 8 * outputs[..., 0], deviations], -1)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))
