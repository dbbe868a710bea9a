"""Units, as the names of columns and variables give them."""

import re
from collections.abc import Mapping

from chanforge.formats.naming import has_word

METRES = {
    "m|metres?|meters?": 1.0,
    "km|kilomet(re|er)s?": 1e3,
    "dm": 0.1,
    "cm|centimet(re|er)s?": 1e-2,
    "mm|millimet(re|er)s?": 1e-3,
    "ft|feet|foot": 0.3048,
    "yds?|yards?": 0.9144,
    "mi|miles?": 1609.344,
    "in|inch|inches": 0.0254,
}
SECONDS = {"ms": 1e-3, "us|µs|μs": 1e-6, "ns": 1e-9, "min|minutes": 60.0, "h|hours": 3600.0}
HERTZ = {"khz": 1e3, "mhz": 1e6, "ghz": 1e9}


def unit_in(name: str, units: Mapping[str, float] = METRES) -> float | None:
    """The size of the one of `units` that `name` mentions, if it mentions one."""
    # As in "x in mm", the word "in" is no unit unless it ends the name.
    name = re.sub(r"(?i)(?<![a-z])in(?=[\W_]+[a-z])", "", name)
    return next((size for unit, size in units.items() if has_word(name, unit)), None)
