"""Units of length, as the names of columns and variables give them."""

from chanforge.formats.naming import has_word

# Inches come last, since "x in mm" has that word too.
_LENGTHS = {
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


def metres_in(name: str) -> float | None:
    """The length in metres of the unit that `name` mentions, if it mentions one."""
    return next((metres for unit, metres in _LENGTHS.items() if has_word(name, unit)), None)
