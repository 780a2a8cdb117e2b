"""RAMBO as an agent: a utility model of worst-source performance scores the next batch of each source."""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from adc_gym.agents import Context, Observation, candidates
from adc_gym.agents.equal import Equal
from adc_gym.core.randomness import draw_seed
from adc_gym.core.source_index import is_probe
from adc_gym.core.state import Restorer, Stateful, capture
from adc_gym.errors import InputError
from adc_gym.rambo.samples import Describer, collect_samples
from adc_gym.rambo.utility import Parts, UtilityModel

_NEVER = sys.maxsize


class RamboAgent(Stateful):
    """Acts as `equal` until its first fit. Its validation items are the held-out probes, which are charged.

    Args:
        fits: The shares of the budget at which it fits the utility model.
        num_trainings: Retrainings per fit.
    """

    STATE = ("_rng", "_equal", "_fits_due", "_total", "_count", "_num_added", "_num_seen", "_next_batches")
    estimator = "held-out"
    refresh_every = _NEVER  # It needs the probes kept out of training, but never reads the observed loss.

    def __init__(
        self, parts: Parts | None = None, fits: tuple[float, ...] = (0.2, 0.4, 0.65), num_trainings: int = 16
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
        self._model: UtilityModel | None = None
        self._start_set(np.zeros(0), 0, np.zeros(context.num_sources, np.int64))

    def act(self, observation: Observation) -> int:
        if not observation["buying"][0]:
            return self._equal.act(observation)
        spent = observation["spent"].sum()
        if self._fits_due and spent >= self._fits_due[0] and self._fit():
            self._fits_due = [share for share in self._fits_due if share > spent]
        if self._model is None:
            return self._equal.act(observation)
        counts = observation["counts"].astype(int)
        for source in np.flatnonzero(counts != self._num_seen).tolist():
            self._catch_up(self._model, source, counts[source])
        sources = candidates(observation)
        batches = [self._next_batches[source] for source in sources]
        return int(sources[self._model.best_batch(self._total, self._count, batches)])

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self._model is not None:
            state |= {"model": asdict(self._model), "describer": asdict(self._describer), "embed": capture(self._embed)}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if "model" in state:
            self._model = UtilityModel(**state["model"])
            self._describer = Describer(**state["describer"])
            self._embed = Restorer().restore(self._view.embedder(), state["embed"])

    def _fit(self) -> bool:
        """Fit the utility model, if there is a probe to validate on yet."""
        items = [self._view.collected(source) for source in range(self._num_sources)]
        counts = np.array([len(labels) for _, labels in items])
        if counts.max() < 2:
            return False
        inputs = torch.cat([inputs for inputs, _ in items])
        labels = torch.cat([labels for _, labels in items])
        sources = np.arange(self._num_sources).repeat(counts)
        held = np.concatenate([is_probe(np.arange(count)) for count in counts])
        train = np.flatnonzero(~held)
        self._embed = self._view.embedder()
        features = self._embed(inputs)
        self._describer = Describer.fit(features, self._num_sources)
        points = self._describer(features, sources)
        seed = draw_seed(self._rng)

        def utility(subset: np.ndarray) -> float:
            rows = train[subset]
            difficulties = self._view.trial((inputs[rows], labels[rows]), (inputs[held], labels[held]), seed)
            means = np.bincount(sources[held], difficulties) / np.maximum(np.bincount(sources[held]), 1)
            return -float(means.max())

        samples = collect_samples(
            points[train], sources[train], points[held], utility, self._rng, num_trainings=self.num_trainings
        )
        self._model = UtilityModel.fit(samples, self.parts, self._rng)
        self._start_set(self._model.embed(points[train]).sum(0), len(train), counts)
        return True

    def _start_set(self, total: np.ndarray, count: int, num_added: np.ndarray) -> None:
        """The set to add batches to: the sum of its embeddings, its size, and the items of each source considered."""
        self._total = total
        self._count = count
        self._num_added = num_added
        self._num_seen = np.full(self._num_sources, -1)
        self._next_batches: dict[int, np.ndarray] = {}

    def _catch_up(self, model: UtilityModel, source: int, count: int) -> None:
        """Add a source's new training items to the set, and embed the batch that it would sell next."""

        def embedded(inputs: torch.Tensor) -> np.ndarray:
            if not len(inputs):
                return np.zeros((0, len(self._total)), np.float32)
            return model.embed(self._describer(self._embed(inputs), np.full(len(inputs), source)))

        first = min(int(self._num_added[source]), count)  # A campaign may have given up on items.
        new = embedded(self._view.bought_inputs(source, first))
        new = new[~is_probe(first + np.arange(len(new)))]
        self._total = self._total + new.sum(0)
        self._count += len(new)
        self._num_added[source] = count
        self._num_seen[source] = count
        self._next_batches[source] = embedded(self._view.upcoming(source))


make = RamboAgent
