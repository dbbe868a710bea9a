"""A model's estimator is trained once, and kept: in memory, and in a file beside the model's."""

import logging
from contextlib import suppress
from weakref import WeakKeyDictionary

from chanforge.errors import InputError
from chanforge.estimation.site_method import SiteMethod
from chanforge.learning.digests import fingerprint
from chanforge.learning.weights import export_weights, import_weights
from chanforge.sampling.fitted_site import FittedSite
from chanforge.storage.model_file import State, read_model, write_model

logger = logging.getLogger(__name__)

_in_memory: WeakKeyDictionary[FittedSite, dict[int | None, tuple[str, SiteMethod]]] = (
    WeakKeyDictionary()
)


def estimator_of(model: FittedSite, steps: int | None) -> SiteMethod:
    """The file's name holds a digest of the model and the release, so it is never stale."""
    known = _in_memory.setdefault(model, {})
    if steps in known:
        digest, estimator = known[steps]
    else:
        state, estimator = model.state(), None
        digest = fingerprint(state.settings, sorted(state.arrays.items()), steps)
    path = model.path and model.path.with_name(
        f"{model.path.stem[:100]}.estimator-{digest}.safetensors"
    )
    stored = path is not None and path.exists()
    if estimator is None and path is not None:
        # A damaged file is replaced: nothing in it is the user's.
        with suppress(InputError):
            weights, estimator = read_model(path).arrays, SiteMethod(model)
            import_weights(estimator, weights)
    if estimator is None:
        logger.info("Training this model's estimator, which is done once.")
        estimator, stored = SiteMethod(model), False
        estimator.fit(model, steps)
    known[steps] = digest, estimator
    if path is not None and not stored:
        try:
            write_model(path, State({"estimator_of": digest}, export_weights(estimator)))
            logger.info(f"Kept the estimator in {path}.")
        except InputError:
            logger.warning(
                f"{path.parent} can't be written, so the next run will train the estimator again. "
                "To keep it, copy the model to a folder of your own."
            )
    return estimator
