"""Silence for workflows that fit many models."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_SPEAKERS = ("chanforge.model", "chanforge.sampling", "chanforge.baselines")


@contextmanager
def quiet_generators() -> Iterator[None]:
    """Hold back each model's findings and warnings, which would bury the result."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _SPEAKERS)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
