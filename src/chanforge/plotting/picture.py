"""A picture for a report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: bytes
