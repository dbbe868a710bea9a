"""The default on sparse links, on mixtures, and on cases unlike those that it was fitted to."""

import numpy as np
import pytest
import torch

from chanforge import ris
from chanforge.ris.evidence import unit_evidence
from chanforge.ris.shapes import learn_shapes

SPARSE = {"m1": 8, "m2": "3x4", "spacing": 0.5, "paths": 2}


def real_and_expected(model, cases):
    estimate = model.estimate(cases.without_channels())
    expected = 10 * np.log10(estimate.expected_nmse.mean())
    return ris.nmse_db(estimate.channels, cases.channels), expected


def zero_fill(cases):
    return ris.nmse_db(cases.observed, cases.channels)


@pytest.fixture(scope="module")
def sparse_model(simulate):
    return ris.fit(simulate(100, seed=1, **SPARSE), steps=6)


def test_the_training_cases_decide_the_kind_of_links(sparse_model, fitted):
    assert sparse_model.estimator.kinds == ("sparse",)
    assert fitted("bayes").estimator.kinds == ("diffuse",)


@pytest.mark.parametrize(("first", "second"), [((12,), (3, 4)), ((4, 3), (12,)), ((2, 6), (6, 2))])
def test_the_rows_of_a_surface_are_found_from_noisy_partial_cases(first, second, simulate):
    cases = simulate(100, **SPARSE | {"m1": first, "m2": second})
    assert learn_shapes(unit_evidence(cases, torch.device("cpu"))[0]) == ((3,), first, second)


def test_paths_fill_in_elements_that_are_uncorrelated(sparse_model, simulate, tmp_path):
    cases = simulate(36, snr=20, **SPARSE)
    sparse_model.save(tmp_path / "model.safetensors")
    real, expected = real_and_expected(ris.load_model(tmp_path / "model.safetensors"), cases)
    assert real < -20
    assert expected == pytest.approx(real, abs=3)


def test_a_sample_of_sparse_links_has_about_twice_the_error_of_the_mean(sparse_model, simulate):
    cases = simulate(36, snr=15, **SPARSE)
    estimate = sparse_model.estimate(cases, samples=1)
    mean, drawn = (
        np.median(np.square(np.abs(guess - cases.channels)).sum((1, 2, 3)))
        for guess in (estimate.channels, estimate.samples[:, 0])
    )
    assert 1.3 < drawn / mean < 3


def test_a_diffuse_rest_is_kept_beside_the_paths_and_pilots_reveal_it(sparse_model, simulate):
    cases = simulate(30, snr=20, diffuse=0.05, pilots=24, **SPARSE)
    real, expected = real_and_expected(sparse_model, cases.without_pilots())
    assert real < zero_fill(cases) - 1.5
    assert expected == pytest.approx(real, abs=3)
    assert real_and_expected(sparse_model, cases)[0] < real - 1


@pytest.mark.parametrize(
    "system",
    [
        {"spacing": 0.5},
        {"spacing": 0.5, "snr": 0},
        {"spacing": 0.35},
        {"spacing": 0.5, "paths": 2},
    ],
)
def test_unlike_cases_are_noticed_and_their_error_is_foretold(system, fitted, simulate, caplog):
    model, cases = fitted("bayes"), simulate(36, **system)
    real, expected = real_and_expected(model, cases)
    assert real < zero_fill(cases)
    assert expected == pytest.approx(real, abs=2)
    assert "unlike the model's training cases" in caplog.text


def test_many_unlike_cases_teach_their_own_statistics(fitted, simulate, caplog, monkeypatch):
    model, cases = fitted("bayes"), simulate(150, m2="2x4", spacing=0.2, snr=20)
    monkeypatch.setattr(type(model.estimator), "steps", 15)
    real, expected = real_and_expected(model, cases)
    assert "learned from the observations" in caplog.text
    assert real < zero_fill(cases) - 4
    assert expected == pytest.approx(real, abs=2)


@pytest.mark.parametrize("snr", [0, 20])
def test_like_cases_raise_no_alarm(snr, fitted, simulate, caplog):
    fitted("bayes").estimate(simulate(100, snr=snr))
    assert "unlike" not in caplog.text
