"""Real processes that are stopped, or run out of room, while they write."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import chanforge
from chanforge.storage.atomic import atomic_folder, atomic_path, check_room

resource = pytest.importorskip("resource")
COMMAND = "from chanforge.cli.main import main; sys.exit(main())"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(program, *arguments):
    # A shell starts background jobs, and so maybe these tests, with Ctrl-C ignored.
    setup = "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-B", "-c", f"{setup}\n{program}", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def stop_once(child, pattern, number):
    """Send a signal as soon as there is a file like `pattern`, and return standard error."""
    while child.poll() is None and not any(Path().glob(pattern)):
        time.sleep(0.005)
    child.send_signal(number)
    return child.communicate(timeout=120)[1]


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("name", "stop"), [("out.h5", "SIGTERM"), ("out.mat", "SIGHUP"), ("out.npz", "SIGKILL")]
)
def test_a_stopped_write_leaves_the_earlier_output(name, stop):
    Path(name).write_text("earlier")
    script = Path(__file__).with_name("interrupted.py")
    child = subprocess.run([sys.executable, script, name, stop], capture_output=True, timeout=120)
    assert (child.returncode, child.stderr) == (-signal.Signals[stop], b"")
    left = files()
    assert left.pop(name) == b"earlier"
    assert [Path(n).match(f"{name}.*.partial") for n in left] == [True] * (stop == "SIGKILL")
    check_room(name, 1)
    assert files().keys() == {name, *left}

    chanforge.ChannelSet(np.ones((1, 1, 1))).save("next.npz")
    assert files().keys() == {name, "next.npz"}


def test_a_live_writers_file_is_not_taken_for_abandoned():
    with atomic_path("out.npz") as partial:
        partial.write_text("first")
        elsewhere = Path("out.npz.00000000-999999999-abcdef.partial")
        elsewhere.write_text("of another machine")
        with atomic_path("out.npz") as second:
            second.write_text("second")
    assert files() == {"out.npz": b"first", elsewhere.name: b"of another machine"}


def test_ctrl_c_ends_a_command_quietly():
    chanforge.fit(chanforge.simulate(30, tx=4, rx=1), "noise").save("model.safetensors")
    Path("out.h5").write_text("earlier")
    before = files()
    child = start(COMMAND, "sample", "model.safetensors", "--count=1000000", "--out=out.h5")
    assert "Traceback" not in stop_once(child, "*.partial", signal.SIGINT)
    assert child.returncode not in (0, -signal.SIGINT)
    assert files() == before


FULL_DISK = """
import resource
import h5py, numpy as np
from chanforge import InputError
from chanforge.cli.main import main
from chanforge.formats import matlab
from chanforge.storage.model_file import State, write_model

for limit in (0, 700, 5000, 500_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for name in ("out.npz", "out.h5", "out.mat", "large.mat"):
        matlab.MAX_V5_BYTES = 0 if name == "large.mat" else 2**30
        assert main(["convert", "in.npz", name]) == 2
    try:
        write_model("out.safetensors", State({}, {"weights": np.ones(100_000)}))
    except InputError as error:
        print("Error:", error, file=sys.stderr)
"""


def test_a_full_disk_gets_a_message_and_leaves_the_earlier_output():
    chanforge.ChannelSet(np.ones((3000, 4, 8))).save("in.npz")
    names = ["out.npz", "out.h5", "out.mat", "large.mat", "out.safetensors"]
    for name in names:
        Path(name).write_text("earlier")
    before = files()
    child = start(FULL_DISK)
    lines = child.communicate(timeout=120)[1].splitlines()
    assert child.returncode == 0
    assert [line.split(" (")[0] for line in lines] == 4 * [
        f"Error: {name}: can't be written" for name in names
    ]
    assert files() == before


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_output_keeps_its_permissions(mode):
    Path("out.npz").touch()
    Path("out.npz").chmod(mode)
    with atomic_path("out.npz") as partial:
        assert not partial.stat().st_mode & 0o077 & ~mode
    assert Path("out.npz").stat().st_mode & 0o777 == mode


def test_a_new_output_has_the_permissions_of_any_new_file_or_folder():
    Path("plain.npz").touch()
    Path("plain").mkdir()
    with atomic_path("out.npz"), atomic_folder("out"):
        pass
    for suffix in (".npz", ""):
        assert Path(f"out{suffix}").stat().st_mode == Path(f"plain{suffix}").stat().st_mode


def test_a_write_protected_output_is_refused(cli):
    chanforge.ChannelSet(np.ones((3, 4, 8))).save("in.npz")
    Path("out.npz").write_text("earlier")
    Path("out.npz").chmod(0o444)
    before, result = files(), cli("convert", "in.npz", "out.npz")
    assert (result.status, "out.npz: this is write-protected" in result.err) == (2, True)
    assert files() == before


def test_the_longest_name_can_be_written():
    name = "n" * (os.pathconf(".", "PC_NAME_MAX") - 4) + ".npz"
    chanforge.ChannelSet(np.ones((1, 1, 1))).save(name)
    assert files().keys() == {name}


def test_a_killed_fit_resumes_to_the_same_model(cli):
    chanforge.simulate(30, tx=8, rx=2).save("measured.npz")
    fit = ["fit", "measured.npz", "--method=cgan", "--steps=22", "--device=cpu"]
    child = start(COMMAND, *fit, "--out=site.safetensors", "--checkpoint-every=0")
    stop_once(child, "site.safetensors.checkpoint", signal.SIGKILL)
    assert not Path("site.safetensors").exists()

    assert "Resuming from site.safetensors.checkpoint" in cli(*fit, "--out=site.safetensors").err
    assert cli(*fit, "--out=unbroken.safetensors").status == 0
    assert files().keys() == {"measured.npz", "site.safetensors", "unbroken.safetensors"}
    resumed, unbroken = (chanforge.load_model(f"{n}.safetensors") for n in ("site", "unbroken"))
    np.testing.assert_array_equal(resumed.sample(20).channels, unbroken.sample(20).channels)
