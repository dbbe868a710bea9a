import json
import runpy
from dataclasses import replace

import numpy as np
import pytest

import chanforge
from chanforge import ChannelSet, InputError, evaluate, simulate

SMALL = {"tx": 8, "rx": 2}


@pytest.fixture(scope="module")
def site():
    """Measurements, real users, and a perfect generator: the true channel a step away."""
    users = simulate(260, **SMALL)
    beside = simulate(at=users.positions[40:] + 0.2, **SMALL)
    return users[:40], users[40:], replace(beside, positions=users.positions[40:], synthetic=True)


def test_a_perfect_generator_is_found_faithful(site):
    measured, real, generated = site
    result = evaluate(generated, real, measured)
    assert result.verdict.code == "faithful"
    assert result.figures["peak_exact"] > result.reference["peak_exact"] > 0.5
    assert result.figures.keys() == result.reference.keys()


def test_repeating_the_measurements_is_found_out(site):
    measured, real, _ = site
    augmented = chanforge.augment(measured, 400, "nearest")
    result = evaluate(augmented, real)
    assert result.figures["copies"] == 1
    assert result.settings["generated_users"] == 360
    assert result.verdict.code == "differs"


def test_judging_by_the_measurements_themselves_earns_no_praise(site):
    real = site[1]
    assert evaluate(replace(real, synthetic=True), real, real).verdict.code == "not-held-out"


def test_right_channels_at_wrong_positions_are_found_out():
    real = simulate(150)
    result = evaluate(replace(real, channels=np.roll(real.channels, 1, axis=0)), real)
    assert result.figures["gain_distance_db"] == 0
    assert result.verdict.code == "differs"


def test_position_is_judged_in_sets_that_share_none(site):
    real, elsewhere = site[1], simulate(600, users_seed=1, **SMALL)
    assert evaluate(elsewhere, real[:99]).figures["position_skill"] > 0.9
    result = evaluate(replace(elsewhere, positions=elsewhere.positions[::-1]), real)
    assert abs(result.figures["position_skill"]) < 0.2
    assert result.verdict.code == "differs"
    assert "positions" in result.verdict.advice


def test_rounding_in_normalised_gains_gives_nothing_away(site):
    real, generated = (
        replace(each, channels=each.channels * scale / np.sqrt(each.power)[:, None, None])
        for each, scale in zip(site[1:], (1, 1 + 1e-6), strict=True)
    )
    assert evaluate(generated, real).verdict.code == "faithful"


def test_the_true_channels_are_faithful_to_their_noisy_measurements():
    clean = simulate(150, tx=8, rx=1, subcarriers=24, subcarrier_spacing_hz=1e5)
    noise = np.random.default_rng(0).standard_normal((*clean.channels.shape, 2)) @ [1, 1j]
    noise *= np.sqrt(clean.power / 8 / 20)[:, None, None, None]
    real = replace(clean, channels=clean.channels + noise)
    result = evaluate(clean, real)
    assert result.verdict.code == "faithful"
    assert any("SNR of 10 dB" in reason for reason in result.verdict.reasons)
    assert result.figures["similarity"] == pytest.approx(0.92, abs=0.02)
    assert evaluate(real, clean).verdict.code == "differs"


def test_rounding_or_junk_on_guard_tones_is_as_good_as_zeros():
    users, live = simulate(60, tx=4, rx=1, subcarriers=8), np.arange(8) % 4 > 0
    exact = replace(users, channels=users.channels * live)
    expected = evaluate(exact[:30], exact[30:]).figures
    for channels in (np.fft.fft(np.fft.ifft(exact.channels)), np.where(live, users.channels, 9)):
        real = replace(users, channels=channels)[30:]
        assert evaluate(exact[:30], real).figures == pytest.approx(expected, abs=1e-3)


def test_ports_in_any_order_are_judged_without_beams_or_by_their_table():
    users = simulate(80, tx=16, rx=1)
    nearby = replace(simulate(at=users.positions + 1, tx=16, rx=1), positions=users.positions)
    order = np.random.default_rng(0).permutation(16)
    shuffled = [ChannelSet(s.channels[..., order], s.positions) for s in (nearby, users)]
    expected, blind = evaluate(nearby, users).figures, evaluate(*shuffled)
    assert not blind.comparison.has_beams
    for name in ("similarity", "beam_efficiency", "position_skill"):
        assert blind.figures[name] == pytest.approx(expected[name])
    told = evaluate(*shuffled, bs_ports=np.outer(order, [0, 0.5, 0]), ue_ports=[[0, 0, 0]])
    assert told.figures["beam_loss_db"] == pytest.approx(expected["beam_loss_db"])


def test_files_and_lists_are_taken_and_arrays_refused(site, tmp_path):
    _, real, generated = (each[:40] for each in site)
    real.save(tmp_path / "real.npz")
    result = evaluate([generated[:9], generated[9:]], tmp_path / "real.npz")
    assert result.figures == evaluate(generated, real).figures
    assert len(chanforge.augment(str(tmp_path / "real.npz"), 5e1, "nearest", seed=None)) == 50
    for call in (evaluate, chanforge.augment):
        with pytest.raises(InputError, match="a ChannelSet or a list"):
            call(real.channels, real)


def test_an_input_among_a_list_is_not_overwritten(site, tmp_path):
    site[0].save(tmp_path / "second.npz")
    with pytest.raises(InputError, match="second"):
        chanforge.augment_to(tmp_path / "second.npz", [site[1], tmp_path / "second.npz"], 300)
    assert len(chanforge.load(tmp_path / "second.npz")) == 40


