"""Starting a campaign from a pool, and extending it with another."""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from adc_gym.campaign import configuration
from adc_gym.campaign.configuration import SETTINGS, Setup
from adc_gym.campaign.encoding import shrinking_notes, with_defaults, with_encoder
from adc_gym.campaign.io.insert_items import insert_items, insert_tests
from adc_gym.campaign.io.read_pool import ReadOptions, read_pool
from adc_gym.campaign.io.read_tests import read_tests
from adc_gym.campaign.store import Store, transaction
from adc_gym.campaign.training import rehearse
from adc_gym.data.label_values import naming_guesses
from adc_gym.data.tables import Data, listed
from adc_gym.errors import require_choice
from adc_gym.money import to_amount

_READ_OPTIONS = tuple(each.name for each in fields(ReadOptions))
_INHERITED = ("label_column", "source_column", "split_column", "missing_label", "id_column", "source_pattern")


def start(
    folder: Path,
    data: Data,
    options: Mapping[str, Any],
    *,
    test_data: Data | None,
    kind: str | None,
    prices: Mapping[Any, float],
    image_size: int | None,
    seed: int,
    device: str | None,
) -> list[str]:
    """`options` are settings and the fields of `ReadOptions`. Returns what to tell the user."""
    for name in options:
        require_choice("option", name, [*_READ_OPTIONS, *SETTINGS])
    reading = ReadOptions(**{name: options[name] for name in _READ_OPTIONS if name in options})
    inherited = {name: getattr(reading, name) for name in _INHERITED}
    settings = {name: options.get(name) for name in SETTINGS}
    asked = configuration.with_changes(Setup(kind or "", [], 0, seed=seed, reading=inherited), **settings)
    pool = read_pool(data, asked, reading, folder)
    tests = None
    if test_data is not None:
        is_decided = pool.setup.classes or pool.setup.kind != "classification"
        so_far = pool.setup if is_decided else replace(pool.setup, kind=asked.kind)
        tests = read_tests(test_data, so_far, reading, frozenset(pool.sources), folder)
        pool = replace(pool, setup=tests.setup)

    with naming_guesses(pool.notes + (tests.notes if tests else [])):
        configuration.check(pool.setup)
    pool = with_encoder(pool, image_size)
    setup = with_defaults(pool.setup, pool.table, settings["picker"], image_size, device)
    pool = replace(pool, setup=setup)
    with transaction(folder, create=True) as store:
        store.setup = setup
        store.record("started", json.dumps({"budget": to_amount(setup.budget), "classes": setup.classes}))
        notes = insert_items(store, pool, reading.id_column, prices)
        if tests:
            notes += insert_tests(store, tests, reading.id_column)
        with naming_guesses(pool.notes):
            notes += rehearse(store)
    return [_heading(setup), *_encoder_notes(setup), *shrinking_notes(pool), *notes]


def extend(store: Store, data: Data, options: Mapping[str, Any], prices: Mapping[Any, float]) -> list[str]:
    """`options` are fields of `ReadOptions`. Returns what to tell the user."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        require_choice("option", name, _READ_OPTIONS)
    reading = ReadOptions(**store.setup.reading | given)
    pool = with_encoder(read_pool(data, store.setup, reading, store.folder), image_size=None)
    store.setup = pool.setup
    return insert_items(store, pool, reading.id_column, prices)


def _heading(setup: Setup) -> str:
    inputs = ", ".join(f"{name} ({kind})" for name, kind in setup.columns.items())
    classes = f" of {listed(setup.classes, 12)}" if setup.classes else ""
    return f"{setup.kind.capitalize()}{classes} from {inputs}"


def _encoder_notes(setup: Setup) -> list[str]:
    backbone = setup.encoder.get("backbone")
    return [f"Pretrained encoder: {backbone}"] if backbone else []
