"""Whether generated channels can be told from real ones."""

from functools import partial

import numpy as np
from jaxtyping import Complex, Float, Integer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from chanforge.metrics.beams import beam_pair_powers, codebook_powers
from chanforge.metrics.quantities import mode_powers
from chanforge.metrics.users import Users, View

# With fewer, the trees can hardly split, and any two sets would score 0.5.
FEWEST_USERS = 100
MOST_USERS = 10_000
# No receiver would see what lies 30 dB under the channel's power.
FLOOR = 1e-3
# Users whose powers all lie this close were normalised.
SAME_POWER_DB = 0.1


def detector_figures(real: Users, generated: Users, *, paired: bool) -> dict[str, float]:
    """Cross-validated AUC of a classifier, without and with the gain. The sets are of one size.

    The classifier sees positions only if they are `paired`: otherwise they alone give a set away.
    """
    if len(real) < FEWEST_USERS:
        return {}

    def seen(users: Users, tone: int | None = None) -> np.ndarray:
        shapes = users.map_shapes(partial(_features, view=users.view), tone)
        return np.column_stack([shapes, real.positions]) if paired else shapes

    centre = np.concatenate([seen(real), seen(generated)])
    gains = np.concatenate([real.gain_db(), generated.gain_db()])
    groups = np.concatenate([real.groups, (real if paired else generated).groups])
    aucs = [_auc(centre, groups)]
    if real.view.wideband:
        edge = int(real.view.tones[0])
        aucs.append(_auc(np.concatenate([seen(real, edge), seen(generated, edge)]), groups))
    # What is left of a normalised set's gains is rounding, which would give any other set away.
    with_gain = aucs[0] if is_normalised(real) else _auc(np.column_stack([centre, gains]), groups)
    return {"detector_auc": max(aucs), "detector_auc_with_gain": with_gain}


def is_normalised(users: Users) -> bool:
    """Whether all users have one power: over the band, or on the subcarrier that gives the gain."""
    levels = users.gain_db(), 10 * np.log10(users.mean_power())
    return any(np.ptp(np.quantile(each, [0.01, 0.99])) < SAME_POWER_DB for each in levels)


def _features(
    shapes: Complex[np.ndarray, "users user bs"], view: View
) -> Float[np.ndarray, "users features"]:
    """Both ends' beam profiles, the sparsity, the rank and the best fine beam."""
    pairs = beam_pair_powers(shapes, view)
    ordered = np.sort(pairs.reshape(len(pairs), -1))
    places = np.unique(np.geomspace(1, max(1, ordered.shape[1] // 2), 10).astype(int))
    finest = codebook_powers(shapes, view, oversampling=4).max(1)
    shares = [pairs.sum(1), pairs.sum(2), ordered[:, -places], mode_powers(shapes), finest]
    return np.log(np.maximum(np.column_stack(shares), FLOOR))


def _auc(
    features: Float[np.ndarray, "both features"], groups: Integer[np.ndarray, " both"]
) -> float:
    """For real rows followed by as many generated ones. Each group stays in one fold."""
    generated = np.arange(len(features)) // (len(features) // 2)
    classifier = HistGradientBoostingClassifier(max_iter=60, max_leaf_nodes=15, random_state=0)
    # At this size more threads only spin, and on a busy machine they stall for minutes.
    with threadpool_limits(1, user_api="openmp"):
        scores = cross_val_predict(
            classifier,
            features,
            generated,
            groups=groups,
            cv=GroupKFold(3),
            method="decision_function",
        )
    return float(roc_auc_score(generated, scores))
