"""Every experiment by name."""

from chanforge.workflows.experiments import downstream, generation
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

_AUGMENTERS = ("site", "paths", "cddim", "channelgan", "noise")
_DDIMS = ("cddim", "cddim-unconditioned")
_QUICK_AUGMENTERS = {name: {"steps": 2000, "sampling_steps": 16} for name in _DDIMS} | {
    "channelgan": {"steps": 1000}
}
_PAPER_AUGMENTERS = {name: {"size": "released"} for name in _DDIMS}
# The paper's steps are its 500 epochs.
_COMPRESSION_SIZES = {
    "quick": Size(
        measured=8000,
        tested=2000,
        settings=_QUICK_AUGMENTERS,
        task={
            "measurements": (100, 500, 2000),
            "augmented": 10_000,
            # Much shorter runs leave CRNet near 0 dB, whatever it is trained on.
            "settings": {"steps": 8000},
        },
    ),
    "medium": Size(
        measured=8000,
        tested=2000,
        # On a CPU, 256 steps would take longer than all the rest of a point.
        settings={"cddim": {"sampling_steps": 32}},
        task={"measurements": (100, 500, 2000), "augmented": 10_000, "settings": {"steps": 8000}},
    ),
    "paper": Size(
        measured=90_000,
        tested=10_000,
        settings=_PAPER_AUGMENTERS,
        task={
            "measurements": (500, 1000, 2000, 4000, 6000, 8000, 10_000),
            "augmented": 90_000,
            "settings": {"steps": 225_000, "runs": 5},
        },
    ),
}
_ALIGNMENT_SIZES = {
    "quick": Size(
        measured=3000,
        tested=2000,
        settings=_QUICK_AUGMENTERS,
        task={
            "measurements": (100,),
            "augmented": 5000,
            "probes": (4, 8, 16),
            "settings": {"steps": 1000},
        },
    ),
    "medium": Size(
        measured=3000,
        tested=2000,
        task={
            "measurements": (100,),
            "augmented": 10_000,
            "probes": (2, 4, 8, 16, 32),
            "settings": {"steps": 6000},
        },
    ),
    "paper": Size(
        measured=240_000,
        tested=80_000,
        settings=_PAPER_AUGMENTERS,
        task={
            "measurements": (100,),
            "augmented": 240_000,
            "probes": (2, 4, 8, 12, 16, 24, 32),
            "settings": {"steps": 150_000},
        },
    ),
}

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
    "figure-9": Experiment(
        title="CSI compression against the number of measurements",
        run=downstream.compression_curves,
        methods=_AUGMENTERS,
        regions=("inside",),
        sizes=_COMPRESSION_SIZES,
    ),
    "figure-11": Experiment(
        title="Beam alignment against the number of probes",
        run=downstream.alignment_curves,
        methods=(*_AUGMENTERS, "cddim-unconditioned"),
        regions=("inside",),
        sizes=_ALIGNMENT_SIZES,
    ),
    "table-1": Experiment(
        title="Size and cost of each method",
        run=generation.costs,
        methods=("site", "cddim", "one-shot", "channelgan", "noise"),
        regions=("inside",),
        sizes=_GENERATION_SIZES,
    ),
}
