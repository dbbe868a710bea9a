"""What commands print."""

import io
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


def escape_what_cannot_be_encoded() -> None:
    """Piped output on Windows is cp1252, which has no Greek letters and no minus sign."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        # sys.stderr is looked up each time, as a progress bar swaps it to keep lines above itself.
        print(label + printable(record.getMessage()), file=sys.stderr)
