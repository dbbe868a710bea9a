"""What the diffusion adds to a neighbour's moved paths."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import chanforge
from chanforge.radio.render import render
from chanforge.training.randomness import RowNoise


@pytest.fixture(scope="module")
def model():
    return chanforge.fit(chanforge.simulate(40, seed=1), steps=500).generator.model


def beam_profiles(channels):
    """Each channel's power by beam, in dB under its own, and counted from its strongest."""
    beams = (np.abs(np.fft.fft(channels, 64)) ** 2).sum(1)
    turned = [np.roll(row, -row.argmax()) / row.sum() for row in beams]
    return 10 * np.log10(np.maximum(turned, 1e-4))


@torch.no_grad()
def drawn(model, positions):
    return beam_profiles(render(model.paths(positions, RowNoise(0)), model.rig).numpy())


def test_the_diffusion_gives_the_variety_that_few_donors_lack(model, real):
    def to_closest_measurement(profiles):
        own = drawn(replace(model, redrawing=None), model.drafts.neighbours.positions.repeat(8, 0))
        return np.median(np.linalg.norm(profiles[:, None] - own, axis=2).min(1))

    truth = to_closest_measurement(beam_profiles(real.channels))
    with_it, without = (
        to_closest_measurement(drawn(each, real.positions))
        for each in (model, replace(model, redrawing=None))
    )
    assert 1.015 * without < with_it < truth


@torch.no_grad()
def test_the_denoiser_puts_the_direct_path_back_on_the_sightline(model, real):
    def misses(model):
        away = real.positions - model.drafts.optics.geometry.station
        sightline = away[:, 1] / np.linalg.norm(away, axis=1)
        departures = model.paths(real.positions, RowNoise(0)).departures[:, 0, 1].numpy()
        return np.median(np.abs(departures - sightline))

    blank = {**model.redrawing.weights}
    blank |= {name: 0 * blank[name] for name in ("write.weight", "write.bias")}
    only_noised = replace(model, redrawing=replace(model.redrawing, weights=blank))
    assert misses(model) < 0.5 * misses(only_noised)
