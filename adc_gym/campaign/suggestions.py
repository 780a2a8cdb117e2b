"""The model's answers to items that are out, as a starting point for labellers. They never count as labels."""

from typing import Any

import numpy as np

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_outputs import from_npy
from adc_gym.data.boxes.box import CLASS, CORNERS, PADDING, SCORE, Box

_SIGNIFICANT_DIGITS = 6


def suggestions(store: Store) -> dict[int, Any]:
    """By item, in the form of labels. Items that measure the model get none, since labellers tend to agree with one."""
    setup = store.setup
    return {item: _label(setup, from_npy(outputs)) for item, outputs in store.outputs_to_suggest().items()}


def _label(setup: Setup, outputs: np.ndarray) -> Any:
    if setup.kind == "regression":
        return setup.label_offset + float(f"{outputs.item():.{_SIGNIFICANT_DIGITS}g}")
    if setup.kind == "classification":
        logits = outputs if outputs.size > 1 else np.append(0, outputs)  # One output is the second class's logit.
        return setup.classes[int(logits.argmax())]
    if setup.kind == "multi-label":
        return [setup.classes[code] for code in np.flatnonzero(outputs > 0)]
    from adc_gym.tasks.detection.scores import CONFIDENT  # It imports torch.

    found = outputs[(outputs[:, CLASS] != PADDING) & (outputs[:, SCORE] >= CONFIDENT)]
    return [Box(setup.classes[int(row[CLASS])], *row[CORNERS].clip(0, 1).tolist()) for row in found]
