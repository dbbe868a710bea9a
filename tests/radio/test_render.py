from dataclasses import replace

import numpy as np
import pytest
import torch

from chanforge.errors import InputError
from chanforge.radio.arrays import SPEED_OF_LIGHT, array_axes
from chanforge.radio.paths import Paths
from chanforge.radio.patterns import Pattern
from chanforge.radio.ports import PortTable
from chanforge.radio.render import port_coefficients, render, turned
from chanforge.radio.rig import Antennas, Rig

CARRIER = 3.5e9


def antennas(shape, slants=(0.0,), interleaved=False):
    one = Antennas.of(PortTable.uniform(shape), CARRIER)
    places, slants = np.tile(one.positions_m, (len(slants), 1)), np.repeat(slants, len(one))
    order = np.arange(len(slants)).reshape(-1, len(one)).T.ravel() if interleaved else slice(None)
    return Antennas(places[order], slants[order])


def random_paths(seed, users=3, count=5):
    rng = np.random.default_rng(seed)
    directions = rng.standard_normal((2, users, count, 3))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    gains = rng.standard_normal((users, count, 2, 2, 2)) @ [1, 1j]
    radii = rng.uniform(2, 50, (2, users, count))
    return Paths(gains, rng.uniform(0, 3e-7, (users, count)), *directions, *radii)


def by_geometry(paths, rig):
    """Port-to-source distances and fields, with no shortcut."""
    lengths, fields = [], []
    for end, directions, radii in (
        (rig.user, paths.arrivals, paths.arrival_radii_m),
        (rig.station, paths.departures, paths.departure_radii_m),
    ):
        sources = (directions * radii[..., None])[:, :, None]
        apart = np.linalg.norm(sources - end.positions_m @ end.axes.T, axis=-1)
        lengths.append(apart - radii[..., None])
        fields.append([np.cos(np.radians(end.slants_deg)), np.sin(np.radians(end.slants_deg))])
    extra = (lengths[0][..., None] + lengths[1][:, :, None])[..., None] / SPEED_OF_LIGHT
    cycles = (
        extra * (CARRIER + rig.offsets_hz) + paths.delays_s[..., None, None, None] * rig.offsets_hz
    )
    coupling = np.einsum("ar,upab,bt->uprt", fields[0], paths.gains, fields[1])
    return (coupling[..., None] * np.exp(-2j * np.pi * cycles)).sum(1)


def error_db(found, true):
    return 10 * np.log10((np.abs(found - true) ** 2).sum() / (np.abs(true) ** 2).sum())


@pytest.mark.parametrize("spacing_hz", [3e4, 2e6, 5e7])
@pytest.mark.parametrize("interleaved", [False, True])
def test_channels_are_within_40_db_of_exact_spherical_waves(spacing_hz, interleaved):
    station = replace(antennas((2, 16), (45.0, -45.0), interleaved), axes=array_axes(0.7, 0.2))
    offsets = np.fft.fftfreq(16, 1 / 16) * spacing_hz
    rig, paths = Rig(station, antennas((2,), (0.0, 90.0)), CARRIER, offsets), random_paths(0)
    assert error_db(render(paths, rig), by_geometry(paths, rig)) < -40


def test_tensors_give_the_channels_that_arrays_do():
    station = replace(antennas((8,)), pattern=Pattern.tr38901())
    rig, paths = Rig(station, antennas((2,)), CARRIER, np.arange(4) * 1e7), random_paths(1)
    assert error_db(render(paths.map(torch.from_numpy), rig).numpy(), render(paths, rig)) < -100


def test_the_uplink_is_the_transpose_and_the_sum_of_the_taps():
    rig, paths = Rig(antennas((8,)), antennas((2,)), CARRIER), random_paths(2)
    uplink = render(paths, replace(rig, uplink=True))
    np.testing.assert_allclose(uplink, port_coefficients(paths, rig).sum(1).mT, atol=1e-5)


def test_a_user_who_turns_with_the_paths_sees_no_change():
    rig, paths = Rig(antennas((4,)), antennas((4,)), CARRIER), random_paths(3)
    facings = np.array([0.3, 2.0, -1.0])
    both = replace(paths, arrivals=turned(paths.arrivals, facings[:, None]), facings_rad=facings)
    np.testing.assert_allclose(render(both, rig), render(paths, rig), atol=1e-4)


def test_a_doppler_shift_turns_the_phase():
    rig = Rig(antennas((2,)), antennas((1,)), CARRIER)
    paths = replace(random_paths(4, count=1), doppler_hz=np.full((3, 1), 100.0))
    np.testing.assert_allclose(
        render(paths, rig, time_s=0.0025), 1j * render(paths, rig), atol=1e-5
    )


def test_the_sector_pattern_has_8_dbi_and_a_65_degree_beam():
    angles = np.radians([0, 32.5, 180])
    directions = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    gains_db = 20 * np.log10(Pattern.tr38901().amplitudes(directions))
    np.testing.assert_allclose(gains_db, [8, 5, -22], atol=0.01)


def test_paths_with_a_part_for_each_port_refuse_another_rig():
    paths = replace(random_paths(5), port_gains=np.ones((3, 5, 4), complex))
    with pytest.raises(InputError, match="other ports"):
        render(paths, Rig(antennas((8,)), antennas((1,)), CARRIER))
