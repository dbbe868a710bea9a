import numpy as np
import pytest

from chanforge import InputError, ris
from chanforge.ris import system


def links(count, first=(5,), second=(7,), spacing=0.25, **options):
    places = (system.element_positions(shape, spacing) for shape in (first, second))
    return system.draw_links(count, 3, *places, np.random.default_rng(0), **options)


def sample_correlation(values, axis):
    fibres = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    return fibres @ fibres.conj().T / fibres.shape[1]


def test_the_cascade_gives_the_end_to_end_channel():
    drawn, random = links(4), np.random.default_rng(1)
    phases_1, phases_2 = random.uniform(0, 7, (4, 1, 5)), random.uniform(0, 7, (4, 1, 7))
    summed = system.end_to_end(drawn.cascade(), phases_1, phases_2)
    for case, (g, d, u) in enumerate(zip(*drawn, strict=True)):
        first, second = (np.diag(np.exp(1j * p[case, 0])) for p in (phases_1, phases_2))
        np.testing.assert_allclose(summed[case, 0], g @ second @ d @ first @ u, atol=1e-4)


@pytest.mark.parametrize("spacing", [0.125, 0.25, 0.5])
def test_the_sample_correlation_is_the_sinc_matrix(spacing):
    g, d, u = links(20_000, spacing=spacing)
    for values, axis in ((g, 2), (d, 1), (d, 2), (u, 1)):
        index = np.arange(values.shape[axis])
        k = 2 * np.pi * np.abs(index[:, None] - index) * spacing + 1e-12
        np.testing.assert_allclose(sample_correlation(values, axis), np.sin(k) / k, atol=0.03)


def test_planar_surfaces_correlate_by_distance_and_antennas_by_their_setting():
    g = links(20_000, second=(2, 3), antenna_correlation=0.7).station
    neighbours = sample_correlation(g, 2)[0, [1, 3, 4]]
    np.testing.assert_allclose(neighbours, np.sinc([0.5, 0.5, 0.5**0.5]), atol=0.03)
    np.testing.assert_allclose(sample_correlation(g, 1)[0], [1, 0.7, 0.49], atol=0.03)


def test_a_rician_link_keeps_unit_power_with_its_share_in_the_mean():
    for link in links(10_000, k_factor=3):
        assert np.mean(abs(link) ** 2) == pytest.approx(1, abs=0.03)
        assert np.mean(abs(link.mean(0)) ** 2) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("pattern", system.PATTERNS)
@pytest.mark.parametrize(("elements", "ratio"), [(16, 0.2), (16, 0.5), (7, 0.8), (5, 0), (1, 0.2)])
def test_masks_hide_the_rounded_share_in_their_pattern(pattern, elements, ratio):
    masks = system.draw_masks(50, elements, ratio, pattern, np.random.default_rng(0))
    assert ((~masks).sum(1) == round(ratio * elements)).all()
    gaps = {int(gap) for mask in masks for gap in np.diff(np.flatnonzero(~mask))}
    if pattern == "block":
        assert gaps <= {1}
    if pattern == "regular" and gaps:
        assert max(gaps) - min(gaps) <= 1


def test_entries_and_pilots_carry_noise_at_the_snr(simulate):
    cases = simulate(1000, snr=7, pilots=5)
    seen = np.broadcast_to(cases.mask[:, None, None], cases.observed.shape)
    clean = system.end_to_end(cases.channels, cases.pilot_phases_1, cases.pilot_phases_2)
    assert not cases.observed[~seen].any()
    for signal, noise, variance in (
        (cases.channels, (cases.observed - cases.channels)[seen], cases.noise_variance),
        (clean, cases.pilots - clean, cases.pilot_noise_variance),
    ):
        assert variance == pytest.approx(np.mean(abs(signal) ** 2) / 10**0.7, rel=1e-3)
        assert np.mean(abs(noise) ** 2) == pytest.approx(variance[0], rel=0.04)


def test_the_seed_fixes_the_channels_however_they_are_observed(simulate):
    first = simulate(3).channels
    np.testing.assert_array_equal(first, simulate(3, snr=0, pilots=2, mask_ratio=0.5).channels)
    assert not np.allclose(first, simulate(3, seed=1).channels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_ratio": 1}, "mask empty"),
        ({"mask_ratio": -0.1}, "mask ratio"),
        ({"mask_pattern": "stripes"}, "random, regular, block"),
        ({"snr": float("nan")}, "SNR"),
        ({"spacing": -1}, "spacing"),
        ({"m1": "4x"}, "--m1"),
        ({"m2": 10**6}, "limits"),
        ({"pilots": -1}, "pilots"),
    ],
)
def test_impossible_systems_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ris.simulate(5, **options)


def test_a_sparse_link_has_the_rank_of_its_paths_and_a_diffuse_share_fills_it():
    g, d, _ = links(5, spacing=0.5, paths=(2, 3, 1))
    assert set(np.linalg.matrix_rank(g, 1e-4)) == {2}
    assert set(np.linalg.matrix_rank(d, 1e-4)) == {3}
    mixed = links(5, spacing=0.5, paths=(2, 3, 1), diffuse=0.2).between
    assert set(np.linalg.matrix_rank(mixed, 1e-4)) == {5}


@pytest.mark.parametrize("diffuse", [0, 0.3])
def test_sparse_links_have_the_correlation_of_diffuse_ones(diffuse):
    d = links(20_000, second=(2, 3), paths=(2, 2, 2), diffuse=diffuse).between
    expected = system.correlation(system.element_positions((2, 3), 0.25))
    np.testing.assert_allclose(sample_correlation(d, 1), expected, atol=0.03)


@pytest.mark.parametrize(
    "options", [{"paths": 0}, {"paths": "2,3"}, {"paths": "few"}, {"paths": 65}, {"diffuse": 0.5}]
)
def test_unsound_paths_are_refused(options):
    with pytest.raises(InputError, match="paths"):
        ris.simulate(1, **options)
