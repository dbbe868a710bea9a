"""Every experiment by name."""

from chanforge.workflows.experiments import generation
from chanforge.workflows.experiments.description import Experiment
from chanforge.workflows.experiments.study import Size

_UNETS = ("cddim", "cddim-spatial", "one-shot")
_GANS = ("cgan", "channelgan")

# One table for all four experiments, so that they share their fitted models.
_GENERATION_SIZES = {
    "quick": Size(
        measured=100,
        tested=500,
        settings={name: {"steps": 4000} for name in _UNETS}
        | {name: {"steps": 2000} for name in _GANS},
    ),
    "paper": Size(
        measured=100, tested=10_000, settings={name: {"size": "released"} for name in _UNETS}
    ),
}
_COMPARED = ("site", "cddim", "cddim-spatial", "one-shot", "cgan")

EXPERIMENTS = {
    "figure-5": Experiment(
        title="Generated channels beside real ones, inside and outside the measured area",
        run=generation.example_channels,
        methods=_COMPARED[::-1],
        regions=("inside", "outside"),
        sizes=_GENERATION_SIZES,
    ),
    "figure-6": Experiment(
        title="Peak match inside the measured area",
        run=generation.peak_match,
        methods=(*_COMPARED, "nearest"),
        regions=("inside",),
        sizes=_GENERATION_SIZES,
    ),
    "figure-7": Experiment(
        title="Peak match outside the measured area",
        run=generation.peak_match,
        methods=(*_COMPARED, "nearest"),
        regions=("outside",),
        sizes=_GENERATION_SIZES,
    ),
    "table-1": Experiment(
        title="Size and cost of each method",
        run=generation.costs,
        methods=("site", "cddim", "one-shot", "channelgan", "noise"),
        regions=("inside",),
        sizes=_GENERATION_SIZES,
    ),
}
