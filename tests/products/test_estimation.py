import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.io import savemat
from scipy.special import j0

import chanforge
from chanforge import InputError
from chanforge.estimation.site_method import SiteMethod
from chanforge.estimation.sparse_bayes import GridObservation
from chanforge.learning.magnitudes import power
from chanforge.priors.beam_grid import BeamGrid
from chanforge.priors.lattice import Lattice, tone_steps
from chanforge.priors.path_finder import PathFinder
from chanforge.priors.path_prior import PathPrior
from chanforge.priors.site_draws import noise_for, split_level
from chanforge.radio.port_grids import port_grid
from chanforge.radio.ports import PortTable
from chanforge.site.drops import OwnDrops

STEPS = 50
CPU = torch.device("cpu")


def noisy(channels, snr_db, seed=0):
    variance = np.mean(np.abs(channels.reshape(len(channels), -1)) ** 2, 1) / 10 ** (snr_db / 10)
    noise = np.random.default_rng(seed).normal(size=(*channels.shape, 2)) @ [1, 1j]
    return channels + (noise.T * np.sqrt(variance / 2)).T, variance


def nmse_db(estimates, channels):
    errors, powers = (np.abs(h.reshape(len(h), -1)) ** 2 for h in (estimates - channels, channels))
    return 10 * np.log10(np.mean(errors.sum(1) / powers.sum(1)))


def comb(channels, step):
    return np.broadcast_to(np.arange(channels.shape[3]) % step == 1, channels.shape)


@pytest.mark.parametrize("seed", range(3))
def test_a_plane_wave_lights_one_cell_in_any_order_of_ports_and_subcarriers(seed):
    rng = np.random.default_rng(seed)
    places = PortTable.uniform((3, 4)).coordinates[rng.permutation(12)]
    tones = rng.permutation([-4, -3, -2, -1, 1, 2, 3])
    wave = np.exp(2j * np.pi * (places @ [0, 0.5, 2 / 3]))[:, None] * np.exp(0.25j * np.pi * tones)
    ports = port_grid(places, np.zeros(12))
    grid = BeamGrid(Lattice(np.arange(1), ports, tone_steps(1e5 * tones, 7)[0]), CPU)
    flat = torch.tensor(wave, dtype=torch.complex64).view(1, -1)
    cells = grid.analyse(flat)
    assert cells.abs().max() == pytest.approx(wave.size, rel=1e-4)
    torch.testing.assert_close(grid.synthesise(cells) / grid.cells, flat)


def test_the_iterations_reach_the_gaussian_posterior_mean(monkeypatch):
    monkeypatch.setattr("chanforge.estimation.sparse_bayes._ITERATIONS", 60)
    random = torch.Generator().manual_seed(0)
    grid = BeamGrid(Lattice(np.arange(3), np.arange(6), np.arange(1)), CPU)
    powers = torch.rand(1, grid.cells, generator=random) ** 4 / 10 + 1e-3
    response, observed = torch.randn(2, 18, generator=random, dtype=torch.complex64)
    mask, noise = torch.arange(18) % 5 > 0, torch.tensor([0.2])
    seen = GridObservation(
        grid, response, observed[None], mask[None], noise, torch.tensor([[1, 1e6]])
    )
    belief = seen.belief(powers, torch.zeros_like(seen.amplitudes))

    waves = grid.synthesise(torch.eye(grid.cells, dtype=torch.complex64)).T * response[:, None]
    covariance = (waves * powers) @ waves.mH
    known = covariance[mask][:, mask] + seen.noise * torch.eye(int(mask.sum()))
    exact = covariance[:, mask] @ torch.linalg.solve(known, seen.observed[0, mask])
    torch.testing.assert_close(waves @ belief.waves[0], exact, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("snr_db", "step", "lead_db"), [(-10, 2, 1), (10, 4, 3), (20, 2, 2)])
def test_the_site_beats_lmmse_and_knows_its_error(yard, users, snr_db, step, lead_db):
    observed, variance = noisy(users.channels, snr_db)
    given = observed, comb(observed, step), variance, users.positions
    results = [yard.estimate(*given, method=m, steps=STEPS) for m in ("site", "lmmse", "ls")]
    site, lmmse, ls = errors = [nmse_db(result.channels, users.channels) for result in results]
    assert site + lead_db < lmmse < ls
    assert [result.expected_nmse_db for result in results[1:]] == pytest.approx(errors[1:], abs=1.5)
    # Fifty steps only begin to calibrate it.
    assert results[0].expected_nmse_db == pytest.approx(site, abs=4)


