import json

import h5py
import numpy as np
import pytest
from scipy.io import loadmat, savemat

from chanforge import ris
from chanforge.ris.files import read_arrays
from chanforge.workflows.experiments import double_ris

SYSTEM = ("--m1", "2x3", "--m2", 8, "--antennas", 3)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def observation(fitted, simulate):
    """The arrays of a file as a user would make it, beside a model for it."""
    fitted("lmmse").save("model")
    cases = simulate(5)
    return {"observed": cases.observed, "mask": cases.mask, "noise_variance": 0.125}


def estimate(cli, arrays):
    np.savez("seen.npz", **{name: array for name, array in arrays.items() if array is not None})
    return cli("ris", "estimate", "model", "seen.npz", "--out", "full.npz")


@pytest.mark.usefixtures("short_chains")
def test_from_partial_files_to_phases_and_a_score(cli):
    for command in (
        ("simulate", "--count", 60, *SYSTEM, "--partial", "--seed", 1, "--out", "a.npz"),
        ("simulate", "--count", 60, *SYSTEM, "--seed", 2, "--out", "b.npz"),
        ("simulate", "--count", 9, *SYSTEM, "--pilots", 2, "--out", "test.npz"),
        ("fit", "a.npz", "b.npz", "--partial", "--steps", 20, "--out", "model"),
        ("estimate", "model", "test.npz", "--samples", 2, "--no-pilots", "--out", "full.npz"),
        ("phases", "full.npz", "--out", "phases.npz"),
    ):
        assert cli("ris", *command).status == 0
    assert ris.load("a.npz").channels is None
    with np.load("full.npz") as full, np.load("phases.npz") as phases:
        assert full["channels"].dtype == np.complex64
        assert full["samples"].shape == (9, 2, 6, 3, 8)
        assert full["expected_nmse"].shape == (9,)
        assert phases["phases_2"].shape == (9, 8)
    score = json.loads(cli("ris", "evaluate", "full.npz", "test.npz", "--json").out)
    assert score["nmse_db"] < -5
    assert (
        f"{score['spectral_efficiency']:.2f}" in cli("ris", "evaluate", "full.npz", "test.npz").out
    )


@pytest.mark.parametrize("suffix", ["mat", "h5"])
@pytest.mark.parametrize("antennas", [1, 3])
def test_every_format_gives_the_results_of_npz(suffix, antennas, cli):
    system = ("--m1", "2x3", "--m2", 8, "--antennas", antennas, "--paths", "2,3,1", "--pilots", 2)
    results = []
    for cases, full, phases in ([f"{name}.{kind}" for name in "abc"] for kind in ("npz", suffix)):
        for command in (
            ("simulate", "--count", 12, *system, "--out", cases),
            ("fit", cases, "--method", "lmmse", "--out", f"{cases}.model"),
            ("estimate", f"{cases}.model", cases, "--out", full),
            ("phases", full, "--bits", 2, "--out", phases),
        ):
            assert cli("ris", *command).status == 0
        score = json.loads(cli("ris", "evaluate", full, cases, "--bits", 2, "--json").out)
        results.append([*score.values(), *read_arrays(phases, ["phases_2"])["phases_2"].ravel()])
    np.testing.assert_allclose(*results, atol=1e-4)


def test_files_that_other_programs_wrote_are_read(cli, observation):
    estimate(cli, observation)
    savemat("seen.mat", {"sounding": observation | {"mask": observation["mask"] * 1.0}})
    with h5py.File("seen.h5", "w") as file:
        file.create_group("run 1").update(observation)
    for name in ("seen.mat", "seen.h5"):
        assert cli("ris", "estimate", "model", name, "--out", "again.mat").status == 0
        again = loadmat("again.mat")["channels"]
        np.testing.assert_allclose(again, ris.load("full.npz").channels, atol=1e-5)
    assert ".npz, .mat or .h5" in cli("ris", "phases", "full.npz", "--out", "phases.csv").err


def test_the_ways_to_save_an_observation_agree(cli, observation):
    seen = observation["mask"][:, None, None]
    results = []
    for change in (
        {},
        {"noise_variance": np.full(5, 0.125)},
        {"noise_variance": np.full((5, 1), 0.125, np.float32)},
        {"noise_variance": [0.125], "mask": observation["mask"].astype(np.uint8)},
        {"observed": np.where(seen, observation["observed"], np.nan).astype(complex)},
        {"channels": np.ones_like(observation["observed"]), "comment": "measured on the roof"},
    ):
        assert estimate(cli, observation | change).status == 0
        results.append(ris.load("full.npz").channels)
    np.testing.assert_allclose(results, [results[0]] * len(results), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": np.zeros((5, 8), bool)}, "the mask is empty in 5 of 5"),
        ({"mask": np.arange(40).reshape(5, 8) < 30}, "first in case 4"),
        ({"mask": np.ones((5, 6), bool)}, "`mask` has shape (5, 6)"),
        ({"mask": np.full((5, 8), 0.5)}, "true or 1 where seen"),
        ({"mask": None}, "needs `mask`"),
        ({"noise_variance": -3}, "negative"),
        ({"noise_variance": np.nan}, "NaN"),
        ({"noise_variance": np.ones(4)}, "one for each of the 5"),
        ({"noise_variance": "low"}, "noise_variance"),
        ({"observed": np.ones((5, 18, 8))}, "(cases, M1, N, M2)"),
        ({"observed": np.ones((5, 3, 6, 8))}, "fitted to M1 = 6, N = 3"),
        ({"observed": np.full((5, 6, 3, 8), np.inf)}, "infinite"),
        ({"observed": None}, "neither"),
        ({"channels": np.ones((4, 6, 3, 8))}, "Make them equal"),
        ({"pilots": np.ones((5, 2, 3))}, "pilot_phases_1"),
    ],
)
def test_a_faulty_observation_gets_a_message(change, message, cli, observation, tmp_path):
    result = estimate(cli, observation | change)
    assert result.status == 2
    assert result.err.count("seen.npz") == 1
    assert message in result.err
    assert not (tmp_path / "full.npz").exists()


def test_no_output_replaces_an_input(cli, observation):
    estimate(cli, observation)
    for command in (("estimate", "model"), ("fit",), ("phases",)):
        assert "replace an input" in cli("ris", *command, "seen.npz", "--out", "seen.npz").err


@pytest.mark.usefixtures("short_chains")
def test_reproduce_draws_both_figures_from_one_set_of_models(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(double_ris, "SNRS", (0, 20))
    monkeypatch.setitem(double_ris.SIZES, "quick", {4: double_ris.CaseCounts(20, 10)})
    for name, ratios in (("ris-figure-3", (0.2,)), ("ris-figure-4", (0.2, 0.5))):
        figure = double_ris.Figure(name, tuple((4, ratio) for ratio in ratios))
        monkeypatch.setitem(double_ris.FIGURES, name, figure)
    first = cli("reproduce", "ris-figure-3", "--steps", 2, "--out", ".", "--json")
    second = cli("reproduce", "ris-figure-4", "--steps", 2, "--out", ".")
    assert (first.err.count("Fitting"), second.err.count("Fitting")) == (6, 0)
    curve = json.loads(first.out)["numbers"]["lmmse, M = 4, ρ = 0.2"]
    assert curve["20 dB"] < curve["0 dB"]
    assert "zero-fill, M = 4, ρ = 0.5" in second.out
    assert (tmp_path / "ris-figure-4.png").read_bytes().startswith(b"\x89PNG")
