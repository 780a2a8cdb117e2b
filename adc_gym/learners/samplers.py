"""Samplers: the source that each item of a training batch comes from."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from adc_gym.core.source_index import SourceIndex
from adc_gym.core.state import Stateful
from adc_gym.learners.rules import UpdateRule

_EVEN_SHARE = 0.3  # Of group DRO's draws, so that every source stays measured.


class Sampler(Stateful, ABC):
    needs_feedback = False

    @abstractmethod
    def draw(self, chosen: Tensor, size: int) -> Tensor:
        """Sources of shape (N, size), given the source chosen in each episode, shape (N, 1)."""

    def feedback(self, sources: Tensor, difficulties: Tensor) -> None:
        """Hear how hard the drawn items were when they were trained on."""


class Chosen(Sampler):
    """Equal parts from the last `window` chosen sources. The first choice stands in for earlier ones."""

    STATE = ("_step", "_history")

    def __init__(self, window: int, device: torch.device) -> None:
        self._window = window
        self._step = 0
        self._history = torch.empty(0, device=device)

    def draw(self, chosen: Tensor, size: int) -> Tensor:
        if self._window == 1:
            return chosen.expand(-1, size)
        if self._step == 0:
            self._history = chosen.repeat(1, self._window)
        self._history[:, self._step % self._window] = chosen[:, 0]
        slots = (self._step - torch.arange(size, device=chosen.device)) % self._window
        self._step += 1
        return self._history[:, slots]


class WholeCollection(Sampler):
    """Every collected item alike, so a source weighs as much as was bought from it."""

    def __init__(self, index: SourceIndex, generator: torch.Generator) -> None:
        self._index = index
        self._generator = generator
        num_episodes, num_sources = index.shape
        self._first_sources = torch.arange(num_episodes, device=index.device)[:, None] * num_sources

    def weights(self) -> Tensor:
        return self._index.trainable.view(self._index.shape).float()

    def draw(self, chosen: Tensor, size: int) -> Tensor:
        drawn = torch.multinomial(self.weights(), size, replacement=True, generator=self._generator)
        return self._first_sources + drawn


class GroupDro(WholeCollection):
    """Exponentiated-gradient ascent on the sources' training difficulty (Sagawa et al., 2020)."""

    STATE = ("_logits",)
    needs_feedback = True

    def __init__(self, index: SourceIndex, generator: torch.Generator, rule: UpdateRule) -> None:
        super().__init__(index, generator)
        self._step_size = rule.dro_step / rule.batch_size
        self._logits = torch.zeros(index.shape, device=index.device)

    def weights(self) -> Tensor:
        filled = super().weights() > 0
        leaning = self._logits.masked_fill(~filled, -torch.inf).softmax(1)
        self._shares = (1 - _EVEN_SHARE) * leaning + _EVEN_SHARE * filled / filled.sum(1, keepdim=True)
        return self._shares

    def feedback(self, sources: Tensor, difficulties: Tensor) -> None:
        # Dividing by its share makes a source's sum an estimate of its mean, however often it is drawn.
        gains = self._step_size * difficulties.nan_to_num(1.0) / self._shares.take(sources)
        if gains.is_cpu:  # Each device adds in a fixed order under only one of the two calls.
            self._logits.view(-1).index_add_(0, sources.flatten(), gains.flatten())
        else:
            self._logits.view(-1).index_put_((sources.flatten(),), gains.flatten(), accumulate=True)


def make_sampler(rule: UpdateRule, index: SourceIndex, generator: torch.Generator) -> Sampler:
    if rule.mixture == "chosen":
        return Chosen(rule.window, index.device)
    if rule.mixture == "dro":
        return GroupDro(index, generator, rule)
    return WholeCollection(index, generator)
