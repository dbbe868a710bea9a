"""What commands print."""

import json
import logging
import sys
from typing import Any


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file can't drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def print_json(result: dict[str, Any]) -> None:
    """Print one strict JSON object: NaN and infinity, which JSON lacks, become null."""
    text = json.dumps(result, default=lambda array: array.tolist())
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


class StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        # sys.stderr is looked up each time, as a progress bar swaps it to keep lines above itself.
        print(label + printable(record.getMessage()), file=sys.stderr)
