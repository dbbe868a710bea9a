"""Finding the base station, and the direct path's frequencies anywhere, from measured paths.

On an array the direct path has the frequencies `axes @ direction + offset`. The rows of `axes` hold
the array's orientation and its spacing in wavelengths at once, so neither has to be known. Many
users have no direct path, so the fit is a mixture with outliers, started from many random guesses.
"""

from dataclasses import astuple, dataclass, replace

import numpy as np
from jaxtyping import Float

from chanforge.measurement.aperture import wrap

_GUESSES = 6000
_FINALISTS = 48
_SEARCH_USERS = 300
_WIDEST_SPACING = 2.0
_DAMPING = 30
_FEWEST_PLACES, _LEAST_SHARE = 6, 0.15
# Log-likelihood that a tilted axis, or an unexpected step, must gain.
_DOUBT_OF_UNUSUAL = 4.0
_TAIL = 3  # Degrees of freedom of the Student law of a direct path's error.
# The scatter, in cycles, of the clusters round a direct path.
NEAR_SCATTER = 0.05


@dataclass(frozen=True)
class Sightline:
    """One fit, or a batch of candidates along the leading axis."""

    station: Float[np.ndarray, "*fits 3"]
    # The axes, and the offset as a fourth column.
    mapping: Float[np.ndarray, "*fits dims 4"]
    # Scatter of the direct paths about the fit, in cycles, and the share of users that have one.
    scatter: Float[np.ndarray, "*fits"]
    share: Float[np.ndarray, "*fits"]

    def __getitem__(self, index: int | np.ndarray) -> "Sightline":
        parts = (self.station, self.mapping, self.scatter, self.share)
        return type(self)(*(np.asarray(part[index]) for part in parts))

    def joined(self, other: "Sightline") -> "Sightline":
        return Sightline(*map(np.concatenate, zip(astuple(self), astuple(other), strict=True)))

    def frequencies(
        self, positions: Float[np.ndarray, "users 3"]
    ) -> Float[np.ndarray, "*fits users dims"]:
        return _directions(positions - self.station[..., None, :]) @ self.mapping.mT

    def explain(
        self, positions: Float[np.ndarray, "users 3"], strongest: "Strongest"
    ) -> tuple[np.ndarray, ...]:
        """Each strongest path's error, and its likelihood as direct, as near it and as neither."""
        errors = wrap(strongest.frequencies - self.frequencies(positions))
        scatter, share = self.scatter[..., None, None], self.share[..., None]
        direct = share * _student(errors, scatter * strongest.blur[:, None])
        near = (1 - share) * _student(errors, NEAR_SCATTER) / 2
        return errors, direct, near, (1 - share) * strongest.density / 2

    def is_direct(self, positions: np.ndarray, strongest: "Strongest") -> np.ndarray:
        """Whether each user's strongest path is likelier the direct one than not."""
        _, direct, near, other = self.explain(positions, strongest)
        return np.asarray(direct > near + other)

    def evidence(self, positions: np.ndarray, strongest: "Strongest") -> Float[np.ndarray, "*fits"]:
        """Log-likelihood of the strongest paths, over that of a law which ignores position."""
        likelihood = sum(self.explain(positions, strongest)[1:])
        return np.asarray(np.log(likelihood / strongest.density).sum(-1))


