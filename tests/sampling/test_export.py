"""Streamed files hold what the in-memory route gives."""

import tracemalloc

import numpy as np
import pytest

import chanforge
from chanforge.formats import matlab, npy
from chanforge.formats.containers import open_variables
from chanforge.sampling.writing import Written, write_draws

NAMES = ["set.npz", "set.h5", "set.mat", "large.mat"]


@pytest.fixture(scope="module")
def measured():
    return chanforge.simulate(30, tx="2x4", rx=2)


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch, name):
    monkeypatch.setattr(npy, "_SPOOL_BYTES", 10_000)
    if name == "large.mat":
        monkeypatch.setattr(matlab, "MAX_V5_BYTES", 0)


def contents(path):
    with open_variables(path) as variables:
        return {variable.name: variable.read() for variable in variables}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", [{}, {"domain": "paper"}, {"normalise": True}])
def test_a_streamed_file_equals_a_saved_one(tmp_path, measured, name, form):
    chanforge.augment(measured, 5000, "noise", seed=3).save(tmp_path / f"saved-{name}", **form)
    written = chanforge.augment_to(tmp_path / name, measured, 5000, "noise", seed=3, **form)
    assert written == Written(users=5000, generated=4970, without_path=0)
    saved, streamed = contents(tmp_path / f"saved-{name}"), contents(tmp_path / name)
    assert saved.keys() == streamed.keys()
    for key, values in saved.items():
        np.testing.assert_array_equal(streamed[key], values, strict=True)


@pytest.mark.parametrize("name", ["set.npz", "set.h5", "large.mat"])
def test_the_memory_of_writing_does_not_grow_with_the_count(tmp_path, measured, name):
    model, peaks = chanforge.fit(measured, "nearest"), []
    for count in (20_000, 100_000):
        draws = model.draws(count)
        tracemalloc.start()
        write_draws(draws, tmp_path / name)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Holding only the added users' positions would take 1.9 MB.
    assert peaks[1] < peaks[0] + 1e6
