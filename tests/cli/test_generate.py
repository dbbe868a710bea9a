import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import chanforge
from chanforge.baselines.nearest import NearestGenerator
from chanforge.dataset.loading import load
from chanforge.simulation.simulator import simulate


@pytest.fixture(scope="module")
def measured():
    return simulate(30)


@pytest.fixture(autouse=True)
def files(measured, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    measured.save("measured.npz")
    chanforge.fit(measured, "noise").save("model.safetensors")
    Path("at.csv").write_text("x,y\n10,40\n900,2\n")


def test_augment_writes_the_measured_rows_and_then_generated_ones(cli, measured):
    result = cli("augment", "measured.npz", "--count", 100, "--method", "noise", "--out", "a.npz")
    assert (result.status, result.out) == (0, "")
    assert "100 users to a.npz: 30 measured, 70 generated" in result.err

    written = load("a.npz")
    np.testing.assert_array_equal(written.channels[:30], measured.channels)
    np.testing.assert_array_equal(written.synthetic, np.arange(100) >= 30)
    assert written.description() == measured.description()

    cli("sample", "model.safetensors", "--count", 70, "--out", "s.npz")
    np.testing.assert_array_equal(written.channels[30:], load("s.npz").channels)
    np.testing.assert_array_equal(
        chanforge.augment(measured, 100, "noise").channels, written.channels
    )


def test_fit_passes_its_settings_on(cli):
    options = "--method cddim --steps 2 --sampler ddpm --sampling-steps 3 --size small"
    assert cli("fit", "measured.npz", "--out", "new.safetensors", *options.split()).status == 0
    settings = chanforge.load_model("new.safetensors").generator.settings
    assert (settings.steps, settings.sampler, settings.sampling_steps) == (2, "ddpm", 3)


def test_sample_takes_a_table_and_says_what_is_far(cli):
    result = cli("sample", "model.safetensors", "--at", "at.csv", "--out", "s.npz")
    assert "1 of 2 positions lie more than" in result.err
    assert load("s.npz").positions[:, :2].tolist() == [[10, 40], [900, 2]]


@pytest.mark.parametrize("command", ["sample --out s.npz", "predict --out p.csv"])
def test_the_option_that_an_ambiguous_file_asks_for_decides(cli, measured, command):
    np.savez("two.npz", a=measured.positions, b=measured.positions[:5])
    arguments = (*command.split(), "model.safetensors", "--at", "two.npz")
    assert "--positions-name" in cli(*arguments).err
    assert "Wrote 5 " in cli(*arguments, "--positions-name", "b").err


def test_sample_takes_a_ring(cli, measured):
    cli("sample", "model.safetensors", "--count", 50, "--ring", "100,200", "--out", "s.npz")
    distances = np.linalg.norm((load("s.npz").positions - measured.bs_position)[:, :2], axis=1)
    assert 100 <= distances.min() < distances.max() <= 200


def test_predict_gives_the_same_as_csv_and_json(cli):
    arguments = ("predict", "model.safetensors", "--at", "at.csv", "--top", 2)
    printed, figures = cli(*arguments).out, json.loads(cli(*arguments, "--json").out)
    assert cli(*arguments, "--out", "p.csv").out == ""
    assert Path("p.csv").read_text() == printed

    rows = list(csv.DictReader(printed.splitlines()))
    assert [[int(row["beam_1"]), int(row["beam_2"])] for row in rows] == figures["beams"]
    assert [float(row["gain_db"]) for row in rows] == pytest.approx(figures["gain_db"], abs=0.01)
    assert figures["coverage"] == [1, 1]


def test_latitude_and_longitude_come_back_as_they_went_in(cli, measured):
    pytest.importorskip("pyproj")
    shift = np.array([690_000, 5_335_000, 0])
    munich = replace(
        measured, positions=measured.positions + shift, bs_position=None, projection_epsg=32632
    )
    chanforge.fit(munich, "nearest").save("model.safetensors")
    latitude, longitude, _ = munich.coordinates[3].round(7)
    Path("at.csv").write_text(f"lon,lat\n{longitude},{latitude}\n")

    (row,) = csv.DictReader(cli("predict", "model.safetensors", "--at", "at.csv").out.splitlines())
    assert (float(row["latitude"]), float(row["longitude"])) == (latitude, longitude)
    assert float(row["gain_db"]) == pytest.approx(10 * np.log10(measured.power[3]), abs=0.01)

    Path("at.csv").write_text(f"{longitude},{latitude}\n")
    cli("sample", "model.safetensors", "--at=at.csv", "--position-units=lonlat", "--out=s.npz")
    np.testing.assert_array_equal(load("s.npz").channels, measured.channels[3:4])
    generated = chanforge.load_model("model.safetensors").sample(at=munich.coordinates)
    np.testing.assert_array_equal(generated.channels, measured.channels)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("augment measured.npz --count 30 --out a.npz", "count above 30"),
        ("augment measured.npz --count 9999999999999 --out a.npz", "GB free"),
        ("sample model.safetensors --count 9999999999999 --out a.h5", "GB free"),
        ("augment measured.npz --count 99 --out a.npz --checkpoint A.npz", "Give two names"),
        (
            "augment measured.npz --count 99 --out a.npz --checkpoint-every -1",
            "seconds between checkpoints",
        ),
        ("fit measured.npz --out m --checkpoint measured.npz", "would replace an input"),
        ("fit measured.npz --out m --checkpoint model.safetensors", "not a checkpoint"),
        ("ris fit measured.npz --out m --checkpoint measured.npz", "would replace an input"),
        ("task alignment --train at.csv --test x --checkpoint at.csv", "would replace an input"),
        ("task alignment --train at.csv --test x --checkpoint-every 5", "needs a file"),
        ("task alignment --model m --test x --checkpoint c", "applies to training"),
        ("augment measured.npz --count 99 --out measured.npz", "would replace an input"),
        ("augment measured.npz --count 99 --out missing/a.npz", "can't be written"),
        ("augment measured.npz --count 99 --out a.txt", ".npz"),
        ("augment measured.npz --count 99 --out a.npz --ring 9,3", "smaller first"),
        ("augment measured.npz --count 99 --out a.npz --ring 9", "--ring 100,200"),
        ("augment measured.npz --count 99 --out a.npz --out-domain beams", "beamspace"),
        ("augment measured.npz --count 99 --out a.npz --snr 10", "no setting 'snr'"),
        ("augment unplaced.npz --count 99 --out a.npz --ring 3,9", "--bs-position"),
        ("fit measured.npz --out measured.npz", "would replace an input"),
        ("fit measured.npz --out at.csv --bs-ports at.csv", "would replace an input"),
        ("fit measured.npz --out unplaced.npz", "is a model, not a .npz file"),
        ("predict model.safetensors --at at.csv --out x.npz", "End its name with .csv"),
        ("sample model.safetensors --out a.npz", "either a count"),
        ("sample model.safetensors --at measured.npz --out measured.npz", "would replace an input"),
        ("sample measured.npz --count 5 --out a.npz", "measured.npz: damaged, or not a model"),
        ("predict model.safetensors --at at.csv --out at.csv", "would replace an input"),
        ("predict model.safetensors --at none.csv", "none.csv: there is no such file"),
    ],
)
def test_mistakes_are_refused_before_any_work(cli, measured, monkeypatch, command, message):
    replace(measured, bs_position=None).save("unplaced.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for work in ("fit", "draw"):
        monkeypatch.setattr(NearestGenerator, work, lambda *_: pytest.fail("work began"))
    method = ["--method", "noise"] if command.startswith(("augment", "fit")) else []

    result = cli(*command.split(), *method)
    assert result.status == 2
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
