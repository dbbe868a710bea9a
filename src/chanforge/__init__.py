"""Learn a radio site from a few measured channels, and generate the rest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chanforge.dataset.channel_set import ChannelSet as ChannelSet
    from chanforge.dataset.loading import load as load
    from chanforge.dataset.sionna import from_sionna_cfr as from_sionna_cfr
    from chanforge.dataset.sionna import from_sionna_cir as from_sionna_cir
    from chanforge.dataset.splitting import split as split
    from chanforge.errors import InputError as InputError
    from chanforge.estimation.covariances import Covariances as Covariances
    from chanforge.estimation.estimate import EstimatedChannels as EstimatedChannels
    from chanforge.exchange.path_files import load_paths as load_paths
    from chanforge.exchange.path_files import load_rig as load_rig
    from chanforge.learning.checkpoints import checkpoints as checkpoints
    from chanforge.localisation.locate import Locations as Locations
    from chanforge.mapping.planning import Plan as Plan
    from chanforge.mapping.site_map import SiteMap as SiteMap
    from chanforge.model import Model as Model
    from chanforge.model import fit as fit
    from chanforge.model import load_model as load_model
    from chanforge.radio.paths import Paths as Paths
    from chanforge.radio.render import render as render
    from chanforge.radio.rig import Rig as Rig
    from chanforge.reporting.overview import inspect as inspect
    from chanforge.simulation.simulator import simulate as simulate
    from chanforge.tasks.alignment.model import Aligner as Aligner
    from chanforge.tasks.beam_prediction.model import BeamPredictor as BeamPredictor
    from chanforge.tasks.compression.model import Compressor as Compressor
    from chanforge.tasks.feedback.model import FeedbackCodec as FeedbackCodec
    from chanforge.tasks.prediction.model import ChannelPredictor as ChannelPredictor
    from chanforge.tasks.training import train_task as train_task
    from chanforge.workflows.augment import augment as augment
    from chanforge.workflows.augment import augment_to as augment_to
    from chanforge.workflows.check import check as check
    from chanforge.workflows.demo import demo as demo
    from chanforge.workflows.evaluate import evaluate as evaluate
    from chanforge.workflows.feedback_curve import feedback_curve as feedback_curve
    from chanforge.workflows.reproduce import reproduce as reproduce

# Imported on first use, so that handling files never waits for torch.
_HOMES = {
    "Aligner": "tasks.alignment.model",
    "BeamPredictor": "tasks.beam_prediction.model",
    "ChannelPredictor": "tasks.prediction.model",
    "ChannelSet": "dataset.channel_set",
    "Compressor": "tasks.compression.model",
    "Covariances": "estimation.covariances",
    "EstimatedChannels": "estimation.estimate",
    "FeedbackCodec": "tasks.feedback.model",
    "InputError": "errors",
    "Locations": "localisation.locate",
    "Model": "model",
    "Paths": "radio.paths",
    "Plan": "mapping.planning",
    "Rig": "radio.rig",
    "SiteMap": "mapping.site_map",
    "augment": "workflows.augment",
    "augment_to": "workflows.augment",
    "check": "workflows.check",
    "checkpoints": "learning.checkpoints",
    "demo": "workflows.demo",
    "evaluate": "workflows.evaluate",
    "feedback_curve": "workflows.feedback_curve",
    "fit": "model",
    "from_sionna_cfr": "dataset.sionna",
    "from_sionna_cir": "dataset.sionna",
    "inspect": "reporting.overview",
    "load": "dataset.loading",
    "load_model": "model",
    "load_paths": "exchange.path_files",
    "load_rig": "exchange.path_files",
    "render": "radio.render",
    "reproduce": "workflows.reproduce",
    "simulate": "simulation.simulator",
    "split": "dataset.splitting",
    "train_task": "tasks.training",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chanforge' has no attribute {name!r}")
    return getattr(import_module(f"chanforge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
