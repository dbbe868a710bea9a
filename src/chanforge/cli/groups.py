"""Options that come in groups: each is declared once, and a command takes it as one parameter."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


@dataclass(frozen=True, kw_only=True)
class Group:
    """Subclasses have a field for each option, annotated as typer wants, or for another group."""

    def given(self) -> dict[str, Any]:
        """The options that have a value, as keywords."""
        return {name: v for name, v in vars(self).items() if v is not None and v is not False}


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the options of each group among the parameters of `command`, in its place."""
    own = list(inspect.signature(command).parameters.values())
    flat = list(_flattened(own))

    @functools.wraps(command)
    def with_groups(**options: Any) -> None:
        command(**_gathered(own, options))

    with_groups.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return with_groups


def _flattened(parameters: list[inspect.Parameter]) -> Iterator[inspect.Parameter]:
    for parameter in parameters:
        members = _members(parameter)
        yield from _flattened(members) if members else [parameter.replace(kind=_KEYWORD)]


def _gathered(parameters: list[inspect.Parameter], options: dict[str, Any]) -> dict[str, Any]:
    return {
        p.name: p.annotation(**_gathered(m, options)) if (m := _members(p)) else options[p.name]
        for p in parameters
    }


def _members(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    """The fields of a parameter that is a group, and none of any other."""
    kind = parameter.annotation
    is_group = isinstance(kind, type) and issubclass(kind, Group)
    return list(inspect.signature(kind).parameters.values()) if is_group else []
