import io
import re
import sys

import pytest
import typer

from chanforge.cli.main import app, main


def commands(command, *words):
    yield words
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, *words, name)


@pytest.mark.parametrize("words", list(commands(typer.main.get_command(app))), ids=" ".join)
def test_help_can_be_piped_on_windows_and_shows_no_types(words, monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", piped)
    assert main([*words, "--help"]) == 0
    piped.seek(0)
    shown = piped.read()
    assert " ".join(["Usage: chanforge", *words]) in shown
    assert re.findall(r"--[\w-]+ +<.*?>", shown) == []
    assert re.findall(r"\\[ux]\w+", shown) == []


def test_a_result_that_the_console_cannot_encode_is_still_printed(tmp_path, monkeypatch):
    path = tmp_path / "Ω.npz"
    assert main(["simulate", "--count", "12", "--tx", "4", "--out", str(path)]) == 0
    piped = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", piped)
    assert main(["inspect", str(path)]) == 0
    piped.seek(0)
    assert "\\u03a9.npz" in piped.read()
