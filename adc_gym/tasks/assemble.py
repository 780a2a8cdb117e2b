"""The decisions that every task on a user's data needs: kind, objective, model, test split and budget."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from adc_gym.data.roles import MAX_CLASSES, check_source_count, split_names
from adc_gym.data.scaling import ScalingEncoder, label_offset
from adc_gym.data.split import Rows, Split
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError
from adc_gym.money import to_units
from adc_gym.tasks.choosing import choose_model, choose_network
from adc_gym.tasks.metrics import Metric, usual_metric
from adc_gym.tasks.models import IMAGE_MODELS, Architecture, ClosedForm
from adc_gym.tasks.multi_label import MultiLabel, multi_label_objective
from adc_gym.tasks.objectives import Classification, Objective, mean_loss, objective_for
from adc_gym.tasks.options import HEAD, TaskOptions
from adc_gym.tasks.splitting import measurable
from adc_gym.tasks.task import AnyTask, Encoded, StandIn, Task, require_data

_USUAL_BUDGET = 2000
_LEAST_LABELS_PER_SOURCE = 20
_VALUES_FOR_SCALING = 2**22
_WIDEST_SCALED = 1024  # Wider arrays are pixels or embeddings, whose columns share one scale.


def assemble(
    options: TaskOptions,
    pool: Split,
    test: Split,
    source_names: Sequence[str],
    classes: tuple[str | int, ...] | None,
    *,
    encoded: Encoded,
    raw: Encoded,
    item_names: Rows | None = None,
    notes: Sequence[str] = (),
) -> Task:
    """A task from splits that still lack their inputs.

    Args:
        classes: None for regression.
        encoded: The inputs for the model.
        raw: The same without a backbone that the user did not name.
    """
    if options.kind == "detection":
        raise InputError("detection data is read by task_from_boxes")
    if classes is not None and not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"classification needs 2 to {MAX_CLASSES:,} classes, but the labels are {listed(classes, 5)}")
    check_splits(pool, test, source_names)
    notes = list(notes)
    test = measurable(test, source_names, notes)
    offset = np.zeros(())
    if classes is None:
        pool, test, offset = _in_float32(pool, test, options)
    if encoded.encoder is None and not options.has_own_model:
        encoded = raw = _with_scaling(encoded, pool)
    has_one_class = classes is not None and not pool.label_shape
    if classes and has_one_class:
        unseen = np.setdiff1d(test.labels[test.ids], pool.labels[pool.ids])
        if len(unseen):
            notes.append(f"Classes found only among the test items: {listed([classes[code] for code in unseen])}")
    prices = checked_prices(options.prices, source_names)
    pool = replace(pool, inputs=encoded.pool_inputs)
    sources_are_labels = has_one_class and _one_label_per_source(pool)
    model = choose_model(options, pool, encoded.encoder, classes or ())
    network = model
    stand_in = None
    if isinstance(model, ClosedForm) and options.model != HEAD:
        network = choose_network(options, replace(pool, inputs=raw.pool_inputs), raw.encoder, classes or ())
        stand_in = StandIn(network, raw)
    return Task(
        options.name or "data",
        tuple(source_names),
        pool,
        replace(test, inputs=encoded.test_inputs),
        _objective(options, pool, classes or (), sources_are_labels=sources_are_labels),
        model,
        prices=prices,
        budget=default_budget(len(pool), source_names, prices),
        sources_are_labels=sources_are_labels,
        paper=_paper_model(options, network),
        stand_in=stand_in,
        encoder=encoded.encoder,
        label_offset=offset.tolist(),
        item_names=item_names,
        notes=tuple(notes),
    )


def _in_float32(pool: Split, test: Split, options: TaskOptions) -> tuple[Split, Split, np.ndarray]:
    """With regression labels as models take them, and their offset. A user's loss or score gets them as they are."""
    offset = np.zeros(())
    if options.loss is None and options.score is None:
        offset = label_offset(pool.labels[pool.ids])
    with np.errstate(over="ignore"):
        labels = [(np.asarray(side.labels) - offset).astype(np.float32) for side in (pool, test)]
    if any(np.isinf(each).any() for each in labels):
        raise InputError("some labels are too large for float32; divide them by a power of ten")
    return replace(pool, labels=labels[0]), replace(test, labels=labels[1]), offset


