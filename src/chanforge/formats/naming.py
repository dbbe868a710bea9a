"""The names that people give to columns and variables."""

import re
from collections.abc import Sequence

from chanforge.errors import InputError
from chanforge.formats.variables import Variable

_LISTED = 8


def words(name: str) -> list[str]:
    """The words of a name, in lower case: "posX (m)" has pos, x and m."""
    name = re.sub(r"dB[mi]?|[kMG]?Hz", lambda unit: f" {unit[0].lower()} ", name)
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def has_word(name: str, pattern: str) -> bool:
    parts = words(name)
    return any(re.fullmatch(pattern, word) for word in [*parts, "".join(parts)] if word)


def named(variables: Sequence[Variable], name: str, option: str) -> Variable:
    """The variable that the user means by `name`, given in any case, with or without its groups."""
    wanted = name.strip().strip("/")
    loose = wanted.lower().replace(".", "/")
    found = [v for v in variables if v.name == wanted]
    found = found or [v for v in variables if loose in (v.name.lower(), v.key)]
    if len(found) != 1:
        raise InputError(
            f"{'several variables are' if found else 'no variable is'} called {name!r}. "
            f"Give {option} one of {listing(found or variables, 'or')}."
        )
    if found[0].problem:
        raise InputError(f"{found[0].name} holds {found[0].problem}.")
    return found[0]


def listing(items: Sequence[object], conjunction: str = "and") -> str:
    texts = [str(item) for item in items[:_LISTED]]
    if len(items) > _LISTED:
        texts.append(f"{len(items) - _LISTED:,} more")
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]])) or "nothing"
