import logging
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from chanforge import ChannelSet, Compressor, InputError, train_task
from chanforge.tasks.compression.model import CompressionSettings


@pytest.fixture(scope="module")
def trained(rays):
    test = rays(100, rx=(1,), tx=(4,), seed=1)
    train = rays(500, rx=(1,), tx=(4,))
    return *train_task("compression", train, test, ratio=1.0, bits=6, steps=400, batch=64), test


def test_it_learns_to_rebuild_channels_that_it_has_not_seen(trained):
    figures = trained[1]
    assert figures["nmse_db"] < -2
    assert figures["sgcs"] > 0.7


def test_the_nmse_is_that_of_the_decoded_channels_without_the_offset(trained):
    model, figures, test = trained
    truth = test.channels / np.abs(np.fft.fft(test.channels, norm="ortho")).max(2, keepdims=True)
    error = np.abs(model.decode(model.encode(test)) - truth) ** 2
    ratios = error.sum((1, 2)) / (np.abs(truth) ** 2).sum((1, 2))
    assert figures["nmse_db"] == pytest.approx(10 * np.log10(ratios.mean()), abs=1e-3)


def test_the_code_words_fit_in_the_stated_payload(trained):
    model, figures, test = trained
    codes = model.encode(test.channels)
    assert codes.dtype.kind == "u"
    assert codes.max() < 2**6
    assert figures["payload_bits"] == 6 * codes.shape[1] == 48


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**70])
def test_the_units_of_the_channels_change_nothing(trained, scale):
    model, figures, test = trained
    scaled = model.score(replace(test, channels=test.channels * scale))
    for name in ("nmse_db", "sgcs", "spectral_efficiency"):
        assert scaled[name] == pytest.approx(figures[name], abs=1e-3)


@pytest.mark.parametrize(("rx", "tx"), [((2,), (2, 4)), ((2, 4), (2,))])
def test_one_path_on_the_grid_is_one_pixel_and_the_image_loses_nothing(rays, rx, tx):
    users = rays(10, rx, tx, tones=4)
    model = Compressor.fit(users, steps=1)
    flat = model.imaging.images(model._all_users(np.ones_like(users.channels)))
    assert flat.shape[1:] == (8, 8)
    assert np.abs(flat[0]).sum() == pytest.approx(1, abs=1e-5)
    ratios = model.imaging.channels(model.imaging.images(model._all_users(users))) / users.channels
    np.testing.assert_allclose(ratios / np.abs(ratios[:, :1, :1, :1]), 1, atol=1e-4)


def delayed(users, delay, tones=256):
    ramp = np.exp(-2j * np.pi * delay * np.arange(tones) / tones)
    return replace(users, channels=users.channels[..., None] * ramp)


@pytest.mark.parametrize("delay", [0, 70, 126, -40])
def test_a_wide_band_is_cut_to_the_taps_that_hold_its_power(rays, delay, tmp_path):
    near, far = (delayed(rays(10, (1,), (2,), seed=late), delay + 30 * late) for late in (0, 1))
    users = replace(near, channels=near.channels + far.channels)
    Compressor.fit(users, steps=1, ratio=64).save(tmp_path / "crnet.safetensors")
    model = Compressor.load(tmp_path / "crnet.safetensors")
    rebuilt = model.imaging.channels(model.imaging.images(model._all_users(users)))
    np.testing.assert_allclose(rebuilt, model.imaging.scaled(users.channels), atol=1e-5)
    assert (model.settings.taps, model.code_length) == (32, 2 * 2 * 256 / 64)


@pytest.mark.parametrize(("ratio", "latest", "taps"), [(64, 50, 64), (64, 255, 256), (4, 0, 128)])
def test_no_power_and_no_payload_is_given_away_by_default(rays, ratio, latest, taps):
    parts = [delayed(rays(1, (1,), (1,)), int(delay)) for delay in np.linspace(0, latest, 20)]
    model = Compressor.fit(ChannelSet.concatenate(parts), steps=1, ratio=ratio)
    assert len(model.imaging.window) == taps


def test_power_outside_the_kept_taps_counts_as_error(rays):
    train, test = delayed(rays(10, (1,), (2,)), 0), delayed(rays(10, (1,), (2,), seed=1), 100)
    figures = train_task("compression", train, test, steps=1, taps=8).figures
    assert figures["nmse_db"] >= 0
    assert figures["ratio"] == 8


def test_the_references_stand_beside_the_sgcs_at_its_payload(rays):
    figures = train_task("compression", rays(20), rays(20, seed=1), steps=1, bits=2).figures
    beam, combination = figures["references"].values()
    assert (figures["payload_bits"], beam["payload_bits"], combination["sgcs"]) == (8, 5, None)
    assert beam["sgcs"] > 0.95 > figures["sgcs"]


def test_random_phase_teaches_the_phases_that_were_not_measured(rays):
    train, test = (rays(100, rx=(1,), tx=(2,), seed=seed) for seed in (0, 1))
    train = replace(train, channels=train.channels / train.channels[:, :, :1])
    test = replace(test, channels=-test.channels / test.channels[:, :, :1])
    plain, turned = (
        train_task("compression", train, test, ratio=1.0, steps=300, batch=32, random_phase=choice)
        for choice in (False, True)
    )
    assert turned.figures["nmse_db"] < plain.figures["nmse_db"] - 3


def test_the_best_run_is_kept_whatever_the_test_set(rays, caplog, monkeypatch):
    validated, errors = [], Compressor._errors
    monkeypatch.setattr(Compressor, "_errors", lambda m, u: validated.append(u) or errors(m, u))
    train = rays(50)
    with caplog.at_level(logging.INFO, "chanforge"):
        model = Compressor.fit(train, held_out=rays(20, seed=1), runs=3, steps=3, batch=8)
    scores = [float(score) for score in re.findall(r"NMSE (\S+) dB", caplog.text)]
    assert len(set(scores)) == 3
    assert all(users.channel_set is train and len(users) == 5 for users in validated)
    kept = model.score(train[validated[0].rows])["nmse_db"]
    assert kept == pytest.approx(min(scores), abs=0.01)


def test_a_ratio_that_leaves_no_code_word_is_refused(rays):
    with pytest.raises(InputError, match=r"no code word.*at most 32"):
        Compressor.fit(rays(20), ratio=64.0)


def test_a_network_too_large_to_train_is_refused(rays):
    with pytest.raises(InputError, match="fewer subcarriers"):
        Compressor.fit(rays(10, tones=2048))


def test_a_run_as_long_as_the_papers_has_the_published_rate_and_batch(rays):
    layout = rays(1, rx=(4,), tx=(32,))
    settings = Compressor(
        CompressionSettings(steps=225_000), layout, torch.device("cpu"), 0
    ).settings
    assert (settings.learning_rate, settings.batch) == (2e-3, 200)
