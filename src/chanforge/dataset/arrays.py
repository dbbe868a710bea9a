"""Channels out of a file of plain arrays, under any names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chanforge.dataset import diagnosis, domains
from chanforge.dataset.axes import Hints, given_axes, infer_axes, read_channels
from chanforge.dataset.channel_set import DESCRIPTION
from chanforge.dataset.reading import Contents, Reading
from chanforge.dataset.validation import as_array_shape, as_vector, parse_array_shape
from chanforge.errors import InputError
from chanforge.formats.copying import PART_NAMES
from chanforge.formats.naming import listing, named
from chanforge.formats.ports import PORT_SUFFIXES, stored_ports
from chanforge.formats.positions import Positions, candidate_counts, from_variables
from chanforge.formats.variables import Variable

# The names that fix the axes, and the domain that each implies. H_set is the cDDIM paper's.
_STANDARD = {name: domain for domain, name in domains.VARIABLE_NAMES.items()} | {"h_set": "antenna"}
_PORTS = [end + suffix for end in ("bs_ports", "ue_ports") for suffix in PORT_SUFFIXES]
_FIELDS = (*DESCRIPTION[:-3], *_PORTS, "bs_receives", "synthetic", domains.SCALE_NAME)

Parts = tuple[Variable, ...]


def read_arrays(
    variables: Sequence[Variable], options: Reading, positions: Positions | None
) -> Contents:
    """The channels among `variables`, with `positions` if given and else the file's own."""
    parts = _choose_channels(variables, options, positions)
    stored = parts[0]
    fields = read_fields(variables)
    if positions is None:
        others = [variable for variable in variables if variable not in parts]
        positions = own_positions(others, fields, options.positions_name, stored.shape)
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
    users = None if positions is None else len(positions.values)
    hints = Hints(users, rx, tx, stored.key in _STANDARD, domain == "paper" and not is_complex)
    if options.axes is None:
        axes = infer_axes(stored, is_complex, hints)
    else:
        axes = given_axes(options.axes, stored, is_complex)
    channels = read_channels(parts, axes)
    if not is_complex:
        diagnosis.check_real_values(channels, stored.name, named_axes=options.axes is not None)
    if planes and options.domain is None and stored.key not in domains.VARIABLE_NAMES.values():
        diagnosis.warn_if_paper_form(channels, stored.name)

    for variable in variables:
        is_column = variable.size == len(channels) == max(variable.shape, default=0)
        if variable.key in ("route", "time_s") and is_column:
            fields[variable.key] = variable.read().ravel()
    layout = ", ".join(axes)
    notes = [f"{' + j '.join(part.name for part in parts)} {stored.shape} as ({layout})"]
    scale = as_vector(fields.pop(domains.SCALE_NAME, None), domains.SCALE_NAME, len(channels))
    if domain != "antenna" or scale is not None:
        # The stored shapes are the ones that the DFT was taken over, whatever the options say.
        rx = as_array_shape(fields.get("rx_shape", rx), "rx", channels.shape[1])
        tx = as_array_shape(fields.get("tx_shape", tx), "tx", channels.shape[2])
        domains.decode(channels, (rx, tx), domain, scale)
    if domain != "antenna":
        dft = "over each side's antennas" if domain == "paper" else "along each axis of each array"
        notes.append(f"turned from beamspace (a shifted DFT {dft}) to antennas")
    standard = stored.key in domains.VARIABLE_NAMES.values() and layout.startswith("users, rx, tx")
    return Contents(channels, positions, fields, notes, standard and domain == "antenna")


def read_fields(variables: Sequence[Variable]) -> dict[str, Any]:
    """The optional variables of our own format."""
    found = {v.key: v.read() for v in variables if v.key in _FIELDS and v.size and not v.problem}
    fields: dict[str, Any] = {name: value for name, value in found.items() if name not in _PORTS}
    if "bs_receives" in fields:
        fields["bs_side"] = "rx" if fields.pop("bs_receives").any() else "tx"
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
    return replace(positions, units="metres") if "synthetic" in fields else positions


def describes_itself(variables: Sequence[Variable]) -> bool:
    """Whether the channels have one of the names that we write."""
    return any(variable.name in domains.VARIABLE_NAMES.values() for variable in variables)


def _domain(stored: Variable, options: Reading) -> str:
    own = _STANDARD.get(stored.key, "antenna")
    if own != "antenna" and options.domain == "antenna":
        raise InputError(f"{stored.name} is in beamspace. Leave out --domain.")
    return (options.domain or own) if own == "antenna" else own


def _choose_channels(
    variables: Sequence[Variable], options: Reading, positions: Positions | None
) -> Parts:
    if options.channels_name is not None:
        names = options.channels_name.split(",")
        parts = tuple(named(variables, name, "--channels-name") for name in names)
        if len(parts) > 1 and not (len(parts) == 2 and _are_parts(*parts)):
            raise InputError(
                f"{listing(parts)} are not a real and an imaginary part of one shape. "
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
    pairs = _pairs(arrays)
    paired = {part.name for pair in pairs for part in pair}
    single = [v for v in arrays if v.name not in paired]
    # Neither a vector nor a table of positions.
    plain = [v for v in single if v.size != max(v.shape) and not candidate_counts([v])]
    ours = [v for v in variables if v.key in _STANDARD]
    kinds: list[list[Parts]] = [
        [(v,) for v in ours if v.is_complex or len(v.shape) > 2 or v in plain],
        pairs + [(v,) for v in single if v.is_complex or (2 in v.shape and len(v.shape) > 3)],
        [(v,) for v in plain if len(v.shape) > 2],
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
