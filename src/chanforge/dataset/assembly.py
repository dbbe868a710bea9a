"""Channels out of a file of plain arrays, under any names."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from chanforge.dataset import diagnosis, domains, layouts, values
from chanforge.dataset.axes import (
    BANDS,
    Axes,
    Hints,
    given_axes,
    in_standard_order,
    infer_axes,
    is_sionna,
)
from chanforge.dataset.channel_set import DESCRIPTION
from chanforge.dataset.reading import PARTS, SCENARIO_OPTIONS, ReadingOptions
from chanforge.dataset.tones import live_tones
from chanforge.dataset.validation import (
    as_array_shape,
    as_frequency,
    as_vector,
    narrowed,
    parse_array_shape,
)
from chanforge.errors import InputError
from chanforge.formats.contents import Contents, frequency_response
from chanforge.formats.degrees import looks_like_degrees
from chanforge.formats.limits import check_channel_shape
from chanforge.formats.naming import has_word, listing, named, words
from chanforge.formats.ports import PORT_SUFFIXES, stored_ports
from chanforge.formats.positions import Positions, candidate_counts, from_variables
from chanforge.formats.units import HERTZ, unit_in
from chanforge.formats.variables import PART_NAMES, Variable

# The names that fix the axes, and the domain that each implies. H_set is the cDDIM paper's.
_STANDARD = {name: domain for domain, name in domains.VARIABLE_NAMES.items()} | {"h_set": "antenna"}
_PORTS = [end + suffix for end in ("bs_ports", "ue_ports") for suffix in PORT_SUFFIXES]
_FIELDS = (*DESCRIPTION[:-3], *_PORTS, "bs_receives", "synthetic", domains.SCALE_NAME)
# Other people's names for a frequency, and the least that it can be in hertz.
_FREQUENCIES = {
    "carrier_hz": ("fc|(carrier|cent(er|re))(freq|frequency)?", 1e6),
    "spacing_hz": ("scs|deltaf|(sc|subcarrier)spacing", 1e3),
}
_BAND = "f|freqs?|frequenc(y|ies)|subcarriers|tones"
_SAMPLED_VALUES = 2**16

Parts = tuple[Variable, ...]


def read_arrays(
    variables: Sequence[Variable], options: ReadingOptions, positions: Positions | None
) -> Contents:
    """The channels among `variables`, with `positions` if given and else the file's own."""
    if {"gains", "delays_s", "aod_deg"} <= {variable.name for variable in variables}:
        raise InputError(
            "this is a file of paths: `chanforge.load_paths` reads it, and `chanforge sample` "
            "writes channels."
        )
    known = None if options.channels_name else layouts.deepmimo_cells(variables, options.bs)
    options.refuse(SCENARIO_OPTIONS[bool(known) :], "applies only to scenarios")
    known = known or (None if options.axes else layouts.csinet_rows(variables))
    variables, note = known or layouts.user_grid(variables) or (variables, "")
    parts = _choose_channels(variables, options, positions)
    stored, others = parts[0], [variable for variable in variables if variable not in parts]
    fields = read_fields(variables)
    if positions is None:
        positions = own_positions(others, fields, options.positions_name, stored.shape)
        if (
            positions
            and positions.scale != 1
            and "bs_position" in fields
            and options.bs_position is None
        ):
            raise InputError(
                f"bs_position could be in metres, or in the unit of {positions.origin}. Give it in "
                "metres with --bs-position X,Y,Z."
            )
    elif fields.pop("projection_epsg", None) is not None and positions.units != "latlon":
        fields.pop("bs_position", None)

    domain = _domain(stored, options)
    is_complex = stored.is_complex or len(parts) == 2
    planes = not is_complex and len(stored.shape) >= 4 and stored.shape[1] == 2
    if domain == "beamspace" and planes and options.axes is None:
        domain = "paper"
    rx, tx = (
        parse_array_shape(fields.get(f"{side}_shape") if given is None else given, side)
        for side, given in (("rx", options.rx), ("tx", options.tx))
    )
    standard = stored.key in _STANDARD
    described = standard and "rx_shape" in fields
    if options.axes is None:
        users = None if positions is None else len(positions.values)
        spaced = options.subcarrier_spacing_hz or fields.keys() & {
            "spacing_hz",
            "subcarrier_offsets_hz",
        }
        hints = Hints(users, rx, tx, standard, described, domain == "paper" and not is_complex)
        axes = _infer(stored, others, is_complex, replace(hints, wideband=bool(spaced)))
    else:
        axes = given_axes(options.axes, stored, is_complex)
    contents = _contents(parts, others, axes, options)
    if planes and options.domain is None and stored.key not in domains.VARIABLE_NAMES.values():
        diagnosis.warn_if_paper_form(contents.read(_some(contents.shape)), stored.name)
    if "subcarriers" in axes and not options.axes and not described and domain == "antenna":
        sample = np.nan_to_num(contents.read(_some(contents.shape)))
        # Under our names, zeros and constants are subcarriers that were left empty.
        sample = sample[..., live_tones(sample)] if standard else sample
        values.check_not_taps(sample, stored.name, axes)
    if "subcarriers" in axes and "subcarrier_offsets_hz" not in fields:
        fields |= _listed_band(others, contents.shape[3], options.carrier_hz, fields)

    users, read = contents.shape[0], contents.read
    scale = as_vector(fields.pop(domains.SCALE_NAME, None), domains.SCALE_NAME, users)
    if domain != "antenna" or scale is not None:
        # The stored shapes are the ones that the DFT was taken over, whatever the options say.
        rx = as_array_shape(fields.get("rx_shape", rx), "rx", contents.shape[1])
        tx = as_array_shape(fields.get("tx_shape", tx), "tx", contents.shape[2])
        contents.read = lambda rows: domains.decoded(
            read(rows), (rx, tx), domain, None if scale is None else scale[rows]
        )
    if domain != "antenna":
        dft = "over each side's antennas" if domain == "paper" else "along each axis of each array"
        contents.notes.append(f"turned from beamspace (a shifted DFT {dft}) to antennas")
    for variable in others:
        if variable.key in ("route", "time_s") and variable.size == users in variable.shape:
            column = variable.read().ravel()
            fields |= (
                {variable.key: column} if variable.key != "route" or not (column % 1).any() else {}
            )
    # QuaDRiGa's `fr` starts at the carrier, and like Sionna it counts panels down their columns.
    if has_word(stored.label, "fr") and axes[:2] == ("rx", "tx"):
        contents.panel_order, contents.subcarrier_order = "columns", "from-carrier"
    if is_sionna(stored.shape) or (has_word(stored.label, "coeffs?") and "paths" in axes):
        contents.panel_order = "columns"
    ours = stored.key in domains.VARIABLE_NAMES.values() and axes[:3] == ("users", "rx", "tx")
    contents.is_standard = ours and domain == "antenna" and not note
    notes = [note, *contents.notes] if note else contents.notes
    return replace(contents, positions=positions, fields=fields | contents.fields, notes=notes)


