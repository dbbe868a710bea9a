"""Whether a model's delays mean seconds, as other tools take them to."""

import logging

from chanforge.errors import InputError
from chanforge.site.interface import Support

logger = logging.getLogger(__name__)


def check_delays(support: Support, without_any: str) -> None:
    """Refuse delays of an unknown scale. `without_any` says what becomes of unmeasured ones."""
    if not support.delays:
        logger.warning(f"The measurements have one subcarrier, and so no delays: {without_any}.")
    elif not support.band:
        raise InputError(
            "The measurements didn't state their subcarrier spacing, so no delay is known in "
            "seconds. Fit with --subcarrier-spacing-hz."
        )
