"""Every method by name."""

from dataclasses import dataclass, field, fields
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
        return getattr(import_module(f"chanforge.{self.module}"), self.generator)

    def settings(self, name: str, given: dict[str, Any]) -> Any:
        """The generator's settings: its defaults, then the preset, then all `given` but None."""
        settings_class = self.load().Settings
        known = [setting.name for setting in fields(settings_class)]
        given = {key: value for key, value in given.items() if value is not None}
        if unknown := [key for key in given if key not in known]:
            raise InputError(
                f"The method {name!r} has no setting {unknown[0]!r}. "
                f"Its settings: {', '.join(known) or 'none'}."
            )
        return settings_class(**(self.preset | given))


_UNET = ("baselines.published.unet_generator", "UNetGenerator")

METHODS = {
    "site": Method("site.default", "SiteGenerator"),
    "cddim": Method(*_UNET),
    "cddim-spatial": Method(*_UNET, {"beamspace": False}),
    "cddim-unconditioned": Method(*_UNET, {"conditioned": False}),
    "one-shot": Method(*_UNET, {"objective": "one-shot"}),
    "flow": Method(*_UNET, {"objective": "flow"}),
    "channelgan": Method(
        "baselines.published.gan_generator", "GanGenerator", {"conditioned": False}
    ),
    "cgan": Method("baselines.published.gan_generator", "GanGenerator"),
    "gmm": Method("baselines.mixture", "MixtureGenerator"),
    "paths": Method("baselines.steered_paths", "PathsGenerator"),
    "nearest": Method("baselines.nearest", "NearestGenerator"),
    "noise": Method("baselines.nearest", "NearestGenerator", {"added_snr": 10.0}),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
