from dataclasses import replace

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from chanforge import BeamPredictor, InputError, train_task
from chanforge.metrics.beams import codebook_powers
from chanforge.metrics.users import View
from chanforge.tasks.codebooks import dft_codebook, own_codebook, spread_beams


@pytest.fixture(scope="module")
def trained(rays):
    test = rays(300, seed=1)
    return *train_task("beam-prediction", rays(2000), test, set_b=7, error_db=0.0, steps=200), test


def test_it_finds_beams_that_were_not_measured(trained):
    figures = trained[1]
    assert figures["top_5"] >= figures["top_3"] >= figures["top_1"] > 0.85
    assert figures["power_loss_db"] < 0.2
    assert figures["references"]["strongest_measured"]["top_5"] < 0.55


def test_the_figures_are_those_of_its_predictions(trained):
    model, figures, test = trained
    powers = (np.abs(np.fft.fft(test.channels, 16)) ** 2).sum(1)
    ranked = model.predict(model.measure(test.channels) + 30, top=3)
    hits = ranked == powers.argmax(1)[:, None]
    lost = 10 * np.log10(powers.max(1) / powers[np.arange(300), ranked[:, 0]])
    assert (figures["top_1"], figures["top_3"]) == (hits[:, 0].mean(), hits.any(1).mean())
    assert figures["power_loss_db"] == pytest.approx(lost.mean(), abs=1e-4)


def test_measuring_every_beam_without_error_loses_nothing(rays):
    result = train_task(
        "beam-prediction", rays(20), rays(50, seed=1), set_b=16, error_db=0.0, steps=1
    )
    strongest = result.figures["references"]["strongest_measured"]
    assert strongest == {"top_1": 1, "top_3": 1, "top_5": 1, "power_loss_db": 0}


def test_an_uplink_set_gives_the_figures_of_its_downlink(rays):
    def uplink(users):
        return replace(users, channels=users.channels.swapaxes(1, 2), rx_shape=(8,), tx_shape=(2,))

    sets = rays(50), rays(50, seed=1)
    down, up = (train_task("beam-prediction", *pair, steps=5) for pair in (sets, map(uplink, sets)))
    assert down.figures == up.figures


def test_dft_beams_are_numbered_as_in_the_metrics(rays):
    users = rays(5, tx=(2, 4))
    powers = (np.abs(users.channels @ dft_codebook((2, 4), 2).T) ** 2).sum(1)
    np.testing.assert_allclose(powers, codebook_powers(users.channels, View.of(users)), atol=1e-13)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=2), st.floats(0.01, 1))
def test_spread_beams_are_distinct(grid, share):
    count = int(np.ceil(share * np.prod(grid)))
    assert len(set(spread_beams(tuple(grid), count)) & set(range(np.prod(grid)))) == count


def test_a_quarter_of_a_square_grid_is_every_other_beam_on_both_axes():
    assert (
        spread_beams((8, 8), 16).tolist() == np.arange(64).reshape(8, 8)[::2, ::2].ravel().tolist()
    )


def test_a_codebook_is_the_same_in_any_format_order_and_scale(tmp_path, rays):
    beams = dft_codebook((8,), 3)
    np.save(tmp_path / "rows.npy", beams)
    scipy.io.savemat(tmp_path / "columns.mat", {"F": 5 * beams.T, "carrier": 28e9})
    for source in (beams, tmp_path / "rows.npy", str(tmp_path / "columns.mat")):
        model = BeamPredictor.fit(rays(20), codebook=source, set_b=[1, 5], steps=1)
        np.testing.assert_allclose(model.settings.codebook, beams, atol=1e-6)


@pytest.mark.parametrize(
    ("beams", "message"),
    [(np.ones((5, 7)), "has 8 antennas"), (np.eye(9, 8), "beam 8"), ([["a"]], "not a matrix")],
)
def test_a_faulty_codebook_is_refused(beams, message):
    with pytest.raises(InputError, match=message):
        own_codebook(beams, 8)