@pytest.mark.parametrize("uplink", [False, True])
def test_lent_paths_lie_in_the_cells_that_their_channel_lights(uplink):
    measured = chanforge.simulate(30, tx=(2, 4), rx=4, subcarriers=8)
    if uplink:
        turned = {"rx_shape": (2, 4), "tx_shape": (4,), "bs_side": "rx"}
        measured = replace(measured, channels=measured.channels.swapaxes(1, 2), **turned)
    path_prior = PathPrior.of(chanforge.fit(measured, steps=1))
    grid, waves = BeamGrid(path_prior.lattice, CPU), path_prior.moved(path_prior.positions, 0, 0)
    # These users face any way, so the channels need the same noise as the waves.
    paths = path_prior.site.extrapolated(
        path_prior.positions, torch.arange(30), OwnDrops(noise_for(9, 0, 0))
    )
    spectra = power(grid.analyse(split_level(chanforge.render(paths, path_prior.site.rig), CPU)[0]))
    (prior,) = grid.deposit(waves.frequencies, waves.shares[None])
    torch.testing.assert_close(prior.sum(1), torch.ones(30))
    assert torch.cosine_similarity(prior, spectra).median() > 0.6


def test_the_paths_found_on_a_comb_add_up_to_the_channel_there(learned, users):
    tones, channels = np.arange(1, 16, 2), split_level(users.channels[:10], CPU)[0]
    finder = PathFinder(PathPrior.of(learned).lattice, tones)
    summed = finder.summed(*finder.find(channels, 6), torch.ones(10, 6, 16) + 0j)
    assert power(summed - channels).view(10, 8, 16)[..., tones].mean() < 1e-2


def test_delays_beyond_the_reach_of_a_comb_are_unfolded(learned, users):
    """Every fourth subcarrier tells delays apart up to 167 ns, and the yard's are longer."""
    observed, variance = noisy(users.channels[:80], 20)
    given = observed, comb(observed, 4), variance, users.positions[:80]
    site, lmmse = (learned.estimate(*given, method=m, steps=20) for m in ("site", "lmmse"))
    error = nmse_db(site.channels, users.channels[:80])
    assert error < min(-10, nmse_db(lmmse.channels, users.channels[:80]) - 5)
    # Twenty steps can't calibrate it, but it knows that the doubt is gone.
    assert site.expected_nmse_db < -10


def test_users_of_one_call_may_differ_in_comb_and_in_having_a_position(learned, users):
    observed, variance = noisy(users.channels[:6], 20)
    masks = [comb(observed, step)[0] for step in (2, 4, 4, 99, 2)] + [np.zeros((1, 8, 16), bool)]
    positions = users.positions[:6].copy()
    positions[2] += 1e4
    together = learned.estimate(observed, np.stack(masks), variance, positions, steps=20)
    assert np.isfinite(together.expected_nmse).all()
    assert nmse_db(together.channels[[0, 4]], users.channels[[0, 4]]) < -10
    assert not together.channels[5].any()


def test_a_position_helps_even_when_it_is_metres_off(yard, users):
    observed, variance = noisy(users.channels, 10)
    off = users.positions + np.random.default_rng(0).normal(0, 2, (len(users), 3)) * [1, 1, 0]
    given = observed, comb(observed, 4), variance
    exact, rough, none = (
        nmse_db(yard.estimate(*given, at, steps=STEPS).channels, users.channels)
        for at in (users.positions, off, None)
    )
    assert exact < rough < none - 2


@pytest.mark.parametrize("snr_db", [0, 20, 60])
def test_channels_of_no_site_are_never_worse_than_least_squares(yard, users, snr_db):
    strange = 1e-5 * np.random.default_rng(1).normal(size=(*users.channels.shape, 2)) @ [1, 1j]
    observed, variance = noisy(strange, snr_db)
    result = yard.estimate(observed, None, variance, users.positions, steps=STEPS)
    assert nmse_db(result.channels, strange) < nmse_db(observed, strange) + 0.05


def test_hidden_entries_are_never_read_and_empty_users_stay_empty(yard, users):
    observed, variance = noisy(users.channels[:20], 10)
    mask = comb(observed, 2).copy()
    mask[0] = False
    first, second = (
        yard.estimate(np.where(mask, observed, junk), mask, variance, steps=STEPS)
        for junk in (np.nan, 1e9)
    )
    np.testing.assert_array_equal(first.channels, second.channels)
    assert not first.channels[0].any()
    assert first.expected_nmse[0] == 1


@pytest.mark.parametrize("method", ["site", "lmmse"])
@pytest.mark.parametrize("unit", [1e-22, 1e20])
def test_clean_channels_come_back_in_any_unit(yard, users, method, unit):
    channels = users.channels[:10].astype(complex) * unit
    result = yard.estimate(channels, noise_variance=0, method=method, steps=STEPS)
    assert nmse_db(result.channels, channels) < -40


def test_lmmse_is_the_textbook_formula_under_any_mask(yard, users):
    observed, variance = noisy(users.channels[:1], 10)
    mask = np.random.default_rng(0).random(observed.shape) < 0.4
    result = yard.estimate(observed, mask, variance, method="lmmse")
    site, seen, y = yard.covariances(), mask.ravel(), observed[mask]
    full = np.kron(site.tx, site.frequency) * (np.mean(np.abs(y) ** 2) - variance)
    exact = full[:, seen] @ np.linalg.solve(full[seen][:, seen] + variance * np.eye(len(y)), y)
    assert nmse_db(result.channels.reshape(1, -1), exact[None]) < -40


