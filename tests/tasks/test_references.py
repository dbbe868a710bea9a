"""The standard's codebooks, against the sizes and structure that TS 38.214 gives them."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from chanforge.radio.ports import PortTable
from chanforge.tasks.feedback.etype_2 import BeamCombination
from chanforge.tasks.feedback.panel import PortGrid
from chanforge.tasks.feedback.scoring import FeedbackStudy
from chanforge.tasks.feedback.type_1 import TypeOne


def grid(n1, n2):
    return PortGrid(np.arange(2 * n1 * n2).reshape(2, n1, n2))


def noise(*shape):
    values = np.random.default_rng(0).standard_normal((*shape, 2)).view(complex)[..., 0]
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def sgcs(first, second):
    return np.abs(np.vecdot(first, second)) ** 2


@pytest.mark.parametrize(
    ("rank", "type_1", "etype_2"),
    [
        (1, [10, 34, 10, 58], [62, 91, 111, 168, 225, 279, 243, 328]),
        (2, [11, 23, 11, 47], [113, 169, 207, 319, 431, 539, 467, 635]),
        (4, [10, 22], [111, 167, 207, 319, 511, 567]),
    ],
)
def test_payloads_for_32_ports_and_13_subbands(rank, type_1, etype_2):
    offered = FeedbackStudy(rank, 4).references(grid(8, 2), 52)
    assert [setting.bits for setting in offered["type_1"]] == type_1
    assert [setting.bits for setting in offered["etype_2"]] == etype_2


@pytest.mark.parametrize("shape", [(2, 1), (2, 2), (3, 2), (6, 1), (4, 2), (4, 4)])
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_type_1_precoders_are_orthonormal_and_found_again(shape, rank):
    for setting in TypeOne.settings(grid(*shape), rank, 2)[1::2]:
        table = setting.precoders
        assert np.abs(table @ table.conj().mT - np.eye(rank)).max() < 1e-5
        sent = table[1, -1, -1, [0, -1]].swapaxes(0, 1)[None]
        np.testing.assert_allclose(sgcs(setting.quantise(sent), sent), 1, atol=1e-5)


def test_etype_2_finds_its_own_precoder_under_any_phase_in_each_subband():
    panel, subbands = grid(4, 2), np.arange(13)[:, None]
    first, second = panel.beams()[1, 2], panel.beams()[9, 6]
    echo = 0.5j * np.exp(2j * np.pi * 3 * subbands / 13) * second
    sent = np.hstack([first + echo, np.tile(-(2**-0.75) * first, (13, 1))])
    sent = (sent / np.linalg.norm(sent, axis=1, keepdims=True) * noise(13, 1))[None, None]
    found = BeamCombination.settings(panel, 1, 13)[0].quantise(sent)
    np.testing.assert_allclose(sgcs(found, sent), 1, atol=1e-5)


@pytest.mark.parametrize(("rank", "subbands"), [(1, 13), (4, 13), (2, 24)])
def test_etype_2_reports_no_more_than_its_bits_can_say(rank, subbands):
    setting = BeamCombination.settings(grid(4, 2), rank, subbands)[3]
    reported = setting.reported(noise(20, rank, subbands, 8))
    sent = reported != 0
    assert sent.sum((2, 3)).max() <= setting.layer_limit
    assert sent.sum((1, 2, 3)).max() == setting.total_limit
    assert sent.any(3).sum(2).max() == setting.taps
    np.testing.assert_allclose(np.abs(reported[:, :, 0] - 1).min(2), 0, atol=1e-9)
    for steps in (4 * np.log2(np.abs(reported[sent])), np.angle(reported[sent]) * 8 / np.pi):
        np.testing.assert_allclose(steps, steps.round(), atol=1e-6)
    if subbands > 19:
        for used in sent.any((1, 3)):
            windows = (np.roll(used, shift) for shift in range(2 * setting.taps))
            assert any(not window[2 * setting.taps :].any() for window in windows)


@pytest.mark.parametrize("shape", [(2, 8), (4, 4), (1, 6), (4, 1), (1, 1)])
def test_the_grid_comes_from_the_table_in_any_order_and_frame(shape):
    places = np.indices((2, *shape)).reshape(3, -1).T
    places = places[np.random.default_rng(0).permutation(len(places))]
    metres = Rotation.random(random_state=1).apply(places * [0, 0.068, 0.043]) + 500
    found = PortGrid.of(PortTable(metres.round(3), places[:, 0]), (len(places),))
    assert found.ports.shape == (2, max(shape), min(shape))
    for axis in range(3):
        steps = np.diff(places[found.ports], axis=axis).reshape(-1, 3)
        assert (steps == steps[:1]).all()
        assert (np.abs(steps).sum(1) == 1).all()


def test_scattered_ports_are_pointed_out(caplog):
    table = PortTable(np.random.default_rng(0).random((8, 3)), np.zeros(8, int))
    assert PortGrid.of(table, (8,)).ports.shape == (1, 8, 1)
    assert "don't fill one regular panel" in caplog.text
