"""What holds for every task."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from chanforge import ChannelSet, Compressor, InputError, load, train_task
from chanforge.tasks.training import TASKS

# Prediction needs routes, and has tests of its own.
HEADLINES = {
    "feedback": "sgcs",
    "compression": "nmse_db",
    "alignment": "snr_db",
    "beam-prediction": "power_loss_db",
}
every_task = pytest.mark.parametrize("task", HEADLINES)


@every_task
@pytest.mark.parametrize(
    "layout",
    [{"rx": (1,), "tx": (5,)}, {"rx": (2, 2), "tx": (2, 3), "tones": 3}, {"rx": (6,), "tx": (1,)}],
)
def test_any_arrays_train_and_the_saved_model_scores_the_same(task, layout, rays, tmp_path):
    test = rays(12, seed=1, **layout)
    model, figures = train_task(task, rays(12, **layout), test, steps=2)
    assert np.isfinite(figures[HEADLINES[task]])
    model.save(tmp_path / "model.safetensors")
    assert TASKS[task].load(tmp_path / "model.safetensors").score(test) == figures


@every_task
def test_the_seed_alone_decides_the_result_and_users_without_a_path_do_not(task, rays):
    def with_blocked(users):
        return ChannelSet.concatenate([ChannelSet(np.zeros((3, 2, 8), complex)), users])

    sets, state = (rays(20), rays(20, seed=1)), torch.get_rng_state()
    figures = train_task(task, *sets, steps=2).figures
    assert train_task(task, *map(with_blocked, sets), steps=2).figures == figures
    assert train_task(task, *sets, steps=2, seed=1).figures != figures
    assert torch.equal(torch.get_rng_state(), state)


@every_task
def test_an_overlap_is_found_even_after_a_conversion(task, rays, tmp_path):
    train = rays(30)
    test = ChannelSet.concatenate([rays(10, seed=1), train[4:6]])
    test.save(tmp_path / "test.npz", domain="beamspace", normalise=True)
    with pytest.raises(InputError, match=r"overlaps rays-0: 2 of its 12 .* row 10"):
        train_task(task, train, load(tmp_path / "test.npz"))


@every_task
@pytest.mark.parametrize(
    ("layout", "message"),
    [({"tx": (4,)}, "same arrays"), ({"tones": 2}, "subcarriers")],
)
def test_sets_with_different_arrays_are_refused(task, layout, message, rays):
    with pytest.raises(InputError, match=message):
        train_task(task, rays(20), rays(20, seed=1, **layout))


@pytest.mark.parametrize("task", ["compression", "alignment", "beam-prediction"])
def test_a_line_is_not_taken_for_a_panel(task, rays):
    with pytest.raises(InputError, match="--tx"):
        train_task(task, rays(20), rays(20, seed=1, tx=(2, 4)))


@every_task
def test_sets_without_paths_are_refused(task, rays):
    blocked = ChannelSet(np.zeros((20, 2, 8), complex), source="blocked")
    for sets in ((blocked, rays(20)), (rays(20), blocked)):
        with pytest.raises(InputError, match="blocked: 0 of the 20 users have a path"):
            train_task(task, *sets)


@every_task
def test_fine_tuning_starts_from_the_model_and_leaves_it_alone(task, rays, tmp_path):
    test, headline = rays(20, seed=1), HEADLINES[task]
    model, figures = train_task(task, rays(20), test, steps=2)
    model.save(path := tmp_path / "model.safetensors")
    tuned = train_task(task, rays(20, seed=2), test, model=model, steps=2).figures
    assert model.score(test) == figures
    assert train_task(task, rays(20, seed=2), test, model=path, steps=2).figures == tuned
    assert tuned[headline] != train_task(task, rays(20, seed=2), test, steps=2).figures[headline]
    with pytest.raises(InputError, match="Fine-tuning can't change --bs-side"):
        model.fine_tune(rays(20), bs_side="rx")


def test_testing_on_generated_users_is_pointed_out(rays, caplog):
    test = replace(rays(20, seed=1), synthetic=np.arange(20) < 5)
    train_task("beam-prediction", rays(20), test, steps=1)
    assert "5 of the 20 tested users are generated" in caplog.text


def test_a_model_refuses_input_of_another_shape(rays):
    model = Compressor.fit(rays(20), steps=1)
    with pytest.raises(InputError, match="same arrays"):
        model.encode(np.ones((3, 8, 2), complex))
    with pytest.raises(InputError, match="Give 4 finite numbers"):
        model.decode(np.ones((3, 5)))


@pytest.fixture
def files(rays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rays(20).save("train.npz")
    rays(20, seed=1).save("test.npz")


@every_task
def test_the_command_trains_saves_and_scores_again(task, files, cli):
    command = "task", task, "--test", "test.npz"
    first = cli(*command, "--train", "train.npz", "--steps", 2, "--out", "m.safetensors", "--json")
    assert json.loads(first.out)["test_users"] == 20
    assert cli(*command, "--model", "m.safetensors", "--json").out == first.out
    table = cli(*command, "--model", "m.safetensors").out
    assert f"{json.loads(first.out)[HEADLINES[task]]:.3f}" in table

    other = "alignment" if task == "compression" else "compression"
    wrong = cli("task", other, "--test", "test.npz", "--model", "m.safetensors")
    assert (wrong.status, f"a model for {task}" in wrong.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compression", "Give channels to train on"),
        ("compression --model m --checkpoint c", "--checkpoint applies to training"),
        ("feedback --train train.npz --payload 0", "payload must be a whole number from 1"),
        ("feedback --train train.npz --payload 30,many", "Give bits"),
        ("feedback --train train.npz --rank 3", "rank of at most 2"),
        ("feedback --train train.npz --plot curve.html", "End its name with .png"),
        ("compression --train test.npz", "overlaps"),
        ("compression --train train.npz --out test.npz", "would replace an input"),
        ("compression --train train.npz --ratio 0", "ratio must be a number of at least 1"),
        ("compression --train train.npz --ratio nan", "ratio must be"),
        ("compression --train train.npz --bits 0", "bits must be a whole number from 1 to 16"),
        ("compression --train train.npz --steps 0", "steps must be"),
        ("alignment --train train.npz --probes 1", "at least 2 probes"),
        ("alignment --train train.npz --features log", "scale-free, linear"),
        ("alignment --train train.npz --bs-side up", "tx, rx"),
        ("beam-prediction --train train.npz --set-b 17", "from 2 to 16"),
        ("beam-prediction --train train.npz --set-b 1,1", "each once"),
        ("beam-prediction --train train.npz --set-b few", "Give a count"),
        ("beam-prediction --train train.npz --codebook train.npz", "a codebook is one matrix"),
    ],
)
def test_a_mistake_gets_a_message_before_any_training(arguments, message, files, cli):
    result = cli("task", *arguments.split(), "--test", "test.npz")
    assert result.status == 2
    assert message in result.err
    assert "Training for" not in result.err


def test_layout_options_describe_the_users_own_file_and_not_ours(files, cli):
    np.save("raw.npy", load("test.npz").channels.T)
    command = "task", "beam-prediction", "--train", "train.npz", "--steps", 1, "--json"
    raw = cli(*command, "--test", "raw.npy", "--axes", "tx,rx,users")
    assert json.loads(raw.out) == json.loads(cli(*command, "--test", "test.npz").out)
