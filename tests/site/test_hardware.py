from dataclasses import replace

import numpy as np
import pytest

import chanforge
from chanforge import InputError
from chanforge.radio.arrays import AntennaArray


def said(model):
    return " ".join(model.generator.findings())


def with_noise(channel_set, power):
    shape = channel_set.channels.shape
    white = np.random.default_rng(0).standard_normal((*shape, 2)) @ [1, 1j]
    deviation = np.sqrt(power / np.prod(shape[1:3]) / 2)
    return replace(channel_set, channels=channel_set.channels + (white.T * deviation).T)


def weakest_mode_db(channel_set):
    modes = np.linalg.svd(channel_set.channels, compute_uv=False)[:, -1] ** 2
    return np.median(10 * np.log10(modes / channel_set.power))


def test_a_clean_calibrated_array_is_reported_as_neither_noisy_nor_uncalibrated(
    measured, quick_fit
):
    findings = said(quick_fit(measured))
    assert "noise" not in findings
    assert "uncalibrated" not in findings


def test_generated_channels_carry_the_phases_of_an_uncalibrated_array(
    measured, real, plain_match, quick_fit, peak_match
):
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(32))
    model = quick_fit(replace(measured, channels=measured.channels * phases))
    assert "uncalibrated" in said(model)
    assert peak_match(model.sample(at=real).channels / phases, real.channels) > plain_match - 0.06


def test_a_dead_antenna_stays_dead(measured, quick_fit):
    alive = np.arange(32) != 5
    generated = quick_fit(replace(measured, channels=measured.channels * alive)).sample(20)
    assert (generated.channels.any((0, 1)) == alive).all()


@pytest.mark.parametrize(("floor", "stated"), [("fixed", None), ("fixed", 10.0), ("each", 10.0)])
def test_estimation_noise_is_found_and_left_out(floor, stated, measured, real, quick_fit):
    noisy = with_noise(
        measured, (measured.power.mean() if floor == "fixed" else measured.power) / 10
    )
    model = quick_fit(noisy, snr=stated)
    assert float(said(model).split("SNR of ")[1].split()[0]) == pytest.approx(10, abs=1)
    assert weakest_mode_db(model.sample(at=real)) < weakest_mode_db(noisy) - 5


def test_an_infinite_snr_keeps_everything(measured, quick_fit):
    noisy = with_noise(measured, measured.power / 10)
    generated = quick_fit(noisy, snr=np.inf).sample(300)
    assert weakest_mode_db(generated) == pytest.approx(weakest_mode_db(noisy), abs=3)


def test_users_with_only_noise_have_no_path(quick_fit):
    site = chanforge.simulate(200, seed=1, ring=(60, 100))
    reached = site.positions[:, 0] > 0
    dark = replace(site, channels=site.channels * reached[:, None, None])
    model = quick_fit(with_noise(dark, site.power.mean() / 100))
    assert model.predict([[80, 0], [-80, 0]]).coverage == pytest.approx([1, 0], abs=0.1)


def test_a_table_describes_shuffled_dual_polarised_panels(
    tmp_path, plain_match, quick_fit, peak_match
):
    places = AntennaArray.uniform((32,)).coordinates + np.outer(np.arange(32) >= 16, [0, 1.3, 0])
    order = np.random.default_rng(0).permutation(64)
    ports = AntennaArray(np.tile(places, (2, 1))[order], np.repeat([0, 1], 32)[order])
    rows = [
        f"{x * 0.0107:.5f},{y * 0.0107:.5f},{z * 0.0107:.5f},{'VH'[polarisation]}"
        for (x, y, z), polarisation in zip(ports.coordinates, ports.polarisations, strict=True)
    ]
    (tmp_path / "ports.csv").write_text("\n".join(["x,y,z,pol", *rows]))
    measured, real = (
        chanforge.simulate(count, seed=1, users_seed=users, bs_ports=ports)
        for count, users in ((100, 0), (600, 1))
    )
    generated = quick_fit(measured, bs_ports=tmp_path / "ports.csv").sample(at=real)
    row = order.argsort()[:32]
    assert peak_match(generated.channels[..., row], real.channels[..., row]) > plain_match - 0.15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bs_ports": np.zeros((5, 3))}, "5 bs_ports don't fit .* 32 transmit"),
        ({"bs_ports": [1, 2]}, "bs_ports must be"),
        ({"bs_side": "left"}, "Choose from: tx, rx"),
        ({"snr": float("nan")}, "SNR in dB must be a number"),
    ],
)
def test_bad_settings_are_refused(settings, message, measured):
    with pytest.raises(InputError, match=message):
        chanforge.fit(measured, **settings)


def test_a_panel_is_recognised_in_a_file_that_does_not_name_it(quick_fit):
    measured = replace(chanforge.simulate(100, rx=(1,), tx=(4, 8)), tx_shape=())
    assert "tx array behaves as a 4×8 panel" in said(quick_fit(measured))


def test_the_smallest_arrays_keep_their_second_mode(quick_fit):
    measured = chanforge.simulate(200, rx=(2,), tx=(2,))
    generated = quick_fit(measured).sample(500)
    assert weakest_mode_db(generated) == pytest.approx(weakest_mode_db(measured), abs=5)


def test_some_ports_of_a_table_in_wavelengths_shrink_with_another_carrier(quick_fit):
    table = AntennaArray.uniform((8,)).coordinates
    model = quick_fit(chanforge.simulate(40, rx=2, tx=8, carrier_hz=3e9), bs_ports=table)
    rig = model.rig(bs_ports=table[:4], carrier_hz=6e9)
    steps = np.linalg.norm(np.diff(rig.station.positions_m, axis=0), axis=1)
    assert steps / rig.wavelength_m == pytest.approx(0.5, abs=0.01)


def test_draws_at_one_place_are_polarised_as_variously_as_users_who_face_any_way(tmp_path):
    rows = [f"0,{y / 2},0,{slant}" for slant in (45, -45) for y in range(8)]
    (ports := tmp_path / "ports.csv").write_text("\n".join(["x,y,z,slant", *rows]))
    measured = chanforge.simulate(100, bs_ports=ports, rx=1, k_factor_db=20)
    drawn = chanforge.fit(measured, steps=0).sample(at=np.tile([50.0, 20.0, 1.5], (300, 1)))

    def spread(users):
        """Of the share of the power that is in the first polarisation."""
        return np.std((np.abs(users.channels[..., :8]) ** 2).sum((1, 2)) / users.power)

    assert spread(drawn) > spread(measured) / 2
