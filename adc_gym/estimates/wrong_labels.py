"""How doubtful each label is, by the outputs of a model that had not learnt it."""

import numpy as np

from adc_gym.core.prediction_log import Predictions
from adc_gym.estimates.beliefs import ClassBeliefs
from adc_gym.estimates.current import can_estimate
from adc_gym.tasks.objectives import Objective

_PRIOR_ITEMS = 10  # A source's usual error starts from that of all, which counts as this many items.


def label_doubts(objective: Objective, held_out: Predictions) -> np.ndarray:
    """Larger is more doubtful.

    For classes it is the calibrated surprise at the label, and for numbers the error over that usual in its source.
    Any other label is as doubtful as its loss is large.
    """
    outputs = held_out.outputs
    labels = held_out.labels
    if not can_estimate(objective) or objective.kind in ("multi-label", "detection"):
        return objective.assess(outputs, labels)[0].double().numpy()
    if objective.classes:
        beliefs = ClassBeliefs.fit(outputs, labels, objective).probabilities(outputs)
        return -beliefs.gather(1, labels[:, None]).double().log().flatten().numpy()
    errors = (outputs.reshape(len(labels), -1) - labels.reshape(len(labels), -1)).double().abs().mean(1).numpy()
    usual = np.empty(len(errors))
    for source in np.unique(held_out.sources):
        own = held_out.sources == source
        usual[own] = np.average([np.median(errors[own]), np.median(errors)], weights=[own.sum(), _PRIOR_ITEMS])
    return errors / (usual + np.finfo(np.float32).tiny)
