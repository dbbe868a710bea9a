import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from chanforge import ChannelSet, InputError, train_task
from chanforge.radio.ports import PortTable
from chanforge.tasks.feedback.allocation import Preference
from chanforge.tasks.feedback.codebook import in_slots, total_score
from chanforge.tasks.feedback.model import FeedbackCodec

PORTS = PortTable(np.tile(PortTable.uniform((4,)).coordinates, (2, 1)), np.repeat([0, 1], 4))


def site(count, seed=0, centre=0.2, tones=10):
    """Two paths near one direction, with random polarisations, on four dual-polarised ports."""
    rng = np.random.default_rng(seed)
    beams = np.exp(2j * np.pi * rng.normal(centre, 0.02, (count, 2, 1)) * np.arange(4))
    band = np.exp(-2j * np.pi * rng.uniform(0, 0.1, (count, 2, 1)) * np.arange(tones))
    gains = rng.standard_normal((count, 2, 2, 2, 2)).view(complex)[..., 0] * [[[1]], [[0.3]]]
    channels = np.einsum("uprq,upa,upt->urqat", 1e-6 * gains, beams, band)
    return ChannelSet(channels.reshape(count, 2, 8, tones), bs_ports=PORTS, source=f"site-{seed}")


@pytest.fixture(scope="module")
def codec():
    return FeedbackCodec.fit(site(300), payload=40, rank=2, steps=3)


def test_the_codebook_beats_the_standard_on_its_site(codec):
    figures = codec.score(site(60, 1))
    for reference in figures["references"].values():
        assert reference["payload_bits"] <= 40
        assert min(figures["layer_sgcs"]) > max(reference["layer_sgcs"])
        assert reference["spectral_efficiency"] < figures["ideal_spectral_efficiency"]


def test_the_score_is_that_of_the_bit_string(codec):
    test = site(30, 1)
    bits = codec.encode(test)
    assert (bits.shape, set(bits.ravel())) == ((30, 40), {0, 1})
    precoders = codec.decode(bits.tolist())
    # Subbands of 4, 4 and 2 subcarriers.
    parts = np.split(test.channels.astype(complex), [4, 8], 3)
    covariances = np.stack([np.einsum("urat,urbt->uab", h.conj(), h) for h in parts], 1)
    truth = np.linalg.eigh(covariances)[1][..., :-3:-1].transpose(0, 3, 1, 2)
    sgcs = (np.abs(np.vecdot(truth, precoders)) ** 2).mean((0, 2))
    np.testing.assert_allclose(codec.score(test)["layer_sgcs"], sgcs, atol=1e-5)
    np.testing.assert_allclose(np.abs(np.vecdot(truth, codec.eigenvectors(test))), 1, atol=1e-4)
    np.testing.assert_allclose(np.vecdot(precoders[:, 0], precoders[:, 1]), 0, atol=1e-4)


def test_gain_and_phase_change_no_report(codec):
    channels = site(30, 1).channels
    assert (codec.encode(channels * 1e-20j) == codec.encode(channels)).all(1).mean() > 0.9
    assert np.isfinite(codec.decode(codec.encode(0 * channels[:1]))).all()
    with pytest.raises(InputError, match="other values than 0 and 1"):
        codec.decode(np.full(40, 2))


def test_the_search_scores_what_the_decoder_gives(codec):
    book, truth = codec._codebook, torch.tensor(codec.eigenvectors(site(9, 1)))
    # Two tables of words for a layer, as large payloads have.
    book = replace(book, refinements=(), words=tuple((*own, 0.3j * own[0]) for own in book.words))
    book = replace(book, cells=book.cells[:1])
    targets = in_slots(truth, book.span)
    claimed = total_score(list(book.choose_words(targets, book.cells)))
    reached = torch.linalg.vecdot(book.decode(book.encode(targets)), truth).abs().square()
    np.testing.assert_allclose(claimed, reached.sum((1, 2)), atol=1e-3)


def test_every_allocation_spends_exactly_the_payload():
    rng = np.random.default_rng(0)
    for _ in range(500):
        payload, users = int(2 ** rng.uniform(0, 10)), int(10 ** rng.uniform(1, 4))
        shape = int(rng.integers(1, 5)), int(2 ** rng.uniform(0, 8)), 8
        preference = Preference(0.8 * rng.random(), int(rng.integers(-1, 3)), 2)
        plan = preference.allocation(payload, shape, users, 4096)
        slots = -(-shape[1] // plan.span)
        assert plan.cell + sum(plan.refinements) + slots * sum(map(sum, plan.words)) == payload
        assert shape[0] <= plan.columns <= 8


def test_spectral_efficiency_of_one_path_is_the_array_gain(rays):
    figures = train_task("feedback", rays(20), rays(9, seed=1), payload=4, snr=0.0, steps=1).figures
    assert figures["ideal_spectral_efficiency"] == pytest.approx(np.log2(1 + 2 * 8))
    assert figures["references"]["dft_beam"] == {"sgcs": None, "least_bits": 5}


def test_the_order_of_the_ports_and_the_direction_of_the_link_change_no_reference(codec):
    order, sets = np.random.default_rng(0).permutation(8), (site(12), site(30, 1))
    table = PortTable(PORTS.coordinates[order], PORTS.polarisations[order])
    uplink = [ChannelSet(each.channels[:, :, order].swapaxes(1, 2)) for each in sets]
    shuffled = train_task("feedback", *uplink, bs_ports=table, payload=40, steps=1).figures
    usual = train_task("feedback", *sets, payload=40, steps=1).figures
    for name, reference in usual["references"].items():
        assert shuffled["references"][name]["sgcs"] == pytest.approx(reference["sgcs"], abs=2e-3)
    with pytest.raises(InputError, match="another order"):
        codec.score(replace(sets[1], bs_ports=table))


def test_fine_tuning_adapts_to_another_site(codec):
    test = site(60, 1, centre=0.6)
    tuned = codec.fine_tune(site(200, 2, centre=0.6), payload=40)
    assert tuned.score(test)["sgcs"] > codec.score(test)["sgcs"] + 0.1


def test_a_list_of_payloads_gives_a_curve(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site(40).save("train.npz")
    site(20, 1).save("test.npz")
    command = "task feedback --train train.npz --test test.npz --payload 12,2 --steps 1 --json"
    outputs = "--plot curve.png --report curve.html --out codec.safetensors"
    curve = json.loads(cli(*command.split(), *outputs.split()).out)["curve"]
    assert [point["payload_bits"] for point in curve] == [2, 12]
    assert FeedbackCodec.load("codec-12.safetensors").score("test.npz") == curve[1]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert (
        f"{curve[1]['references']['type_1']['sgcs']:.3f}" in (tmp_path / "curve.html").read_text()
    )
