import json
from dataclasses import replace
from html import unescape

import numpy as np
import pytest

from chanforge import ChannelSet, InputError, check, fit, simulate
from chanforge.metrics.folds import make_folds
from chanforge.metrics.intervals import Interval
from chanforge.metrics.users import View
from chanforge.workflows.check_verdict import CheckEvidence, judge
from chanforge.workflows.cross_validation import CrossValidation
from chanforge.workflows.learning_curve import CurvePoint, learning_curve

SMALL = {"tx": 8, "rx": 1}


def validation_of(measured, folds=None):
    folds = folds or make_folds(measured.positions, measured.has_path, 0)
    return CrossValidation(measured, measured, View.of(measured), None, folds, {}, 0, None)


@pytest.fixture
def quick_default(monkeypatch):
    """A default that fits at once: the nearest measurement, after `change` if one is given."""

    def install(change=lambda measured: measured):
        def quick_fit(measured, method, **settings):
            calls.append((method, measured))
            own = change(measured) if method == "site" else measured
            return fit(own, method if method == "gmm" and own.channels.ndim == 4 else "nearest")

        calls = []
        monkeypatch.setattr("chanforge.workflows.cross_validation.fit", quick_fit)
        monkeypatch.setattr("chanforge.workflows.cross_validation.DRAWS", 2)
        return calls

    return install


