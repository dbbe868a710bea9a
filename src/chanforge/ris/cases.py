"""Cases of the double-RIS channel, and what was observed of them."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from chanforge.dataset.validation import finite_rows
from chanforge.errors import InputError
from chanforge.ris.files import read_arrays, write_arrays
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import naming

_TENSORS: tuple[str, ...] = ("channels", "observed")
_OBSERVATION = ("observed", "mask", "noise_variance")
_PILOTS = ("pilots", "pilot_phases_1", "pilot_phases_2", "pilot_noise_variance")


@dataclass(frozen=True, eq=False, repr=False)
class Cases:
    """Full channels, observations of them, or both. The names are those in a file.

    Attributes:
        channels: complex (cases, M1, N, M2), with B[m, n, k] = G₂[n, k]·D[k, m]·u[m].
        observed: the same shape, with noise. Hidden entries are ignored.
        mask: (cases, M2) or (M2,), true where an element of RIS₂ was seen.
        noise_variance: of each observed entry; one number, or one for each case.
        pilots: complex (cases, pilots, N), received for a pilot symbol of 1.
        pilot_phases_1: radians on RIS₁ during each pilot, (cases, pilots, M1) or (pilots, M1).
        pilot_phases_2: the same for RIS₂.
        pilot_noise_variance: of each received pilot; one number, or one for each case.
    """

    channels: Any = None
    observed: Any = None
    mask: Any = None
    noise_variance: Any = None
    pilots: Any = None
    pilot_phases_1: Any = None
    pilot_phases_2: Any = None
    pilot_noise_variance: Any = None
    source: str = field(default="The cases", kw_only=True)

    def __post_init__(self) -> None:
        with naming(self.source):
            vars(self).update(dict.fromkeys(_NAMES) | _checked(self.arrays()))

    def __repr__(self) -> str:
        return f"<{len(self):,} cases, {sizes_text(self.shape)}: {', '.join(self.arrays())}>"

    def __len__(self) -> int:
        return len(self._tensor)

    def __getitem__(self, rows: slice | np.ndarray) -> "Cases":
        return type(self)(**{n: a[rows] for n, a in self.arrays().items()}, source=self.source)

    @property
    def shape(self) -> tuple[int, ...]:
        """M1, N and M2."""
        return self._tensor.shape[1:]

    @property
    def _tensor(self) -> np.ndarray:
        return self.observed if self.channels is None else self.channels

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _NAMES if getattr(self, name) is not None}

    def truth(self) -> np.ndarray:
        if self.channels is None:
            raise InputError(f"{self.source}: there are no `channels`, only observations.")
        return self.channels

    def observations(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`observed`, `mask` and `noise_variance`."""
        if self.observed is None:
            raise InputError(
                f"{self.source}: there are no observations, only full channels. "
                "Give `observed`, `mask` and `noise_variance`."
            )
        return self.observed, self.mask, self.noise_variance

    def without_channels(self) -> "Cases":
        self.observations()
        return replace(self, channels=None)

    def without_pilots(self) -> "Cases":
        return replace(self, pilots=None)

    def save(self, path: PathLike) -> None:
        write_arrays(path, self.arrays())


_NAMES = tuple(entry.name for entry in fields(Cases) if entry.name != "source")


def load(path: PathLike) -> Cases:
    """The cases in a file. Arrays under other names are ignored."""
    return Cases(**read_arrays(path, _NAMES), source=str(path))


def sizes_text(shape: tuple[int, ...]) -> str:
    return "M1 = {}, N = {}, M2 = {}".format(*shape)


