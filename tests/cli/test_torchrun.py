"""The commands in two processes, which meet on loopback."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import chanforge

pytest.importorskip("resource")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("under_torchrun.py")
    chanforge.simulate(30, tx=8, rx=2).save(folder / "measured.npz")
    (folder / "sampled.npz").touch(0o600)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *meeting, script], cwd=folder, check=True, timeout=300)
    return folder


@pytest.fixture
def said(folder):
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]
    return {case: [rank[case] for rank in ranks] for case in ranks[0]}


def assert_same(found, expected):
    assert found.description() == expected.description()
    np.testing.assert_array_equal(found.synthetic, expected.synthetic)
    np.testing.assert_allclose(found.positions, expected.positions, rtol=0, atol=1e-9)
    errors = np.abs(found.channels - expected.channels).max((1, 2))
    assert (errors <= 1e-3 * np.sqrt(expected.power)).all()


def test_shards_open_as_the_set_of_one_process(folder):
    model = chanforge.load_model(folder / "site.safetensors")
    measured = chanforge.load(folder / "measured.npz")
    assert_same(chanforge.load(folder / "sampled.npz"), model.sample(5000, seed=2))
    assert_same(chanforge.load(folder / "few.mat"), model.sample(at=measured))
    assert_same(chanforge.load(folder / "augmented.h5"), chanforge.augment(measured, 5000, "noise"))


def test_nothing_is_left_but_the_last_whole_outputs(folder):
    names = [re.sub(r"\.[0-9a-f]{8}\.", ".RUN.", path.name) for path in folder.iterdir()]
    sharded = [
        f"{stem}{shard}{suffix}"
        for stem, suffix in (("augmented", ".h5"), ("sampled", ".npz"))
        for shard in ("", ".RUN.1-of-2", ".RUN.2-of-2")
    ]
    plain = ["0.json", "1.json", "few.mat", "measured.npz", "site.safetensors"]
    plain += ["own-0.safetensors", "own-1.safetensors"]
    assert sorted(names) == sorted(sharded + plain)
    assert {path.stat().st_mode & 0o777 for path in folder.glob("sampled*")} == {0o600}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("fit", "Wrote the model"),
        ("sample", "index of 2 shards"),
        ("few", "Wrote 30 users"),
        ("augment", "30 measured, 4,970 generated"),
    ],
)
def test_only_the_first_rank_speaks(said, case, message):
    (status, text), second = said[case]
    assert (status, second) == (0, [0, ""])
    assert message in text


def test_a_full_disk_under_one_rank_stops_all(said):
    assert [(s, "can't be written" in text) for s, text in said["full disk"]] == [(2, True)] * 2


def test_other_commands_run_as_anywhere(said):
    assert [status for status, _ in said["inspect"]] == [0, 0]
