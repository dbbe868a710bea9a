"""Results as plain text, which no name in them can restyle."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chanforge.reporting.content import FigureTable, Verdict

WIDTH = 100
_SHADES = " .:-=+*#%@"
_PROFILE_CELLS = 32


def result_text(verdict: Verdict, table: FigureTable) -> str:
    lines = [sentence for sentence in (verdict.headline, verdict.advice) if sentence]
    lines += [wrapped(reason, "- ") for reason in verdict.reasons]
    if table.rows:
        lines += ["", _columns(table.columns, table.rows), "", wrapped(table.caption)]
    return "\n".join(lines)


def numbers_text(numbers: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each method, with those of its figures that are single numbers."""
    single = [n for row in numbers.values() for n, v in row.items() if isinstance(v, int | float)]
    names = list(dict.fromkeys(single))
    rows = {
        method: [_number(row[name]) if name in row else "-" for name in names]
        for method, row in numbers.items()
    }
    return _columns(names, rows) if names else ""


def profiles_text(pictures: Mapping[str, np.ndarray]) -> str:
    """Beam pictures (users, user beams, base-station beams) in dB, each as a line of shades."""
    floor = min(column.min() for column in pictures.values()) - 1e-9

    def shades(picture: np.ndarray) -> str:
        cells = np.array_split(picture.max(0), min(_PROFILE_CELLS, picture.shape[1]))
        levels = [(1 - cell.max() / floor) * (len(_SHADES) - 1) for cell in cells]
        return "|" + "".join(_SHADES[round(level)] for level in levels) + "|"

    users = enumerate(zip(*pictures.values(), strict=True), 1)
    return _columns(list(pictures), {f"User {n}": list(map(shades, row)) for n, row in users})


def _number(value: int | float) -> str:
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3f}"


def wrapped(text: str, bullet: str = "") -> str:
    """`text` after `bullet`, in lines that hang under it. Paths and options stay whole."""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _columns(header: Sequence[str], rows: Mapping[str, Sequence[str]]) -> str:
    lines = [("", *header), *((name, *cells) for name, cells in rows.items())]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