def _with_scaling(raw: Encoded, pool: Split) -> Encoded:
    """A bare array gets an encoder if its columns have outliers, long tails or large offsets."""
    array = raw.pool_inputs
    if not isinstance(array, np.ndarray | torch.Tensor) or array.ndim != 2 or array.shape[1] > _WIDEST_SCALED:
        return raw
    encoder = ScalingEncoder.fit(array[pool.ids[:: len(pool) * array.shape[1] // _VALUES_FOR_SCALING + 1]])
    if encoder is None:
        return raw
    return Encoded(encoder, encoder.encode(array), encoder.encode(raw.test_inputs))


def split_by_column(table: Table, column: str, items: Split, notes: list[str]) -> tuple[Split, Split]:
    roles = split_names(table, column)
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


def default_budget(
    size: int, source_names: Sequence[str], prices: Mapping[str, float], usual: int = _USUAL_BUDGET
) -> float:
    num_sources = len(source_names)
    wanted = max(usual, _LEAST_LABELS_PER_SOURCE * num_sources)
    num_labels = max(min(size // 2, wanted), num_sources)
    return float(np.ceil(num_labels * np.mean([prices.get(name, 1) for name in source_names])))


def customise(task: AnyTask, **changes: Any) -> AnyTask:
    """A named task with another `model`, `metric` or `prices`."""
    options = TaskOptions(**changes)
    if options.model is None and options.prices is None and options.metric is None:
        return task
    task = require_data(task, "the generated task has a fixed model, metric and prices")
    classes = task.objective.classes
    if options.prices is not None:
        task = replace(task, prices=checked_prices(options.prices, task.source_names))
    if options.metric is not None:
        if task.objective.kind not in ("classification", "multi-label", "regression"):
            raise InputError(f"{task.objective.kind} is always scored by {task.metric.name}")
        make_objective = multi_label_objective if isinstance(task.objective, MultiLabel) else objective_for
        task = replace(task, objective=replace(task.objective, metric=make_objective(classes, options.metric).metric))
    if options.model is None:
        return task
    if options.backbone or not isinstance(task.objective, Classification):
        raise InputError(f"the model {options.model!r} needs --data; {task.name} takes cnn, mlp or module:attribute")
    if not options.takes_features:
        task = task.with_network()
    model = choose_model(options, task.pool, task.encoder, classes)
    return replace(task, model=model, paper={**task.paper, "model": model}, stand_in=None)


def checked_prices(given: Mapping[Any, float] | None, source_names: Sequence[str]) -> dict[str, float]:
    prices = {str(name): price for name, price in (given or {}).items()}
    for name, price in prices.items():
        if name not in source_names:
            raise InputError(f"there is a price for {name!r}, but the sources are {listed(source_names)}")
        to_units(f"the price of {name!r}", price)
    return prices


def _one_label_per_source(pool: Split) -> bool:
    labels = np.asarray(pool.labels[pool.ids])
    some_label = np.zeros(pool.sources.max() + 1, int)
    some_label[pool.sources] = labels
    return bool((some_label[pool.sources] == labels).all())


def _paper_model(options: TaskOptions, model: Any) -> dict[str, Any]:
    if options.model is None and isinstance(model, Architecture) and model.builder == "cnn":
        plain = {name: model.arguments[name] for name in ("shape", "num_outputs")} | IMAGE_MODELS["plain-cnn"]
        return {"model": replace(model, arguments=plain)}
    return {}


def _objective(options: TaskOptions, pool: Split, classes: Sequence[Any], *, sources_are_labels: bool) -> Objective:
    is_multi_label = bool(classes and pool.label_shape)
    name = options.metric or ("accuracy" if classes else "rmse")
    if options.metric is None and options.score is None and classes and not (sources_are_labels or is_multi_label):
        name = usual_metric(np.asarray(pool.labels[pool.ids]), pool.sources)
    objective = multi_label_objective(classes, options.metric) if is_multi_label else objective_for(classes, name)
    if options.loss is not None:
        objective = replace(objective, loss=options.loss)
        if not classes and options.metric is None:
            objective = replace(objective, metric=Metric("loss", partial(mean_loss, options.loss), False, is_own=True))
    if options.score is not None:
        name = getattr(options.score, "__name__", "score").replace("<lambda>", "score")
        objective = replace(objective, metric=Metric(name, options.score, options.higher_is_better, is_own=True))
    return objective
