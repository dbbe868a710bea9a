"""The pose of a station in a street, whose mast, mounting and walls are known."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import chanforge
from chanforge import ChannelSet, InputError
from chanforge.measurement.extraction import Extraction
from chanforge.measurement.hardware import Hardware
from chanforge.measurement.pose.estimate import Pose
from chanforge.measurement.pose.prior import Stated
from chanforge.radio.arrays import SPEED_OF_LIGHT, array_axes
from chanforge.radio.patterns import Pattern
from chanforge.radio.ports import PortTable

MAST, CARRIER, TONES = np.array([0.0, 0, 12]), 3e9, 2e6 * np.arange(-6, 6)
WAVELENGTH = SPEED_OF_LIGHT / CARRIER
# Each wall's normal axis, its place on that axis, and its reflection coefficient.
WALLS = ((1, 50, 0.5), (1, -56, 0.35), (0, 125, 0.25))


def places(count=60, seed=0, width=35):
    return np.random.default_rng(seed).uniform(
        [25, 8 - width, 1.5], [100, 8 + width, 1.5], (count, 3)
    )


@dataclass(frozen=True)
class Street:
    angles: tuple = (25, 8, 0)
    shape: tuple = (4, 8)
    spacing: tuple = (0.5, 0.5)
    direct: float = 1.0

    @property
    def axes(self):
        return array_axes(*np.radians(self.angles))

    @property
    def steps(self):
        """Between rows and between columns, where there are several."""
        both = self.axes.T[[2, 1]] * np.array(self.spacing)[:, None]
        return both[np.array((1, *self.shape)[-2:]) > 1]

    def channels(self, at, user=0):
        grid = PortTable.uniform(self.shape, WAVELENGTH).coordinates * [0, *self.spacing[::-1]]
        ports, antennas = MAST + (grid - grid.mean(0)) @ self.axes.T, at[:, None] + user
        sources = [(np.reshape(self.direct, (-1, 1, 1, 1)), antennas)]
        for axis, place, coefficient in WALLS:
            mirrored = np.where(np.arange(3) == axis, 2 * place - antennas, antennas)
            sources.append((coefficient, mirrored))
        total = 0
        for amplitude, points in sources:
            lengths = np.linalg.norm(points[:, :, None] - ports, axis=3)[..., None]
            cycles = lengths * (CARRIER + TONES) / SPEED_OF_LIGHT
            total = total + amplitude / lengths * np.exp(-2j * np.pi * cycles)
        return total

    def measured(self, at=None, **description):
        at = places() if at is None else at
        return described(self.channels(at), at, tx_shape=self.shape, **description)


def described(clean, at, **description):
    noise = np.random.default_rng(1).standard_normal((*clean.shape, 2)) @ [1, 1j]
    noise *= 0.03 * np.sqrt((np.abs(clean) ** 2).mean((1, 2, 3), keepdims=True))
    band = {"carrier_hz": CARRIER, "subcarrier_offsets_hz": TONES}
    return ChannelSet(clean + noise, at, **band | description)


def posed(measured, **stated):
    rng = np.random.default_rng(0)
    return Pose.of(Hardware.as_described(measured, False, rng), rng, Stated(**stated))


def fitted(measured, **settings):
    return chanforge.fit(measured, steps=0, **settings)


def said(pose):
    return " ".join(pose.findings)


def beam_share(model, street, at, **rig):
    """The median share of the best beamforming gain that a drawn channel's best beam gets."""
    drawn, true = model.sample(at=at, **rig).channels[:, 0], street.channels(at)[:, 0]
    beams = np.linalg.svd(drawn, full_matrices=False)[0][..., 0]
    got = (np.abs(np.einsum("up,upt->ut", beams.conj(), true)) ** 2).sum(1)
    return np.median(got / np.linalg.svd(true, compute_uv=False)[:, 0] ** 2)


@pytest.mark.parametrize("given", [None, MAST], ids=["found", "given"])
@pytest.mark.parametrize(
    "street",
    [
        Street(),
        Street(spacing=(0.8, 0.4)),
        Street(spacing=(0.7, 0.7)),
        Street(angles=(-30, 35, 20)),
        Street(angles=(10, 5, 180)),
        Street(shape=(16,)),
    ],
    ids=["usual", "uneven", "wide", "rolled", "upside-down", "line"],
)
def test_place_mounting_and_spacing_are_found(street, given):
    pose = posed(street.measured(bs_position=given))
    assert pose.is_known
    assert pose.geometry.station == pytest.approx(MAST, abs=0.5 if given is None else 0)
    np.testing.assert_allclose(pose.geometry.at_station.steps, street.steps, atol=0.02)


@pytest.mark.parametrize("shape", [(4, 8), (32,)])
@pytest.mark.parametrize("seed", range(3))
def test_four_users_in_line_of_sight_among_forty_give_the_mounting(shape, seed):
    street = Street(shape=shape, direct=np.arange(40) < 4)
    pose = posed(street.measured(places(40, seed), bs_position=MAST))
    assert pose.is_known
    assert (pose.geometry.station == MAST).all()
    np.testing.assert_allclose(pose.geometry.at_station.steps, street.steps, atol=0.015)
    assert np.linalg.norm(pose.geometry.at_station.steps, axis=1) == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("given", [None, MAST], ids=["found", "given"])