@dataclass(frozen=True)
class Strongest:
    """Each user's strongest path on one array, and how common such a path is over the site."""

    frequencies: Float[np.ndarray, "users dims"]
    density: Float[np.ndarray, " users"]
    # How much the user's other paths may have pulled it aside, relative to the usual.
    blur: Float[np.ndarray, " users"]

    @classmethod
    def among(
        cls, frequencies: Float[np.ndarray, "users dims"], shares: Float[np.ndarray, " users"]
    ) -> "Strongest":
        others = frequencies[:: 1 + len(frequencies) // _SEARCH_USERS]
        gaps = wrap(frequencies[:, None] - others)
        kernels = (np.exp(-((gaps / 0.1) ** 2) / 2) / (0.1 * np.sqrt(2 * np.pi))).prod(-1)
        density = 0.1 + 0.9 * kernels.mean(1)
        blur = np.sqrt(1.2 / shares.clip(0.1, 1) - 1)
        return cls(frequencies, density, blur / np.median(blur))

    def __getitem__(self, rows: np.ndarray | slice) -> "Strongest":
        return type(self)(self.frequencies[rows], self.density[rows], self.blur[rows])


def find_sightline(
    positions: Float[np.ndarray, "users 3"],
    observed: Strongest,
    station: Float[np.ndarray, "3"] | None,
    with_offset: bool,
    rng: np.random.Generator,
    spacings: Float[np.ndarray, " dims"] | float = 0.5,
) -> Sightline | None:
    """The fit to the frequencies of each user's strongest path, or None if chance does as well.

    Each user must be at a place of their own. `spacings` are the expected steps, in wavelengths.
    """
    users, dims = observed.frequencies.shape
    if dims == 0 or users < _FEWEST_PLACES:
        return None
    few = rng.permutation(users)[:_SEARCH_USERS]

    def settled(fits: Sightline, keep: int, rows: np.ndarray | slice) -> Sightline:
        fits = fits[np.argsort(-fits.evidence(positions[few], observed[few]))[:keep]]
        for _ in range(25):
            fits = _improve(fits, positions[rows], observed[rows], station is None, with_offset)
        return fits

    def searched(rows: np.ndarray, scatter: float) -> Sightline:
        guesses = _guess(positions[rows], observed.frequencies[rows], station, with_offset, rng)
        return settled(replace(guesses, scatter=guesses.scatter * scatter), _FINALISTS, few)

    fits = searched(few, 0.03)
    # A fit may have caught only some of the direct paths. They make better guesses than all users.
    leader = fits[int(fits.evidence(positions[few], observed[few]).argmax())]
    if station is None and len(caught := few[leader.is_direct(positions[few], observed[few])]):
        fits = fits.joined(searched(caught, 2 * float(leader.scatter)))
    fits = settled(fits, 4, slice(None))
    evidence = fits.evidence(positions, observed)
    evidence[np.linalg.norm(fits.mapping[..., :2], axis=-1).max(-1) > _WIDEST_SPACING] = -np.inf
    # Of fits that are equally good, such as aliases of each other, take the tightest array.
    best = int((evidence - 4 * np.linalg.norm(fits.mapping[..., :3], axis=-1).sum(-1)).argmax())
    fit = standard = fits[np.array([best])]

    # Users along one road leave much open, and then the usual array is the best guess.
    usual = np.broadcast_to(spacings, dims)
    for _ in range(25):
        standard = _improve(standard, positions, observed, station is None, with_offset, usual)
    if standard.evidence(positions, observed)[0] > evidence[best] - _DOUBT_OF_UNUSUAL * dims:
        fit = standard

    # Paths that all leave one way fit a sightline too, but as well from a single place.
    one_place = np.tile(positions[0], (users, 1))
    centre = fit.frequencies(positions).mean(1)[..., None] * [0, 0, 0, 1]
    still = replace(fit, mapping=centre, scatter=np.array([0.03]))
    for _ in range(15):
        still = _improve(still, one_place, observed, False, True)
    by_chance = max(0.0, float(still.evidence(one_place, observed)[0]))
    unknowns = dims * (3 + with_offset) + 3 * (station is None)
    # Close users are alike, so a few of them can bear out a station that is anywhere.
    is_rare = station is None and fit.share[0] < _LEAST_SHARE
    if is_rare or evidence[best] - by_chance < 4 * unknowns + 4:
        return None
    return _above_ground(fit[0], positions, station is None)


def _student(errors: np.ndarray, scatter: np.ndarray | float) -> np.ndarray:
    return (0.3676 / scatter / (1 + (errors / scatter) ** 2 / _TAIL) ** 2).prod(-1)


def _precision(errors: np.ndarray, scatter: np.ndarray | float) -> np.ndarray:
    """The weight of each error in a least-squares step towards the Student law's best fit."""
    return (_TAIL + 1) / (_TAIL * scatter**2 + errors**2)


def _directions(offsets: np.ndarray) -> np.ndarray:
    """Unit vectors along `offsets`, with a one appended to meet the offset of the mapping."""
    units = offsets / np.maximum(np.linalg.norm(offsets, axis=-1, keepdims=True), 1e-9)
    return np.concatenate([units, np.ones_like(units[..., :1])], -1)


def _guess(
    positions: np.ndarray,
    observed: np.ndarray,
    station: np.ndarray | None,
    with_offset: bool,
    rng: np.random.Generator,
) -> Sightline:
    """Random stations, each with the mapping that fits a few random users, and a scatter of one."""
    users = len(observed)
    if station is None:
        extent = np.median(np.linalg.norm(positions - np.median(positions, 0), axis=1))
        reach = extent * np.exp(rng.uniform(np.log(0.05), np.log(3), (_GUESSES, 1)))
        offsets = reach * rng.standard_normal((_GUESSES, 3)) * [1, 1, 0]
        offsets[:, 2] = extent * np.exp(rng.uniform(np.log(0.03), np.log(1), _GUESSES))
        stations = positions[rng.integers(users, size=_GUESSES)] + offsets
    else:
        stations = np.tile(station, (_GUESSES // 4, 1))
    count = len(stations)
    chosen = rng.integers(users, size=(count, 3 + with_offset))
    design = _directions(positions[chosen] - stations[:, None]) * [1, 1, 1, with_offset]
    # Wide spacing, or an offset, wraps frequencies round: let some guesses undo that.
    targets = observed[chosen]
    unwrapped = rng.random(targets.shape) < rng.choice([0, 0.3], (count, 1, 1))
    targets = targets - np.sign(targets) * unwrapped
    mapping = np.linalg.solve(design.mT @ design + 1e-3 * np.eye(4), design.mT @ targets).mT
    return Sightline(stations, mapping, np.ones(count), np.full(count, 0.5))


def _improve(
    fits: Sightline,
    positions: np.ndarray,
    observed: Strongest,
    moves: bool,
    with_offset: bool,
    spacings: np.ndarray | None = None,
) -> Sightline:
    """One round of expectation-maximisation, with a damped Gauss-Newton step."""
    count, dims, _ = fits.mapping.shape
    scatter = fits.scatter[:, None, None]
    offsets = positions - fits.station[:, None]
    directions = _directions(offsets)
    errors, *likelihoods = fits.explain(positions, observed)
    direct, near = ((part / sum(likelihoods))[..., None] for part in likelihoods[:2])
    trust = direct * _precision(errors, scatter * observed.blur[:, None])

    # The station moves in units of the usual distance, so that one damping suits all unknowns.
    distances = np.maximum(np.linalg.norm(offsets, axis=-1), 1e-9)
    usual = np.median(distances, axis=1, keepdims=True)
    units, axes = directions[..., None, :3], fits.mapping[:, None, :, :3]
    by_station = ((axes * units).sum(-1, keepdims=True) * units - axes) * (
        moves * usual / distances
    )[..., None, None]
    by_mapping = (
        np.eye(dims)[:, :, None] * (directions * [1, 1, 1, with_offset])[..., None, None, :]
    )
    jacobian = np.concatenate([by_station, by_mapping.reshape(*errors.shape, -1)], -1)
    jacobian = jacobian.reshape(count, -1, 3 + 4 * dims)
    weighted = jacobian.mT * (trust + near * _precision(errors, NEAR_SCATTER)).reshape(count, 1, -1)
    normal = weighted @ jacobian + _DAMPING * np.eye(3 + 4 * dims)
    gradient = weighted @ errors.reshape(count, -1, 1)
    for dim in range(dims):
        axis, unknowns = fits.mapping[:, dim, :3], slice(3 + 4 * dim, 6 + 4 * dim)
        target, pull = np.zeros(3), np.diag([1.0, 1.0, 10.0])
        if spacings is not None:
            target, pull = _standard_axis(axis, spacings[dim])
        normal[:, unknowns, unknowns] += pull
        gradient[:, unknowns] += pull @ (target - axis)[..., None]
    change = np.linalg.solve(normal, gradient)[..., 0]

    variance = (trust * (errors * scatter) ** 2).mean(2).sum(1) / (direct.sum((1, 2)) + 1e-9)
    return Sightline(
        fits.station + usual * change[:, :3],
        fits.mapping + change[:, 3:].reshape(count, dims, 4),
        np.sqrt(variance).clip(0.0005, 0.06),
        direct.mean((1, 2)).clip(0.02, 0.98),
    )


def _standard_axis(
    axes: Float[np.ndarray, "fits 3"], spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """The closest level or vertical step of `spacing`, and a pull that lets only azimuth go."""
    is_vertical = np.abs(axes[:, 2:]) > np.linalg.norm(axes[:, :2], axis=1, keepdims=True)
    units = _directions(axes * np.where(is_vertical, [0, 0, 1], [1, 1, 0]))[:, :3]
    sideways = np.cross([0, 0, 1], units)
    return units * spacing, 1e9 * (np.eye(3) - sideways[:, :, None] * sideways[:, None])


def _above_ground(fit: Sightline, positions: np.ndarray, moved: bool) -> Sightline:
    """Users on a plane can't tell a station from its mirror image beneath them."""
    ground = positions[:, 2].mean()
    depth = ground - fit.station[2]
    if not moved or depth <= 3 * positions[:, 2].std():
        return fit
    return replace(
        fit, station=fit.station + np.array([0, 0, 2 * depth]), mapping=fit.mapping * [1, 1, -1, 1]
    )
