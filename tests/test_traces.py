"""The dynamics stay as they were recorded: the same actions and items, and the same numbers up to rounding."""

import json

import pytest
from traces import RECORDED, TRACES

EXPECTED = json.loads(RECORDED.read_text())


def leaves(tree, path=""):
    if isinstance(tree, list):
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict):
        return {path: tree}
    return {place: leaf for key, branch in tree.items() for place, leaf in leaves(branch, f"{path}/{key}").items()}


@pytest.mark.parametrize("name", TRACES)
def test_a_seed_gives_the_recorded_trace(name, tmp_path):
    expected = {
        place: pytest.approx(leaf, rel=2e-3, abs=2e-4) if isinstance(leaf, float) else leaf
        for place, leaf in leaves(EXPECTED[name]).items()
    }
    assert leaves(TRACES[name](tmp_path)) == expected