def test_the_command_judges_a_site_and_writes_its_report(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("chanforge.mapping.site_grid._USUAL_CELLS", 100)
    monkeypatch.setattr("chanforge.workflows.cross_validation.DRAWS", 4)
    simulate(60, **SMALL).save(tmp_path / "drive.npz")
    report = tmp_path / "check.html"
    result = json.loads(
        cli("check", tmp_path / "drive.npz", "--steps", 5, "--json", "--report", report).out
    )
    assert result["position_helps"] is True
    assert list(result["methods"]) == ["site", "paths", "gmm", "nearest", "noise"]
    assert result["settings"]["folds"] == "random"
    lead = result["leads"]["nearest"]["beam_score"]
    assert lead["mean"] > lead["error"] > 0
    assert result["methods"]["nearest"]["copies"] == {"mean": 1, "error": 0}
    page = report.read_text("utf-8")
    assert unescape(page).index(result["verdict"]["headline"]) < page.index("<img")
    assert [point["users"] for point in result["learning_curve"]] == [10, 20, 40]
    found = result["methods"]["site"]["peak_exact"]["mean"]
    assert result["learning_curve"][-1]["peak_exact"]["mean"] == found
    assert "Would more measurements help?" in page
    assert "Map of the site" in page


def test_shuffled_positions_are_flagged_in_wideband_data_too(quick_default):
    quick_default()
    measured = simulate(60, subcarriers=2, **SMALL)
    order = np.random.default_rng(0).permutation(60)
    result = check(replace(measured, positions=measured.positions[order]))
    assert result.position_helps is False
    assert result.verdict.code == "no-position"
    assert "gmm" not in result.methods
    assert any("gmm" in reason for reason in result.verdict.reasons)


def test_random_folds_would_flatter_a_track():
    along = np.linspace(-90, 90, 300)
    track = simulate(at=np.column_stack([np.full(300, 30), along]))
    blocks = make_folds(track.positions, track.has_path, 0)
    random = replace(blocks, fold=np.arange(300) % 3)
    honest, flattered = (
        validation_of(track, folds).trial("nearest").values("peak_exact")
        for folds in (blocks, random)
    )
    assert honest.mean() < flattered.mean() - 0.2


def test_no_user_is_learned_from_and_then_scored():
    channels = np.random.default_rng(0).normal(size=(45, 1, 64)).astype(complex)
    measured = ChannelSet(channels, simulate(45).positions)
    trial = validation_of(measured).trial("nearest")
    assert sorted(trial.rows) == list(range(45))
    assert (trial.values("beam_score") > 0.3).all()


@pytest.mark.parametrize("count", [5, 29])
def test_too_few_measurements_get_that_verdict_at_once(count, tmp_path):
    result = check(simulate(count, **SMALL))
    assert (result.verdict.code, result.position_helps, result.methods) == ("too-few", None, {})
    result.save_report(tmp_path / "few.html")
    assert "Too few measurements to tell" in (tmp_path / "few.html").read_text("utf-8")


def test_many_snapshots_of_one_spot_are_too_few():
    assert check(simulate(at=[[30, 40]] * 100, **SMALL)).verdict.code == "too-few"


def test_right_beams_do_not_hide_a_flat_band(quick_default):
    def flattened(measured):
        return replace(measured, channels=measured.channels[..., [4] * 8])

    quick_default(flattened)
    result = check(simulate(90, subcarriers=8, **SMALL))
    assert result.verdict.code == "mixed"
    assert "correlation across the band" in result.verdict.headline


def test_clean_draws_are_not_marked_down_for_the_measurements_noise(quick_default):
    clean = simulate(60, subcarriers=24, subcarrier_spacing_hz=1e5, **SMALL)
    noise = np.random.default_rng(0).standard_normal((*clean.channels.shape, 2)) @ [1, 1j]
    noise *= np.sqrt(clean.power / 8 / 20)[:, None, None, None]
    quick_default(lambda part: clean[np.isin(clean.positions[:, 0], part.positions[:, 0])])
    measured = replace(clean, channels=clean.channels + noise)
    assert check(measured).verdict.code in ("better", "equal")
    assert check(measured, snr=np.inf).verdict.code == "mixed"


def test_every_rival_is_told_of_the_arrays_and_no_beams_are_needed(quick_default):
    calls, rng = quick_default(), np.random.default_rng(0)
    users = simulate(60, tx=16, rx=1)
    measured = ChannelSet(users.channels[..., rng.permutation(16)], users.positions)
    result = check(measured, bs_side="tx", bs_ports=rng.random((16, 3)), ue_ports=[[0, 0, 0]])
    told = {(part.bs_side, len(part.bs_ports), len(part.ue_ports)) for _, part in calls}
    assert told == {("tx", 16, 1)}
    assert [method for method, _ in calls].count("site") == 6
    assert "of the best beamforming gain" in result.verdict.headline
    assert "peak_exact" not in result.table().rows


def test_the_learning_curve_rises_where_neighbours_come_closer(quick_default):
    quick_default()
    validation = validation_of(simulate(150, tx=32, rx=1))
    curve = learning_curve(validation, validation.trial("site"))
    assert [point.users for point in curve] == [25, 50, 100]
    first, _, last = (point.figures["beam_efficiency"] for point in curve)
    assert last.mean - first.mean > first.error > 0


def verdict_on(beam_lead=(0.1, 0.01), gain_lead=(0.1, 0.5), peak=0.8, **evidence):
    def figures(peak):
        return {name: Interval(0.3, 0.05) for name in ("beam_score", "gain_score_db")} | {
            "peak_exact": Interval(peak, 0.05)
        }

    methods = {"site": figures(peak), "nearest": figures(0.37), "paths": figures(0.7)}
    leads = {
        "nearest": {"beam_score": Interval(0.2, 0.05), "gain_score_db": Interval(*gain_lead)},
        "paths": {"beam_score": Interval(*beam_lead), "gain_score_db": Interval(*gain_lead)},
    }
    return judge(CheckEvidence("beam_score", methods, leads, **evidence))


@pytest.mark.parametrize(
    ("lead", "error", "code", "opening"),
    [
        (0.03, 0.01, "better", "Go ahead: "),
        (0.005, 0.01, "equal", "Go ahead: "),
        (-0.005, 0.001, "equal", "Go ahead: "),
        (-0.022, 0.018, "mixed", "Go ahead with care"),
        (-0.04, 0.01, "baseline-better", "Don't go ahead"),
        (0.02, 0.035, "equal", "Go ahead"),
        (0.02, 0.08, "too-few", "Too few"),
        (0.0, np.inf, "too-few", "Too few"),
    ],
)
def test_the_verdict_follows_the_closest_baseline(lead, error, code, opening):
    verdict = verdict_on((lead, error))
    assert (verdict.code, verdict.headline[: len(opening)]) == (code, opening)
    assert "_" not in verdict.headline + verdict.advice
    assert ("--method paths" in verdict.advice) == (code == "baseline-better")


def test_a_model_that_finds_fewer_beams_than_a_copy_never_beats_every_method():
    assert "truer to a given place" in verdict_on(peak=0.2).headline


def test_only_a_loss_that_matters_reaches_the_headline():
    assert "truer to the gain" in verdict_on(gain_lead=(-2.0, 0.5)).headline
    assert verdict_on(gain_lead=(-4e-7, 1e-8)).code == "better"


def test_the_second_sentence_names_what_would_help_most():
    def curve(earlier):
        gain = {"gain_error_db": Interval(2.0, 0.2)}
        points = {33: earlier, 67: 0.8}.items()
        return [CurvePoint(n, {"peak_exact": Interval(p, 0.05)} | gain) for n, p in points]

    assert "from 60% to 80%" in verdict_on(curve=curve(0.6)).advice
    assert "no clear gain" in verdict_on(curve=curve(0.78)).advice
    assert "would add little" in verdict_on(curve=curve(0.82)).advice
    assert "--bs-ports" in verdict_on(curve=curve(0.6), needs_ports=True).advice
    two = verdict_on(needs_ports=True, two_stations=True)
    assert (two.code, two.level) == ("two-stations", "poor")
    assert "two base stations" in two.headline
    assert two.advice.startswith("Separating the two cells")


def test_bad_input_is_refused():
    measured = simulate(40, **SMALL)
    with pytest.raises(InputError, match="no positions"):
        check(ChannelSet(measured.channels))
    with pytest.raises(InputError, match="no setting 'stepz'"):
        check(measured, stepz=3)