def _checked(given: dict[str, Any]) -> dict[str, np.ndarray]:
    if given.keys().isdisjoint(_TENSORS):
        raise InputError("there is neither `channels` nor `observed`. Save one under that name.")
    for group in (_OBSERVATION, _PILOTS):
        if group[0] in given and (missing := [name for name in group if name not in given]):
            raise InputError(f"`{group[0]}` needs `{'` and `'.join(missing)}` beside it.")
    arrays = {name: _tensor(given, name) for name in _TENSORS if name in given}
    shape, *others = (array.shape for array in arrays.values())
    if others and others[0] != shape:
        raise InputError(
            f"`channels` has shape {shape} and `observed` {others[0]}. Make them equal."
        )
    cases, first, antennas, second = shape
    if "observed" in given:
        arrays["mask"] = _mask(given, cases, second)
        arrays["observed"] = np.where(arrays["mask"][:, None, None], arrays["observed"], 0)
        arrays["noise_variance"] = _variances(given, "noise_variance", cases)
    if np.size(given.get("pilots", ())):
        pilots = _numbers(given, "pilots", "iufc")
        if pilots.ndim == 2 and antennas == 1:
            # MATLAB drops a last axis of length 1.
            pilots = pilots[..., None]
        if pilots.ndim != 3 or pilots.shape[::2] != (cases, antennas):
            raise InputError(
                f"`pilots` has shape {pilots.shape}. Give ({cases}, pilots, {antennas})."
            )
        for name, elements in (("pilot_phases_1", first), ("pilot_phases_2", second)):
            arrays[name] = _for_each_case(given, name, "iuf", (*pilots.shape[:2], elements))
        arrays["pilots"] = pilots
        arrays["pilot_noise_variance"] = _variances(given, "pilot_noise_variance", cases)
    for name, array in arrays.items():
        if not (finite := finite_rows(array)).all():
            raise InputError(
                f"`{name}` holds NaN or infinite values, first in case {finite.argmin()} "
                "(counting from 0). Leave those cases out."
            )
    return arrays


def _numbers(given: dict[str, Any], name: str, kinds: str) -> np.ndarray:
    array = np.asarray(given[name])
    if array.dtype.kind not in kinds:
        wanted = "numbers" if "c" in kinds else "real numbers"
        raise InputError(f"`{name}` must hold {wanted}, not {array.dtype}.")
    return array.astype(np.result_type(array, np.complex64 if "c" in kinds else float), copy=False)


def _tensor(given: dict[str, Any], name: str) -> np.ndarray:
    array = _numbers(given, name, "iufc")
    if array.ndim != 4 or not array.size:
        raise InputError(f"`{name}` has shape {array.shape}. Give (cases, M1, N, M2), none zero.")
    return array


def _for_each_case(
    given: dict[str, Any], name: str, kinds: str, shape: tuple[int, ...]
) -> np.ndarray:
    array = _numbers(given, name, kinds)
    # Axes of length 1 don't count: MATLAB has no vectors, and drops such axes at the end.
    for wanted in (shape, shape[1:]):
        if array.squeeze().shape == tuple(size for size in wanted if size != 1):
            return np.broadcast_to(array.reshape(wanted), shape).copy()
    raise InputError(
        f"`{name}` has shape {array.shape}, which doesn't match the channels. "
        f"Give {shape}, or {shape[1:]} for all cases."
    )


def _mask(given: dict[str, Any], cases: int, elements: int) -> np.ndarray:
    mask = _for_each_case(given, "mask", "biuf", (cases, elements))
    if not np.isin(mask, (0, 1)).all():
        raise InputError("`mask` must be true or 1 where seen, and false or 0 where hidden.")
    if not (some := mask.any(1)).all():
        raise InputError(
            f"the mask is empty in {np.sum(~some):,} of {cases:,} cases, first in case "
            f"{some.argmin()} (counting from 0). It is true where seen: see at least one element."
        )
    return mask.astype(bool)


def _variances(given: dict[str, Any], name: str, cases: int) -> np.ndarray:
    values = _numbers(given, name, "iuf")
    if values.squeeze().shape not in ((), (cases,)):
        raise InputError(
            f"`{name}` has shape {values.shape}. Give one number, or one for each of the "
            f"{cases:,} cases."
        )
    if (values < 0).any():
        raise InputError(
            f"`{name}` is negative ({values.min():g}). Give the noise power, not a level in dB."
        )
    return np.broadcast_to(values.ravel(), cases).copy()
