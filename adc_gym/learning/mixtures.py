"""Source weights: the shelf that each item of a training batch comes from."""

from typing import Protocol

import torch
from torch import Tensor

from adc_gym.learning.rules import UpdateRule
from adc_gym.learning.shelves import Shelves


class Mixture(Protocol):
    needs_feedback: bool

    def draw(self, chosen: Tensor, size: int) -> Tensor:
        """Shelves of shape (N, size), given the shelf chosen in each episode, shape (N, 1)."""

    def feedback(self, shelves: Tensor, difficulties: Tensor) -> None:
        """Hear how hard the drawn items were when they were trained on."""


class Chosen:
    """Equal parts from the last `window` chosen sources. The first choice stands in for earlier ones."""

    needs_feedback = False

    def __init__(self, window: int) -> None:
        self._window = window
        self._step = 0

    def draw(self, chosen: Tensor, size: int) -> Tensor:
        if self._window == 1:
            return chosen.expand(-1, size)
        if self._step == 0:
            self._history = chosen.repeat(1, self._window)
        self._history[:, self._step % self._window] = chosen[:, 0]
        slots = (self._step - torch.arange(size, device=chosen.device)) % self._window
        self._step += 1
        return self._history[:, slots]

    def feedback(self, shelves: Tensor, difficulties: Tensor) -> None:
        pass


class WholeCollection:
    """Every collected item alike, so a source weighs as much as was bought from it."""

    needs_feedback = False

    def __init__(self, shelves: Shelves, generator: torch.Generator) -> None:
        self._shelves, self._generator = shelves, generator
        num_episodes, num_sources = shelves.shape
        self._first = torch.arange(num_episodes, device=shelves.device)[:, None] * num_sources

    def weights(self) -> Tensor:
        return self._shelves.trainable.view(self._shelves.shape).float()

    def draw(self, chosen: Tensor, size: int) -> Tensor:
        return self._first + torch.multinomial(self.weights(), size, True, generator=self._generator)

    def feedback(self, shelves: Tensor, difficulties: Tensor) -> None:
        pass


class GroupDro(WholeCollection):
    """Exponentiated-gradient ascent on the sources' training difficulty (Sagawa et al., 2020).

    Sources are drawn by their weights, with three tenths spread evenly so that each stays measured.
    """

    needs_feedback = True

    def __init__(self, shelves: Shelves, generator: torch.Generator, rule: UpdateRule) -> None:
        super().__init__(shelves, generator)
        self._step = rule.dro_step / rule.batch_size
        self._logits = torch.zeros(shelves.shape, device=shelves.device)

    def weights(self) -> Tensor:
        filled = super().weights() > 0
        leaning = self._logits.masked_fill(~filled, -torch.inf).softmax(1)
        self._shares = 0.7 * leaning + 0.3 * filled / filled.sum(1, keepdim=True)
        return self._shares

    def feedback(self, shelves: Tensor, difficulties: Tensor) -> None:
        # Dividing by its share makes a source's sum an estimate of its mean, however often it is drawn.
        gains = self._step * difficulties.nan_to_num(1.0) / self._shares.take(shelves)
        self._logits.view(-1).index_add_(0, shelves.flatten(), gains.flatten())


def make_mixture(rule: UpdateRule, shelves: Shelves, generator: torch.Generator) -> Mixture:
    if rule.mixture == "chosen":
        return Chosen(rule.window)
    return GroupDro(shelves, generator, rule) if rule.mixture == "dro" else WholeCollection(shelves, generator)
