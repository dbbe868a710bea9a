from itertools import count

import pytest

from chanforge import progress


@pytest.fixture(autouse=True)
def a_second_an_item(monkeypatch):
    monkeypatch.setattr(progress, "monotonic", count().__next__)
    monkeypatch.setattr(progress.console, "quiet", False)
    monkeypatch.setattr(progress.console, "_force_terminal", False)


def test_piped_output_gets_an_occasional_line(capsys):
    assert list(progress.track(range(30), "Fitting")) == list(range(30))
    assert capsys.readouterr() == (
        "",
        "Fitting: 10 of 30, 0:00:20 left\nFitting: 20 of 30, 0:00:10 left\n",
    )
    list(progress.track(range(9), "Fitting"))
    assert capsys.readouterr().err == ""


def test_a_notebook_gets_one_line_that_is_rewritten_and_then_cleared(capsys, monkeypatch):
    monkeypatch.setattr(progress.console, "is_jupyter", True)
    list(progress.track(range(3), "Fitting"))
    lines = [line.strip() for line in capsys.readouterr().err.split("\r")]
    assert lines == ["Fitting: 1 of 3, 0:00:02 left", "Fitting: 2 of 3, 0:00:01 left", "", ""]
