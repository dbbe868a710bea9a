"""The double-RIS system and its estimators: the full cascaded channel from a part of it."""

from chanforge.ris.cases import Cases, load
from chanforge.ris.model import Estimate, fit, load_model
from chanforge.ris.model import RisModel as Model
from chanforge.ris.phases import evaluate, nmse_db, optimise_phases
from chanforge.ris.system import observe, simulate

__all__ = [
    "Cases",
    "Estimate",
    "Model",
    "evaluate",
    "fit",
    "load",
    "load_model",
    "nmse_db",
    "observe",
    "optimise_phases",
    "simulate",
]
