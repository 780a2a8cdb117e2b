"""Planning a batch: sources by the agent, items by the picker, and their outputs before any training on them."""

from typing import Any

import numpy as np

from adc_gym.campaign import scoring
from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.allocation import allocate
from adc_gym.campaign.io.read_scores import read_scores
from adc_gym.campaign.item_chooser import ItemChooser
from adc_gym.campaign.items import fetch
from adc_gym.campaign.plan import Plan
from adc_gym.campaign.status import IS_BEHIND, current_estimates, is_behind
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_outputs import Outputs
from adc_gym.campaign.training import TrainingJob, pool_window, stored_model
from adc_gym.core.devices import CPU
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.data.encoders import encoder_from_json
from adc_gym.data.tables import Data
from adc_gym.errors import InputError
from adc_gym.learners.base import Predictor
from adc_gym.learners.trainer import learner_class, start_learner


def plan_batch(store: Store, count: int, scores: Data | None, device: str | None, *, suggest: bool) -> Plan:
    """Up to `count` new items. The user's `scores` are recorded, but nothing is handed out yet."""
    setup = store.setup
    own, notes = (None, []) if scores is None else read_scores(store, scores)
    estimates = _estimates(store, has_new_scores=scores is not None)
    with PrivateRandomness(setup.seed).active():
        allocation = allocate(store, estimates, count, device)
    notes += _shortfall(store, allocation.amounts, count) + allocation.notes
    if is_behind(store):
        notes.append(IS_BEHIND)

    model = None if own else stored_model(store, device)
    with PrivateRandomness(setup.seed, model.predictor.device if model else CPU).active():
        predictor = model.predictor if model else _unlabelled_model(store, count, device)
        # A stored model takes the inputs that it was trained on, though the campaign may have more categories now.
        encoder = model.encoder if model else encoder_from_json(setup.encoder)
        rng = np.random.default_rng([setup.seed, store.num_batches])
        has_suggestions = suggest and bool(own or model)
        window = pool_window(store, count)
        chooser = ItemChooser(store, None if own else predictor, encoder, own, window, rng, has_suggestions)
        items, random = chooser.choose(allocation.amounts)

    outputs = None
    if own:
        outputs = own.outputs_of(np.array(items), store.num_labels)
        if num_missing := len(items) - len(outputs.items):
            notes.append(f"{num_missing} of these items have no probabilities, so they will not measure your model")
    elif model:
        rows = model.outputs(fetch(store, items).table).numpy()
        outputs = Outputs(items, rows, store.fact("model")["labels"], "model")
    return Plan(items, random, allocation.amounts.tolist(), allocation.reasons, notes, allocation.agent, outputs)


def _unlabelled_model(store: Store, count: int, device: str | None) -> Predictor | None:
    """The head can tell typical items from odd ones before it has a label."""
    setup = store.setup
    if setup.picker == "random" or store.num_labels or setup.model in (None, "none") or setup.kind == "detection":
        return None
    job = TrainingJob.read(store, device, count)
    if not learner_class(job.task.model).starts_without_labels:
        return None
    return start_learner(job.recipe, job.collect(np.arange(0)), job.training.updates, setup.seed)


def _estimates(store: Store, *, has_new_scores: bool) -> dict[str, Any]:
    """A request without the user's scores goes back to the campaign's own model, if it has one."""
    if has_new_scores:
        return scoring.refresh(store)
    if store.setup.model != "none" and store.fact("by losses"):
        store.set_fact("by losses", False)
        return scoring.refresh(store)
    return current_estimates(store)


def _shortfall(store: Store, amounts: np.ndarray, count: int) -> list[str]:
    limit = "budget" if (Accounts.of(store).free > amounts).any() else "pool"
    if not amounts.any():
        raise InputError(
            f"the {limit} is used up; release a batch that is out, or add more with adc campaign set or extend"
        )
    if amounts.sum() < count:
        return [f"Only {amounts.sum()} of {count} items, since that uses up the {limit}"]
    return []
