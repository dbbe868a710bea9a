"""Propagation paths: what a site does to a wave, whatever the hardware."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from jaxtyping import Complex, Float, Int

# A NumPy array or a torch tensor.
Array = Any


@dataclass(frozen=True, eq=False, repr=False)
class Paths:
    """The same number of paths for each user, in the site's frame. A spare path has no gain.

    All parts are NumPy arrays, or all are torch tensors on one device. Paths are reciprocal, and
    named as in the downlink: they depart from the base station and arrive at the user.

    Attributes:
        gains: amplitude at the carrier between the centres of the two arrays, from the base
            station's (vertical, horizontal) polarisation on the last axis to the user's.
        delays_s: the delay between those centres.
        departures: unit vectors from the base station along the path.
        arrivals: unit vectors from the user towards where the path comes from.
        departure_radii_m, arrival_radii_m: the wavefront's radius at each end. None for plane
            waves.
        doppler_hz: the shift at the carrier. None for users who stand still.
        facings_rad: how far each user's array is turned about the vertical, from x towards y.
        identities: along a route, a path keeps its number here, though not its place in the row.
        port_gains: where the base station's ports stand apart, a factor for each of them.
        diffuse: what no path explains, as the measuring rig sees it before its ports' responses.
    """

    gains: Complex[Array, "users paths 2 2"]
    delays_s: Float[Array, "users paths"]
    departures: Float[Array, "users paths 3"]
    arrivals: Float[Array, "users paths 3"]
    departure_radii_m: Float[Array, "users paths"] | None = None
    arrival_radii_m: Float[Array, "users paths"] | None = None
    doppler_hz: Float[Array, "users paths"] | None = None
    facings_rad: Float[Array, " users"] | None = None
    identities: Int[Array, "users paths"] | None = None
    port_gains: Complex[Array, "users paths station"] | None = None
    diffuse: Complex[Array, "users user station subcarriers"] | None = None

    def __len__(self) -> int:
        return len(self.gains)

    def __repr__(self) -> str:
        return f"<Paths: {len(self):,} users, up to {self.gains.shape[1]} paths each>"

    def __getitem__(self, users: Any) -> "Paths":
        """The users that a slice, a mask, indices or one index select."""
        rows = [users] if isinstance(users, int) else users
        return self.map(lambda part: part[rows])

    @property
    def powers(self) -> Float[Array, "users paths"]:
        """Summed over the four pairs of polarisations."""
        return (self.gains.real**2 + self.gains.imag**2).sum((2, 3))

    def parts(self) -> dict[str, Array]:
        """The parts that these paths have, by name."""
        named = ((part.name, getattr(self, part.name)) for part in fields(self))
        return {name: values for name, values in named if values is not None}

    def map(self, change: Callable[[Array], Array]) -> "Paths":
        """These paths with `change` applied to each part, as in `paths.map(torch.from_numpy)`."""
        return Paths(**{name: change(values) for name, values in self.parts().items()})
