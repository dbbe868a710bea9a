"""Silence for workflows that fit many models."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_generators() -> Iterator[None]:
    """Hold back each model's findings and warnings, which would bury the result."""
    logger = logging.getLogger("chanforge.generators")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
