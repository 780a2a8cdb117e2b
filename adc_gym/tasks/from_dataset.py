"""Tasks from torch and Hugging Face Datasets."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import TensorDataset

from adc_gym.data.arrays import Key, plain
from adc_gym.data.datasets import (
    DatasetInputs,
    class_names,
    fields_of,
    first_fields,
    holds_numbers,
    is_single,
    label_key,
    read_field,
)
from adc_gym.data.label_sets import is_list
from adc_gym.data.tables import listed
from adc_gym.errors import InputError
from adc_gym.tasks.from_arrays import task_from_arrays
from adc_gym.tasks.options import TaskOptions, built_if_possible
from adc_gym.tasks.task import Task


def task_from_dataset(
    dataset: Any,
    sources: Sequence[Any] | Key,
    *,
    label_column: Key | None = None,
    input_columns: Sequence[Key] | None = None,
    test: tuple[Any, Sequence[Any] | Key] | None = None,
    **options: Any,
) -> Task:
    """A task from a Dataset of tuples or dicts. Arrays and images are loaded when they are bought or tested on.

    Args:
        sources: Each item's source, or the field that holds it.
        label_column: The field that holds the label, by name or place. docs/own-models.md says how it is found.
        input_columns: The fields that the model gets.
        test: A Dataset to test on, and its sources.
        **options: Those of `task_from_arrays`.
    """
    model = TaskOptions(model=options.get("model"))
    with torch.random.fork_rng(devices=[]):  # A Dataset may draw random augmentations.
        label = label_key(dataset, label_column)
        fields = first_fields(dataset)
        others = {key: value for key, value in fields.items() if key != label and not _names(sources, key)}
        keys = list(input_columns or _input_keys(others, label, model))
        if not keys or label in keys or not set(keys) <= set(fields):
            raise InputError(f"name the inputs with input_columns=, from the fields {listed(others)}")
        # A network of the user's own numbers its outputs as the Dataset does.
        names = [] if model.has_own_network else class_names(dataset, label)

        def read(items: Any, own_sources: Any) -> tuple[Any, Any, Any]:
            labels = read_field(items, label)
            if class_names(dataset, label):
                labels = [_named(each, names) for each in labels]
            if isinstance(own_sources, str | int):
                own_sources = read_field(items, own_sources)
            return _inputs(items, keys, fields), labels, own_sources

        pool = read(dataset, sources)
        held = None if test is None else read(*test)
        task = task_from_arrays(*pool, test=held, **options)
    if len(fields) == 2:
        return task
    return replace(task, notes=(f"Fields: the label is {label!r}, and the inputs are {listed(keys)}", *task.notes))


def _names(sources: Any, key: Key) -> bool:
    return isinstance(sources, str | int) and sources == key


def _input_keys(fields: Mapping[Key, Any], label: Key, options: TaskOptions) -> list[Key]:
    """The fields that the user's `forward` names, else the arrays and images, else the single values as a table."""
    if isinstance(label, int):  # What follows the label in a tuple says something about the item.
        fields = {key: value for key, value in fields.items() if isinstance(key, str) or key < label} or fields
    parameters = _forward_parameters(options.model) if options.has_own_model else []
    asked: list[Key] = [key for key in fields if key in parameters]
    if asked:
        return asked
    arrays = [key for key, value in fields.items() if not is_single(value) and holds_numbers(value)]
    texts = [key for key, value in fields.items() if isinstance(value, str)]
    if "input_ids" in arrays and options.takes_features:
        if not texts:
            raise InputError("token ids need the model that they were made for; pass that as model=, or give the texts")
        return texts
    return arrays or [key for key, value in fields.items() if is_single(value)]


def _forward_parameters(model: Any) -> list[str]:
    """Empty for a factory that needs sizes, and for whatever is no network."""
    made = built_if_possible(model)
    is_written_in_python = inspect.isroutine(getattr(made, "forward", None))
    return list(inspect.signature(made.forward).parameters) if is_written_in_python else []


def _inputs(dataset: Any, keys: Sequence[Key], first: Mapping[Key, Any]) -> Any:
    if all(is_single(first[key]) for key in keys):
        items = (fields_of(dataset[index]) for index in range(len(dataset)))
        rows = [[np.asarray(item.get(key)).item() for key in keys] for item in items]
        return pd.DataFrame(rows, columns=list(map(str, keys)))
    if type(dataset) is TensorDataset and keys == [0]:
        return dataset.tensors[0]
    return DatasetInputs(dataset, keys)


def _named(label: Any, names: Sequence[str]) -> Any:
    """A `ClassLabel` is an index into the names, or -1 for no label."""
    label = plain(label)
    if is_list(label):
        return {_named(each, names) for each in label} - {None}
    if label is None or label < 0:
        return None
    return names[label] if names else label
