"""Reading the file or folder of labelled items that a campaign is measured on."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.io.read_pool import Pool, ReadOptions, read_pool
from adc_gym.data.spelling import spelling
from adc_gym.data.tables import Data, listed
from adc_gym.errors import InputError


def read_tests(data: Data, setup: Setup, options: ReadOptions, sources: Collection[str], campaign: Path) -> Pool:
    """Read them with the pool's options. `sources` are the pool's."""
    tests = read_pool(data, setup, replace(options, no_labels=False), campaign, as_test=True)
    if all(label is None for label in tests.labels):
        raise InputError(f"{tests.table.name} has no labels, so nothing can be measured on it")
    found = set(tests.sources)
    if tests.is_folder and len(found) == len(sources) == 1:  # Each is named after its own folder.
        return replace(tests, sources=np.full(len(tests.labels), next(iter(sources)), object))
    if set(map(spelling, found)).isdisjoint(map(spelling, sources)):
        raise InputError(
            f"the sources in {tests.table.name} are {listed(sorted(found), 5)}, "
            f"but those of the pool are {listed(sorted(sources), 5)}"
        )
    return tests
