"""The two tasks along routes."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from chanforge import ChannelSet, InputError, simulate, train_task
from chanforge.metrics.users import Users, View
from chanforge.tasks.prediction.model import ChannelPredictor, autoregressions
from chanforge.tasks.windows import find_windows

TASKS = {"prediction": {}, "beam-prediction": {"ahead": 2}}
both_tasks = pytest.mark.parametrize("task", TASKS)


def routes(count, seed=0, snapshots=8, interval=2e-4, **rig):
    rig = {"tx": 8, "rx": 2} | rig
    return simulate(count, users_seed=seed, speed=8, snapshots=snapshots, interval=interval, **rig)


def by_route(users, snapshots=8):
    return users.channels.reshape(-1, snapshots, *users.channels.shape[1:])


@pytest.fixture(scope="module")
def trained():
    test = routes(30, seed=1, subcarriers=16)
    return *train_task("prediction", routes(100, subcarriers=16), test, steps=60), test


def test_the_predictor_beats_both_references(trained):
    figures = trained[1]
    for reference in figures["references"].values():
        assert figures["sgcs"] > reference["sgcs"]
        assert figures["nmse_db"] < reference["nmse_db"] - 1


def test_a_prediction_follows_the_gain_and_phase_of_its_history(trained):
    model, _, test = trained
    history, factor = by_route(test)[:5, :5], 1e-18 * np.exp(1j)
    expected = model.predict(history)
    scaled = model.predict(factor * history) / factor
    np.testing.assert_allclose(scaled, expected, atol=1e-3 * np.abs(expected).max())
    assert not model.predict(0 * history).any()
    with pytest.raises(InputError, match=r"\(users, 5, 2, 8, 16\)"):
        model.predict(history[:, :4])


def test_the_figures_are_those_of_the_predictions_over_subbands():
    test = routes(6, seed=1, snapshots=7, subcarriers=6)
    model, figures = train_task("prediction", routes(4, subcarriers=6), test, snr=100, steps=2)
    channels = by_route(test, 7).astype(complex)
    true = channels[:, 6]

    def vectors(channels):
        subbands = (channels[..., :4], channels[..., 4:])
        grams = [np.einsum("uraf,urbf->uab", part.conj(), part) for part in subbands]
        return np.linalg.eigh(np.stack(grams))[1][..., -1]

    last = figures["references"]["last_sample"]
    for guess, scored in ((model.predict(channels[:, :5]), figures), (channels[:, 4], last)):
        errors, powers = (np.sum(np.abs(h) ** 2, (1, 2, 3)) for h in (guess - true, true))
        sgcs = np.mean(np.abs(np.vecdot(vectors(guess), vectors(true))) ** 2)
        assert scored["sgcs"] == pytest.approx(sgcs, abs=1e-3)
        assert scored["nmse_db"] == pytest.approx(10 * np.log10(np.mean(errors / powers)), abs=0.01)


def test_the_last_sample_of_a_user_who_stands_errs_by_the_noise_and_dead_tones_get_none():
    def standing(seed):
        users = simulate(40, users_seed=seed, speed=0, snapshots=7, interval=1, tx=8, subcarriers=4)
        return replace(users, channels=users.channels * [0, 1, 1, 1])

    figures = train_task("prediction", standing(0), standing(1), snr=7, steps=1).figures
    assert figures["references"]["last_sample"]["nmse_db"] == pytest.approx(-7, abs=0.2)


@pytest.mark.parametrize("paths", [1, 2, 3])
def test_a_filter_of_as_many_taps_as_paths_predicts_exactly(paths):
    rng = np.random.default_rng(paths)
    tones = np.exp(2j * np.pi * rng.random((4, 1, paths)) * np.arange(9)[:, None])
    channels = torch.tensor(tones @ rng.standard_normal((4, paths, 10)))
    guess = autoregressions(channels[:, :6], 3)[paths - 1]
    np.testing.assert_allclose(guess, channels[:, 8], atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_windows_are_all_that_lie_within_one_route_at_the_right_times(seed):
    rng = np.random.default_rng(seed)
    route, step = np.indices((6, 12)).reshape(2, -1)[:, rng.permutation(72)[:58]]
    time_s = 1.7e9 + 0.01 * (step + 12 * route + rng.uniform(-0.04, 0.04, 58))
    channels = ChannelSet(1j * (rng.random((58, 1, 1)) > 0.1), route=7 * route, time_s=time_s)
    users = Users.with_path(channels, View.of(channels))
    found = users.rows[find_windows(users, SimpleNamespace(history=2, ahead=3, interval=0.01))]
    row_at = {(route[row], step[row]): row for row in users.rows}
    spans = [[row_at.get((r, s + later)) for later in (0, 1, 4)] for r, s in sorted(row_at)]
    assert found.tolist() == [span for span in spans if None not in span]


@both_tasks
def test_the_order_of_rows_and_the_side_of_the_base_station_change_nothing(task):
    def shuffled_uplink(users):
        turned = {"rx_shape": (8,), "tx_shape": (2,), "bs_side": "rx"}
        users = replace(users, channels=users.channels.swapaxes(1, 2), **turned)
        return users[np.random.default_rng(0).permutation(len(users))]

    sets = routes(5), routes(5, seed=1)
    exact = TASKS[task] | ({"snr": 100} if task == "prediction" else {"error_db": 0})
    first, second = (
        train_task(task, *pair, steps=2, **exact).figures
        for pair in (sets, map(shuffled_uplink, sets))
    )
    del first["references"], second["references"]
    assert second == pytest.approx(first, abs=0.01)


@pytest.mark.parametrize("rig", [{"tx": 1, "rx": 1}, {"tx": "2x3", "rx": 1, "subcarriers": 3}])
def test_any_rig_trains(rig, device):
    sets = routes(3, **rig), routes(3, seed=1, **rig)
    assert np.isfinite(train_task("prediction", *sets, steps=2, device=device).figures["nmse_db"])


def test_a_beam_that_drifts_is_followed_better_than_by_keeping_the_last():
    def drifting(count, seed):
        rng, (route, step) = np.random.default_rng(seed), np.indices((count, 6)).reshape(2, -1)
        cycles = rng.random(count)[route] + rng.choice([-0.03, 0.03], count)[route] * step
        channels = np.exp(2j * np.pi * cycles[:, None, None] * np.arange(8))
        return ChannelSet(channels, route=route, time_s=0.1 * step)

    test, settings = drifting(100, 1), {"ahead": 3, "history": 3, "set_b": 7, "steps": 150}
    model, figures = train_task("beam-prediction", drifting(1000, 0), test, **settings)
    assert figures["top_1"] > 0.7
    assert figures["references"]["last_best"]["top_1"] == 0
    history = model.measure(test).reshape(100, 6, 7)[:, :3]
    best = np.abs(np.fft.fft(test.channels[5::6, 0], 16)).argmax(1)
    assert np.mean(model.predict(history)[:, 0] == best) > 0.7
    with pytest.raises(InputError, match=r"\(users, 3, 7\)"):
        model.predict(history[:, 0])


@both_tasks
def test_the_command_trains_saves_scores_and_fine_tunes(task, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    routes(5)[3:].save("train.npz")
    routes(4, seed=1).save("test.npz")
    command, saved = ("task", task, "--test", "test.npz"), ("--model", "m.safetensors")
    training = "--train", "train.npz", "--steps", 2
    first = cli(*command, *training, "--ahead", 2, "--out", "m.safetensors", "--json")
    assert json.loads(first.out)["test_windows"] == 8
    assert "1 of the 5 routes are left out" in first.err
    assert cli(*command, *saved, "--json").out == first.out
    assert "last_" in cli(*command, *saved).out
    tuned = cli(*command, *saved, *training, "--json")
    assert json.loads(tuned.out)["references"] == json.loads(first.out)["references"]


@both_tasks
@pytest.mark.parametrize(
    ("test", "message"),
    [
        (lambda: simulate(20, users_seed=1, tx=8, rx=2), "needs `route` and `time_s`"),
        (lambda: routes(5, seed=1, snapshots=6), "no route has 5 snapshots"),
        (lambda: routes(5, seed=1, interval=3e-4), "usually 0.0003 s apart"),
    ],
)
def test_a_test_set_without_windows_is_refused_before_training(task, test, message):
    with pytest.raises(InputError, match=message):
        train_task(task, routes(5), test(), steps=10**9, **TASKS[task])


def test_onnx_predicts_the_same_channels(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    users = routes(3, tx=3, subcarriers=4)
    users = replace(users, subcarrier_offsets_hz=np.fft.fftfreq(4, 1e-6))
    model, history = ChannelPredictor.fit(users, steps=2, history=3), by_route(users)[:2, :3]
    (file,) = model.export(tmp_path / "predictor.onnx")
    parts = np.stack([history.real, history.imag], -1)
    (later,) = runtime.InferenceSession(file).run(None, {"history": parts})
    expected = model.predict(history)
    np.testing.assert_allclose(later @ [1, 1j], expected, atol=1e-3 * np.abs(expected).max())


def test_onnx_ranks_the_same_beams(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, _ = train_task("beam-prediction", routes(3), routes(3, seed=1), ahead=1, steps=2)
    powers = model.measure(routes(2, snapshots=5)).reshape(2, 5, -1).astype(np.float32)
    (file,) = model.export(tmp_path / "beams.onnx")
    (chances,) = runtime.InferenceSession(file).run(None, {"powers_db": powers})
    np.testing.assert_array_equal(np.argsort(-chances)[:, :3], model.predict(powers, top=3))
