"""Utility samples, from rehearsals of the real choice on items whose labels are known.

A rehearsal treats some of those items as candidates. They are described without their labels, as real candidates are.
Then the head learns each batch with its true labels, and is scored on items that played no part in the descriptions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from adc_gym.rambo.descriptions import Examples, describe, pseudo_labelled, standardised
from adc_gym.rambo.head import RidgeHead
from adc_gym.rambo.transport import transport_distances

LEAST_SPARE_ITEMS = 4
_NUM_STAGES = 4  # Choices in a rehearsal. The set grows between them: the first half are short, the rest long.
_BATCHES_PER_CHOICE = 32
_LARGEST_BATCH = 8  # Larger batches from so few candidates would overlap too much.
_SCORED_SHARE = 0.3
_POOL_SHARE = 0.35
_SHORTLISTED_SHARE = 0.4  # Of that pool.
_GROWTH_PER_STAGE = 0.15  # As a share of the candidates.


class UtilitySamples(NamedTuple):
    """A number of choices, each among the same number of batches of equal size.

    Attributes:
        inputs: The descriptions, shape (choices, batches, size, inputs).
        utilities: The head's score after each batch, standardised within the choice, shape (choices, batches).
        distances: The transport distance after each batch, likewise, and shifted so that the least is zero.
        is_long: Whether a choice adds to one of the longer sets, shape (choices,).
    """

    inputs: Tensor
    utilities: Tensor
    distances: Tensor
    is_long: Tensor


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    """The known items, and the form of the real choice.

    Attributes:
        head: Fitted to `start`.
        start: The set that batches are added to.
        spare: The other known items, at least `LEAST_SPARE_ITEMS`. Each rehearsal deals them their roles anew.
        unlabelled: Points that join the validation items under pseudo-labels, shape (n, d).
        batch_size: That of the real choice.
        sources: Each spare item's source, if a batch comes from one source.
        shortlist: The spare items from the most to the least doubtful, if only doubtful items are candidates.
    """

    head: RidgeHead
    start: Examples
    spare: Examples
    unlabelled: Tensor
    batch_size: int
    sources: np.ndarray | None = None
    shortlist: np.ndarray | None = None

    def collect(self, num_samples: int, rng: np.random.Generator) -> UtilitySamples:
        """About `num_samples`, and at least one pair for each stage."""
        num_batches = int(np.clip(num_samples // _NUM_STAGES, 2, _BATCHES_PER_CHOICE))
        num_rehearsals = max(num_samples // (_NUM_STAGES * num_batches), 1)
        choices = [choice for _ in range(num_rehearsals) for choice in self._rehearse(num_batches, rng)]
        return UtilitySamples(*(torch.stack(column) for column in zip(*choices, strict=True)))

    def _rehearse(self, num_batches: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, ...]]:
        """Yields the fields of `UtilitySamples` for one choice after another."""
        offered, validation, scored = self._deal(rng)
        teacher = self.head.with_items(validation.points, validation.targets)
        validation += pseudo_labelled(self.unlabelled, teacher)
        growth = int(_GROWTH_PER_STAGE * len(offered))
        size = max(min(self.batch_size, _LARGEST_BATCH, len(offered) // _NUM_STAGES), 1)
        for stage in range(_NUM_STAGES):
            added = self.spare[offered[: stage * growth]]
            left = offered[stage * growth :]
            candidates = self.spare[left]
            sources = None if self.sources is None else self.sources[left]
            batches = draw_batches(len(left), num_batches, size, rng, sources)

            # Within a real round, the items picked so far have no labels either.
            believed = self.head.with_items(added.points, teacher.predict(added.points))
            descriptions = describe(believed, pseudo_labelled(candidates.points, teacher), validation)

            real = self.head.with_items(added.points, added.targets)
            predictions = real.predict_after(candidates.points[batches], candidates.targets[batches], scored.points)
            distances = standardised(
                transport_distances((self.start + added).points, candidates.points[batches], scored.points, rng)
            )
            yield (
                descriptions.of_batches(batches),
                standardised(scored.score(predictions)),
                distances - distances.min(),
                torch.tensor(stage >= _NUM_STAGES // 2),
            )

    def _deal(self, rng: np.random.Generator) -> tuple[np.ndarray, Examples, Examples]:
        """The candidates' rows in random order, the items that describe them, and those that score them."""
        order = rng.permutation(len(self.spare))
        num_scored = int(_SCORED_SHARE * len(order))
        scored, others = np.split(order, [num_scored])
        offered = others[: int(_POOL_SHARE * len(order))]
        if self.shortlist is not None:
            by_doubt = self.shortlist[np.isin(self.shortlist, offered)]
            offered = rng.permutation(by_doubt[: int(_SHORTLISTED_SHARE * len(offered)) + 1])
        return offered, self.spare[np.setdiff1d(others, offered)], self.spare[scored]


def draw_batches(
    num_items: int, num_batches: int, size: int, rng: np.random.Generator, sources: np.ndarray | None = None
) -> np.ndarray:
    """Rows of distinct items, shape (num_batches, size). With `sources`, each keeps to one source while that lasts."""
    keys = rng.random((num_batches, num_items))
    if sources is not None:
        keys += sources != rng.choice(sources, (num_batches, 1))
    return keys.argsort(1)[:, :size]
