"""Calibrated classes from the ensemble, logistic regression and self-training on the pool."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.learners.head.calibration import blend, fit_logit_weights, floored, split_folds
from adc_gym.learners.head.ensemble import Ensemble, fit_ensemble
from adc_gym.learners.head.kernels import Kernel
from adc_gym.learners.head.logistic import Logistic, cross_validate
from adc_gym.learners.head.prototypes import Prototypes
from adc_gym.learners.head.ridge import join_ridges
from adc_gym.learners.head.views import Views

PRIOR_WEIGHTS = {"ensemble": 1.5, "prototypes": 0.3, "token prototypes": 0.3, "logistic": 0.5}
MIN_LOGISTIC_LABELS = 20
NUM_FOLDS = 3
SHARED_PRIOR_SHARE = 0.2
PRIOR_SAMPLE_SIZE = 2500
MIN_PRIOR = 1e-6


class Pool(NamedTuple):
    """A shuffled sample of the unlabelled pool, with its true sources."""

    views: Views
    sources: Tensor


@dataclass(frozen=True)
class Classifier:
    """A softmax over the weighted scores of several experts. A part that does not apply is None.

    Attributes:
        ensemble: Estimates each class's probability, though not always between 0 and 1.
        weights: One for each expert.
        prototypes: Found by self-training.
        logistic: On the table.
        priors: For balanced answers, the share of each class in each source, shape (sources, classes).
    """

    ensemble: Ensemble
    weights: Tensor
    prototypes: Prototypes | None = None
    logistic: Logistic | None = None
    priors: Tensor | None = None

    def predict(self, views: Views) -> Tensor:
        """Log-probabilities; with priors, as if each source held its classes in equal shares."""
        return self.decide(views, self.score(views, self.ensemble(views)))

    def decide(self, views: Views, scores: dict[str, Tensor]) -> Tensor:
        """Log-probabilities, given the experts' scores."""
        logits = blend(torch.stack(list(scores.values())), self.weights)
        if self.priors is not None:
            logits = logits - (views.sources @ self.priors).log()
        return logits.log_softmax(1)

    def score(self, views: Views, means: Tensor) -> dict[str, Tensor]:
        """Each expert's logits, shape (n, classes), given the ensemble's output."""
        scores = {"ensemble": floored(means).log()}
        if self.prototypes is not None:
            scores |= self.prototypes(views)
        if self.logistic is not None:
            scores["logistic"] = self.logistic(views)
        return scores


def fit_classifier(
    kernel: Kernel,
    views: Views,
    targets: Tensor,
    pool: Pool,
    *,
    names: Tensor | None,
    balanced: bool,
    thorough: bool,
    seed: int,
) -> tuple[Classifier, Tensor]:
    """A classifier for one-hot targets, and its leave-one-out log-probabilities."""
    ensemble, held_out = fit_ensemble(kernel, views, targets, targets.shape[1], names, seed)
    labels = targets.argmax(1)
    model = Classifier(ensemble, weights=torch.zeros(0))
    scores = model.score(views, held_out)
    model = replace(model, weights=_calibrate(scores, labels))
    if thorough and views.embeddings.shape[1] + views.token_ids.shape[1] > 0 and len(labels) >= NUM_FOLDS:
        model, prototype_scores = _self_train(model, views, targets, pool, seed)
        scores |= prototype_scores
        model = replace(model, weights=_calibrate(scores, labels))
    if thorough and views.table.shape[1] and len(labels) >= MIN_LOGISTIC_LABELS:
        scores["logistic"] = cross_validate(views, labels, targets.shape[1], seed)
        logistic = Logistic.fit(views, labels, targets.shape[1])
        model = replace(model, logistic=logistic, weights=_allow_for_tuning(scores, labels, views.table.shape[1]))
    if balanced:
        sample = pool.views.take(slice(PRIOR_SAMPLE_SIZE))
        probabilities = model.predict(sample).exp()
        own = F.normalize(sample.sources, p=1, dim=0).T @ probabilities
        model = replace(model, priors=own.lerp(probabilities.mean(0), SHARED_PRIOR_SHARE).clamp(min=MIN_PRIOR))
    return model, model.decide(views, scores)


def _calibrate(scores: dict[str, Tensor], labels: Tensor) -> Tensor:
    prior = torch.tensor([PRIOR_WEIGHTS[name] for name in scores])
    return fit_logit_weights(torch.stack(list(scores.values())), labels, prior)


def _allow_for_tuning(scores: dict[str, Tensor], labels: Tensor, num_columns: int) -> Tensor:
    """Calibrated weights, moved up to halfway towards logistic regression, the last expert.

    The kernel has a setting per column, tuned on these labels, so its held-out loss flatters by about as many nats.
    A lead of that size is no evidence.
    """
    weights = _calibrate(scores, labels)
    blended = F.cross_entropy(blend(torch.stack(list(scores.values())), weights), labels, reduction="sum")
    lead = (F.cross_entropy(scores["logistic"], labels, reduction="sum") - blended).clamp(min=0)
    return weights.lerp(torch.eye(len(weights))[-1], (-lead / num_columns).exp() / 2)


def _self_train(
    model: Classifier, views: Views, targets: Tensor, pool: Pool, seed: int
) -> tuple[Classifier, dict[str, Tensor]]:
    """Adds prototypes from the pool's pseudo-labels, and gives their held-out scores.

    A label would come back to its own item through the pseudo-labels of its neighbours. So each fold is scored by
    prototypes that were found without it, and the model keeps their mean.
    """
    kernel = model.ensemble.ridge.kernel
    own_rows, other_rows = zip(*split_folds(len(targets), NUM_FOLDS, seed), strict=True)
    ensembles = [
        fit_ensemble(kernel, views.take(rows), targets[rows], targets.shape[1], model.ensemble.names, seed)[0]
        for rows in other_rows
    ]
    ridges = join_ridges([ensemble.ridge for ensemble in ensembles], other_rows, views)
    ridge_outputs = ridges(pool.views).chunk(NUM_FOLDS, dim=1)
    held_out: dict[str, Tensor] = {}
    found = []
    for rows, ensemble, outputs in zip(own_rows, ensembles, ridge_outputs, strict=True):
        probabilities = model.decide(pool.views, model.score(pool.views, ensemble.combine(pool.views, outputs))).exp()
        prototypes = Prototypes.fit(probabilities, pool.views, pool.sources)
        found.append(prototypes)
        for name, scores in prototypes(views.take(rows)).items():
            held_out.setdefault(name, torch.zeros_like(targets))[rows] = scores
    return replace(model, prototypes=Prototypes.average(found)), held_out
