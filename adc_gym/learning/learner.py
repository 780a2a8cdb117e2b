"""Online training of any `nn.Module` on a collection."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.data.split import Split
from adc_gym.learning.augment import augment, is_image, keeps_identity
from adc_gym.learning.collection import Collection
from adc_gym.learning.mixtures import make_mixture
from adc_gym.learning.noise import NoiseModel
from adc_gym.learning.reading import ModelCandidates
from adc_gym.learning.rules import UpdateRule
from adc_gym.learning.runner import Runner
from adc_gym.learning.weights import Weights
from adc_gym.tasks.objectives import Objective, as_logits, bounded

_MIRROR_CHECKS = (0.1, 0.2, 0.4)  # Shares of the updates.
_UPDATES_AT_ONCE = 16  # Batches drawn and augmented together, which shares the cost of each call.


class Learner:
    """A model, its running average and its update rule. It sees no data but its collection.

    Build and call it inside `PrivateRandomness.active`.

    Attributes:
        weights: The last weights and their average.
        trust: The weight of each position's label in training; None while all count fully.
    """

    def __init__(
        self,
        make_model: Callable[[], nn.Module],
        objective: Objective,
        collection: Collection,
        rule: UpdateRule,
        *,
        num_updates: int,
        seed: int,
        allow_bfloat16: bool = True,
    ) -> None:
        self.collection, self.rule, self.shelves = collection, rule, collection.shelves
        self.num_updates = num_updates
        model = make_model()
        allow_bfloat16 &= objective.tolerates_bfloat16
        self.runner = Runner.fastest(model, collection.device, allow_bfloat16=allow_bfloat16)
        model.to(collection.device).train()
        self.chunk_size = self.runner.chunk_size(collection.inputs.shape[1:])
        with self.runner.scoring(model):
            first = self.runner.convert(collection.inputs[: self.chunk_size])
            objective.check(model, first, collection.labels[: len(first)])
        self.weights = Weights(self.runner.place(model), rule, num_updates)
        self._generator = torch.Generator(collection.device).manual_seed(seed)
        self._mixture = make_mixture(rule, self.shelves, self._generator)
        self._augments = rule.augment != "none" and objective.tolerates_shifts and is_image(collection.inputs)
        num_classes = len(getattr(objective, "classes", ()))
        self.mirrors = torch.full((num_classes,), rule.augment == "mirror", device=collection.device)
        checks = _MIRROR_CHECKS if self._augments and rule.augment == "auto" else ()
        self._mirror_checks = [share * num_updates for share in checks]
        self.noise = NoiseModel(self.shelves.shape[1], num_classes)
        self._met = np.zeros(self.shelves.shape[1], np.int64)
        self.trust: Tensor | None = None
        self._trusted_at = 0
        self.objective, self._adapted_at = objective, 0
        self._adapt()

    @property
    def model(self) -> nn.Module:
        """The weights that the update rule reports."""
        return self.module(self.rule.weights)

    def module(self, weights: str) -> nn.Module:
        return self.weights.average if weights == "average" else self.weights.last

    def train(self, source: int, num_updates: int) -> None:
        if self.rule.robust and len(unmet := np.flatnonzero(self.shelves.counts > self._met)):
            self.meet(unmet, (self.shelves.counts - self._met)[unmet])
        self._adapt()
        chosen = torch.full((1, 1), source, device=self.collection.device)
        size = self.rule.batch_size
        for done in range(0, num_updates, _UPDATES_AT_ONCE):
            shelves = self._mixture.draw(chosen, size * min(num_updates - done, _UPDATES_AT_ONCE))[0]
            positions = self.shelves.draw(shelves, self._generator)
            inputs, labels = self.collection.take(positions)
            if self._augments:
                self._check_mirrors()
                inputs = augment(inputs, self.mirrors[labels], self._generator)
            inputs = self.runner.convert(inputs)
            trust = None if self.trust is None else self.trust.take(positions)
            for first in range(0, len(positions), size):
                batch = slice(first, first + size)
                losses = self._update(inputs[batch], labels[batch], None if trust is None else trust[batch])
                if self._mixture.needs_feedback:
                    self._mixture.feedback(shelves[batch], bounded(losses))

    def meet(self, shelves: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The difficulty and the trust of the newest items on the shelves, which nothing has trained on."""
        owners, places = self.shelves.newest(shelves, amounts)
        self._met[shelves] = self.shelves.counts[shelves]
        judge = partial(self.objective.judge, bought=self.collection.labels if self.rule.robust else None)
        positions = self.shelves.starts[owners] + places
        difficulties, trust = self.noise.weigh(owners, self._judged(self.model, positions, judge))
        if self.rule.robust:
            self._weigh(positions, trust)
        return difficulties, trust

    def _weigh(self, positions: np.ndarray, trust: np.ndarray) -> None:
        """Record the trust in new items. That in all items is revised whenever there are 5% more."""
        if not self.noise.rates.any():
            self.trust = None
            return
        if self.trust is None or len(self.collection) > 1.05 * self._trusted_at:
            self._trusted_at = len(self.collection)
            self.trust = torch.ones(self.shelves.capacity, device=self.collection.device)
            positions, trust = self.noise.trust(self.shelves.starts)
        self.trust[positions] = torch.from_numpy(trust).to(self.trust)

    def _check_mirrors(self) -> None:
        """The model has never seen a class mirrored until that class passes, so the test is out of sample."""
        if not self._mirror_checks or self.weights.updates_done < self._mirror_checks[0]:
            return
        self._mirror_checks.pop(0)
        every = max(len(self.collection) // 1000, 1)
        inputs, labels = self.collection.inputs[::every], self.collection.labels[::every]
        undecided = ~self.mirrors[labels]
        if not undecided.any():
            return
        with self.runner.scoring(self.model):
            chunks = inputs[undecided].flip(3).split(self.chunk_size)
            outputs = torch.cat([self.objective.predict(self.model, self.runner.convert(x)) for x in chunks])
        self.mirrors |= keeps_identity(labels[undecided], as_logits(outputs).argmax(1), len(self.mirrors))

    def _adapt(self) -> None:
        if len(self.collection) >= 2 * self._adapted_at:
            self._adapted_at = len(self.collection)
            self.objective = self.objective.adapt(self.collection.labels, [self.weights.last, self.weights.average])

    def _update(self, inputs: Tensor, labels: Tensor, trust: Tensor | None) -> Tensor:
        if self.rule.augment != "none":
            inputs, labels = self.objective.vary(inputs, labels, self._generator, self.rule.augment == "mirror")
        with self.runner.precision():
            losses = self.objective.training_losses(self.weights.last, inputs, labels, self.rule.smoothing)
        if trust is not None:
            losses = losses * trust
        self.weights.step(losses.mean())
        return losses.detach()

    def assess(self, positions: np.ndarray, *, last: bool = False) -> np.ndarray:
        """The loss and the difficulty of collected items, shape (2, n)."""
        model = self.weights.last if last else self.model
        return self._judged(model, positions, lambda *batch: torch.stack(self.objective.assess(*batch), 1)).T

    def _judged(self, model: nn.Module, positions: np.ndarray, judge: Callable[[Tensor, Tensor], Tensor]) -> np.ndarray:
        """`judge(outputs, labels)` for collected items, read back from the device at once."""
        parts = []
        with self.runner.scoring(model):
            for chunk in torch.as_tensor(positions, device=self.collection.device).split(self.chunk_size):
                inputs, labels = self.collection.take(chunk)
                parts.append(judge(self.objective.outputs(model, self.runner.convert(inputs), labels), labels))
        return torch.cat(parts).float().cpu().numpy()

    def candidates(self, take_inputs: Callable[[np.ndarray], Tensor], index: np.ndarray) -> ModelCandidates:
        return ModelCandidates(
            self.model, self.objective, self.runner, take_inputs, index, lambda: self.collection.inputs
        )

    def score(self, split: Split, *, exact: bool = False) -> np.ndarray:
        """Each source's score on a split; NaN for a source without items. `exact` forces float32."""
        runner = replace(self.runner, bfloat16=False) if exact else self.runner
        scores = np.full(self.shelves.shape[1], np.nan)
        chunks = np.split(np.arange(len(split)), range(self.chunk_size, len(split), self.chunk_size))
        batches = (
            (runner.convert(split.take_inputs(each)), split.take_labels(each).to(runner.device)) for each in chunks
        )
        with runner.scoring(self.model):
            parts = [self.objective.outputs(self.model, *batch) for batch in batches]
        order = split.sources.argsort(kind="stable")
        sources, sizes = np.unique(split.sources, return_counts=True)
        outputs, labels = torch.cat(parts).cpu()[order], split.take_labels(order).cpu()
        for source, *own in zip(sources, outputs.split(sizes.tolist()), labels.split(sizes.tolist()), strict=True):
            score = self.objective.score(*own)
            # NaN means "unmeasured" here, so a diverged model gets the worst score there is.
            scores[source] = -self.objective.metric.sign * np.inf if np.isnan(score) else score
        return scores

    @property
    def updates_done(self) -> int:
        return self.weights.updates_done

    def has_diverged(self) -> bool:
        return self.weights.has_diverged()
