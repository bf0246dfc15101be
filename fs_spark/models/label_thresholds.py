"""Each label's decision threshold in a multi-label model, chosen on held-out scores.

A label's F1 is highest if it is predicted above a calibrated probability of half its best F1 (Lipton, Elkan and
Narayanaswamy 2014). Unlike the threshold that maximizes the held-out F1 directly, that one does not depend on the
scores of a few positives: all labels share the calibration curve, and a rare label's F1 is shrunk toward a prior.
"""

import numpy as np

from fs_spark.models.calibration import Calibration, HeldOutScores
from fs_spark.utils.arrays import FloatArray

_PRIOR_F1, _PRIOR_POSITIVES = 0.2, 3  # The prior has the weight of this many held-out positives.


def choose_label_thresholds(held_out: HeldOutScores, calibration: Calibration) -> FloatArray:
    """Return the score above which each label is predicted. It is within the range of the held-out scores."""
    scores, y_true, weights = held_out
    order = np.argsort(-scores, axis=0, kind="stable")
    sorted_weights = (weights / weights.mean())[order]
    true_positives = (sorted_weights * np.take_along_axis(y_true, order, axis=0)).cumsum(axis=0)
    positives = true_positives[-1]
    best_f1 = (2 * true_positives / (sorted_weights.cumsum(axis=0) + positives)).max(axis=0)
    f1 = (positives * best_f1 + _PRIOR_POSITIVES * _PRIOR_F1) / (positives + _PRIOR_POSITIVES)
    # Without this lower bound, a label that cannot be learned would be predicted for most documents.
    probabilities = np.maximum(f1, _PRIOR_F1) / 2
    logits = np.log(probabilities / (1 - probabilities))
    return np.asarray(np.interp(logits - calibration.offsets, calibration.logits, calibration.knots))
