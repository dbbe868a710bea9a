"""An index and its shards open as one set, and are replaced as one."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from chanforge import ChannelSet, InputError, load
from chanforge.dataset.loading import load_positions
from chanforge.dataset.saving import Form, Output
from chanforge.formats.shards import Index, new_run


@pytest.fixture
def data(channels, positions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic = np.arange(40) > 9
    return ChannelSet(
        channels, positions, tx_shape=(2, 4), bs_position=[1, 2, 3], synthetic=synthetic
    )


def save_shards(data, name, users=(3, 1, 36), **form):
    output, index = Output(Path(name), data, len(data), Form(**form)), Index(new_run(), users)
    shards = index.shards(output.path)
    for shard, (start, stop) in zip(shards, pairwise(np.cumsum([0, *users])), strict=True):
        replace(output, path=shard, users=int(stop - start)).write([data[start:stop]])
    output.write_index(index)
    return shards


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".mat"])
@pytest.mark.parametrize("form", [{}, {"domain": "paper"}, {"normalise": True}])
def test_shards_open_as_the_set_in_one_file_does(data, suffix, form):
    shards = save_shards(data, f"set{suffix}", **form)
    data.save(f"plain{suffix}", **form)
    joined, plain = load(f"set{suffix}"), load(f"plain{suffix}")
    assert joined.description() == data.description()
    for name in ("channels", "positions", "synthetic"):
        np.testing.assert_array_equal(getattr(joined, name), getattr(plain, name), strict=True)
    np.testing.assert_array_equal(load(shards[2]).channels, plain.channels[4:])
    np.testing.assert_array_equal(load_positions(f"set{suffix}"), data.positions)


def test_the_folder_may_move_and_the_index_be_renamed(data, cli):
    Path("first").mkdir()
    save_shards(data, "first/set.npz")
    Path("first").rename("second")
    Path("second/set.npz").rename("second/other.npz")
    assert json.loads(cli("inspect", "second/other.npz", "--json").out)["users"] == 40
    assert cli("convert", "second/other.npz", "one.h5").status == 0
    np.testing.assert_array_equal(load("one.h5").channels, data.channels)


def test_a_missing_or_changed_shard_is_named(data):
    other = save_shards(data, "other.npz")
    shards = save_shards(data, "set.npz")
    shards[1].unlink()
    shutil.copy(other[1], other[1].name.replace("other", "set"))
    with pytest.raises(InputError, match=f"set.npz: .* lacks 1, such as {shards[1].name}"):
        load("set.npz")
    data[:2].save(shards[1])
    with pytest.raises(InputError, match=f"{shards[1].name}: this shard has changed"):
        load("set.npz")
    shards[1].write_bytes(shards[1].read_bytes()[:300])
    with pytest.raises(InputError, match=f"{shards[1].name}: .* truncated"):
        load("set.npz")


def test_shards_go_with_their_own_index_only(data):
    save_shards(data, "set.npz")
    shards = save_shards(data, "set.npz", (20, 20))
    shutil.copy("set.npz", "copy.npz")
    data.save("copy.npz")
    assert {p.name for p in Path().iterdir()} == {"set.npz", "copy.npz", *(s.name for s in shards)}
    data.save("set.npz")
    assert {path.name for path in Path().iterdir()} == {"set.npz", "copy.npz"}


def test_no_shard_of_an_input_is_replaced(data, cli):
    shard = save_shards(data, "set.npz")[0]
    for arguments in (("set.npz", shard.name), (shard.name, "set.npz")):
        assert "would replace an input" in cli("convert", *arguments).err
    assert len(load("set.npz")) == 40
