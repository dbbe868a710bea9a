"""Every command that trains keeps a checkpoint until its output is safe."""

import errno
from pathlib import Path

import pytest

import chanforge


@pytest.mark.parametrize(
    ("command", "out", "checkpoint"),
    [
        ("augment train.npz --count 50 --method cgan", "a.npz", "a.npz.checkpoint"),
        ("fit train.npz --method cgan --checkpoint progress", "m.safetensors", "progress"),
        ("ris fit cases.npz --method lstm", "m.safetensors", "m.safetensors.checkpoint"),
        ("task beam-prediction --train train.npz --test test.npz", "m", "m.checkpoint"),
    ],
)
def test_training_outlives_a_failed_save(cli, tmp_path, monkeypatch, command, out, checkpoint):
    monkeypatch.chdir(tmp_path)
    users = chanforge.simulate(60, tx=8, rx=2)
    users[:30].save("train.npz")
    users[30:].save("test.npz")
    cli("ris", "simulate", "--count=20", "--m1=4", "--m2=4", "--out=cases.npz")
    arguments, replace = (*command.split(), "--steps=3", "--checkpoint-every=0"), Path.replace

    def refuse_the_output(partial, target):
        if target.name == out:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(partial, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse_the_output)
        assert cli(*arguments, "--out", out).status == 2
    assert (Path(checkpoint).exists(), Path(out).exists()) == (True, False)
    assert f"Resuming from {checkpoint}." in cli(*arguments, "--out", out).err
    assert (Path(checkpoint).exists(), Path(out).exists()) == (False, True)
