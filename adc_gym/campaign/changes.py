"""Changing the settings of a campaign that is under way. Only some changes need torch, so it is imported late."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from adc_gym.campaign import configuration
from adc_gym.campaign.items import fetch
from adc_gym.campaign.store import Store
from adc_gym.errors import require_choice

_SAMPLE_PER_SOURCE = 100
_OF_TRAINING = ("classes", "model", "metric", "updates")


def change_settings(store: Store, changes: Mapping[str, Any], device: str | None) -> tuple[bool, list[str]]:
    """`changes` are the keywords of `with_changes`.

    Returns whether the model or the estimates are outdated now, and what to tell the user.
    """
    for name in changes:
        require_choice("setting", name, configuration.SETTINGS)
    given = {name: value for name, value in changes.items() if value is not None}
    old = store.setup
    new = configuration.with_changes(old, **given)
    if new.model != old.model:
        from adc_gym.campaign.encoding import for_model

        new = for_model(new, fetch(store, store.first_items(_SAMPLE_PER_SOURCE)).table, None, device)
    if "picker" not in given and new.picker == "diverse" and _rules_out_diverse(old, new):
        new = replace(new, picker="random")
    configuration.check(new)
    store.setup = new

    if "agent" in given:
        store.set_fact("agent", None)
    outdates_estimates = "agent" in given or "metric" in given
    if outdates_estimates:
        store.set_fact("estimates", None)
    outdates_model = any(getattr(old, name) != getattr(new, name) for name in _OF_TRAINING)
    if new != old:
        store.record("changed training" if outdates_model else "changed settings", str(given))
    notes = []
    if outdates_model or new.picker != old.picker:
        from adc_gym.campaign.training import rehearse

        notes = rehearse(store)
    return outdates_model or outdates_estimates, notes


def _rules_out_diverse(old: configuration.Setup, new: configuration.Setup) -> bool:
    """Your own trainer gives no features, and a detector that reads pixels is too slow for so many candidates."""
    starts_reading_pixels = new.kind == "detection" and old.encoder.get("backbone") and not new.encoder.get("backbone")
    return new.model == "none" or bool(starts_reading_pixels)
