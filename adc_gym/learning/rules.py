"""Update rules: which items make a gradient step, which optimiser takes it, which weights are kept."""

import math
from dataclasses import dataclass, replace

from adc_gym.errors import InputError, require_choice, require_count


@dataclass(frozen=True, kw_only=True)
class UpdateRule:
    """How a learner trains. The defaults are the paper's OGD.

    Attributes:
        name: Shown in results.
        mixture: The sources of a batch. `chosen`: the last `window` sources chosen, in equal parts.
            `collection`: all collected items alike. `dro`: exponential weights on training loss.
        window: See `mixture`. Above 1 this is the paper's time smoothing (its Appendix A.5).
        optimiser: `ogd` steps by 1 / (2 `lipschitz` sqrt t). `adam` follows a cosine from `learning_rate`.
        weight_decay: The L2 coefficient.
        batch_size: Items per update.
        augment: Whether images are shifted at random.
        average: `uniform` over all updates, or `recent`, an exponential average.
        weights: Which weights are scored and saved: `last` or `average`.
    """

    name: str = "custom"
    mixture: str = "chosen"
    window: int = 1
    optimiser: str = "ogd"
    lipschitz: float = 2.0
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    batch_size: int = 32
    augment: bool = False
    average: str = "uniform"
    weights: str = "average"

    def __post_init__(self) -> None:
        require_choice("mixture", self.mixture, ["chosen", "collection", "dro"])
        require_choice("optimiser", self.optimiser, ["ogd", "adam"])
        require_choice("average", self.average, ["uniform", "recent"])
        require_choice("weights", self.weights, ["last", "average"])
        require_count("window", self.window)
        require_count("batch_size", self.batch_size)
        if not (0 < self.lipschitz < math.inf and 0 < self.learning_rate < math.inf):
            raise InputError("lipschitz and learning_rate must be positive numbers")


_OGD = UpdateRule(name="ogd")
RULES = {
    rule.name: rule
    for rule in [
        _OGD,
        replace(_OGD, name="smoothed-ogd", window=8),
        UpdateRule(name="paper-adam", optimiser="adam", weight_decay=1e-4, weights="last"),
    ]
}


def get_rule(update: str | UpdateRule) -> UpdateRule:
    if isinstance(update, UpdateRule):
        return update
    require_choice("update rule", update, RULES)
    return RULES[update]
