import logging
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import chanforge
from chanforge import ChannelSet, InputError
from chanforge.radio.beamspace import from_beamspace
from chanforge.radio.ports import PortTable
from chanforge.sampling.deployment import BLOCK_ROWS
from chanforge.storage.model_file import State, write_model

STATION = np.array([1000.0, 2000.0, 25.0])


@pytest.fixture(scope="module")
def measured():
    """A grid round the station. The south has no path; beam 2 serves the west, beam 5 the east."""
    steps = np.arange(-45.0, 50, 10)
    offsets = np.array([(x, y, -23.5) for x in steps for y in steps])
    beams = np.zeros((100, 2, 8), complex)
    beams[np.arange(100), 0, np.where(offsets[:, 0] < 0, 2, 5)] = 1e-4 * (offsets[:, 1] > 0)
    channels = from_beamspace(beams, (2,), (2, 4))
    return ChannelSet(channels, STATION + offsets, (2,), (2, 4), STATION, 28e9, source="grid.npz")


@pytest.fixture(scope="module")
def model(measured):
    return chanforge.fit(measured, "noise")


def test_a_count_is_spread_evenly_over_the_covered_area(model):
    generated = model.sample(6000)
    x, y, z = (generated.positions - STATION).T
    assert generated.has_path.all()
    assert y.min() >= 0
    assert np.abs([x, y]).max() <= 45
    assert (z == -23.5).all()
    np.testing.assert_allclose(
        np.histogram(x[y > 10], 6, (-45, 45), density=True)[0], 1 / 90, rtol=0.12
    )


@pytest.mark.parametrize(("users", "gap", "closest"), [(2000, 10, (8, 10)), (40, 0, (0, 3))])
def test_users_keep_clear_of_the_mast_only_where_the_measurements_prove_a_gap(users, gap, closest):
    model = chanforge.fit(chanforge.simulate(users, ring=(gap, 60), tx=(2,), rx=(1,)), "nearest")
    distances = np.linalg.norm(model.sample(6000).positions[:, :2], axis=1)
    assert closest[0] <= distances.min() < closest[1] + 0.5


def test_a_ring_goes_by_horizontal_distance_and_keeps_to_coverage(model):
    offsets = model.sample(3000, ring=(100, 200)).positions - STATION
    distances = np.linalg.norm(offsets[:, :2], axis=1)
    assert 100 <= distances.min() < distances.max() <= 200
    assert np.median(distances) == pytest.approx(25_000**0.5, rel=0.02)
    assert offsets[:, 1].min() > 0


def test_given_positions_without_a_path_get_zero_channels(model, measured):
    generated = model.sample(at=measured.positions[:, :2])
    np.testing.assert_array_equal(generated.has_path, measured.has_path)
    np.testing.assert_array_equal(generated.positions, measured.positions)


def test_positions_may_be_a_file(model, tmp_path):
    (tmp_path / "at.csv").write_text("y,x\n2020,1010\n")
    assert model.sample(at=tmp_path / "at.csv").positions.tolist() == [[1010, 2020, 1.5]]


def test_rows_do_not_depend_on_those_after_them(model):
    many, fewer = model.sample(2 * BLOCK_ROWS + 9, seed=1), model.sample(BLOCK_ROWS + 5, seed=1)
    np.testing.assert_array_equal(many.channels[: len(fewer)], fewer.channels)
    np.testing.assert_array_equal(many.positions[: len(fewer)], fewer.positions)


def test_blocks_do_not_repeat_their_noise(model):
    channels = model.sample(at=[STATION + 20] * (2 * BLOCK_ROWS)).channels
    assert len(np.unique(channels[:, 0, 0])) == 2 * BLOCK_ROWS


def test_far_positions_are_counted(model, measured, caplog):
    model.sample(at=measured.positions + 3)
    assert not caplog.records
    model.sample(at=[STATION - [0, 0, 23], STATION + 500, STATION - 900])
    assert "2 of 3 positions lie more than" in caplog.text


def test_the_description_reaches_files_and_outputs(model, measured, tmp_path):
    model.save(tmp_path / "model.safetensors")
    generated = chanforge.load_model(tmp_path / "model.safetensors").sample(3)
    assert generated.description() == measured.description()


