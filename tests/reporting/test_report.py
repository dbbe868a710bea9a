"""The report as a browser shows it."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import numpy as np
import pytest

from chanforge import ChannelSet, InputError, evaluate, simulate
from chanforge.reporting.pictures import comparison_pictures

NAME = '<img src=x onerror="document.title=1"> {{ 7 * 7 }} $\\frac$ [bold]é.npz'
COMMAND = "chanforge evaluate '</pre><script>document.title=1</script>'"

# A frame of the given width around the report, which writes what it sees into its own body.
PROBE = """<iframe src="report.html" width="%d" onload="
  const page = this.contentDocument, text = (query) => page.querySelector(query).innerText;
  document.body.textContent = JSON.stringify({
    title: page.title,
    headings: [...page.querySelectorAll('h2')].map((heading) => heading.innerText),
    decoded: [...page.images].map((image) => image.naturalWidth > 500),
    scripts: page.scripts.length,
    links: page.querySelectorAll('[href], [src]:not([src^=data])').length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    figures: text('#figures'),
    settings: text('#settings'),
  })"></iframe>"""


def seen_in_chromium(folder, width):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    (folder / "probe.html").write_text(PROBE % width)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}", "--dump-dom"),
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, (folder / "probe.html").as_uri()]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300)
    return json.loads(unescape(page.stdout.partition("<body>")[2].rpartition("</body>")[0]))


@pytest.fixture(scope="module")
def evaluation():
    real = simulate(60, tx="2x4", rx=2, subcarriers=4)
    channels = np.roll(real.channels, 1, axis=0) * (np.arange(60) > 9)[:, None, None, None]
    return evaluate(replace(real, channels=channels, source=NAME), real, real[:10])


def test_the_page_stands_alone_with_the_verdict_first_and_names_as_text(evaluation, tmp_path):
    evaluation.save_report(tmp_path / "report.html", COMMAND)
    seen = seen_in_chromium(tmp_path, width=400)
    assert seen["headings"] == [
        evaluation.verdict.headline,
        *("The site", "Channels side by side", "Peak match", "Distributions"),
        *("Figures", "To repeat this run"),
    ]
    assert seen["decoded"] == [True] * 4
    assert (seen["scripts"], seen["links"], seen["overflows"]) == (0, 0, False)
    assert NAME in seen["title"]
    assert NAME in seen["settings"]
    assert COMMAND in seen["settings"]
    assert f"{evaluation.figures['delay_spread_distance_ns']:.3f}" in seen["figures"]


def test_a_notebook_shows_the_verdict_and_a_prompt_one_line(evaluation):
    assert evaluation.verdict.headline in evaluation._repr_html_()
    assert f"{evaluation.figures['similarity']:.3f}" in evaluation._repr_html_()
    named = replace(evaluation, verdict=replace(evaluation.verdict, reasons=(NAME,)))
    assert "<img" not in named._repr_html_()
    assert repr(evaluation).startswith(f"<Evaluation {evaluation.verdict.code!r}: ")
    assert len(repr(evaluation)) < 100 + len(NAME)


def test_single_antennas_without_positions_get_the_pictures_that_apply():
    channels = simulate(20, tx=1, rx=1).channels
    comparison = evaluate(ChannelSet(channels[:4]), ChannelSet(channels[4:])).comparison
    titles = [picture.title for picture in comparison_pictures(comparison, None)]
    assert titles == ["Channels side by side", "Distributions"]


@pytest.mark.parametrize(
    ("name", "message"), [("real.npz", "End its name with .html"), ("no/report.html", "written")]
)
def test_a_report_is_refused_where_it_does_not_belong(evaluation, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        evaluation.save_report(tmp_path / name)
    assert not list(tmp_path.iterdir())
