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
            `collection`: all collected items alike. `dro`: exponential weights on training difficulty.
        window: See `mixture`. Above 1 this is the paper's time smoothing (its Appendix A.5).
        dro_step: How fast `dro` moves its weights, per update.
        optimiser: `ogd` steps by 1 / (2 `lipschitz` sqrt t). `adam` follows a cosine from `learning_rate`.
            `muon` orthogonalises the steps of convolutions, uses AdamW for the rest, and decays linearly.
        weight_decay: The L2 coefficient of `ogd` and `adam`. `muon` sets its own from the number of updates.
        batch_size: Items per update.
        augment: For image classification. `auto` moves, warps, relights, flips and blanks images as far as the
            bought labels survive it. `shift` always moves them and blanks a patch, `mirror` also flips them,
            `auto-mirror` flips only the classes that keep their identity in a mirror, and `none` does nothing.
            Detection zooms and shifts under all but `none`, and flips only under `mirror`.
        thaw_at: The share of the updates after which a detector's pretrained backbone trains too.
        smoothing: Label smoothing, for the built-in classification loss.
        robust: Whether to look for sources with random labels, and weigh their doubtful items down.
        warm_start: Whether a user's module that turns out to be trained already takes smaller steps.
        average: `uniform` over all updates, or `recent`, about the last twentieth of them.
        weights: Which weights are scored and saved: `last` or `average`.
    """

    name: str = "custom"
    mixture: str = "chosen"
    window: int = 1
    dro_step: float = 0.03
    optimiser: str = "ogd"
    lipschitz: float = 2.0
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    batch_size: int = 32
    augment: str = "none"
    thaw_at: float = 1.0
    smoothing: float = 0.0
    robust: bool = False
    warm_start: bool = False
    average: str = "uniform"
    weights: str = "average"

    def __post_init__(self) -> None:
        require_choice("mixture", self.mixture, ["chosen", "collection", "dro"])
        require_choice("optimiser", self.optimiser, ["ogd", "adam", "muon"])
        require_choice("augmentation", self.augment, ["none", "shift", "mirror", "auto-mirror", "auto"])
        require_choice("average", self.average, ["uniform", "recent"])
        require_choice("weights", self.weights, ["last", "average"])
        require_count("window", self.window)
        require_count("batch_size", self.batch_size)
        if not 0 <= self.thaw_at <= 1:
            raise InputError(f"thaw_at is a share of the updates, from 0 to 1, not {self.thaw_at}")
        if not (0 < self.lipschitz < math.inf and 0 < self.learning_rate < math.inf):
            raise InputError("lipschitz and learning_rate must be positive numbers")


_OGD = UpdateRule(name="ogd")
_DEFAULT = UpdateRule(
    name="default",
    mixture="collection",
    optimiser="muon",
    learning_rate=3e-3,
    augment="auto",
    smoothing=0.1,
    robust=True,
    warm_start=True,
    average="recent",
)
_MIXED = replace(
    _DEFAULT, name="mixed", optimiser="adam", weight_decay=1e-4, augment="auto-mirror", smoothing=0.0, robust=False
)
REFIT = UpdateRule(name="refit", mixture="collection")  # Stands for the rule of a model that takes no gradient steps.
RULES = {
    rule.name: rule
    for rule in [
        _DEFAULT,
        replace(_DEFAULT, name="group-dro", mixture="dro"),
        _MIXED,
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