def test_satellite_fixes_change_no_spacing_and_are_corrected(given):
    street, at, rng = Street(), places(100), np.random.default_rng(0)
    logged = at + np.random.default_rng(2).normal(0, [1, 1, 2], at.shape)
    measured = replace(street.measured(at, bs_position=given), positions=logged)
    hardware = Hardware.of(measured, False, rng)
    survey = Extraction.of(hardware, Pose.of(hardware, rng), None)
    geometry = survey.geometry
    assert np.linalg.norm(geometry.at_station.steps, axis=1) == pytest.approx(0.5, abs=1e-4)
    assert (survey.positions - at)[:, 2].std() < 0.3
    away = survey.positions - geometry.station
    misses = survey.paths.departures[:, 0].numpy() - away / np.linalg.norm(away, axis=1)[:, None]
    assert np.degrees(np.median(np.linalg.norm(misses, axis=1))) < 0.2


def test_true_heights_are_kept():
    at = places() + np.outer(np.arange(60) % 3, [0, 0, 3])
    hardware = Hardware.of(Street().measured(at), False, rng := np.random.default_rng(0))
    survey = Extraction.of(hardware, Pose.of(hardware, rng), None)
    np.testing.assert_allclose(survey.positions, at, atol=0.1)


@pytest.mark.parametrize("given", [None, MAST], ids=["found", "given"])
@pytest.mark.parametrize("kind", ["shuffled", "rayleigh"])
def test_no_pose_is_invented(kind, given):
    measured, rng = Street().measured(bs_position=given), np.random.default_rng(3)
    if kind == "shuffled":
        measured = replace(measured, positions=rng.permutation(measured.positions))
    else:
        fading = rng.standard_normal((*measured.channels.shape, 2)) @ [1, 1j]
        measured = replace(measured, channels=fading)
    pose = posed(measured)
    assert not pose.is_known
    assert not pose.geometry.at_station.found


@pytest.mark.parametrize("users_turn", [False, True])
def test_the_users_array_is_found_only_if_all_face_one_way(users_turn):
    street, at = Street(), places()
    bearings = 1 + np.random.default_rng(4).uniform(0, 2 * np.pi, (60, 1)) * users_turn
    step = 0.5 * np.stack([np.cos(bearings), np.sin(bearings), 0 * bearings], 2)
    channels = street.channels(at, WAVELENGTH * step * np.arange(-1.5, 2)[:, None])
    at_user = posed(described(channels, at, tx_shape=street.shape)).geometry.at_user
    assert at_user.found != users_turn
    if at_user.found:
        np.testing.assert_allclose(at_user.steps, step[0], atol=0.01)


@pytest.mark.parametrize("error", [(0, 20, 0), (-30, 0, 0), (0, 0, 10)])
def test_a_position_that_no_wall_explains_is_contradicted(error):
    pose = posed(Street().measured(bs_position=MAST + error))
    assert "contradict" in said(pose)
    assert pose.geometry.station == pytest.approx(MAST, abs=0.5)


def test_a_weak_direct_path_is_preferred_to_its_louder_image():
    pose = posed(Street(direct=0.3 * (np.arange(60) % 2)).measured())
    assert pose.geometry.station == pytest.approx(MAST, abs=1)


def test_a_mirror_image_leaves_the_pose_open(tmp_path):
    street = Street(direct=0.0)
    model = fitted(street.measured(bs_position=MAST))
    assert "contradict" not in " ".join(model.generator.findings())
    assert (model.bs_position == MAST).all()
    assert beam_share(model, replace(street, shape=(4, 16)), places(50, 1), tx="4x16") > 0.8
    for refused in (
        lambda: model.sample(3, bearing=25),
        lambda: model.sample(3, tilt=0),
        lambda: model.export(tmp_path / "paths.npz", 3),
    ):
        with pytest.raises(InputError, match="left open which way"):
            refused()


def test_a_stated_bearing_settles_what_no_direct_path_shows():
    street = Street(direct=0.0)
    model = fitted(street.measured(bs_position=MAST), bearing=25)
    np.testing.assert_allclose(model.rig(bearing=25).station.axes, street.axes, atol=0.01)
    at = places(50, 1)
    paths = model.paths(at=at)
    image = at * [1, -1, 1] + [0, 100, 0] - MAST
    strongest = paths.departures[np.arange(50), paths.powers.argmax(1)]
    assert np.median((strongest * image).sum(1) / np.linalg.norm(image, axis=1)) > 0.995


