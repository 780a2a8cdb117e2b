"""RAMBO as an agent: a utility model of worst-source performance scores the next batch of each source."""

import numpy as np
import torch

from adc_gym.agents import Context, Observation, candidates
from adc_gym.agents.equal import Equal
from adc_gym.errors import InputError
from adc_gym.learning.shelves import is_probe
from adc_gym.rambo.samples import Describer, collect_samples
from adc_gym.rambo.utility import Parts, UtilityModel


class RamboAgent:
    """Acts as `equal` until its first fit. Its validation items are the held-out probes, which are charged.

    Args:
        fits: The shares of the budget at which it fits the utility model.
        num_trainings: Retrainings per fit.
    """

    estimator = "held-out"
    refresh_every = 10**9  # It needs the probes kept out of training, but never reads the observed loss.

    def __init__(
        self, parts: Parts | None = None, fits: tuple[float, ...] = (0.2, 0.4, 0.65), num_trainings: int = 16
    ) -> None:
        self.parts, self.fits, self.num_trainings = parts or Parts(), fits, num_trainings

    def reset(self, context: Context) -> None:
        if context.view is None:
            raise InputError("rambo needs a view of the episode; run it with adc_gym.run or adc_gym.compare")
        self._view, self._rng, self._num_sources = context.view, context.rng, context.num_sources
        self._equal = Equal()
        self._equal.reset(context)
        self._due = sorted(self.fits)
        self._model: UtilityModel | None = None

    def act(self, observation: Observation) -> int:
        if not observation["buying"][0]:
            return self._equal.act(observation)
        spent, counts = observation["spent"].sum(), observation["counts"].astype(int)
        if self._due and spent >= self._due[0] and counts.max() > 1:
            self._due = [share for share in self._due if share > spent]
            self._fit()
        if self._model is None:
            return self._equal.act(observation)
        for source in np.flatnonzero(counts != self._seen).tolist():
            self._catch_up(self._model, source, counts[source])
        sources = candidates(observation)
        return int(sources[self._model.best_batch(self._total, self._count, [self._batches[k] for k in sources])])

    def _fit(self) -> None:
        items = [self._view.collected(source) for source in range(self._num_sources)]
        inputs, labels = (torch.cat(parts) for parts in zip(*items, strict=True))
        sources = np.concatenate([np.full(len(own), source) for source, (_, own) in enumerate(items)])
        held = np.concatenate([is_probe(np.arange(len(own))) for _, own in items])
        self._embed = self._view.embedder()
        features = self._embed(inputs)
        self._describer = Describer(features, self._num_sources)
        points = self._describer(features, sources)
        train, seed = np.flatnonzero(~held), int(self._rng.integers(2**63))

        def utility(subset: np.ndarray) -> float:
            rows = train[subset]
            difficulties = self._view.trial((inputs[rows], labels[rows]), (inputs[held], labels[held]), seed)
            return -float((np.bincount(sources[held], difficulties) / np.maximum(np.bincount(sources[held]), 1)).max())

        samples = collect_samples(
            points[train], sources[train], points[held], utility, self._rng, num_trainings=self.num_trainings
        )
        self._model = UtilityModel(samples, self.parts, self._rng)
        self._total, self._count = self._model.embed(points[train]).sum(0), len(train)
        self._added, self._seen = (np.bincount(sources, minlength=self._num_sources), np.full(self._num_sources, -1))
        self._batches: dict[int, np.ndarray] = {}

    def _catch_up(self, model: UtilityModel, source: int, count: int) -> None:
        """Add a source's new training items to the set, and embed the batch that it would sell next."""

        def embedded(inputs: torch.Tensor) -> np.ndarray:
            if not len(inputs):
                return np.zeros((0, len(self._total)), np.float32)
            return model.embed(self._describer(self._embed(inputs), np.full(len(inputs), source)))

        first = int(self._added[source])
        new = embedded(self._view.collected(source, first)[0])[~is_probe(np.arange(first, count))]
        self._total, self._count = self._total + new.sum(0), self._count + len(new)
        self._added[source] = self._seen[source] = count
        self._batches[source] = embedded(self._view.upcoming(source))


make = RamboAgent