def test_prediction_names_coverage_gain_and_beam(model):
    at = STATION + np.repeat([[-20, 20, -23.5], [20, 20, -23.5], [20, -20, -23.5]], 15, axis=0)
    prediction = model.predict(at=at)
    np.testing.assert_array_equal(prediction.coverage, np.repeat([1, 1, 0], 15))
    np.testing.assert_array_equal(prediction.beams[:, 0], np.repeat([2, 5, 5], 15))
    np.testing.assert_array_equal(prediction.beam_probabilities, [[1, 0, 0]] * 45)
    np.testing.assert_allclose(prediction.gain_db, -80 + 10 * np.log10(1.1), atol=0.3)


def test_an_uplink_ranks_the_base_stations_beams(measured):
    uplink = ChannelSet(measured.channels.swapaxes(1, 2), measured.positions, (2, 4), (2,))
    assert chanforge.fit(uplink, "noise").predict([STATION + 20]).beams.tolist() == [[5, 0, 1]]
    named = chanforge.fit(uplink, "noise", bs_side="tx")
    assert named.predict([STATION + 20]).beams.tolist() == [[0, 1]]
    assert named.sample(1).bs_side == "tx"


def test_the_mean_of_noisy_copies_is_the_measurement(model, measured):
    mean = model.sample(at=measured, mean=True)
    np.testing.assert_array_equal(mean.has_path, measured.has_path)
    overlaps = np.abs((mean.channels * measured.channels.conj()).sum((1, 2)))
    np.testing.assert_allclose(overlaps, measured.power, rtol=0.06)
    np.testing.assert_allclose(mean.power, measured.power, rtol=0.12)


def test_a_file_or_a_list_fits_as_a_set_does_and_keeps_its_ports(measured, tmp_path):
    ported = replace(measured, bs_ports=PortTable.uniform((2, 4), 0.7))
    ported[:50].save(tmp_path / "west.npz")
    whole = chanforge.fit(ported, "nearest").sample(20)
    joined = chanforge.fit([tmp_path / "west.npz", ported[50:]], "nearest").sample(2e1)
    np.testing.assert_array_equal(joined.channels, whole.channels)
    assert joined.description() == ported.description()
    assert len(chanforge.fit(str(tmp_path / "west.npz"), "nearest").region.positions) == 50


def test_no_seed_is_a_fresh_one(model):
    first, second = (model.sample(3, seed=None).positions for _ in range(2))
    assert (first[:, :2] != second[:, :2]).all()


def test_reprs_are_short_and_escape_what_a_file_says(model, measured, monkeypatch):
    prediction = model.predict(measured)
    assert repr(prediction) == "<Prediction: 100 positions, 50% covered, top 3 beams>"
    assert prediction._repr_html_().count("<tr>") == 12
    monkeypatch.setattr(model.generator, "findings", lambda: ["<script>"])
    assert "28 GHz" in model._repr_html_()
    assert "&lt;script&gt;" in model._repr_html_()


def test_generated_rows_are_not_learned_from(measured, caplog):
    mixed = ChannelSet.concatenate([measured, chanforge.fit(measured, "noise").sample(50)])
    with caplog.at_level(logging.INFO, "chanforge"):
        assert len(chanforge.fit(mixed, "nearest").region.positions) == 100
    assert "not the 50 generated" in caplog.text


def first_entries(items, count):
    return torch.stack(list(islice(items, count)))[:, 0, 0].numpy()


def test_a_stream_is_endless_seeded_and_fresh_on_each_pass(model):
    stream = model.stream(seed=2)
    first, second = first_entries(stream, 3 * BLOCK_ROWS), first_entries(stream, 100)
    assert len(np.unique(np.concatenate([first, second]))) == 3 * BLOCK_ROWS + 100
    np.testing.assert_array_equal(first_entries(model.stream(seed=2), 100), first[:100])


