"""Routes whose fading and Doppler are known."""

from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet, evaluate
from chanforge.metrics.time_figures import RouteStretches, motion_figures
from chanforge.metrics.users import View
from chanforge.radio.arrays import SPEED_OF_LIGHT

ROUTES, SNAPSHOTS, WAVELENGTH, STEP = 24, 10, 0.1, 0.02


def routes(cosines, seed=0):
    """Users who walk along x, with paths that arrive at these (routes, paths) cosines to it."""
    rng = np.random.default_rng(seed)
    route, snapshot = np.indices((ROUTES, SNAPSHOTS)).reshape(2, -1)
    turns = cosines[route] * (snapshot * STEP / WAVELENGTH)[:, None]
    turns += rng.random(cosines.shape)[route]
    across = np.exp(2j * np.pi * rng.random((*cosines.shape, 1)) * np.arange(8))
    channels = np.einsum("up,upt->ut", np.exp(2j * np.pi * turns), across[route])
    starts = np.random.default_rng(9).uniform(0, 100, (ROUTES, 2))
    positions = starts[route] + np.outer(snapshot, [STEP, 0])
    carrier = SPEED_OF_LIGHT / WAVELENGTH
    return ChannelSet(
        channels[:, None], positions, carrier_hz=carrier, route=route, time_s=snapshot / 100
    )


def figures(generated, real):
    return motion_figures(*(RouteStretches.of(each, View.of(real)) for each in (generated, real)))[
        0
    ]


def scrambled(channel_set):
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random((len(channel_set), 1, 1)))
    return replace(channel_set, channels=channel_set.channels * phases)


RICH = np.cos(np.random.default_rng(1).uniform(0, np.pi, (ROUTES, 4)))


def test_the_doppler_error_is_that_of_the_cosine_of_arrival_in_any_order_of_rows():
    real, generated = routes(np.full((ROUTES, 1), 0.5)), routes(np.full((ROUTES, 1), 0.2))
    found = figures(generated[np.random.default_rng(0).permutation(len(real))], real)
    expected = {"doppler_error": 0.3, "time_coherence_distance": 0}
    assert found == pytest.approx(expected | {"beam_switches": 0, "gain_step_db": 0}, abs=1e-4)


def test_a_phase_for_each_real_snapshot_is_ignored():
    found = figures(routes(RICH), scrambled(routes(RICH)))
    assert found["time_coherence_distance"] < 1e-5
    assert "doppler_error" not in found


def test_true_routes_are_faithful_and_independent_snapshots_are_not():
    real = routes(RICH)
    # Each route is another draw, which a classifier could learn by heart from its twins.
    assert evaluate(routes(RICH, seed=1), real).verdict.code == "faithful"
    result = evaluate(scrambled(routes(RICH, seed=1)), real)
    assert result.verdict.code == "differs"
    assert result.verdict.reasons[0].startswith("The time correlations")


def test_routes_at_another_pace_are_not_compared_in_time():
    real = routes(RICH)[:60]
    for generated in (replace(real, time_s=3 * real.time_s), replace(real, route=None)):
        result = evaluate(generated, real)
        assert "time_coherence_distance" not in result.figures
        assert any("Time was not judged" in reason for reason in result.verdict.reasons)
