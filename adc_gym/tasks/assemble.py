"""The decisions that every task on a user's data needs: kind, objective, model, test split and budget."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from adc_gym.data.cells import to_text
from adc_gym.data.encoders import NUM_BUCKETS, Encoder, TableEncoder
from adc_gym.data.images import SPLIT_NAMES
from adc_gym.data.roles import MAX_CLASSES, check_source_count
from adc_gym.data.split import Rows, Split
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError, require_choice
from adc_gym.money import to_units
from adc_gym.names import import_attribute
from adc_gym.tasks.models import IMAGE_MODELS, Architecture, OwnLearner, OwnModel, image_model
from adc_gym.tasks.metrics import Metric
from adc_gym.tasks.objectives import Classification, Objective, Regression, mean_loss
from adc_gym.tasks.task import AnyTask, ModelFactory, Task, require_data

_BUILT_IN_MODELS = (*IMAGE_MODELS, "mlp", "linear")


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """The keywords that all `task_from_...` functions share.

    Attributes:
        kind: `classification` or `regression`; by default it follows from the labels.
        model: A factory, a module to copy, `module:attribute`, a built-in name or a pretrained backbone.
            A factory is given `num_inputs`, `input_shape` and `num_outputs` if it has such parameters.
        loss: Maps a batch of outputs and labels to one loss per item.
        score: Maps all of a source's outputs and labels to one number.
        higher_is_better: Of `score`.
        prices: Price per label by source name; 1 for those left out.
        test_share: The share of each source held out when no test data is given. By default a fifth,
            and at most 2,000 items.
    """

    name: str | None = None
    kind: str | None = None
    model: str | nn.Module | Callable[..., nn.Module] | None = None
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    score: Callable[[Tensor, Tensor], Any] | None = None
    higher_is_better: bool = True
    prices: Mapping[Any, float] | None = None
    test_share: float | None = None

    def __post_init__(self) -> None:
        if self.kind is not None:
            require_choice("kind", self.kind, ["classification", "regression", "detection"])
        if self.test_share is not None and not 0 < self.test_share < 1:
            raise InputError(f"test_share must lie between 0 and 1, not {self.test_share}")

    @property
    def has_own_model(self) -> bool:
        return self.model is not None and (not isinstance(self.model, str) or ":" in self.model)

    @property
    def backbone(self) -> str | None:
        named = isinstance(self.model, str) and not self.has_own_model and self.model not in _BUILT_IN_MODELS
        return str(self.model) if named else None

    def refuse_test_share(self) -> None:
        if self.test_share is not None:
            raise InputError("test_share is for data without a test split, and this has one")

    def hold_out(self, items: Split) -> tuple[Split, Split]:
        return items.hold_out(self.test_share) if self.test_share else items.hold_out(0.2, most=2000)


def assemble(
    options: TaskOptions,
    pool: Split,
    test: Split,
    source_names: Sequence[str],
    classes: tuple[str | int, ...] | None,
    *,
    encoder: Encoder | None,
    item_names: Rows | None = None,
    notes: Sequence[str] = (),
) -> Task:
    """`classes` is None for regression."""
    if options.kind == "detection":
        raise InputError("detection data is read by task_from_boxes")
    if classes is not None and not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"classification needs 2 to {MAX_CLASSES:,} classes, but the labels are {listed(classes, 5)}")
    check_splits(pool, test, source_names)
    if classes and len(unseen := np.setdiff1d(test.labels[test.ids], pool.labels[pool.ids])):
        notes = [*notes, f"Classes found only among the test items: {listed([classes[c] for c in unseen])}"]
    prices = checked_prices(options.prices, source_names)
    num_outputs = len(classes) if classes else pool.take_labels(np.arange(1)).numel()
    model = choose_model(options, pool, encoder, num_outputs, regression=classes is None)
    return Task(
        options.name or "data",
        tuple(source_names),
        pool,
        test,
        _objective(options, classes),
        model,
        prices=prices,
        budget=default_budget(len(pool), source_names, prices),
        sources_are_labels=classes is not None and _one_label_per_source(pool),
        paper=_paper_model(options, model),
        encoder=encoder,
        item_names=item_names,
        notes=tuple(notes),
    )


def split_by_column(table: Table, column: str, items: Split, notes: list[str]) -> tuple[Split, Split]:
    roles = to_text(table.column(column)).str.lower().map(SPLIT_NAMES)
    table.refuse(column, roles.isna().to_numpy(), "is not train, validation or test")
    train, validation, test = ((roles == name).to_numpy(bool) for name in ("train", "validation", "test"))
    if test.any() and validation.any():
        notes.append(f"Left out: {validation.sum()} validation rows, since there are test rows")
    return items.subset(train), items.subset(test if test.any() else validation)


def check_splits(pool: Split, test: Split, source_names: Sequence[str]) -> None:
    check_source_count(len(source_names))
    if not len(pool) or not len(test):
        raise InputError(f"there are {len(pool)} items to buy and {len(test)} to test on; both are needed")
    if not set(np.unique(pool.sources)) & set(np.unique(test.sources)):
        raise InputError(f"no source has both items to buy and test items; the sources are {listed(source_names)}")


def default_budget(size: int, source_names: Sequence[str], prices: Mapping[str, float], usual: int = 2000) -> float:
    each = np.array([prices.get(name, 1) for name in source_names], float)
    return float(np.ceil(max(min(size // 2, max(usual, 20 * len(each))), len(each)) * each.mean()))


def customise(task: AnyTask, **changes: Any) -> AnyTask:
    """A named task with another `model` or other `prices`."""
    options = TaskOptions(**changes)
    if options.model is None and options.prices is None:
        return task
    task = require_data(task, "the generated task has a fixed model and fixed prices")
    if options.prices is not None:
        task = replace(task, prices=checked_prices(options.prices, task.source_names))
    if options.model is None:
        return task
    if options.backbone or not isinstance(task.objective, Classification):
        raise InputError(f"the model {options.model!r} needs --data; {task.name} takes cnn, mlp or module:attribute")
    model = choose_model(options, task.pool, task.encoder, len(task.objective.classes), regression=False)
    return replace(task, model=model, paper={**task.paper, "model": model})


def checked_prices(given: Mapping[Any, float] | None, source_names: Sequence[str]) -> dict[str, float]:
    prices = {str(name): price for name, price in (given or {}).items()}
    for name, price in prices.items():
        if name not in source_names:
            raise InputError(f"there is a price for {name!r}, but the sources are {listed(source_names)}")
        to_units(f"the price of {name!r}", price)
    return prices


def _one_label_per_source(pool: Split) -> bool:
    labels, sample = np.asarray(pool.labels[pool.ids]), np.zeros(pool.sources.max() + 1, int)
    sample[pool.sources] = labels
    return bool((sample[pool.sources] == labels).all())


def _paper_model(options: TaskOptions, model: ModelFactory) -> dict[str, Any]:
    if options.model is None and isinstance(model, Architecture) and model.builder == "cnn":
        return {"model": replace(model, arguments=model.arguments | IMAGE_MODELS["plain-cnn"])}
    return {}


def _objective(options: TaskOptions, classes: tuple[str | int, ...] | None) -> Objective:
    objective: Objective = Regression() if classes is None else Classification(classes=classes)
    if options.loss is not None:
        objective = replace(objective, loss=options.loss)
        if classes is None:
            objective = replace(objective, metric=Metric("loss", partial(mean_loss, options.loss), False))
    if options.score is not None:
        name = getattr(options.score, "__name__", "score").replace("<lambda>", "score")
        objective = replace(objective, metric=Metric(name, options.score, options.higher_is_better))
    return objective


def choose_model(
    options: TaskOptions, pool: Split, encoder: Encoder | None, num_outputs: int, *, regression: bool
) -> ModelFactory:
    shape = pool.take_inputs(np.arange(1)).shape[1:]
    if options.has_own_model:
        sizes = {"num_inputs": shape.numel(), "input_shape": tuple(shape), "num_outputs": num_outputs}
        return own_model(options.model, sizes, num_outputs if regression and options.loss is None else 0)
    is_image = len(shape) == 3 and shape[0] <= 4
    if options.model in IMAGE_MODELS and not is_image:
        raise InputError(f"the model {options.model!r} needs images")
    if is_image and options.model not in ("mlp", "linear"):
        model = image_model(str(options.model or "cnn"), shape, num_outputs)
    else:
        num_tokens = encoder.num_tokens if isinstance(encoder, TableEncoder) else 0
        arguments: dict[str, Any] = {
            "num_features": shape.numel() - num_tokens,
            "num_outputs": num_outputs,
            "hidden": 0 if options.model == "linear" else 128,
            "num_buckets": NUM_BUCKETS if num_tokens else 0,
        }
        if encoder is None:  # Bare arrays have had no scaling yet.
            sample = pool.take_inputs(np.unique(np.linspace(0, len(pool) - 1, 2000).astype(int))).flatten(1).double()
            mean = sample.nanmean(0).nan_to_num()
            spread = (sample - mean).square().nanmean(0).sqrt().nan_to_num()
            unit = 255 if pool.take_inputs(np.arange(1)).element_size() == 1 and len(shape) > 1 else 1
            arguments |= {"mean": (mean / unit).tolist(), "spread": (spread / unit).where(spread > 0, 1).tolist()}
        model = Architecture("table", arguments)
    return replace(model, rescale=num_outputs) if regression else model


def own_model(model: Any, sizes: Mapping[str, Any], rescale: int) -> Any:
    made = import_attribute(model) if isinstance(model, str) else model
    if inspect.isclass(made) and hasattr(made, "collected_outputs"):
        return OwnLearner(made)
    if isinstance(made, nn.Module):
        return OwnModel(made, rescale=rescale)
    if not callable(made):
        raise InputError(f"{model!r} is not a model: give a torch.nn.Module or a function that builds one")
    signature = inspect.signature(made)
    wanted = {name: size for name, size in sizes.items() if name in signature.parameters}
    try:
        signature.bind(**wanted)
    except TypeError as error:
        raise InputError(f"cannot call the model factory ({error}); it may take {', '.join(sizes)}") from error
    return OwnModel(made, wanted, rescale)