def test_covariances_suit_sionna_and_follow_jakes_in_time(yard, users):
    site = yard.covariances(symbols=6, speed=10, interval=1e-3)
    np.testing.assert_allclose(site.time[0].real, j0(2 * np.pi * 0.1 * np.arange(6)), atol=0.12)
    sizes = {"cov_mat_time": 6, "cov_mat_freq": 16, "cov_mat_space": 8}
    for name, matrix in site.for_sionna("uplink").items():
        assert matrix.trace().real == pytest.approx(sizes[name], rel=1e-4)
        assert torch.linalg.eigvalsh(matrix).min() > -1e-4
    assert site.for_sionna()["cov_mat_space"].shape == (1, 1)
    tones = users.channels[:, 0, 0] / np.sqrt(users.power / 8)[:, None]
    np.testing.assert_allclose(site.frequency, tones.T @ tones.conj() / len(users), atol=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observed": np.ones((3, 1, 4, 16))}, "4 transmit antennas where the model has 8"),
        ({"observed": np.ones((3, 1, 16, 8))}, "order users, rx, tx"),
        ({"observed": np.ones((1, 8, 16, 3))}, r"needs \(users, 1, 8, 16\)"),
        ({"observed": np.ones((3, 1, 8, 4))}, "pilots alone"),
        ({}, "is real"),
        ({"observed": np.eye(16)[None, None, :8], "mask": np.arange(16) > 8}, "zero wherever"),
        ({"observed": None}, "no `observed`"),
        ({"observed": np.full((3, 1, 8, 16), np.inf)}, "NaN or infinite"),
        ({"carrier_hz": 28e9}, "28 GHz, and the model's is 3 GHz"),
        ({"subcarrier_offsets_hz": 3e4 * np.arange(-8, 8)}, "band differs.*-240 kHz"),
        ({"mask": np.ones(5)}, r"`mask` has shape \(5,\)"),
        ({"mask": np.full(16, 0.5)}, "other than 0 and 1"),
        ({"noise_variance": None}, "no `noise_variance`"),
        ({"noise_variance": -10}, "not decibels"),
        ({"noise_variance": [1, 2]}, "2 values for 3 users"),
        ({"positions": np.ones((2, 3))}, "3 channels and 2 positions"),
    ],
)
def test_a_mismatch_is_named(yard, change, message):
    with pytest.raises(InputError, match=message):
        yard.estimate({"observed": np.ones((3, 1, 8, 16)), "noise_variance": 0.1} | change)


@pytest.mark.parametrize(
    ("shift", "station", "message"),
    [(5e5, [0, 0, 10], "another coordinate frame or unit"), (0, [80, 0, 10], "stands 80 m")],
)
def test_positions_in_another_frame_are_set_aside(yard, users, caplog, shift, station, message):
    few = replace(users[:20], positions=users.positions[:20] + shift, bs_position=station)
    result = yard.estimate(few, noise_variance=1e-11, steps=STEPS)
    assert message in caplog.text
    blind = yard.estimate(few.channels, noise_variance=1e-11, steps=STEPS)
    np.testing.assert_array_equal(result.channels, blind.channels)


def test_the_command_trains_once_and_leaves_the_model_alone(cli, model_file, tmp_path, monkeypatch):
    true, before = chanforge.simulate(30, tx=8, rx=2, seed=3), model_file.read_bytes()
    observed, variance = noisy(true.channels, 10)
    parts = {"observed": observed, "mask": np.ones(observed.shape), "noise_variance": variance}
    np.savez(tmp_path / "seen.npz", **parts, positions=true.positions)
    savemat(tmp_path / "seen.mat", parts | {"UE_pos": true.positions.T})

    def run(source, out):
        result = cli(
            "estimate", model_file, tmp_path / source, "--out", out, "--steps", 2, "--json"
        )
        assert result.status == 0, result.err
        return json.loads(result.out)

    figures = run("seen.npz", tmp_path / "first.npz")
    saved = dict(np.load(tmp_path / "first.npz"))
    assert 10 * np.log10(saved["expected_nmse"].mean()) == pytest.approx(
        figures["expected_nmse_db"]
    )
    assert nmse_db(saved["channels"], true.channels) < -10
    assert model_file.read_bytes() == before

    (stored,) = tmp_path.glob("site.estimator-*.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(SiteMethod, "fit", None)
        run("seen.mat", tmp_path / "second.h5")
    np.testing.assert_array_equal(
        chanforge.load(tmp_path / "second.h5").channels, saved["channels"]
    )

    stored.write_bytes(b"cut short")
    assert run("seen.npz", tmp_path / "third.mat") == figures
    assert stored.stat().st_size > 1000


def test_a_folder_that_cannot_be_written_costs_only_the_keeping(model_file, tmp_path, caplog):
    model = chanforge.load_model(model_file)
    model.path = tmp_path / "gone" / "site.safetensors"
    assert len(model.estimate(np.ones((2, 8), complex), noise_variance=0.1, steps=1)) == 1
    assert "will train the estimator again" in caplog.text
