"""A result as text, as HTML in a notebook, and as a report that needs no network or script."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from chanforge.errors import InputError
from chanforge.metrics.catalogue import FIGURES
from chanforge.plotting.picture import Picture
from chanforge.reporting.content import FigureTable, Verdict
from chanforge.reporting.terminal import result_text
from chanforge.storage.atomic import PathLike, atomic_path, check_output

_INPUTS = ("generated", "real", "measured", "bs_ports", "ue_ports")


class Judgement(ABC):
    """A verdict with the figures behind it. `print` shows what the command does."""

    verdict: Verdict
    settings: dict[str, Any]

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""

    @abstractmethod
    def table(self) -> FigureTable:
        """The figures, as text."""

    @abstractmethod
    def title(self) -> str:
        """What was judged."""

    @abstractmethod
    def pictures(self) -> list[Picture]:
        """The report's pictures. Only this waits for matplotlib."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.verdict.code!r}: {self.title()}>"

    def __str__(self) -> str:
        return result_text(self.verdict, self.table())

    def _repr_html_(self) -> str:
        macros: Any = _templates().get_template("judgement.html.jinja").module
        return str(macros.notebook(self.verdict, self.table()))

    def save_report(self, path: PathLike, command: str | None = None) -> None:
        """Write the verdict, pictures and figures as one HTML file. `command` is shown in it."""
        check_report_path(path, map(self.settings.get, _INPUTS))
        template = _templates().get_template("report.html.jinja")
        page = template.render(
            title=f"chanforge: {self.title()}",
            verdict=self.verdict,
            pictures=self.pictures(),
            table=self.table(),
            settings={**self.settings, "chanforge": version("chanforge")},
            command=command,
        )
        with atomic_path(path) as partial:
            partial.write_text(page, "utf-8", errors="replace")


def check_report_path(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report is a web page. End its name with .html.")
    check_output(path, inputs)


def _templates() -> Environment:
    loader = PackageLoader("chanforge", "reporting")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    environment.globals["meanings"] = FIGURES
    return environment
