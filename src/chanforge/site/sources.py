"""Each measured path as a wave from a source, which says how it changes when its user moves.

A path is two vectors: from the base station to where the user seems to be, and from the user to
where the wave seems to start. A step of the user changes each by a fixed linear map. The three
kinds of source differ only in those maps:

- a wall makes a mirror image, so the step is mirrored or turned on its way to the base station;
- a scatterer or an edge is a fixed point, and the base station sees no change;
- a cluster of a statistical model turns with the direct path, at both ends.
"""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple

import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor


class Kind(IntEnum):
    DIRECT = 0
    CLUSTER = 1
    POINT = 2
    # After an odd number of walls, and after an even one.
    MIRRORED = 3
    TURNED = 4


class Moved(NamedTuple):
    departures: Float[Tensor, "3 users paths"]
    arrivals: Float[Tensor, "3 users paths"]
    departure_radii: Float[Tensor, "users paths"]
    arrival_radii: Float[Tensor, "users paths"]
    # How much longer each path has become, in metres.
    stretches: Float[Tensor, "users paths"]


@dataclass(frozen=True, eq=False)
class Sources:
    """The paths of the measured users.

    Attributes:
        outward, inward: the two vectors, in metres.
        outward_map: the 2×2 map of a level step, row by row, then the factor on a vertical one.
        inward_map: the cosine and sine of the turn of a level step, times its scale.
        delays: after the first path, in cycles of the band's step.
        levels: each path's share of the power, in units of 10 dB.
        polarisations: its gains for a share of one.
        facings: how far each user was turned.
    """

    kinds: Int[Tensor, "users paths"]
    outward: Float[Tensor, "3 users paths"]
    inward: Float[Tensor, "3 users paths"]
    outward_map: Float[Tensor, "5 users paths"]
    inward_map: Float[Tensor, "2 users paths"]
    delays: Float[Tensor, "users paths"]
    levels: Float[Tensor, "users paths"]
    polarisations: Complex[Tensor, "users paths 2 2"]
    facings: Float[Tensor, " users"]

    def to(self, device: torch.device) -> "Sources":
        return Sources(*(getattr(self, part.name).to(device) for part in fields(self)))

    def moved(
        self,
        donors: Int[Tensor, " moved"],
        steps: Float[Tensor, "3 moved"],
        paths: int | None = None,
        clusters_stay: bool = False,
    ) -> Moved:
        """The first `paths` of each donor after a step.

        If `clusters_stay`, the user sees them as fixed points, so that phase follows direction.
        """
        outward, inward, (a, b, c, d, up), (cos, sin) = (
            part[..., :paths].index_select(1, donors)
            for part in (self.outward, self.inward, self.outward_map, self.inward_map)
        )
        x, y, z = steps[..., None]
        outward[0].addcmul_(a, x).addcmul_(b, y)
        outward[1].addcmul_(c, x).addcmul_(d, y)
        outward[2].addcmul_(up, z)
        taken = steps[..., None]
        if not clusters_stay:
            taken = torch.stack([cos * x - sin * y, sin * x + cos * y, z.expand_as(cos)])
        after = inward - taken
        out, before, radii = (
            v.square().sum(0).add_(1e-12).sqrt_() for v in (outward, inward, after)
        )
        # As a difference of squares, which loses no digits to a distant source.
        stretches = (taken * (inward + after)).sum(0).div_(-(before + radii))
        return Moved(outward.div_(out), after.div_(radii), out, radii, stretches)