def test_a_stream_batches_channels_with_their_positions(model):
    loader = DataLoader(model.stream(ring=(20, 30), with_positions=True), 16)
    channels, positions = next(iter(loader))
    assert (channels.shape, channels.dtype) == ((16, 2, 8), torch.complex64)
    assert np.linalg.norm((positions.numpy() - STATION)[:, :2], axis=1).max() <= 30


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_workers_and_ranks_get_different_channels(model, monkeypatch):
    entries = []
    for rank in (0, 1):
        with monkeypatch.context() as group:
            group.setattr(torch.distributed, "is_initialized", lambda: True)
            group.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
            stream = model.stream()
        seeded = torch.Generator().manual_seed(0)
        entries += [first_entries(DataLoader(stream, None, num_workers=2, generator=seeded), 20)]
    assert len(np.unique(entries)) == 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either a count"),
        ({"count": 5, "at": [STATION]}, "either a count"),
        ({"count": 0}, "count must be a whole number"),
        ({"count": 2.5}, "count must be a whole number"),
        ({"count": 10**13}, "GB of memory"),
        ({"count": 5, "seed": -1}, "seed must be a whole number"),
        ({"count": 5, "ring": (200, 100)}, "smaller first"),
        ({"count": 5, "ring": (0, np.inf)}, "smaller first"),
        ({"count": 5, "ring": 100}, "two distances"),
        ({"at": [STATION], "ring": (1, 2)}, "goes with a count"),
        ({"at": [[1, 2, 3, 4]]}, r"shape \(1, 4\)"),
        ({"at": [STATION, [0, np.nan, 0]]}, "index 1"),
        ({"at": [[1e200, 0]]}, "not on Earth"),
        ({"at": [[10**400, 0]]}, "array of numbers"),
        ({"count": 1e200}, "count"),
        ({"count": 5, "ring": (0, 1e200)}, "larger than any site"),
        ({"at": np.zeros((0, 3))}, "no positions"),
    ],
)
def test_bad_requests_are_refused(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.sample(**arguments)


def test_a_ring_needs_a_station_and_some_coverage(measured):
    with pytest.raises(InputError, match="--bs-position"):
        chanforge.fit(replace(measured, bs_position=None), "noise").sample(5, ring=(1, 2))
    in_the_south = replace(measured, bs_position=STATION - [0, 30, 0])
    with pytest.raises(InputError, match="finds no path"):
        chanforge.fit(in_the_south, "noise").sample(5, ring=(1, 2))


def test_what_cannot_be_learned_is_refused(measured):
    for users, arguments, message in [
        (measured[:15], {}, r"grid\.npz: only 5 of the 15 users have a path"),
        (replace(measured, positions=None), {}, r"grid\.npz: there are no positions"),
        (measured, {"method": "magic"}, "no method 'magic'. Choose from: site"),
        (measured, {"layers": 3}, "no setting 'layers'"),
        (measured, {"bs_pattern": "tr38901"}, "no setting 'bs_pattern'"),
        (measured.channels, {"method": measured.positions}, r"ChannelSet\(channels, positions\)"),
        (measured, {"method": measured}, "several sets as one list"),
        ([], {}, "a ChannelSet or a list"),
        (measured, {"steps": 0}, "steps must be a whole number"),
        (measured, {"seed": 2**32}, "seed must be a whole number"),
        (measured, {"device": "tpu"}, "no device 'tpu'"),
    ]:
        with pytest.raises(InputError, match=message):
            chanforge.fit(users, **{"method": "cddim"} | arguments)


def test_a_model_of_something_else_is_refused(tmp_path):
    write_model(tmp_path / "crnet.safetensors", State({"task": "compression"}))
    with pytest.raises(InputError, match="not a model of a site"):
        chanforge.load_model(tmp_path / "crnet.safetensors")


def test_a_model_of_an_unknown_method_is_refused(tmp_path):
    write_model(tmp_path / "new.safetensors", State({"method": "later", "generator": {}}))
    with pytest.raises(InputError, match=r"new\.safetensors: this release has no method 'later'"):
        chanforge.load_model(tmp_path / "new.safetensors")


def test_writing_refuses_at_once_what_would_not_fit_or_would_replace_the_positions(model, tmp_path):
    with pytest.raises(InputError, match="its disk has"):
        model.sample_to(tmp_path / "huge.npz", 10**15)
    model.sample_to(tmp_path / "users.npz", 3)
    with pytest.raises(InputError, match="replace an input"):
        model.sample_to(tmp_path / "users.npz", at=tmp_path / "users.npz")
