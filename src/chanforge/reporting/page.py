"""The report: one HTML file that needs no network and runs no script."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from chanforge.errors import InputError
from chanforge.metrics.catalogue import FIGURES
from chanforge.reporting.content import Picture, Table, Verdict
from chanforge.storage.atomic import PathLike, atomic_path, check_output


def check_report_path(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report is a web page. End its name with .html.")
    check_output(path, inputs)


def write_report(
    path: PathLike,
    *,
    title: str,
    verdict: Verdict,
    pictures: Sequence[Picture],
    table: Table,
    settings: Mapping[str, Any],
    command: str | None,
) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    template = files("chanforge.reporting").joinpath("report.html.jinja").read_text("utf-8")
    page = environment.from_string(template).render(
        title=title,
        verdict=verdict,
        pictures=pictures,
        table=table,
        meanings=FIGURES,
        settings={**settings, "chanforge": version("chanforge")},
        command=command,
    )
    with atomic_path(path) as partial:
        partial.write_text(page, "utf-8", errors="replace")
