import re
from dataclasses import replace

import numpy as np
import pytest

from chanforge import Aligner, ChannelSet, InputError, train_task

# 35 dBm against -81 dBm, -100 dB on each entry, and the gain of 2 x 8 antennas.
BEST_SNR_DB = 35 + 81 - 100 + 10 * np.log10(16)


@pytest.fixture(scope="module")
def trained(rays):
    test = rays(200, seed=1)
    return *train_task("alignment", rays(2000), test, probes=8, steps=300), test


def test_it_finds_nearly_the_best_beams_for_new_users(trained):
    assert BEST_SNR_DB - 1.5 < trained[1]["snr_db"] < BEST_SNR_DB


def test_the_references_follow_the_link_budget_in_their_order(trained):
    snrs = [figures["snr_db"] for figures in trained[1]["references"].values()]
    assert snrs[0] == pytest.approx(BEST_SNR_DB, abs=1e-3)
    assert snrs == sorted(snrs, reverse=True)
    # Twice oversampled DFT beams lose at most 0.9 dB on each side.
    assert snrs[-1] > BEST_SNR_DB - 1.8


def test_the_figures_are_those_of_the_phase_shifter_beams_that_it_gives(trained):
    model, figures, test = trained
    user, bs = model.beams(model.measure(test))
    np.testing.assert_allclose(np.abs(bs), 8**-0.5, rtol=1e-4)
    np.testing.assert_allclose(np.abs(user), 2**-0.5, rtol=1e-4)
    snrs = np.abs(np.einsum("ur,urt,ut->u", user.conj(), test.channels, bs)) ** 2 * 10**11.6
    expected = {
        "snr_db": 10 * np.log10(snrs.mean()),
        "mean_snr_db": np.mean(10 * np.log10(snrs)),
        "p10_snr_db": np.percentile(10 * np.log10(snrs), 10),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_a_probe_measures_its_pair_of_beams_and_the_despread_noise(trained):
    model, _, test = trained
    user, bs = model.probing_beams()
    clean = np.abs(np.einsum("kr,urt,kt->uk", user.conj(), test.channels, bs)) ** 2 * 10**11.6
    assert np.abs(np.sqrt(model.measure(test)) - np.sqrt(clean)).max() < 1
    assert model.measure(np.zeros((1000, 2, 8), complex)).mean() == pytest.approx(1 / 16, rel=0.05)


def test_scale_free_beams_do_not_depend_on_the_gain(trained):
    model, _, test = trained
    powers = model.measure(test)
    np.testing.assert_allclose(model.beams(powers)[1], model.beams(powers * 1e-6)[1], atol=1e-3)
    with pytest.raises(InputError, match="not in dB"):
        model.beams(-powers)


def test_noise_misleads_the_exhaustive_search_but_not_the_genie(rays):
    link = {"tx_power_dbm": 0.0, "bandwidth_hz": 1e9, "features": "linear"}
    figures = train_task("alignment", rays(20), rays(200, seed=1), steps=1, **link).figures
    snrs = {name: reference["snr_db"] for name, reference in figures["references"].items()}
    assert snrs["mrt_mrc"] == pytest.approx(BEST_SNR_DB - 45, abs=1e-3)
    assert snrs["exhaustive"] < snrs["genie_dft"] - 6
    assert figures["missed_share"] == 1


def test_the_initial_access_term_turns_the_probes_to_the_users():
    # All users lie in one direction, so that the final beams need no probe at all.
    phases = np.exp(1j * np.arange(40))[:, None, None]
    users = ChannelSet(1e-5 * phases * np.ones((1, 8)))
    settings = {"probes": 2, "steps": 100, "access_snr_db": 16.0 + 12 + 7}
    missed = [
        Aligner.fit(users, initial_access=share, **settings).score(users)["missed_share"]
        for share in (0.0, 0.5)
    ]
    assert missed == [1, 0]


def test_channels_without_their_path_loss_are_pointed_out_with_a_power_that_suits(rays, caplog):
    users = rays(20)
    normalised = replace(users, channels=users.channels * 1e5)
    figures = Aligner.fit(normalised, tx_power_dbm=-71.0, steps=1).score(normalised)
    assert figures["references"]["mrt_mrc"]["snr_db"] == pytest.approx(BEST_SNR_DB - 6, abs=1e-3)
    assert not caplog.text
    Aligner.fit(normalised, steps=1)
    assert re.search("116 dB.*--tx-power-dbm.*give -71", caplog.text)
