"""A short fine-tuning on the site itself, which is kept only if held-out users gain by it."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from chanforge.learning.loop import TrainingSettings, train
from chanforge.learning.weights import export_weights
from chanforge.site.multipath.association import Association
from chanforge.site.multipath.campaign import Campaign
from chanforge.site.multipath.encoder import Embedding
from chanforge.site.multipath.features import Surroundings
from chanforge.site.multipath.network import PathNetwork, Truth

_FOLDS, _MOST_USERS, _BATCH = 6, 768, 32
_LEARNING_RATE = 3e-3
# The loss draws noise, so each judge's is a mean of several.
_REPEATS = 4


def fine_tuned(
    campaign: Campaign, weights: dict[str, np.ndarray], steps: int, seed: int, device: torch.device
) -> dict[str, np.ndarray] | None:
    """The weights with new biases and scales in the last layers. None if they do no better."""
    network = PathNetwork.holding(weights).to(device)
    examples = _held_out(campaign, network, np.random.default_rng(seed), device)
    judges, pupils = torch.arange(len(examples[0]), device=device).tensor_split(
        [len(examples[0]) // 3]
    )

    def losses(users: Tensor, generator: torch.Generator) -> Tensor:
        parts, split = [part[users] for part in examples], len(Embedding._fields)
        candidates = network.encoder.heads(Embedding(*parts[:split]))
        return network.losses(candidates, Truth(*parts[split:]), generator).total()

    @torch.no_grad()
    def judged() -> Tensor:
        generator = torch.Generator(device).manual_seed(seed)
        return torch.stack([losses(judges, generator) for _ in range(_REPEATS)]).mean(0)

    def batch_loss(generator: torch.Generator) -> Tensor:
        picks = torch.randint(len(pupils), (_BATCH,), generator=generator, device=device)
        return losses(pupils[picks], generator).mean()

    for layers in (network.encoder.heads, network.denoiser):
        for weight in layers.parameters():
            weight.requires_grad_(weight.ndim == 1)
    before = judged()
    train(network, batch_loss, TrainingSettings(steps, _LEARNING_RATE), seed, "Fine-tuning")
    leads = before - judged()
    if not leads.mean() > leads.std() / math.sqrt(len(leads)):
        return None
    return {
        name: values.astype(weights[name].dtype) for name, values in export_weights(network).items()
    }


def _held_out(
    campaign: Campaign, network: PathNetwork, rng: np.random.Generator, device: torch.device
) -> list[Any]:
    """The `Embedding` and the `Truth` of users, each from a campaign that doesn't have them."""
    order = rng.permutation(len(campaign))
    # Dealt in turn, so that each fold has its share of those who were heard.
    order = order[np.argsort(campaign.heard.numpy()[order], kind="stable")]
    parts: list[tuple[Tensor, ...]] = []
    for fold in range(min(_FOLDS, math.ceil(_FOLDS * _MOST_USERS / len(campaign)))):
        hidden = rng.permutation(order[fold::_FOLDS])[:_MOST_USERS]
        users, association = campaign[hidden], Association.of(campaign[np.setdiff1d(order, hidden)])
        features = Surroundings(association).at(users.offsets)
        embedding = network.encoder.embedded(features.to(device))
        parts.append(
            (*embedding, *(p.to(device) for p in Truth.of(users, association, features.rows)))
        )
    return [torch.cat(each) for each in zip(*parts, strict=True)]
