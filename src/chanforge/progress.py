"""Progress on standard error: a bar in a terminal, and a line of text elsewhere."""

import sys
from collections.abc import Iterable, Iterator
from datetime import timedelta
from operator import length_hint
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")

NOTEBOOK_EVERY_S = 1.0
PIPED_EVERY_S = 10.0

console = Console(stderr=True)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and show how many are done and the time left. Quick work leaves no trace."""
    if console.quiet:
        yield from items
    elif console.is_jupyter:
        # Rich's bar would need ipywidgets, while every notebook rewrites a line after a return.
        yield from _with_lines(items, description, total, NOTEBOOK_EVERY_S, end="\r")
    elif console.is_terminal:
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total=total, description=description)
    else:
        yield from _with_lines(items, description, total, PIPED_EVERY_S, end="\n")


def _with_lines(
    items: Iterable[Item], description: str, total: int | None, every_s: float, end: str
) -> Iterator[Item]:
    total, line = total or length_hint(items), ""
    start = shown = monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := monotonic()) - shown >= every_s and done != total:
            text = f"{description}: {done:,}"
            if done < total:
                left = timedelta(seconds=round((now - start) * (total - done) / done))
                text += f" of {total:,}, {left} left"
            line, shown = text.ljust(len(line)), now
            print(line, end=end, file=sys.stderr, flush=True)
    if line and end == "\r":
        print(" " * len(line), end=end, file=sys.stderr, flush=True)
