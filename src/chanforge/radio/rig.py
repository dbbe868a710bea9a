"""The hardware at both ends of a link, and its band."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Complex, Float

from chanforge.radio.arrays import SPEED_OF_LIGHT
from chanforge.radio.patterns import Pattern
from chanforge.radio.ports import PortTable


@dataclass(frozen=True, eq=False)
class Antennas:
    """The array at one end.

    Attributes:
        positions_m: each port from the array's centre, in its own frame: x ahead, y left, z up.
        slants_deg: each port's polarisation, from the site's vertical. The port couples to a
            path's (vertical, horizontal) field by the cosine and sine, as in model 2 of
            3GPP TR 38.901, section 7.3.2.
        axes: that frame's axes in the site's, as columns. See `array_axes`.
        pattern: of each element. None is isotropic.
        facings: each port's boresight in the array's frame, where it isn't x.
        responses: each port's cable and filter, at each subcarrier or at all alike.
    """

    positions_m: Float[np.ndarray, "ports 3"]
    slants_deg: Float[np.ndarray, " ports"]
    axes: Float[np.ndarray, "3 3"] = field(default_factory=lambda: np.eye(3))
    pattern: Pattern | None = None
    facings: Float[np.ndarray, "ports 3"] | None = None
    responses: Complex[np.ndarray, "ports _"] | None = None

    @classmethod
    def of(cls, ports: PortTable, carrier_hz: float) -> "Antennas":
        """The array of a table in its own frame, in wavelengths unless it says metres."""
        scale = 1.0 if ports.unit == "metres" else SPEED_OF_LIGHT / carrier_hz
        centred = ports.coordinates - ports.coordinates.mean(0)
        return cls(scale * centred, ports.slants, facings=ports.facings)

    def __len__(self) -> int:
        return len(self.positions_m)


@dataclass(frozen=True, eq=False, repr=False)
class Rig:
    """What turns paths into channels.

    Attributes:
        offsets_hz: each subcarrier's distance from the carrier. None for narrowband channels,
            which have no axis of subcarriers.
        uplink: whether the base station's ports are the channels' receive axis.
        leakage: what the receiver adds to the channel of every user that it hears.
    """

    station: Antennas
    user: Antennas
    carrier_hz: float
    offsets_hz: Float[np.ndarray, " subcarriers"] | None = None
    uplink: bool = False
    leakage: Complex[np.ndarray, "user station _"] | None = None

    def __repr__(self) -> str:
        return f"<Rig: {'×'.join(map(str, self.channel_shape))} at {self.carrier_hz / 1e9:g} GHz>"

    @property
    def wavelength_m(self) -> float:
        return SPEED_OF_LIGHT / self.carrier_hz

    @property
    def tones_hz(self) -> Float[np.ndarray, " tones"]:
        """`offsets_hz`, with the carrier alone for a narrowband rig."""
        return np.zeros(1) if self.offsets_hz is None else self.offsets_hz

    @property
    def channel_shape(self) -> tuple[int, ...]:
        ends = (len(self.user), len(self.station))[:: -1 if self.uplink else 1]
        return ends if self.offsets_hz is None else (*ends, len(self.offsets_hz))

    def with_patterns(self, station: Pattern | None, user: Pattern | None) -> "Rig":
        ends = replace(self.station, pattern=station), replace(self.user, pattern=user)
        return replace(self, station=ends[0], user=ends[1])

    def ideal(self) -> "Rig":
        """This rig without its own faults: no cables, filters or leakage."""
        station, user = (replace(end, responses=None) for end in (self.station, self.user))
        return replace(self, station=station, user=user, leakage=None)
