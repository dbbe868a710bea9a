"""Trains the network on traced and statistical sites: python -m pretraining.train SITES WEIGHTS"""

import argparse
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor

from chanforge.learning.loop import TrainingSettings, train
from chanforge.learning.randomness import seeded_weights
from chanforge.learning.weights import export_weights
from chanforge.site.multipath.association import Association
from chanforge.site.multipath.features import Features, Surroundings
from chanforge.site.multipath.network import Losses, PathNetwork, Truth
from pretraining.campaigns import measured_and_held_out
from pretraining.rays import Rays
from pretraining.statistical import statistical_site

_STATISTICAL_SHARE = 0.22
_BATCH, _HELD_OUT = 128, 64
# Each step makes one campaign, and learns from this many: from fewer it would learn their quirks.
_KEPT = 1500
_REPORT_STEPS = 1000

Examples = tuple[Tensor, ...]


def campaigns(sites: list[Rays], rng: np.random.Generator) -> Iterator[Examples]:
    """The `Features` and then the `Truth` of held-out users, in one new campaign after another."""
    while True:
        is_statistical = rng.random() < _STATISTICAL_SHARE
        rays = statistical_site(rng) if is_statistical else sites[rng.integers(len(sites))]
        if (pair := measured_and_held_out(rays, _HELD_OUT, rng)) is not None:
            known, others = pair
            # The encoder runs at anchors, which lie a little aside from the users.
            aside = rng.uniform(-0.1, 0.1, (len(others), 3)) * [1, 1, 0] * known.spacing_m
            association = Association.of(known)
            features = Surroundings(association).at(others.offsets + torch.tensor(aside).float())
            yield (*features, *Truth.of(others, association, features.rows))


def batches(sites: list[Rays], rng: np.random.Generator) -> Iterator[Examples]:
    """Each mixes many campaigns."""
    made = campaigns(sites, rng)
    kept = [part.new_empty(_KEPT, *part.shape) for part in next(made)]
    for number, examples in enumerate(made):
        for part, new in zip(kept, examples, strict=True):
            part[number % _KEPT] = new
        if number >= _BATCH:
            rows = torch.from_numpy(rng.integers(min(number, _KEPT) * _HELD_OUT, size=_BATCH))
            yield tuple(part.flatten(0, 1).index_select(0, rows) for part in kept)


def losses(network: PathNetwork, examples: Examples, generator: torch.Generator) -> Losses:
    split = len(Features._fields)
    with torch.autocast("cpu"):
        embedding = network.encoder.embedded(Features(*examples[:split]))
    return network.losses(network.encoder.heads(embedding), Truth(*examples[split:]), generator)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=Path, help="the folder that pretraining.tracing wrote")
    parser.add_argument("weights", type=Path)
    parser.add_argument("--steps", type=int, default=15_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", type=Path, help="a folder of other sites to report on")
    args = parser.parse_args()

    def read(folder: Path) -> list[Rays]:
        return [Rays.traced(path) for path in sorted(folder.glob("*.npz"))]

    with seeded_weights(args.seed):
        network = PathNetwork()
    unseen = campaigns(read(args.validation or args.sites), np.random.default_rng(0))
    judged = [next(unseen) for _ in range(120)]
    made, steps = batches(read(args.sites), np.random.default_rng([args.seed, 1])), count(1)
    recent: list[Tensor] = []

    def report(step: int) -> None:
        with torch.no_grad():
            held_out = [torch.stack(losses(network, e, torch.Generator())).mean(1) for e in judged]
        means = (torch.stack(each).mean(0).tolist() for each in (recent, held_out))
        print(
            step,
            *(f"{n} {a:.3f}/{b:.3f}" for n, a, b in zip(Losses._fields, *means, strict=True)),
            flush=True,
        )
        recent.clear()
        weights = export_weights(network)
        save_file(
            {name: values.astype(np.float16) for name, values in weights.items()}, args.weights
        )

    def batch_loss(generator: torch.Generator) -> Tensor:
        each = losses(network, next(made), generator)
        recent.append(torch.stack(each).detach().mean(1))
        if (step := next(steps)) % _REPORT_STEPS == 0 and step < args.steps:
            report(step)
        return each.total().mean()

    settings = TrainingSettings(
        args.steps, 1.6e-3, "linear", 0.01, weight_decay=0.03, betas=(0.95, 0.99), soap=True
    )
    train(network, batch_loss, settings, args.seed)
    report(args.steps)


if __name__ == "__main__":
    main()
