import json
from dataclasses import replace

import numpy as np
import pytest

from chanforge import InputError, reproduce, simulate
from chanforge.workflows.experiments import downstream
from chanforge.workflows.experiments.figures import EXPERIMENTS


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs an experiment at a tiny size; `run.trainings` lists each training set and settings."""
    site, train_task = simulate(60, tx=4, rx=1), downstream.train_task

    def recorded(task, train, test, **settings):
        tiny.trainings.append((train, settings))
        return train_task(task, train, test, **settings)

    def tiny(name, methods, measured_users=40, **task):
        size = EXPERIMENTS[name].sizes["quick"]
        sizes = {"quick": replace(size, task=size.task | task | {"augmented": 50})}
        with monkeypatch.context() as patch:
            patch.setitem(
                EXPERIMENTS, name, replace(EXPERIMENTS[name], methods=methods, sizes=sizes)
            )
            return reproduce(name, tmp_path, data=site, measured_users=measured_users, steps=2)

    tiny.trainings = []
    monkeypatch.setattr(downstream, "train_task", recorded)
    return tiny


def test_figure_9_trains_on_each_set_once_and_continues_from_its_cache(run):
    result = run("figure-9", ("noise",), measurements=(10, 20, 40))
    assert list(result.numbers) == ["noise", "random phase", "measured alone", "whole pool"]
    assert list(result.numbers["noise"]) == ["nmse_db_10", "nmse_db_20"]
    seen = [(len(t), int(t.synthetic.sum()), s.get("random_phase")) for t, s in run.trainings]
    assert seen[3:] == [(50, 30, False), (20, 0, True), (20, 0, False), (40, 0, None)]
    assert result.files[0].read_bytes().startswith(b"\x89PNG")
    assert json.loads(result.files[2].read_text())["task"]["settings"]["steps"] == 2
    assert run("figure-9", ("noise",), measurements=(10, 20, 40)).numbers == result.numbers
    assert len(run.trainings) == 7


def test_figure_11_gives_only_the_published_generators_one_norm(run):
    numbers = run("figure-11", ("channelgan", "noise"), measurements=(15,), probes=(2,)).numbers
    gan, noise = (train.power[train.synthetic] for train, _ in run.trainings[:2])
    np.testing.assert_allclose(gan, run.trainings[0][0].power[:15].mean(), rtol=1e-5)
    assert noise.max() > 2 * noise.min()
    for features in ("linear", "scale-free"):
        assert numbers["whole pool"][features]["snr_db"][0] < numbers["mrt_mrc"]["snr_db"]


def test_a_pool_no_larger_than_the_measurements_is_refused(run):
    with pytest.raises(InputError, match="more than the 100 measurements"):
        run("figure-9", ("noise",))
