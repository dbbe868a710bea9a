"""Units, as the names of columns and variables give them."""

from collections.abc import Mapping

from chanforge.formats.naming import has_word

# Inches come last, since "x in mm" has that word too.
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
HERTZ = {"k|khz": 1e3, "mhz": 1e6, "ghz": 1e9}


def unit_in(name: str, units: Mapping[str, float] = METRES) -> float | None:
    """The size of the one of `units` that `name` mentions, if it mentions one."""
    return next((size for unit, size in units.items() if has_word(name, unit)), None)
