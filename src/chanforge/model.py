"""What users call: `fit`, `load_model`, and the `Model` that they give."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from chanforge.checks import checked_seed, whole_number
from chanforge.dataset.channel_set import ChannelSet
from chanforge.dataset.diagnosis import FEWEST_USERS, band_findings, stray_positions
from chanforge.dataset.loading import as_channel_set, described
from chanforge.dataset.splitting import measured_rows
from chanforge.errors import InputError
from chanforge.formats.patterns import as_pattern
from chanforge.learning.devices import choose_device
from chanforge.learning.jobs import job
from chanforge.methods import DEFAULT_METHOD, METHODS, find_method
from chanforge.migration import upgraded
from chanforge.sampling.fitted_site import FittedSite
from chanforge.sampling.rig_options import RigOptions
from chanforge.sampling.service_area import Positions, UserOptions
from chanforge.storage.atomic import PathLike
from chanforge.storage.model_file import read_model

# Each is imported when its method is called, so that drawing waits for none of them.
if TYPE_CHECKING:
    from sionna.phy.channel import ChannelModel

    from chanforge.estimation.covariances import Covariances
    from chanforge.estimation.estimate import EstimatedChannels
    from chanforge.localisation.locate import Locations
    from chanforge.mapping.planning import Plan
    from chanforge.mapping.site_map import SiteMap

logger = logging.getLogger(__name__)


class Model(FittedSite):
    """A fitted model of one site, whatever the method. Made by `fit` or `load_model`."""

    def export(
        self,
        path: PathLike,
        count: int | None = None,
        *,
        to: str = "paths",
        seed: int | None = 0,
        **request: Unpack[UserOptions],
    ) -> int:
        """Write the paths of the users that `sample` would give, and return how many rows.

        Args:
            to: "paths" for a .npz, .mat or .h5 file, or "deepmimo" for a version 4 scenario folder.
            count, seed, request: the users and the hardware, as for `sample`.
        """
        from chanforge.exchange.export import export

        return export(self, path, count, to=to, seed=seed, **request)

    def to_sionna(
        self,
        direction: Literal["downlink", "uplink"] = "downlink",
        *,
        users: int = 1,
        synchronised: bool = False,
        seed: int | None = 0,
        precision: str | None = None,
        device: str | None = None,
        **request: Unpack[UserOptions],
    ) -> "ChannelModel":
        """A Sionna 2 `ChannelModel` that gives fresh users at each call.

        The first are those of `model.paths(..., portable=True)` for the same keywords and seed.

        Args:
            direction: "downlink" or "uplink".
            users: how many share the base station in each example of a batch.
            synchronised: whether delays count from each user's first path.
            precision, device: as for any Sionna object. By default, those of its `config`.
            request: the users and the hardware, as for `Model.sample` but with no count. Given
                positions or routes come round again and again. `speed` alone makes users move.
        """
        from chanforge.exchange.sionna import to_sionna

        return to_sionna(self, direction, users, synchronised, seed, precision, device, **request)

    def estimate(
        self,
        observed: PathLike | Mapping[str, ArrayLike] | ChannelSet | ArrayLike,
        mask: ArrayLike | None = None,
        noise_variance: ArrayLike | None = None,
        positions: Positions | None = None,
        *,
        method: str = "site",
        steps: int | None = None,
    ) -> "EstimatedChannels":
        """The posterior mean of each channel, and the error to expect of it.

        Args:
            observed: (users, rx, tx[, subcarriers]), the channels plus noise, in any unit. A file
                or a mapping may hold it together with the next three, under their names.
            mask: true for the entries that were seen. By default, those that are not zero or NaN.
            noise_variance: the noise power of one entry, for each user or for all.
            positions: where the users roughly are, if that is known.
            method: "site"; "lmmse", with the site's Kronecker covariance; or "ls", the observation.
            steps: to train the estimator for. By default, as many as take a minute or two.
        """
        from chanforge.estimation.estimate import estimate

        return estimate(self, observed, mask, noise_variance, positions, method=method, steps=steps)

    def locate(
        self, channels: PathLike | ChannelSet | ArrayLike, *, ignore_gain: bool = False
    ) -> "Locations":
        """Each channel's position within the measured region, whatever its phase and timing.

        Args:
            channels: a file, a `ChannelSet` or an array. Positions that come with them are only
                compared with the result.
            ignore_gain: for channels that were normalised, or taken with automatic gain control.
        """
        from chanforge.localisation.locate import locate

        return locate(self, channels, ignore_gain=ignore_gain)

    def plan(self, count: int, *, among: Positions | None = None) -> "Plan":
        """The `count` positions that bring the site nearest to its measurements.

        Args:
            among: the positions that can be measured, given as `at` is to `sample`. They are then
                also the area to be served. By default, the measured region is both.
        """
        from chanforge.mapping.planning import plan

        return plan(self, count, among=among)

    def covariances(
        self,
        *,
        symbols: int = 14,
        speed: float | None = None,
        interval: float | None = None,
        ring: Sequence[float] | None = None,
        seed: int | None = 0,
        **hardware: Unpack[RigOptions],
    ) -> "Covariances":
        """The covariances of users spread over the covered part of the site.

        Args:
            symbols: the OFDM symbols of a slot.
            speed, interval: the users' speed in m/s, and the seconds from one symbol to the next.
                Without them users stand still, and `time` is all ones.
            ring, hardware: as for `sample`.
        """
        from chanforge.estimation.covariances import covariances

        return covariances(
            self, symbols=symbols, speed=speed, interval=interval, ring=ring, seed=seed, **hardware
        )

    def plot(
        self,
        path: PathLike | None = None,
        *,
        step: float | None = None,
        height: float | None = None,
        plan: "Plan | None" = None,
    ) -> "SiteMap":
        """Coverage, gain, best beam, delay spread, uncertainty, and the measurements and sources.

        Args:
            path: a .png, .svg or .pdf file to write the picture to.
            step: the side of a cell in metres. By default, what gives about 4,000 cells.
            height: of the users. By default, that of the measurements nearby.
            plan: a result of `Model.plan`, whose positions are then marked.
        """
        from chanforge.mapping.site_map import plot_site

        return plot_site(self, path, step=step, height=height, plan=plan)


def fit(
    measured: Any,
    method: Any = DEFAULT_METHOD,
    *,
    seed: Any = 0,
    device: str | None = None,
    distributed: bool = True,
    **settings: Any,
) -> Model:
    """Learn a site from `measured` channels and their positions.

    Args:
        measured: a `ChannelSet`, a file or a list of them, with at least 10 users who have a path.
            Those with none show where coverage ends.
        method: the default site model, or a published method or baseline (see docs/methods.md).
        seed: the same seed gives the same model on one machine. None takes a fresh one.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA when it is present.
        distributed: under torchrun, share the training with the other processes, each of which
            makes the same call and gets the same model.
        settings: `bs_side`, `bs_ports` and `ue_ports`, in place of the set's own; `bs_pattern` and
            `ue_pattern`, the elements that measured; `bearing`, `tilt` and `spacing`, as in
            `Model.rig`, of the array that measured; and the method's, such as `steps`. None stands
            for the default.
    """
    measured = as_channel_set(measured, "The measurements")
    if not isinstance(method, str):
        raise InputError(
            f"The second argument names a method, and is {type(method).__name__} here. Give "
            "several sets as one list, and positions as ChannelSet(channels, positions)."
        )
    chosen = find_method(method)
    arrays = {name: settings.pop(name, None) for name in ("bs_side", "bs_ports", "ue_ports")}
    measured = described(measured, **arrays)
    method_settings = chosen.settings(method, _plain(settings, method))
    seed, torch_device = checked_seed(seed), choose_device(device)
    measured = _without_generated_rows(measured)
    measured = _without_strays(measured)
    _check_learnable(measured)
    for suspicion in band_findings(measured):
        logger.warning(suspicion.message)

    positions, shape = measured.require_positions().copy(), measured.channels.shape[1:]
    data = measured.channels, positions, measured.description()
    with job(method, method_settings, seed, data, distributed=distributed):
        generator = chosen.load().fit(measured, method_settings, seed, torch_device)
    for finding in generator.findings():
        logger.info(finding)
    return Model(method, generator, positions, shape, measured.description(), torch_device)


def load_model(path: PathLike, *, device: str | None = None) -> Model:
    """The model that `Model.save` or `chanforge fit` wrote to `path`."""
    torch_device = choose_device(device)
    state = read_model(path)
    method = state.settings.get("method")
    if "generator" not in state.settings:
        raise InputError(f"{path}: this is not a model of a site. Make one with `chanforge fit`.")
    if method not in METHODS:
        raise InputError(f"{path}: this release has no method {method!r}. Upgrade chanforge.")
    state = upgraded(state)
    generator = METHODS[method].load().restore(state.part("generator"), torch_device)
    shape, description = tuple(state.settings["channel_shape"]), state.settings["description"]
    model = Model(method, generator, state.arrays["positions"], shape, description, torch_device)
    model.path = Path(path).absolute()
    return model


def _plain(settings: dict[str, Any], method: str) -> dict[str, Any]:
    """`settings` as generators take them."""
    # NumPy's scalars would fit well, and then fail to be saved as JSON.
    plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in settings.items()}
    if plain.get("steps") is not None:
        # Only the default comes trained, and so can do with none.
        least = int(method != DEFAULT_METHOD)
        plain["steps"] = whole_number("The number of steps", plain["steps"], least)
    return plain | {name: as_pattern(plain.get(name)) for name in ("bs_pattern", "ue_pattern")}


def _without_generated_rows(measured: ChannelSet) -> ChannelSet:
    real = measured_rows(measured)
    if count := len(measured) - len(real):
        logger.info(f"{real.source}: learning from the measured rows, not the {count:,} generated.")
    return real


def _without_strays(measured: ChannelSet) -> ChannelSet:
    positions = measured.require_positions()
    if not len(positions) or not (stray := stray_positions(positions)).any():
        return measured
    logger.warning(
        f"{measured.source}: leaving out {stray.sum():,} positions kilometres from all the rest, "
        f"the first in row {stray.argmax()} (from 0). A receiver with no fix often logs zeros."
    )
    return measured[~stray]


def _check_learnable(measured: ChannelSet) -> None:
    measured.require_positions()
    users = int(measured.has_path.sum())
    if users < FEWEST_USERS:
        raise InputError(
            f"{measured.source}: only {users} of the {len(measured):,} users have a path, and a "
            f"model needs at least {FEWEST_USERS}. Add measurements."
        )
