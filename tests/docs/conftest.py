"""What the manual's examples take for granted, and what makes them quick."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import savemat

import chanforge
from chanforge.learning.loop import TrainingSettings
from chanforge.methods import Method
from chanforge.workflows.cross_validation import CrossValidation
from chanforge.workflows.experiments.figures import EXPERIMENTS

STEPS = 2
SHORT_FIT = {"steps": STEPS, "sampling_steps": STEPS, "batch": 4}
SHORT_TASK = {"measurements": (20,), "augmented": 60, "probes": (4,)}
SMALL_CONSTANTS = {
    "ris.bayes.Bayes.steps": STEPS,
    "ris.bayes._MOST_TRIALS": 4,
    "tasks.feedback.learning.MOST_REPEATS": 1,
    "tasks.feedback.learning._TRIALS": [],
    "workflows.check.BASELINES": ("nearest",),
    "workflows.cross_validation.DRAWS": 3,
    "workflows.demo.AUGMENTED": 200,
    "workflows.demo.TESTED": 50,
}


@pytest.fixture
def short_runs(monkeypatch):
    settings, schedule, fit = Method.settings, TrainingSettings.__init__, CrossValidation.fit

    def short_settings(*arguments):
        asked = settings(*arguments)
        return replace(asked, **{k: v for k, v in SHORT_FIT.items() if hasattr(asked, k)})

    def short_schedule(self, steps, *others, **keywords):
        schedule(self, STEPS, *others, **keywords)

    def quick_fit(validation, method, rows=slice(None)):
        """Only the model that `check` shows is the default's."""
        return fit(validation, method if isinstance(rows, slice) else "nearest", rows)

    monkeypatch.setattr(CrossValidation, "fit", quick_fit)
    monkeypatch.setattr(Method, "settings", short_settings)
    monkeypatch.setattr(TrainingSettings, "__init__", short_schedule)
    for name, value in SMALL_CONSTANTS.items():
        monkeypatch.setattr(f"chanforge.{name}", value)
    for experiment in EXPERIMENTS.values():
        for name, size in experiment.sizes.items():
            task = {key: SHORT_TASK.get(key, value) for key, value in size.task.items()}
            monkeypatch.setitem(
                experiment.sizes, name, replace(size, measured=30, tested=20, task=task)
            )


@pytest.fixture(scope="session")
def site():
    users = chanforge.simulate(640, tx=8, rx=2)
    ring = chanforge.simulate(20, tx=8, rx=2, ring=(100, 200))
    wideband = chanforge.simulate(40, tx=8, rx=2, subcarriers=8)
    return SimpleNamespace(
        measured=users[:40], test=users[40:240], pool=users[240:], ring=ring, wideband=wideband
    )


@pytest.fixture(scope="session")
def readers_files(site, tmp_path_factory):
    """A folder of the files that examples read without having written them."""
    folder = tmp_path_factory.mktemp("files")
    sets = {
        site.measured: ["measured.npz", "measured.mat"],
        site.test: ["test.mat", "held-out.npz", "another.npz"],
        site.pool: ["pool.npz"],
        site.ring: ["ring.npz"],
        site.wideband: ["wideband.npz"],
    }
    for name in ("berlin", "indianapolis", "munich"):
        (folder / name).mkdir()
        sets[site.pool].append(f"{name}/pool.npz")
        sets[site.test].append(f"{name}/test.npz")
    for channel_set, names in sets.items():
        for name in names:
            channel_set.save(folder / name)

    measured = site.measured
    chanforge.fit(measured, steps=STEPS).save(folder / "site.safetensors")
    savemat(folder / "drive.mat", {"H": measured.channels, "pos": measured.positions})
    np.save(folder / "csi.npy", site.pool.channels)
    for name, users in {"gps": site.pool, "grid": site.test, "route": site.ring}.items():
        table = folder / f"{name}.csv"
        np.savetxt(table, users.positions, delimiter=",", header="x,y,z", comments="")
    steps = [
        (route, 0.005 * step, 40 + 0.05 * step, 10 * route, 1.5) for route, step in np.ndindex(2, 8)
    ]
    header = "route,time_s,x,y,z"
    np.savetxt(folder / "routes.csv", steps, "%g", delimiter=",", header=header, comments="")
    write_deepmimo(folder / "o1_28", measured.positions)
    return folder


@pytest.fixture
def readers_names(site, readers_files):
    """The variables that examples use without having assigned them."""
    measured, frequencies = site.measured, np.array([0.0, 1e6])
    gains = measured.channels[:, :, None, :, None, None]
    return {
        "chanforge": chanforge,
        "model": chanforge.load_model(readers_files / "site.safetensors"),
        "measured": measured,
        "augmented": site.pool,
        "positions": measured.positions,
        **dict.fromkeys(["test", "held_out", "another"], site.test),
        # What Sionna would give for one path to each user.
        "paths": SimpleNamespace(
            cfr=lambda frequencies: gains.repeat(len(frequencies), -1),
            cir=lambda: (gains, np.zeros(gains.shape[:-1])),
        ),
        "frequencies": frequencies,
        "num_rows": 2,
        "num_cols": 4,
    }


def write_deepmimo(folder, positions):
    """A version 3 scenario with three base stations, and one path to each user."""
    folder.mkdir()
    users = len(positions)
    savemat(folder / "params.mat", {"carrier_freq": 28e9, "transmit_power": 0.0, "num_BS": 3})
    path = {"p": np.array([[0, 1e-7, -90, 30, 90, 10, 100, 1]]).T}
    links = {"channels": np.full((1, users), path), "rx_locs": positions, "tx_loc": [0.0, 0, 6]}
    for station in (1, 2, 3):
        savemat(folder / f"BS{station}_UE_0-{users}.mat", links)
