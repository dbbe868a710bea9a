"""`fit` in two processes, which meet on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("two_processes.py")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *meeting, script, folder], check=True, timeout=600)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def test_gradients_are_averaged(ranks):
    assert [found["compromise"] for found in ranks] == pytest.approx([2, 2], abs=0.02)


@pytest.mark.parametrize("case", ["site", "cddim", "cgan in the script's group"])
def test_every_rank_gets_the_same_model(ranks, case):
    assert ranks[0][case] == pytest.approx(ranks[1][case], rel=1e-4, abs=0)


def test_sharing_can_be_switched_off(ranks):
    assert ranks[0]["cgan alone"] == ranks[1]["cgan alone"]
    assert ranks[0]["cgan alone"] != ranks[0]["cgan in the script's group"]


def test_a_shared_fit_resumes_to_the_same_model(ranks):
    for found in ranks:
        channel, steps = found["resumed"]
        assert channel == found["cgan"]
        assert steps < 35


def test_ranks_with_different_jobs_each_fit_alone(ranks):
    assert ranks[0]["own seeds"] != ranks[1]["own seeds"]
    for found in ranks:
        assert found["own seeds"] == pytest.approx(found["own seeds alone"], rel=1e-2, abs=0)


def test_ranks_stream_different_channels_without_a_process_group(ranks):
    assert ranks[0]["stream"] != ranks[1]["stream"]


def test_different_models_never_share_an_output(ranks):
    assert [found["shards of two models"] for found in ranks] == [0, 0]
