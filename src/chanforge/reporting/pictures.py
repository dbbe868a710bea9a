"""The pictures of a comparison, with their captions."""

import numpy as np

from chanforge.dataset.channel_set import ChannelSet
from chanforge.metrics.beams import peak_cdf
from chanforge.metrics.comparison import Comparison
from chanforge.reporting import plots
from chanforge.reporting.content import Picture

EXAMPLES = 5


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
            "Each user's gain and strongest base-station beam, seen from above. Grey users have "
            "no path. A triangle marks the base station, where its position is known."
        )
        pictures.append(Picture("The site", caption, plots.site_map(placed, comparison.view)))
    pictures.append(side_by_side(comparison))
    if comparison.paired:
        cdfs = plots.peak_cdfs(
            {"Generated": peak_cdf(comparison.peak_offsets())},
            peak_cdf(comparison.reference_peak_offsets()),
        )
        caption = "How far each generated channel's strongest beam lies from the real one's."
        pictures.append(Picture("Peak match", caption, cdfs))
    caption = "Over users with a path. Spectral efficiency is at 10 dB SNR, whatever the gain."
    cdfs = plots.distributions(real.quantities, generated.quantities)
    return [*pictures, Picture("Distributions", caption, cdfs)]


def example_beams(comparison: Comparison) -> dict[str, np.ndarray]:
    """Beam pictures of a few users of each set, at even steps through it: never the best ones."""
    sides = {"Real": comparison.real.users, "Generated": comparison.generated.users}
    count = min(EXAMPLES, *map(len, sides.values()))
    return {
        label: plots.beam_pictures(users[np.arange(count) * len(users) // count])
        for label, users in sides.items()
    }


def side_by_side(comparison: Comparison) -> Picture:
    columns = example_beams(comparison)
    rows = [f"User {number}" for number in range(1, len(columns["Real"]) + 1)]
    if comparison.paired:
        offsets = comparison.peak_offsets()
        title = (
            f"Peak match over {len(offsets):,} users: {(offsets == 0).mean():.0%} exact, "
            f"{(offsets <= 2).mean():.0%} within two beams"
        )
        caption = (
            "Each row is one position, and a cross marks the strongest pair of beams. Fading, and "
            "the way a user faces, can't be foreseen: expect a like pattern, not the same one."
        )
    else:
        title = ""
        caption = "The sets lie at different positions, so compare their look, not row with row."
    return Picture("Channels side by side", caption, plots.channel_grid(columns, rows, title))
