"""Every method by name."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from chanforge.errors import InputError

DEFAULT_METHOD = "site"


@dataclass(frozen=True)
class Method:
    """A generator class, named so that it is imported only when used, and its preset settings."""

    module: str
    generator: str
    preset: dict[str, Any] = field(default_factory=dict)

    def load(self) -> Any:
        return getattr(import_module(f"chanforge.generators.{self.module}"), self.generator)


METHODS = {
    "site": Method("site.generator", "SiteGenerator"),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
