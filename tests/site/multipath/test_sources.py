"""Each hypothesis moves a path as its source would, and the neighbours pick the right one."""

from dataclasses import replace

import pytest
import torch

from chanforge.site.multipath.association import Association, measured_coordinates
from chanforge.site.multipath.features import Surroundings
from chanforge.site.multipath.sources import HYPOTHESES, Hypothesis


@pytest.fixture(scope="module")
def association(street):
    return Association.of(street(60))


def test_the_direct_path_is_recognised_and_no_other(association):
    assert association.is_direct[:, 0].all()
    assert not association.is_direct[:, 1:].any()


def test_neighbours_tell_a_wall_from_a_post(association):
    wall, post = association.log_chances[:, 1:3].argmax(2).T
    odd = torch.tensor([Hypothesis.ODD, Hypothesis.ODD_BY_SLOPE])
    assert torch.isin(wall, odd).all()
    assert torch.isin(post, torch.tensor([Hypothesis.SCATTERER, Hypothesis.CORNER])).all()


def test_a_reflection_is_exact_anywhere_under_its_mirror_image(association, street):
    others = street(60, seed=1)
    rows = association.sources.rows(torch.arange(60), 1) + Hypothesis.ODD
    moved = association.sources.moved(rows, others.offsets.T)
    found, true = (
        moved.coordinates(others.offsets.norm(dim=1)),
        measured_coordinates(others)[..., 1],
    )
    torch.testing.assert_close(found[:2], true[:2], atol=2e-3, rtol=0)
    torch.testing.assert_close(moved.excess_m, others.excess_m[:, 1], atol=0.3, rtol=0)


def test_with_no_step_every_hypothesis_but_a_new_path_keeps_the_measurement(association):
    campaign, users = association.campaign, torch.arange(60)
    rows = association.sources.rows(users[:, None], torch.arange(3))
    expected = association.sources.expected(rows, campaign.offsets)[:3]
    kept = torch.arange(HYPOTHESES) != Hypothesis.NEW
    measured = measured_coordinates(campaign)[:3, :, :3, None].expand_as(expected)
    torch.testing.assert_close(expected[..., kept], measured[..., kept], atol=1e-4, rtol=0)


def test_a_path_stretches_by_the_step_against_its_arrival(association):
    sources, step = association.sources, torch.tensor([[0.02], [-0.01], [0.0]])
    rows = torch.arange(sources.rows_of_user)
    moved = sources.moved(rows, sources.offsets[:, :1] + step)
    along = -(moved.inward / moved.inward.norm(dim=0) * step).sum(0)
    torch.testing.assert_close(moved.stretch_m, along, atol=2e-5, rtol=0)


def test_each_physical_path_is_one_candidate(association, street):
    assert Surroundings(association).at(street(40, seed=1).offsets).live.sum(1).median() <= 4


@pytest.mark.parametrize("turn", [0.7, 3.0])
def test_the_encoder_sees_neither_the_frame_nor_the_unit_of_gain(turn, association, street):
    cos, sin = torch.tensor(turn).cos(), torch.tensor(turn).sin()
    matrix, shift = (
        torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]),
        torch.tensor([turn, 0]),
    )
    campaign, places = association.campaign, street(20, seed=1).offsets
    turned = replace(
        campaign,
        resolution=replace(
            campaign.resolution, arrival_axis_rad=campaign.resolution.arrival_axis_rad + turn
        ),
        offsets=campaign.offsets @ matrix,
        gains_db=campaign.gains_db + 120,
        departures=campaign.departures + shift,
        arrivals=campaign.arrivals + shift,
    )
    first = Surroundings(association).at(places)
    second = Surroundings(Association.of(turned)).at(places @ matrix)
    assert torch.equal(first.live, second.live)
    for name in ("site", "users"):
        torch.testing.assert_close(getattr(first, name), getattr(second, name), atol=0.01, rtol=0)
    for name in ("paths", "sightings"):
        gaps = (getattr(first, name) - getattr(second, name))[first.live]
        assert gaps.abs().quantile(0.99) < 0.01


def test_a_skipped_user_leaves_no_trace_of_their_gain(association):
    campaign = association.campaign
    # Not one of the best served, whose level all others count from.
    user = int(campaign.levels_db.argmin())
    quieter = replace(campaign, gains_db=campaign.gains_db - 9 * (torch.arange(60) == user))
    first, second = (
        Surroundings(each).at(campaign.offsets[[user]], skipped=1)
        for each in (association, Association.of(quieter))
    )
    for name in ("users", "paths", "sightings", "outcomes"):
        torch.testing.assert_close(getattr(first, name), getattr(second, name))