def test_augmenting_keeps_routes_and_ports(site, tmp_path):
    route, snapshot = np.indices((10, 4)).reshape(2, -1)
    measured = replace(site[0], route=route, time_s=10.0 * snapshot, ue_ports=np.eye(2, 3))
    chanforge.augment_to(tmp_path / "more.npz", measured, 60, "nearest")
    for more in (chanforge.augment(measured, 60, "nearest"), chanforge.load(tmp_path / "more.npz")):
        assert [len(rows) for rows in more.route_rows()] == [4] * 10 + [1] * 20
        np.testing.assert_array_equal(more.time_s[:40], measured.time_s)
        np.testing.assert_array_equal(more.ue_ports.coordinates, np.eye(2, 3))


def test_sets_at_different_positions_get_distribution_figures_only(site):
    _, real, generated = site
    for other in (simulate(150, users_seed=1, **SMALL), ChannelSet(generated.channels)):
        result = evaluate(other, real).to_json()
        assert not result["paired"]
        assert {"detector_auc", "gain_distance_db", "fingerprint_distance"} <= result.keys()
        assert not {"peak_exact", "peak_cdf", "beam_loss_db", "gain_error_db"} & result.keys()


def test_figures_are_blind_to_phase_units_frame_and_link_direction(site):
    measured, real, generated = (each[:80] for each in site)
    rng = np.random.default_rng(0)

    def disguised(each):
        phases = np.exp(2j * np.pi * rng.random((len(each), 1, 1)))
        return ChannelSet(1e-17 * phases * each.channels.swapaxes(1, 2), each.positions + 5e6)

    plain, other = (
        evaluate(generated, real, measured),
        evaluate(*map(disguised, (generated, real, measured))),
    )
    assert other.figures == pytest.approx(plain.figures, abs=1e-4)
    assert other.reference == pytest.approx(plain.reference, abs=1e-4)
    assert other.settings["bs_side"] == "rx"


def test_few_channels_get_no_detector_figure_and_no_praise(site):
    _, real, generated = site
    result = evaluate(generated[:30], real[:30])
    assert "detector_auc" not in result.figures
    assert result.verdict.code == "too-few"


def test_coverage_is_counted_and_dead_users_leave_the_other_figures(site):
    real = site[1][:80]
    generated = replace(real, channels=real.channels * (np.arange(80) >= 20)[:, None, None])
    figures = evaluate(generated, real).figures
    assert (figures["coverage_agreement"], figures["coverage_share"]) == (0.75, 0.75)
    assert (figures["peak_exact"], figures["gain_error_db"]) == (1, 0)


def test_a_panel_named_by_either_set_is_used():
    real = simulate(20, tx="4x4")
    assert evaluate(real, ChannelSet(real.channels)).comparison.view.bs_shape == (4, 4)


@pytest.mark.parametrize(
    "layout", [{"tx": 1, "rx": 1}, {"tx": "8x1", "rx": 1}, {"tx": "2x2", "rx": 2, "subcarriers": 2}]
)
def test_any_layout_gives_finite_figures(layout):
    users = simulate(220, **layout)
    result = evaluate(users[:110], users[110:], users[:10])
    assert np.isfinite([*result.figures.values(), *result.reference.values()]).all()
    assert result.figures["detector_auc"] < 0.7


def test_sets_that_cannot_be_compared_are_refused(site):
    _, real, generated = site
    wide = simulate(9, subcarriers=4)
    for sets, message in (
        ((simulate(9), real), r"\(4, 32, 1\).*\(2, 8, 1\)"),
        ((generated, real, simulate(9)), "same arrays"),
        ((simulate(9, subcarriers=4, subcarrier_spacing_hz=1e5), wide), "subcarrier frequencies"),
        ((replace(generated, channels=0 * generated.channels), real), "only 0 users"),
        ((generated, replace(real, channels=0 * real.channels)), "no user has a path"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(*sets)


def test_the_command_prints_the_same_figures(cli, site, tmp_path):
    sets = [each[:60] for each in site]
    paths = [tmp_path / f"{name}.npz" for name in ("measured", "real", "generated")]
    for each, path in zip(sets, paths, strict=True):
        each.save(path)
    arguments = ("evaluate", paths[2], paths[1], "--measured", paths[0])
    printed, expected = json.loads(cli(*arguments, "--json").out), evaluate(*sets[::-1])
    assert {name: printed[name] for name in expected.figures} == pytest.approx(expected.figures)
    assert printed["copies_in_real"] == expected.reference["copies"]
    assert cli(*arguments).out.startswith(expected.verdict.headline)

    refused = cli(*arguments, "--report", paths[1])
    assert (refused.status, refused.out) == (2, "")
    assert len(chanforge.load(paths[1])) == 60


@pytest.mark.parametrize(
    ("name", "count"), [("berlin", 100), ("indianapolis", 200), ("munich-wide", 300)]
)
def test_figures_agree_with_the_reference_scorer(shared, name, count):
    folder = shared / "data" / name
    measured, real = (
        chanforge.load(folder / "pool.npz")[:count],
        chanforge.load(folder / "test.npz"),
    )
    # From the whole pool, so that the detector is unsure and only some channels are copies.
    generated = chanforge.fit(chanforge.load(folder / "pool.npz"), "nearest").sample(at=real)
    score = runpy.run_path(shared / "score.py")["score"]
    expected = score(folder, generated.channels, "test", count)
    ours = evaluate(generated, real, measured).to_json()
    assert 0.5 < expected["detector_auc"] < 0.95
    for figure, value in expected.items():
        # The last bit of a feature decides how the trees split equal channels.
        assert ours[figure] == pytest.approx(value, abs=0.005 if "auc" in figure else 0.00051)