def test_statements_are_kept_exactly_where_the_data_agree():
    street = Street(spacing=(0.7, 0.5))
    pose = posed(street.measured(), bearing_deg=25.0, tilt_deg=8.0, spacing=(0.7, 0.5))
    assert "contradict" not in said(pose)
    np.testing.assert_allclose(pose.geometry.at_station.steps, street.steps, atol=1e-5)


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"bearing_deg": 60.0}, "bearing of 60°: they show 25°"),
        ({"bearing_deg": 170.0}, "bearing of 170°"),
        ({"tilt_deg": 0.0}, "tilt of 0°: they show 8°"),
        ({"spacing": (0.5, 0.7)}, "spacing of 0.50 and 0.70 wavelengths: they show 0.50 and 0.50"),
    ],
)
def test_statements_that_the_data_disprove_are_contradicted(stated, words):
    pose = posed(Street().measured(bs_position=MAST), **stated)
    assert f"contradict the stated {words}" in said(pose)
    np.testing.assert_allclose(pose.geometry.at_station.steps, Street().steps, atol=0.01)


def test_a_line_takes_the_tilt_that_is_stated():
    street = Street(shape=(16,))
    np.testing.assert_allclose(
        fitted(street.measured(), tilt=8).rig().station.axes, street.axes, atol=0.01
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bearing": 400}, "bearing in degrees"),
        ({"tilt": float("nan")}, "tilt in degrees"),
        ({"spacing": 0.043}, "spacing in wavelengths"),
        ({"spacing": "0.5,0.5,0.5"}, "one spacing"),
        ({"spacing": 0.5, "bs_ports": PortTable.uniform((4, 8))}, "Give only one"),
        ({"bearing": 0, "method": "nearest"}, "no setting 'bearing'"),
    ],
)
def test_bad_statements_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        chanforge.fit(Street().measured(places(12)), **settings)


def test_the_command_line_states_a_mounting(cli, tmp_path):
    street, files = Street(spacing=(0.7, 0.5)), (tmp_path / "in.npz", tmp_path / "out.safetensors")
    street.measured(places(20), bs_position=MAST).save(files[0])
    stated = ["--bearing", 25, "--tilt", 8, "--spacing", "0.7,0.5", "--steps", 5]
    assert cli("fit", files[0], "--out", files[1], *stated).status == 0
    station = chanforge.load_model(files[1]).rig().station
    np.testing.assert_allclose(station.axes, street.axes, atol=1e-5)
    assert np.ptp(station.positions_m, axis=0) / WAVELENGTH == pytest.approx(
        [0, 3.5, 2.1], abs=1e-4
    )


def test_one_straight_street_keeps_the_measured_phase_steps():
    street = Street()
    model = fitted(street.measured(places(80, width=0)))
    larger = replace(street, shape=(8, 16))
    assert beam_share(model, larger, places(50, 1, width=0), tx="8x16") > 0.85
    # The mast could stand on either side of the street.
    assert not model.generator.support.orientation


@pytest.mark.parametrize(
    ("angles", "shape", "drawn"),
    [
        ((25, 0, 90), (8,), (16,)),
        ((25, 8, -90), (8,), (16,)),
        ((25, 8, 0), (8, 1), (16, 1)),
        ((25, 8, 90), (4, 8), (4, 16)),
        ((25, 40, 0), (4, 8), (12, 8)),
    ],
    ids=["upright", "downward", "column", "on-its-side", "steep"],
)
def test_a_larger_array_grows_along_the_measured_one(angles, shape, drawn):
    street = Street(angles, shape)
    model = fitted(street.measured(bs_position=MAST))
    assert beam_share(model, replace(street, shape=drawn), places(50, 1), tx=drawn) > 0.85


@pytest.mark.parametrize("tilt", [70, 85, 90])
def test_a_panel_on_a_ceiling_faces_down_and_can_be_turned(tilt):
    under = places() * [0.4, 0.4, 1] - [25, 3, 0]
    model = fitted(Street((20, tilt, 0)).measured(under, bs_position=MAST), bearing=20, tilt=tilt)
    np.testing.assert_allclose(model.rig().station.axes, Street((20, tilt, 0)).axes, atol=0.02)
    turned = Street((45, 60, 0), (8, 8))
    assert (
        beam_share(model, turned, under[:20] + 0.3 * np.eye(3)[0], tx="8x8", bearing=45, tilt=60)
        > 0.9
    )


def test_a_mirror_image_leaves_a_stated_bearing_open():
    pose = posed(Street(direct=0.0).measured(), bearing_deg=25.0)
    assert not pose.is_known
    assert "--bs-position" in said(pose)


@pytest.mark.parametrize("facing_deg", [180, 130, -110])
def test_the_users_pattern_comes_out_whichever_way_they_face(facing_deg):
    street, at, axes = Street(), places(), array_axes(np.radians(facing_deg))
    home = (MAST - at) / np.linalg.norm(MAST - at, axis=1, keepdims=True)
    bare = replace(street, direct=100.0).channels(
        at, WAVELENGTH / 4 * np.outer([-1, 1], axes[:, 1])
    )
    seen = bare * Pattern.tr38901().amplitudes(home @ axes)[:, None, None, None]
    model = fitted(described(seen, at, tx_shape=street.shape), ue_pattern="tr38901")
    drawn = model.sample(at=at, ue_pattern="isotropic")
    assert np.median(10 * np.log10(drawn.power / ChannelSet(bare).power)) == pytest.approx(0, abs=1)
