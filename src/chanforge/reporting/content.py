"""What a result says, in a form that both the terminal and the HTML page can show."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["good", "fair", "poor", "unknown"]


@dataclass(frozen=True)
class Verdict:
    """The answer in plain words. `code` names the outcome for scripts.

    `advice` says what would help most, and is shown right after the headline.
    """

    code: str
    level: Level
    headline: str
    reasons: tuple[str, ...] = ()
    advice: str = ""


@dataclass(frozen=True)
class FigureTable:
    """Rows of figures, each under its name in the catalogue, with a cell for each column."""

    columns: tuple[str, ...]
    rows: dict[str, tuple[str, ...]]
    caption: str