def _infer(stored: Variable, others: list[Variable], is_complex: bool, hints: Hints) -> Axes:
    """The axes, where the variable's name and the delays beside it may tell taps and paths."""
    listed = (v for v in others if has_word(v.label, _BAND))
    if any(v.size in stored.shape and v.size not in (1, hints.users) for v in listed):
        hints = replace(hints, wideband=True)
    if hints.described or has_word(stored.label, "cfr|fr|hf|freq|frequency|ofdm"):
        return infer_axes(stored, is_complex, hints)
    delays = [v for v in values.delay_variables(others) if set(v.shape) <= {1, *stored.shape}]
    delays = [v for v in delays if v.size not in (1, hints.users) or is_sionna(stored.shape)]
    tapped = has_word(stored.label, "cir|taps?|impulse|htime")
    if delays or tapped:
        hints = replace(hints, band="paths" if delays else "taps", wideband=True)
    axes = infer_axes(stored, is_complex, hints)
    if (
        "paths" in axes
        and not tapped
        and not has_word(stored.label, r"a|alpha|coef\w*|gains?|paths?")
    ):
        named = ",".join(axes)
        raise InputError(
            f"with {delays[0]} beside it, {stored} could hold paths or subcarriers. Say which: "
            f"--axes {named} or --axes {named.replace('paths', 'subcarriers')}."
        )
    return axes


