"""A model as the channel of a Sionna simulation."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import count
from typing import Any

import numpy as np

from chanforge.checks import check_choice, checked_seed, whole_number
from chanforge.errors import InputError
from chanforge.exchange.delays import check_delays
from chanforge.exchange.export import check_angles, path_blocks
from chanforge.exchange.source import PathBlock
from chanforge.radio.paths import Paths
from chanforge.sampling.deployment import Deployment
from chanforge.sampling.draws import Draws
from chanforge.sampling.fitted_site import FittedSite
from chanforge.sampling.other_rig import SURROUNDED
from chanforge.sampling.service_area import Population


def to_sionna(
    model: FittedSite,
    direction: str,
    users: Any,
    synchronised: bool,
    seed: Any,
    precision: str | None,
    device: str | None,
    **request: Any,
) -> Any:
    """See `Model.to_sionna`."""
    check_choice("direction", direction, ("downlink", "uplink"))
    users = whole_number("The number of users", users)
    if find_spec("sionna") is None:
        raise InputError("Sionna is not installed. Run: pip install 'chanforge[sionna]'")
    if request.get("speed") is not None and request.get("snapshots") is None:
        request |= {"snapshots": 1, "interval": request.get("interval") or 1.0}
    request["portable"] = True
    stream: Any = model.stream(**request)
    support = stream.deployment.path_generator("Sionna's channel").support
    if support.surrounding and stream.deployment.layout.route is not None:
        raise InputError(
            f"{SURROUNDED} Sionna's time steps would give all ports one Doppler shift. Draw the "
            "moving users with `sample` instead, which follows each port's own path."
        )
    check_angles(support)
    check_delays(support, "Sionna's channel is the same across any band")
    blocks = _rounds(stream.deployment, stream.population, checked_seed(seed))
    retimed = (replace(b, paths=_retimed(b.paths, support.delays, synchronised)) for b in blocks)

    from chanforge.exchange.sionna_channel import SiteChannel

    rig = stream.deployment.rig
    return SiteChannel(retimed, rig, direction == "uplink", users, precision, device)


def _rounds(deployment: Deployment, population: Population, first_seed: int) -> Iterator[PathBlock]:
    for turn in count():
        later_seed = int(np.random.SeedSequence((first_seed, turn)).generate_state(1)[0])
        seed = later_seed if turn else first_seed
        users = population.place(seed)
        if users.route is None:
            # A few positions are drawn for many times at once.
            repeats = max(1, deployment.noise_rows // len(users))
            users = users[np.tile(np.arange(len(users)), repeats)]
        yield from path_blocks(Draws(deployment, users, seed, background=True))


def _retimed(paths: Paths, has_delays: bool, synchronised: bool) -> Paths:
    delays, present = paths.delays_s, paths.powers > 0
    if synchronised:
        delays = delays - delays.min(1, keepdims=True, where=present, initial=np.inf)
    return replace(paths, delays_s=np.where(present & has_delays, delays, 0))
