import json
from dataclasses import replace

import numpy as np
import pytest

from chanforge import InputError, reproduce, simulate
from chanforge.model import Model
from chanforge.storage.model_file import State, write_model
from chanforge.workflows.experiments import generation, study
from chanforge.workflows.experiments.figures import EXPERIMENTS
from chanforge.workflows.experiments.splits import Data

TINY = {"measured_users": 20, "tested_users": 10, "steps": 2}


@pytest.fixture(scope="module")
def site():
    return simulate(60, tx=16, rx=1)


@pytest.fixture
def fits(monkeypatch):
    """The methods fitted so far."""
    methods, fit = [], study.fit

    def counted(measured, method, **settings):
        methods.append(method)
        return fit(measured, method, **settings)

    monkeypatch.setattr(study, "fit", counted)
    return methods


@pytest.fixture
def quick_methods(monkeypatch):
    described = replace(EXPERIMENTS["figure-6"], methods=("nearest", "noise"))
    monkeypatch.setitem(EXPERIMENTS, "figure-6", described)


def test_the_experiments_write_their_files_and_share_their_models(
    site, tmp_path, fits, monkeypatch
):
    monkeypatch.setattr(generation, "_LONG_ENOUGH_SECONDS", 0)
    sets = {"data": site, "test_outside": simulate(10, ring=(100, 200), tx=16, rx=1)}
    names = ("figure-5", "figure-6", "figure-7", "table-1")
    few_passes = {method: {"sampling_steps": 2} for method in ("cddim", "cddim-spatial")}
    monkeypatch.setitem(EXPERIMENTS["figure-5"].sizes, "quick", study.Size(20, 10, few_passes))
    results = {name: reproduce(name, tmp_path, **sets, **TINY) for name in names}
    assert len(fits) == len(set(fits))
    for name, result in results.items():
        picture, numbers, settings = result.files
        assert picture.read_bytes().startswith(b"\x89PNG")
        assert json.loads(numbers.read_text()) == result.numbers
        assert result.numbers.keys() >= set(EXPERIMENTS[name].methods) >= {"site", "cddim"}
        assert json.loads(settings.read_text())["methods"]["cddim"]["steps"] == 2
    sizes = {method: row["parameters"] for method, row in results["table-1"].numbers.items()}
    assert sizes["noise"] == 0 < sizes["site"]
    assert sizes["cddim"] == sizes["one-shot"] > 0


def test_an_interrupted_run_continues_to_the_same_numbers(
    site, tmp_path, fits, quick_methods, monkeypatch
):
    monkeypatch.setattr(study, "ROWS_PER_FILE", 4)
    whole = reproduce("figure-6", tmp_path / "whole", data=site, **TINY)
    fits.clear()
    calls, sample = [], Model.sample

    def interrupted_once(self, **arguments):
        calls.append(self.method)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return sample(self, **arguments)

    monkeypatch.setattr(Model, "sample", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        reproduce("figure-6", tmp_path / "cut", data=site, **TINY)
    assert reproduce("figure-6", tmp_path / "cut", data=site, **TINY).numbers == whole.numbers
    assert fits == ["nearest", "noise"]
    assert calls == ["nearest"] * 3 + ["noise"] * 4


def test_other_data_or_another_seed_never_reuses_a_model(site, tmp_path, fits, quick_methods):
    louder = replace(site, channels=2 * site.channels)
    for data, seed in ((site, 0), (louder, 0), (site, 1), (site, 0)):
        reproduce("figure-6", tmp_path, data=data, seed=seed, **TINY)
    assert len(fits) == 3 * 2


def test_tested_users_are_never_measured_and_outside_means_farther(site):
    for data in (Data(), Data(site)):
        measured, tested = data.split("inside", 20, 30, 0)
        assert not np.isin(tested.positions[:, 0], measured.positions[:, 0]).any()
        near, far = (np.hypot(*s.positions[:, :2].T) for s in data.split("outside", 20, 30, 0))
        assert near.max() < far.min()


def test_the_time_of_a_resumed_fit_is_not_reported(site, tmp_path, fits):
    kept = study.Study(tmp_path, {}, {"nearest": {}}, 0, "cpu")
    checkpoint = kept._stem("nearest", site).with_suffix(".checkpoint")
    write_model(checkpoint, State({"checkpoint": []}))
    kept.model("nearest", site)
    assert kept.fit_seconds("nearest", site)["seconds"] > 0
    assert fits == ["nearest", "nearest"]


def test_the_command_prints_the_numbers(cli, tmp_path, quick_methods):
    result = cli("reproduce", "figure-6", "--out", tmp_path, "--tested-users", 20)
    numbers = json.loads((tmp_path / "figure-6.json").read_text())
    row = next(line for line in result.out.splitlines() if line.startswith("noise"))
    assert float(row.split()[1]) == pytest.approx(numbers["noise"]["peak_exact"])


def test_bad_requests_are_refused_before_any_work(site, tmp_path):
    for experiment, arguments, message in (
        ("figure-1", {}, "Choose from: figure-5"),
        ("figure-6", {"size": "huge"}, "quick, paper"),
        ("figure-6", {"steps": 0}, "steps"),
        ("figure-6", {"data": site}, "needs 100 users"),
        ("figure-6", {"test": site}, "give --data"),
        ("figure-6", {"data": site, "test": simulate(20)}, "same arrays"),
        ("figure-6", {"data": site, "test": site[:20], "measured_users": 60}, "also measured"),
        ("figure-7", {"data": replace(site, bs_position=None)}, "--bs-position"),
    ):
        with pytest.raises(InputError, match=message):
            reproduce(experiment, tmp_path / "out", **arguments)
    assert not list(tmp_path.iterdir())
