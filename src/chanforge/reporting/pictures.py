"""The pictures of a comparison, with their captions."""

from collections.abc import Mapping, Sequence

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics.beams import peak_cdf
from chanforge.metrics.comparison import Comparison
from chanforge.metrics.intervals import Interval
from chanforge.plotting.picture import Picture
from chanforge.reporting import plots

EXAMPLES = 5

_AXIS_LABELS = {
    "peak_exact": "Best beam found (share)",
    "beam_efficiency": "Share of the best beamforming gain",
    "gain_error_db": "Error in gain (dB)",
    "beam_score": "Beam score",
    "eigenbeam_score": "Eigenbeam score",
    "gain_score_db": "Gain score (dB)",
    "coverage_score": "Coverage score",
    "coherence_distance": "Coherence distance",
    "fading_distance_db": "Fading distance (dB)",
}


def comparison_pictures(comparison: Comparison, measured: ChannelSet | None) -> list[Picture]:
    real, generated = comparison.real, comparison.generated
    sets = {
        "Measured": measured,
        "Real": real.users.channel_set,
        "Generated": generated.users.channel_set,
    }
    placed = {name: s for name, s in sets.items() if s is not None and s.positions is not None}
    pictures = []
    if placed:
        caption = (
            "Each user's gain, summed over antennas, and strongest base-station beam, seen from "
            "above. Grey users have no path. A triangle marks the base station, if it is known."
        )
        pictures.append(Picture("The site", caption, plots.site_map(placed, comparison.view)))
    pictures.append(side_by_side(comparison))
    if comparison.paired and comparison.has_beams:
        cdfs = plots.peak_cdfs(
            {"Generated": peak_cdf(comparison.peak_offsets())},
            peak_cdf(comparison.reference_peak_offsets()),
        )
        caption = "How far each generated channel's strongest beam lies from the real one's."
        pictures.append(Picture("Peak match", caption, cdfs))
    return [*pictures, spreads(comparison)]


def spreads(comparison: Comparison) -> Picture:
    caption = "Over users with a path. Spectral efficiency is at 10 dB SNR, whatever the gain."
    real, heard = comparison.real.quantities, comparison.heard.quantities
    # With one antenna at either end, spectral efficiency is the same for all.
    varied = {name: v for name, v in real.items() if name == "gain_db" or np.ptp(v) > 1e-6}
    cdfs = plots.distributions(varied, heard)
    return Picture("Distributions", caption, cdfs)


def against_baselines(
    methods: Mapping[str, Mapping[str, Interval]], names: Sequence[str]
) -> Picture:
    panels = {
        _AXIS_LABELS[name]: {method: figures[name] for method, figures in methods.items()}
        for name in names
    }
    caption = (
        "Held-out users, with 95% intervals. Lower is better, except for a share. The verdict "
        "rests on differences taken user by user, which are surer than these bars."
    )
    return Picture("The default against the baselines", caption, plots.error_bars(panels))


def learning_curve(points: Mapping[int, Mapping[str, Interval]], names: Sequence[str]) -> Picture:
    panels = {
        _AXIS_LABELS[name]: {users: figures[name] for users, figures in points.items()}
        for name in names
    }
    caption = (
        "The default on held-out users, after learning from fewer measurements. Bars are 95% "
        "intervals of the step to the last point. While the curve still moves, more would help."
    )
    return Picture("Would more measurements help?", caption, plots.learning_curves(panels))


def example_beams(comparison: Comparison) -> dict[str, np.ndarray]:
    """Beam pictures of a few users of each set, at even steps through it: never the best ones."""
    sides = {"Real": comparison.real.users, "Generated": comparison.heard.users}
    count = min(EXAMPLES, *map(len, sides.values()))
    return {
        label: plots.beam_pictures(users[np.arange(count) * len(users) // count])
        for label, users in sides.items()
    }


def side_by_side(comparison: Comparison) -> Picture:
    columns = example_beams(comparison)
    rows = [f"User {number}" for number in range(1, len(columns["Real"]) + 1)]
    if comparison.paired:
        caption = (
            "Each row is one position, and a cross marks the strongest pair of beams. Fading, and "
            "the way a user faces, can't be foreseen: expect a like pattern, not the same one."
        )
    else:
        caption = "The sets lie at different positions, so compare their look, not row with row."
    return Picture("Channels side by side", caption, plots.channel_grid(columns, rows))
