"""A fit that is cut short ends as an unbroken one does."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import chanforge
from chanforge import InputError, ris
from chanforge.learning.jobs import current_job, job
from chanforge.learning.loop import TrainingSettings, train
from chanforge.learning.randomness import seeded_weights
from chanforge.storage.model_file import State

STEPS = 23


@pytest.fixture(scope="module")
def users():
    return chanforge.simulate(40, tx=(8,), rx=(2,))


@pytest.fixture
def steps(monkeypatch):
    """The steps taken so far. Setting `steps.limit` interrupts the one after so many."""

    class Steps(list):
        limit = None

    taken, rate_at = Steps(), TrainingSettings.rate_at

    def counted(settings, step):
        if not taken or taken[-1] != step:
            if len(taken) == taken.limit:
                taken.limit = None
                raise KeyboardInterrupt
            taken.append(step)
        return rate_at(settings, step)

    monkeypatch.setattr(TrainingSettings, "rate_at", counted)
    # cuDNN otherwise sums gradients in any order.
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return taken


def interrupt(work, path, steps, after):
    steps.clear()
    steps.limit = after
    with pytest.raises(KeyboardInterrupt), chanforge.checkpoints(path, every=0):
        work()
    steps.clear()


@pytest.mark.parametrize(
    ("method", "settings"),
    [("site", {}), ("cgan", {"batch": 2, "critic_turns": 1})],
)
def test_a_resumed_fit_gives_the_same_model(method, settings, users, device, steps, tmp_path):
    def work():
        return chanforge.fit(users, method, steps=STEPS, device=device, **settings).sample(5)

    unbroken, path = work(), tmp_path / "fit.checkpoint"
    interrupt(work, path, steps, after=22)
    with chanforge.checkpoints(path):
        resumed = work()
    np.testing.assert_array_equal(resumed.channels, unbroken.channels)
    assert steps == [20, 21, 22]
    assert not path.exists()


def test_moments_averages_and_running_statistics_resume(device, steps, tmp_path):
    def work():
        with seeded_weights(0):
            network = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).to(device)

        def batch_loss(generator):
            return (network(torch.randn(8, 2, generator=generator, device=device)) - 1).abs().sum()

        with job("small"):
            train(network, batch_loss, TrainingSettings(50, 0.1, averaging=0.5, amsgrad=True), 0)
        return network.state_dict()

    unbroken, path = work(), tmp_path / "fit.checkpoint"
    interrupt(work, path, steps, after=45)
    with chanforge.checkpoints(path):
        torch.testing.assert_close(work(), unbroken, rtol=0, atol=0)
    assert steps == list(range(40, 50))


def test_a_stage_finds_its_own_progress_and_no_other(tmp_path):
    path = tmp_path / "fit.checkpoint"
    with suppress(KeyboardInterrupt), chanforge.checkpoints(path, every=0), job("search"):
        for name in ("first", "second"):
            current_job().next_stage(name, shared=False).record(State({"done": name}))
        raise KeyboardInterrupt
    with chanforge.checkpoints(path), job("search"):
        found = [current_job().next_stage(n, shared=False).progress() for n in ("first", "other")]
    assert found == [State({"done": "first"}), None]


def test_finished_runs_of_a_task_are_not_trained_again(users, device, steps, tmp_path):
    def work():
        settings = {"steps": STEPS, "runs": 2, "batch": 4, "device": device}
        return chanforge.train_task("compression", users[:30], users[30:], **settings).figures

    unbroken, path = work(), tmp_path / "task.checkpoint"
    interrupt(work, path, steps, after=STEPS + 22)
    with chanforge.checkpoints(path):
        assert work() == unbroken
    assert len(steps) < 10


def test_a_double_ris_network_resumes(steps, tmp_path):
    cases = ris.simulate(12, m1=4, m2=4)

    def work():
        return ris.fit(cases, "lstm", steps=25, device="cpu").estimate(cases).channels

    unbroken, path = work(), tmp_path / "ris.checkpoint"
    interrupt(work, path, steps, after=22)
    with chanforge.checkpoints(path):
        np.testing.assert_array_equal(work(), unbroken)
    assert len(steps) < 10


@pytest.mark.parametrize("change", ["seed", "steps", "one channel"])
def test_progress_on_another_fit_is_not_used(change, users, steps, tmp_path, caplog):
    def work(data=users, **changed):
        chanforge.fit(data, "cgan", **{"steps": 2, "batch": 2, "critic_turns": 1} | changed)

    with suppress(KeyboardInterrupt), chanforge.checkpoints(tmp_path / "fit.checkpoint", every=0):
        work()
        raise KeyboardInterrupt
    steps.clear()
    channels = users.channels.copy()
    channels[7, 0, 0] *= -1
    changes = {"seed": {"seed": 1}, "steps": {"steps": 3}}
    with caplog.at_level(logging.INFO), chanforge.checkpoints(tmp_path / "fit.checkpoint"):
        work(**changes.get(change, {"data": replace(users, channels=channels)}))
    assert steps[:2] == [0, 1]
    assert "Resuming" not in caplog.text


def test_a_short_fit_writes_nothing(users, tmp_path):
    with chanforge.checkpoints(tmp_path / "fit.checkpoint"):
        chanforge.fit(users, "cgan", steps=2, batch=2, critic_turns=1)
        assert not any(tmp_path.iterdir())


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_fit(users, tmp_path, caplog):
    (folder := tmp_path / "gone").mkdir()
    with chanforge.checkpoints(folder / "fit.checkpoint", every=0):
        folder.rmdir()
        assert len(chanforge.fit(users, "cgan", steps=1, batch=2).sample(3)) == 3
    assert "Going on without this checkpoint" in caplog.text


def test_another_file_is_never_taken_for_a_checkpoint(users, tmp_path):
    users.save(tmp_path / "drive.npz")
    chanforge.fit(users, "nearest").save(tmp_path / "site.safetensors")
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(InputError, match="not a checkpoint"), chanforge.checkpoints(path):
            pass
        assert path.read_bytes() == before


def test_a_file_that_takes_the_name_meanwhile_is_kept(users, tmp_path):
    with chanforge.checkpoints(path := tmp_path / "site.safetensors", every=0):
        chanforge.fit(users, "cgan", steps=1, batch=2).save(path)
        chanforge.fit(users, "cgan", steps=1, batch=2, seed=1)
    assert chanforge.load_model(path).method == "cgan"


@pytest.mark.parametrize("every", [-1, float("nan"), "often"])
def test_the_interval_is_a_number_of_seconds(every, tmp_path):
    with pytest.raises(InputError, match="seconds"), chanforge.checkpoints(tmp_path / "c", every):
        pass
