"""Users of one drop share a realisation of the site, and a forecast holds what it says."""

import numpy as np
import pytest

import chanforge
from chanforge.radio.render import render
from chanforge.site.drops import Purpose, SharedDrops


@pytest.fixture(scope="module")
def model(measured, quick_fit):
    return quick_fit(measured)


def test_a_drops_noise_is_standard_normal_and_smooth():
    drops, keys = SharedDrops(0, np.arange(20_000), 3e9), np.zeros((20_000, 1), int)
    here, near, far = (
        drops.normal(Purpose.LEVELS, keys, np.tile([3.3 + step, -1.2, 0], (20_000, 1)))[:, 0]
        for step in (0, 0.05, 2.5)
    )
    assert (here.mean(), here.std()) == pytest.approx((0, 1), abs=0.03)
    assert np.corrcoef(here, near)[0, 1] > 0.99
    assert np.corrcoef(here, far)[0, 1] == pytest.approx(0, abs=0.03)


def gains_db(model, positions, numbers):
    paths = model.generator.paths(positions, SharedDrops(0, numbers, model.rig().carrier_hz))
    return 10 * np.log10(paths.powers.sum(1).numpy()), render(paths, model.rig()).numpy()


def test_close_users_share_their_gain_only_within_a_drop(model, real):
    numbers, aside = np.arange(len(real)), real.positions + np.array([0.01, 0, 0])
    here, same, other = (
        gains_db(model, *users)[0]
        for users in ((real.positions, numbers), (aside, numbers), (aside, numbers + 1000))
    )
    assert np.quantile(np.abs(here - same), 0.9) < 0.3
    assert np.quantile(np.abs(here - other), 0.9) > 1.5


def test_users_of_shared_drops_have_the_gains_of_those_alone(model, real):
    real = real.positions.repeat(10, 0)
    channels = gains_db(model, real, np.arange(len(real)))[1]
    shared, alone = (
        10 * np.log10(each.power)
        for each in (chanforge.ChannelSet(channels), model.sample(at=real))
    )
    assert np.mean(shared - alone) == pytest.approx(0, abs=0.25)
    assert shared.std() == pytest.approx(alone.std(), rel=0.1)


def test_the_gains_range_holds_eight_users_in_ten(model, real):
    forecast = model.predict(real)
    for users, within in ((real, 0.1), (model.sample(at=real), 0.08)):
        gains = 10 * np.log10(users.power)
        inside = (forecast.gain_low_db < gains) & (gains < forecast.gain_high_db)
        assert inside.mean() == pytest.approx(0.8, abs=within)


def test_another_rigs_range_moves_with_its_gain(model, real):
    own, larger = (model.predict(real[:60], tx=ports) for ports in (32, 64))
    for name in ("gain_low_db", "gain_db", "gain_high_db"):
        assert np.mean(getattr(larger, name) - getattr(own, name)) == pytest.approx(3, abs=0.7)
