"""The keywords that all `task_from_...` functions share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.data.images import is_photograph_size
from adc_gym.data.split import Split
from adc_gym.errors import InputError, require_choice
from adc_gym.names import import_attribute
from adc_gym.tasks.models import IMAGE_MODELS

NETWORKS = (*IMAGE_MODELS, "mlp", "linear")
HEAD = "head"
_USUAL_TEST_SHARE = 0.2
_MOST_TEST_ITEMS = 2000  # Per source, at the usual share.
# Each test photograph costs as much to encode as a candidate for labelling, so a larger pool does not get more of them.
_TEST_PHOTOGRAPHS = 2000  # In all.
_LEAST_TEST_PHOTOGRAPHS = 200  # Per source. An accuracy then has a standard error of at most 3.5 points.


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """Keywords that every `task_from_` function takes. docs/data.md has the rules.

    Attributes:
        name: Shown in reports.
        kind: `classification`, `multi-label` or `regression`; by default it follows from the labels.
        model: A built-in name, a pretrained backbone, a scikit-learn estimator, a `Learner` class, a module to copy, a
            factory of modules, or `module:attribute` for any of the last four. A factory is given `num_inputs`,
            `input_shape` and `num_outputs` if it has such parameters.
        metric: What a source is scored by, such as `balanced-accuracy` or `recall:CLASS`.
        loss: Maps a batch of outputs and labels to one loss per item. It needs a network.
        score: In place of `metric`, maps all of a source's outputs and labels to one number.
        higher_is_better: Of `score`.
        prices: Price per label by source name; 1 for those left out.
        test_share: The share of each source held out when no test data is given. By default a fifth,
            and at most 2,000 items. Of photographs it is at most 2,000 in all, or 200 per source if that is more.
    """

    name: str | None = None
    kind: str | None = None
    model: Any = None
    metric: str | None = None
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    score: Callable[[Tensor, Tensor], Any] | None = None
    higher_is_better: bool = True
    prices: Mapping[Any, float] | None = None
    test_share: float | None = None

    def __post_init__(self) -> None:
        if self.kind is not None:
            require_choice("kind", self.kind, ["classification", "multi-label", "regression", "detection"])
        if self.test_share is not None and not 0 < self.test_share < 1:
            raise InputError(f"test_share must lie between 0 and 1, not {self.test_share}")
        if self.metric is not None and self.score is not None:
            raise InputError("give either metric or score")

    @property
    def has_own_model(self) -> bool:
        if isinstance(self.model, str):
            return ":" in self.model or self.model.startswith("sklearn.")
        return self.model is not None

    @property
    def backbone(self) -> str | None:
        """The pretrained model that the user named."""
        is_named = isinstance(self.model, str) and not self.has_own_model and self.model not in (*NETWORKS, HEAD)
        return self.model if is_named else None

    @cached_property
    def estimator(self) -> Any:
        """The scikit-learn estimator that `model` is or makes, or None."""
        return as_estimator(self.model) if self.has_own_model else None

    @property
    def takes_features(self) -> bool:
        """Whether photographs and text go through a pretrained encoder first."""
        if self.model is None:
            return self.loss is None
        return self.model == HEAD or self.backbone is not None or self.estimator is not None

    @property
    def has_own_network(self) -> bool:
        return self.has_own_model and not self.takes_features

    def refuse_test_share(self) -> None:
        if self.test_share is not None:
            raise InputError("test_share is for data without a test split, and this has one")

    def hold_out(
        self, items: Split, groups: np.ndarray | None = None, image_size: Sequence[float] | None = None
    ) -> tuple[Split, Split]:
        """The pool and the test items. `image_size` is the width and height of a large one, if the items are images."""
        if self.test_share:
            return items.hold_out(self.test_share, groups=groups)
        most = _MOST_TEST_ITEMS
        if image_size is not None and (is_photograph_size(image_size) or self.backbone):
            most = max(_TEST_PHOTOGRAPHS // len(np.unique(items.sources)), _LEAST_TEST_PHOTOGRAPHS)
        return items.hold_out(_USUAL_TEST_SHARE, most=most, groups=groups)


def built_if_possible(model: Any) -> Any:
    """The thing that `model` is or names. If that is a function without parameters, what it returns."""
    made = import_attribute(model) if isinstance(model, str) else model
    if inspect.isfunction(made) and not inspect.signature(made).parameters:
        with torch.random.fork_rng(devices=[]):  # Most such functions build a network.
            return made()
    return made


def as_estimator(model: Any) -> Any:
    """From an estimator, its class, a function without parameters that makes one, or the name of any; else None."""
    made = built_if_possible(model)
    if inspect.isclass(made) and _is_estimator(made):
        try:
            return made()
        except TypeError as error:
            raise InputError(f"cannot build {made.__name__} without arguments ({error}); name an instance") from error
    return made if _is_estimator(made) and not isinstance(made, nn.Module) else None


def _is_estimator(thing: object) -> bool:
    return hasattr(thing, "fit") and hasattr(thing, "get_params")
