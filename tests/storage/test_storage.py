import errno

import numpy as np
import pytest

from chanforge import InputError
from chanforge.storage.atomic import atomic_folder, atomic_path, check_output
from chanforge.storage.model_file import State, read_model, write_model


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_leaves_the_earlier_output(tmp_path, fault, raised):
    def write():
        with atomic_path(tmp_path / "out.npz") as partial:
            partial.write_text("half")
            raise fault

    (tmp_path / "out.npz").write_text("earlier")
    with pytest.raises(raised):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def write(name, fault=None):
        with atomic_folder(tmp_path / "out") as partial:
            (partial / name).touch()
            if fault:
                raise fault

    write("first")
    write("second")
    with pytest.raises(InputError, match="No space"):
        write("third", OSError(errno.ENOSPC, "No space left"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out", "second"]


def test_no_name_for_an_input_can_be_written(tmp_path):
    source = tmp_path / "params.mat"
    source.write_text("input")
    (tmp_path / "link.mat").symlink_to(source)
    for output, given in ((tmp_path / "link.mat", source), (source, tmp_path)):
        with pytest.raises(InputError, match="would replace an input"):
            check_output(output, [None, given])


def test_a_model_reads_back_and_any_damage_is_noticed(tmp_path):
    path, inner = tmp_path / "site.safetensors", State({"width": 3}, {"w": np.arange(6.0)})
    write_model(path, State({"method": "site"}).with_parts(net=inner))
    back = read_model(path).part("net")
    assert (back.settings, back.arrays["w"].tolist()) == ({"width": 3}, [0, 1, 2, 3, 4, 5])
    whole = path.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-1] + b"\1", whole.replace(b": 3", b": 4")):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_model(path)
