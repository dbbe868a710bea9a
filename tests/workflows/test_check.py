import json
from dataclasses import replace

import numpy as np
import pytest

from chanforge import ChannelSet, InputError, check, simulate
from chanforge.metrics.folds import make_folds
from chanforge.metrics.holdout import Estimate
from chanforge.metrics.users import View
from chanforge.workflows.check_verdict import judge
from chanforge.workflows.cross_validation import cross_validate

SMALL = {"tx": 8, "rx": 1}


def test_the_command_judges_a_site_and_writes_its_report(cli, tmp_path):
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
    assert page.index(result["verdict"]["headline"]) < page.index("<img")


def test_shuffled_positions_are_flagged_in_wideband_data_too():
    measured = simulate(60, subcarriers=2, **SMALL)
    order = np.random.default_rng(0).permutation(60)
    result = check(replace(measured, positions=measured.positions[order]), steps=5)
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
        cross_validate(track, folds, View.of(track), "nearest", {}, 0, None).values("peak_exact")
        for folds in (blocks, random)
    )
    assert honest.mean() < flattered.mean() - 0.2


def test_no_user_is_learned_from_and_then_scored():
    channels = np.random.default_rng(0).normal(size=(45, 1, 64)).astype(complex)
    measured = ChannelSet(channels, simulate(45).positions)
    folds = make_folds(measured.positions, measured.has_path, 0)
    trial = cross_validate(measured, folds, View.of(measured), "nearest", {}, 0, None)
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


def verdict_on(beam_lead, gain_lead):
    default = dict.fromkeys(("beam_score", "gain_score_db", "peak_exact"), Estimate(0.3, 0.05))
    leads = {
        "nearest": {"beam_score": Estimate(0.2, 0.05), "gain_score_db": gain_lead},
        "paths": {"beam_score": beam_lead, "gain_score_db": gain_lead},
    }
    return judge(default, "beam_score", leads, True, [])


@pytest.mark.parametrize(
    ("lead", "error", "code"),
    [
        (0.03, 0.01, "better"),
        (0.005, 0.01, "equal"),
        (-0.005, 0.01, "equal"),
        (-0.03, 0.01, "baseline-better"),
        (0.02, 0.04, "too-few"),
        (0.0, np.inf, "too-few"),
    ],
)
def test_the_verdict_follows_the_closest_baseline(lead, error, code):
    verdict = verdict_on(Estimate(lead, error), Estimate(0.1, 0.5))
    assert verdict.code == code
    assert "strongest baseline is paths" in verdict.reasons[0]
    assert "gain" not in verdict.headline


def test_a_clear_difference_in_gain_reaches_the_headline():
    assert (
        "default is better on gain" in verdict_on(Estimate(0.0, 0.01), Estimate(2.0, 0.5)).headline
    )
    assert (
        "default is worse on gain" in verdict_on(Estimate(0.1, 0.01), Estimate(-2.0, 0.5)).headline
    )


def test_bad_input_is_refused():
    measured = simulate(40, **SMALL)
    with pytest.raises(InputError, match="no positions"):
        check(ChannelSet(measured.channels))
    with pytest.raises(InputError, match="no setting 'stepz'"):
        check(measured, stepz=3)