def _listed_band(
    others: list[Variable], tones: int, stated_hz: Any, fields: dict[str, Any]
) -> dict[str, Any]:
    """The fields that a vector of the subcarriers' frequencies gives, if there is one in hertz."""
    for variable in others:
        listed = variable.shape and variable.size == tones == max(variable.shape) > 1
        if listed and has_word(variable.label, _BAND) and variable.dtype.kind in "iuf":
            hertz = variable.read().ravel().astype(float) * (unit_in(variable.title, HERTZ) or 1)
            if not np.diff(np.sort(hertz)).min() >= _FREQUENCIES["spacing_hz"][1]:
                continue
            if hertz.min() < np.ptp(hertz):
                return {"subcarrier_offsets_hz": hertz}
            middle = np.sort(hertz)[tones // 2]
            inside = stated_hz if abs((stated_hz or 0) - middle) <= np.ptp(hertz) else middle
            carrier = as_frequency(fields.get("carrier_hz", inside))
            return {"carrier_hz": carrier, "subcarrier_offsets_hz": hertz - carrier}
    return {}


def _contents(
    parts: Parts, others: list[Variable], axes: Axes, options: ReadingOptions
) -> Contents:
    """The values of `parts`, as antennas or beams on subcarriers."""
    stored, user_axis = parts[0], axes.index("users")
    lengths = dict(zip(axes, stored.shape, strict=False))
    shape = tuple(lengths.get(axis, 1) for axis in ("users", "rx", "tx", *set(BANDS) & set(axes)))
    check_channel_shape(shape, 1)
    notes = [f"{' and '.join(part.name for part in parts)} {stored.shape} as ({', '.join(axes)})"]

    def arrays(rows: np.ndarray) -> list[np.ndarray]:
        read = [in_standard_order(part.read(rows, user_axis), axes) for part in parts]
        return [read[0][..., 0], read[0][..., 1]] if "complex" in axes else read

    form = options.parts or PARTS[0]
    if len(parts) == 1 and "complex" not in axes:
        options.refuse(("parts",), "applies to two real variables, or to an axis called complex")
        if not stored.is_complex:
            diagnosis.check_real_values(arrays(_some(shape))[0], stored.name)
    elif not (options.parts or stored.key == "paper_beamspace" or _pairs(list(parts))):
        form = values.infer_parts(parts, *arrays(_some(shape)))
    notes += [f"its parts as {form}"] * (form != PARTS[0])
    delays, offsets = None, None
    if "paths" in axes:
        delays, offsets = values.find_delays(others, stored, axes), values.path_offsets_hz(options)
        if delays is None:
            raise InputError(f"no variable such as tau gives the delays of the paths in {stored}.")
        shape = (*shape[:3], *getattr(offsets, "shape", ()))
        notes.append(f"summed with the delays in {delays[0].name}")
    else:
        options.refuse(("subcarriers",), "applies only to scenarios and other files of paths")
    notes += ["turned from taps to subcarriers by an FFT"] * ("taps" in axes)

    def read(rows: np.ndarray) -> np.ndarray:
        first, *second = arrays(rows)
        channels = narrowed(
            lambda: (
                values.joined(first, second[0], form)
                if second
                else np.require(first, np.complex64, ["C", "W"])
            )
        )
        del first, second
        if delays is not None:
            return frequency_response(channels, values.delays_s(*delays, rows), offsets)
        if "taps" in axes:
            channels = np.fft.fft(channels)
            return np.fft.fftshift(channels, -1)
        return channels

    return Contents(shape, read, None, {"subcarrier_offsets_hz": offsets} if delays else {}, notes)


def _some(shape: tuple[int, ...]) -> np.ndarray:
    """Users enough to judge the values by, spread over the file."""
    count = max(16, min(256, _SAMPLED_VALUES // math.prod(shape[1:])))
    return np.arange(0, shape[0], 1 + shape[0] // count)


def read_fields(variables: Sequence[Variable]) -> dict[str, Any]:
    """The optional variables of our own format, and frequencies under their usual names."""
    found = {v.key: v.read() for v in variables if v.key in _FIELDS and v.size and not v.problem}
    fields: dict[str, Any] = {name: value for name, value in found.items() if name not in _PORTS}
    if "bs_receives" in fields:
        fields["bs_side"] = "rx" if fields.pop("bs_receives").any() else "tx"
    for variable in (v for v in variables if v.size == 1 and v.dtype.kind in "iuf"):
        name = re.sub("[kmg]?hz$", "", "".join(words(variable.label)))
        for field, (pattern, least) in _FREQUENCIES.items():
            if re.fullmatch(pattern, name) and field not in fields:
                hertz = float(str(variable.read().flat[0])) * (unit_in(variable.title, HERTZ) or 1)
                fields |= {field: hertz} if hertz >= least else {}
    return fields | {end: stored_ports(end, found) for end in ("bs_ports", "ue_ports")}


def own_positions(
    variables: Sequence[Variable],
    fields: dict[str, Any],
    name: str | None,
    counts: Sequence[int] = (),
) -> Positions | None:
    """The positions in a file, with their units if we wrote it."""
    others = [variable for variable in variables if variable.key not in _FIELDS]
    positions = from_variables(others, name, counts)
    if positions is None or positions.origin.lower() != "positions":
        return positions
    if "projection_epsg" in fields:
        return replace(positions, units="latlon")
    expected = "synthetic" in fields or (
        "rx_shape" in fields and not looks_like_degrees(positions.values)
    )
    return replace(positions, units="metres", assumed=True) if expected else positions


def describes_itself(variables: Sequence[Variable]) -> bool:
    """Whether the channels have one of the names that we write."""
    return any(variable.name in domains.VARIABLE_NAMES.values() for variable in variables)


def _domain(stored: Variable, options: ReadingOptions) -> str:
    own = _STANDARD.get(stored.key, "antenna")
    if own != "antenna" and options.domain == "antenna":
        raise InputError(f"{stored.name} is in beamspace. Leave out --domain.")
    return (options.domain or own) if own == "antenna" else own


def _choose_channels(
    variables: Sequence[Variable], options: ReadingOptions, positions: Positions | None
) -> Parts:
    if options.channels_name is not None:
        names = options.channels_name.split(",")
        parts = tuple(named(variables, name, "--channels-name") for name in names)
        if len(parts) > 1 and not (len(parts) == 2 and _are_parts(*parts)):
            raise InputError(
                f"{listing(parts)} are not two real parts of one shape. "
                "Give --channels-name NAME, or --channels-name REAL,IMAG."
            )
        candidates = [parts]
    else:
        candidates = _candidates(variables)
        counts = {len(positions.values)} if positions else candidate_counts(variables)
        fitting = [parts for parts in candidates if (counts - {1}) & set(parts[0].shape)]
        candidates = fitting or candidates
    if len(candidates) > 1:
        shown = [f"{','.join(p.name for p in parts)} {parts[0].shape}" for parts in candidates]
        raise InputError(
            f"the channels could be {listing(shown, 'or')}. Choose with --channels-name NAME."
        )
    stored = candidates[0][0]
    if not stored.size or len(stored.shape) < 2:
        raise InputError(
            f"{stored} holds no channels. Save an array with a matrix for each user, "
            "such as (users, rx, tx)."
        )
    return candidates[0]


def _candidates(variables: Sequence[Variable]) -> list[Parts]:
    """The likeliest kind of array that the file has: ours, complex, or real with many axes."""
    for variable in variables:
        if variable.key in _STANDARD and variable.problem:
            raise InputError(f"{variable.name} holds {variable.problem}.")
    arrays = [v for v in variables if len(v.shape) >= 2 and v.size != 1 and v.key not in _FIELDS]
    arrays = [v for v in arrays if v.is_complex or not values.delay_variables([v])]
    pairs = _pairs(arrays)
    polar = ([v for v in arrays if has_word(v.label, n)] for n in (values.MAGNITUDE, values.PHASE))
    polars = [parts for parts in product(*polar) if _are_parts(*parts)]
    paired = {part.name for pair in pairs + polars for part in pair}
    single = [v for v in arrays if v.name not in paired]
    # Neither a vector nor a table of positions.
    plain = [v for v in single if v.size != max(v.shape) and not candidate_counts([v])]
    ours = [v for v in variables if v.key in _STANDARD]
    kinds: list[list[Parts]] = [
        [(v,) for v in ours if v.is_complex or len(v.shape) > 2 or v in plain],
        pairs + [(v,) for v in single if v.is_complex or (2 in v.shape and len(v.shape) > 3)],
        polars or [(v,) for v in plain if len(v.shape) > 2],
        [(v,) for v in plain],
    ]
    problems = [variable for variable in variables if variable.problem]
    if problems and not any(kinds[:3]):
        raise InputError(
            f"no array of channels was found; {problems[0].name} holds {problems[0].problem}."
        )
    if not any(kinds):
        raise InputError(
            f"no array of channels was found among {listing(variables)}. Save complex channels "
            "with a matrix for each user, or name the variable with --channels-name."
        )
    return next(kind for kind in kinds if kind)


def _pairs(arrays: list[Variable]) -> list[Parts]:
    """Arrays whose names differ as H_re and H_im do."""
    by_name = {variable.name.lower(): variable for variable in arrays}
    pairs = {
        (name, name[: match.start()] + imag + name[match.end() :]): None
        for name in by_name
        for real, imag in PART_NAMES
        for match in re.finditer(
            real if len(real) > 1 else f"{real}$|(?<![a-z]){real}(?![a-z])", name
        )
    }
    found = [(by_name[real], by_name[imag]) for real, imag in pairs if imag in by_name]
    return [parts for parts in found if _are_parts(*parts)]


def _are_parts(real: Variable, imag: Variable) -> bool:
    return real.shape == imag.shape and not (real.is_complex or imag.is_complex)
