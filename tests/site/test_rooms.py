"""Arrays as large as the room, whose waves can be predicted in phase."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import j0

import chanforge
from chanforge import ChannelSet
from chanforge.radio.arrays import SPEED_OF_LIGHT

CARRIER, TONES, WALL = 1.5e9, 4e6 * np.arange(-4, 4), 7.0
PANELS = np.concatenate(
    [np.linspace([0.2, 1, 2], [0.2, 1.5, 2], 6), np.linspace([2, 5.8, 1.6], [2.5, 5.8, 1.6], 6)]
)
LINE = np.linspace([1.5, 0.5, 1.2], [4.26, 0.5, 1.2], 24)


def room(ports, count, seed, raw):
    """A floor, and a wall at x = 7. A `raw` snapshot has its own phase and timing."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform([2, 2, 0.8], [5, 4.5, 0.8], (count, 3))
    images = [positions, positions * [1, 1, -1], positions * [-1, 1, 1] + [2 * WALL, 0, 0]]
    lengths = np.linalg.norm(np.stack(images)[:, :, None] - ports, axis=3)[..., None]
    waves = np.exp(-2j * np.pi * lengths * (CARRIER + TONES) / SPEED_OF_LIGHT) / lengths
    channels = np.tensordot([1, -0.5, -0.6], waves, 1)
    phases, delays = np.random.default_rng(9).random((2, len(ports), 1))
    channels *= np.exp(2j * np.pi * (phases + 1e-8 * delays * TONES))
    if raw:
        phases, delays = rng.random((2, count, 1, 1))
        channels *= np.exp(2j * np.pi * (phases + 4e-8 * delays * TONES))
    return ChannelSet(channels[:, None], positions, carrier_hz=CARRIER, subcarrier_offsets_hz=TONES)


@pytest.fixture(scope="module")
def panels_model(quick_fit):
    return quick_fit(room(PANELS, 60, 0, True), bs_ports=PANELS)


def test_distributed_panels_are_predicted_in_phase(panels_model, similarity):
    real = room(PANELS, 200, 1, False)
    assert similarity(panels_model.sample(at=real, mean=True), real) > 0.95


def test_the_floor_and_the_wall_are_found(panels_model):
    centre, found = PANELS.mean(0), panels_model.generator.sources()[:, :3]
    floor, wall = centre * [1, 1, -1], centre * [-1, 1, 1] + [2 * WALL, 0, 0]
    assert np.linalg.norm(found - floor, axis=1).min() < 0.1
    # Met nearly head on, a wall a wavelength further gives the same phases.
    assert np.linalg.norm(found - wall, axis=1).min() < 0.5


def test_a_line_in_a_room_is_placed_without_a_table(quick_fit, similarity):
    model, real = quick_fit(room(LINE, 60, 0, True)), room(LINE, 200, 1, False)
    assert np.linalg.norm((model.bs_position - LINE.mean(0))[:2]) < 0.2
    assert similarity(model.sample(at=real, mean=True), real) > 0.7


def test_a_room_model_survives_its_file(panels_model, tmp_path):
    panels_model.save(tmp_path / "room.safetensors")
    loaded = chanforge.load_model(tmp_path / "room.safetensors")
    first, second = (model.sample(20).channels for model in (panels_model, loaded))
    np.testing.assert_allclose(second, first, atol=1e-4 * np.abs(first).max())


@pytest.mark.parametrize("step", [0.2, 0.6, 2.0])
def test_the_mean_under_a_ceiling_beats_the_nearest_measurement(step, quick_fit, similarity):
    measured, real = (
        chanforge.simulate(100, site="ceiling", step=step, users_seed=seed) for seed in (0, 1)
    )
    nearest = chanforge.fit(measured, "nearest").sample(at=real)
    mean = quick_fit(measured).sample(at=real, mean=True)
    assert similarity(mean, real) >= similarity(nearest, real)


def test_rich_scattering_fades_along_a_route_as_jakes_found(quick_fit):
    rng = np.random.default_rng(0)
    channels = rng.standard_normal((150, 1, 8, 2)) @ [1, 1j]
    users = ChannelSet(channels, rng.uniform(0, 60, (150, 2)), carrier_hz=CARRIER)
    model = quick_fit(replace(users, bs_position=(-20, 0, 5)))
    tenth = SPEED_OF_LIGHT / CARRIER / 10
    moving = model.sample(300, speed=1, snapshots=10, interval=tenth).channels.reshape(300, 10, -1)
    correlation = (moving * moving[:, :1].conj()).mean((0, 2))
    assert correlation / correlation[0] == pytest.approx(j0(np.pi * np.arange(10) / 5), abs=0.1)


@pytest.mark.parametrize("turn_deg", [0, 180])
def test_panels_in_a_frame_of_their_own_are_placed(turn_deg, quick_fit, similarity):
    own = Rotation.from_euler("z", turn_deg, degrees=True).apply(PANELS - PANELS.mean(0))
    model, real = quick_fit(room(PANELS, 60, 0, True), bs_ports=own), room(PANELS, 200, 1, False)
    assert similarity(model.sample(at=real, mean=True), real) > 0.7


def test_some_of_the_measured_ports_keep_their_places(panels_model):
    whole, some = (panels_model.rig(portable=True, bs_ports=p) for p in (PANELS, PANELS[6:]))
    np.testing.assert_allclose(some.station.positions_m, whole.station.positions_m[6:])


def test_a_rounded_table_stands_for_the_measured_ports(quick_fit):
    ports = PANELS + 0.0037
    model = quick_fit(room(ports, 30, 0, True), bs_ports=ports)
    np.testing.assert_array_equal(
        model.sample(3, bs_ports=ports.round(2)).channels, model.sample(3).channels
    )


@pytest.mark.parametrize("ports", [np.vstack([PANELS, [6, 1, 2.4]]), PANELS - 0.13])
def test_other_ports_stay_in_the_rooms_frame(ports, panels_model):
    station = panels_model.rig(bs_ports=ports).station
    places = PANELS.mean(0) + station.positions_m @ station.axes.T
    np.testing.assert_allclose(places, ports, atol=1e-6)


def test_what_one_direction_of_arrival_would_get_wrong_is_refused(panels_model):
    with pytest.raises(chanforge.InputError, match="several antennas at the user"):
        panels_model.sample(5, rx=2)
    pytest.importorskip("sionna")
    with pytest.raises(chanforge.InputError, match="one Doppler shift"):
        panels_model.to_sionna(speed=1)
