"""RAMBO as an agent: a utility model of the worst sources' score ranks the next batch of each source."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adc_gym.agents import Context, Observation, candidates
from adc_gym.agents.equal import Equal
from adc_gym.core.source_index import is_probe
from adc_gym.core.state import Restorer, Stateful, capture
from adc_gym.errors import InputError
from adc_gym.rambo.descriptions import Examples, describe, pseudo_labelled
from adc_gym.rambo.head import KernelMap, RidgeHead, are_classes, targets_of
from adc_gym.rambo.samples import LEAST_SPARE_ITEMS, Rehearsal
from adc_gym.rambo.utility import Parts, UtilityModel

_POWER = 4  # A source's weight in the utility is its observed loss to this power.
_SHORTLISTED_LOSS = 0.5  # As a share of the highest among the sources that can sell.
_MOST_PROBES = 2048
_FITTED = {
    "_to_points": KernelMap,
    "_head": RidgeHead,
    "_teacher": RidgeHead,
    "_probes": Examples,
    "_model": UtilityModel,
}


class RamboAgent(Stateful):
    """Acts as `equal` until its first fit. Its validation items are the held-out probes, which are charged.

    Between fits its head learns new items under pseudo-labels, since in a campaign their labels are still out.

    Args:
        fits: The shares of the budget at which it fits the utility model.
        num_trainings: Utility samples per fit, each measured by retraining a closed-form head.
    """

    STATE = ("_rng", "_equal", "_fits_due", "_is_fitted", "_probe_sources", "_num_added", "_num_seen", "_next_batches")
    estimator = "held-out"

    def __init__(
        self, parts: Parts | None = None, fits: tuple[float, ...] = (0.2, 0.4, 0.65), num_trainings: int = 512
    ) -> None:
        self.parts = parts or Parts()
        self.fits = fits
        self.num_trainings = num_trainings

    def reset(self, context: Context) -> None:
        if context.view is None:
            raise InputError("rambo needs a view of the model; it cannot be used with your own trainer or loop")
        self._view = context.view
        self._rng = context.rng
        self._num_sources = context.num_sources
        self._equal = Equal()
        self._equal.reset(context)
        self._fits_due = sorted(self.fits)
        self._is_fitted = False
        self._probe_sources = np.zeros(0, np.int64)
        self._start_from(np.zeros(context.num_sources, np.int64))

    def act(self, observation: Observation) -> int:
        if not observation["buying"][0]:
            return self._equal.act(observation)
        spent = observation["spent"].sum()
        if self._fits_due and spent >= self._fits_due[0] and self._fit(observation):
            self._fits_due = [share for share in self._fits_due if share > spent]
        if not self._is_fitted:
            return self._equal.act(observation)
        counts = observation["counts"].astype(int)
        for source in np.flatnonzero(counts != self._num_seen).tolist():
            self._catch_up(source, counts[source])
        sources = [source for source in _shortlist(observation).tolist() if len(self._next_batches[source])]
        if not sources:
            return self._equal.act(observation)
        return sources[self._utilities(sources, observation).argmax()]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self._is_fitted:
            state["fitted"] = {name: asdict(getattr(self, name)) for name in _FITTED}
            state["embed"] = capture(self._embed)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self._is_fitted:
            for name, record in _FITTED.items():
                setattr(self, name, record(**state["fitted"][name]))
            self._embed = Restorer().restore(self._view.embedder(), state["embed"])

    def _fit(self, observation: Observation) -> bool:
        """Fit the heads and the utility model, if there are enough probes to validate on yet."""
        items = [self._view.collected(source) for source in range(self._num_sources)]
        counts = np.array([len(labels) for _, labels in items])
        is_held = np.concatenate([is_probe(np.arange(count)) for count in counts])
        if is_held.sum() < LEAST_SPARE_ITEMS:
            return False
        labels = torch.cat([labels for _, labels in items])
        sources = np.arange(self._num_sources).repeat(counts)
        self._embed = self._view.embedder()
        features = self._embed(torch.cat([inputs for inputs, _ in items]))
        self._to_points = KernelMap.fit(features, self._rng)
        known = Examples(self._to_points(features), targets_of(labels), _item_weights(sources, observation))

        def head_of(examples: Examples) -> RidgeHead:
            return RidgeHead.fit(examples.points, examples.targets, has_classes=are_classes(labels))

        # The probes alone are too few to rehearse on, so half of the training items join them.
        in_start = ~is_held & (self._rng.random(len(known)) < 0.5)
        in_start[0] = True  # A source's first item is no probe.
        rehearsal = Rehearsal(
            head=head_of(known[in_start]),
            start=known[in_start],
            spare=known[~in_start],
            unlabelled=known.points[:0],
            batch_size=max(len(self._view.upcoming(source)) for source in candidates(observation).tolist()),
            sources=sources[~in_start],
        )
        self._model = UtilityModel.fit(rehearsal.collect(self.num_trainings, self._rng), self.parts, self._rng)
        self._head = head_of(known[~is_held])
        self._teacher = head_of(known)
        probes = self._rng.permutation(np.flatnonzero(is_held))[:_MOST_PROBES]
        self._probes = known[probes]
        self._probe_sources = sources[probes]
        self._is_fitted = True
        self._start_from(counts)
        return True

    def _start_from(self, counts: np.ndarray) -> None:
        """The head has been offered this many items of each source, and no next batch has been looked at."""
        self._num_added = counts
        self._num_seen = np.full(self._num_sources, -1)
        self._next_batches: dict[int, Tensor] = {}

    def _catch_up(self, source: int, count: int) -> None:
        """Teach the head a source's new training items, and look at the batch that it would sell next."""
        first = min(int(self._num_added[source]), count)  # A campaign may have given up on items.
        new = self._points(self._view.bought_inputs(source, first))
        new = new[~is_probe(first + np.arange(len(new)))]
        self._head = self._head.with_items(new, self._teacher.predict(new))
        self._num_added[source] = count
        self._num_seen[source] = count
        self._next_batches[source] = self._points(self._view.upcoming(source))

    def _points(self, inputs: Tensor) -> Tensor:
        return self._to_points(self._embed(inputs)) if len(inputs) else self._probes.points[:0]

    def _utilities(self, sources: list[int], observation: Observation) -> np.ndarray:
        """The score of each of these sources' next batch."""
        batches = [self._next_batches[source] for source in sources]
        probes = replace(self._probes, weights=_item_weights(self._probe_sources, observation))
        descriptions = describe(self._head, pseudo_labelled(torch.cat(batches), self._teacher), probes)
        ends = np.cumsum([len(batch) for batch in batches])
        rows_by_source = np.split(np.arange(ends[-1]), ends[:-1])
        return np.concatenate([self._model.score(descriptions.of_batches(rows[None])) for rows in rows_by_source])


def _relative_losses(observation: Observation) -> np.ndarray:
    """Each source's loss as a share of the highest. An unmeasured source counts as the worst."""
    losses = observation["loss"].clip(min=0)
    return np.where(observation["support"] > 0, losses / (losses.max() or 1), 1)


def _shortlist(observation: Observation) -> np.ndarray:
    """The sources to rank. A model of so few labels errs at times, and must not then spend on an easy source."""
    sources = candidates(observation)
    losses = _relative_losses(observation)[sources]
    return sources[losses >= _SHORTLISTED_LOSS * losses.max()]


def _item_weights(sources: np.ndarray, observation: Observation) -> Tensor:
    """A soft maximum over the sources: the items of each share its weight."""
    weights = _relative_losses(observation)[sources] ** _POWER
    return torch.from_numpy(weights / np.bincount(sources)[sources]).float()


make = RamboAgent
