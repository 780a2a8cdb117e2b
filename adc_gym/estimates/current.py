"""The present model's score in each source, with a 90% interval, on whatever metric the task has.

A small Bayesian regression learns from the labelled items how the model's outputs relate to its errors. Each draw from
it then imagines labels for a fair sample of the pool, and the model is scored against those. Picked items are harder
than their source, but their outputs say so, and a term of the regression takes up the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from adc_gym.estimates import glm
from adc_gym.estimates.beliefs import ClassBeliefs
from adc_gym.estimates.detections import detection_scores
from adc_gym.estimates.evidence import Evidence, PoolSample, Rows
from adc_gym.estimates.intervals import TAILS, Score
from adc_gym.estimates.label_sets import label_set_scores
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.metrics import METRICS, accuracy, as_logits
from adc_gym.tasks.multi_label import MultiLabel
from adc_gym.tasks.objectives import Objective

_MOST_DRAWS = 200
_LEAST_DRAWS = 40
_MOST_SCORINGS = 3000  # Draws times sources.
_MOST_GROUPS = 500  # Sources, or pairs of a source and an answer. The rarer ones share a coefficient.
_LARGEST_LOGIT = 8.0
_UNSEEN_CLASS_WEIGHT = 0.01
_LABELS_TO_DOUBT_A_CLASS = 300  # After this many without it, a class is as likely absent as present.
_TINY = 1e-12

# Priors for the log-odds that an answer is right, around what the model itself says.
_LEVEL_SPREAD = 0.7
_CONFIDENCE_SPREAD = 0.2
_SOURCE_SPREAD = 0.2
_SOURCE_CONFIDENCE_SPREAD = 0.1
_PAIR_SPREAD = 0.2
_UNSEEN_ANSWER_SPREAD = 1.5
_PICKED_SPREAD = 0.1
_OVERFIT_SPREAD = 0.15
_OVERFIT_CONFIDENCE_SPREAD = 0.3
# No label can show how the present model differs, in a source, from those that scored the labels.
_UNEXPLAINED_VARIANCE = 0.03
_UNEXPLAINED_PER_CLASS_AND_LABEL = 0.25
_UNEXPLAINED_WITHOUT_LEAVE_ONE_OUT = 0.04

# Priors for the logarithm of a number's absolute error. They are doubled for squared errors.
_ERROR_LEVEL_SPREAD = 3.0
_ERROR_SOURCE_SPREAD = 0.15
_ERROR_SIZE_SPREAD = 0.15
_ERROR_PICKED = 0.1
_ERROR_PICKED_SPREAD = 0.1
_ERROR_LEFT_OUT = -0.05
_ERROR_LEFT_OUT_SPREAD = 0.05
_ERROR_AGE = 0.15
_ERROR_AGE_SPREAD = 0.1
_ERROR_UNEXPLAINED_SPREAD = 0.12
_LARGEST_SIZE = 3.0  # In standard deviations of the answers.

Draw = Callable[[int], np.ndarray]  # From a source to its scores under each draw.


def can_estimate(objective: Objective) -> bool:
    """Whether the labels are classes, numbers or boxes, which the outputs speak for, and the metric is one of ours."""
    metric = objective.metric
    if isinstance(objective, MultiLabel | Detection):
        return objective.has_beliefs and not metric.is_own
    is_ours = metric in METRICS.values() or metric.focus is not None
    return is_ours and objective.has_beliefs and objective.kind in ("classification", "regression")


def current_scores(
    objective: Objective, evidence: Evidence, num_sources: int, *, num_draws: int | None = None
) -> list[Score | None]:
    """None where the pool has no item, or the metric is undefined. By default the draws suffice for an interval."""
    rows = evidence.rows()
    if rows is None:
        return [None] * num_sources
    pool = evidence.unseen_pool(rows)
    if not (rows.outputs.isfinite().all() and pool.outputs.isfinite().all()):
        return [None] * num_sources
    rng = np.random.default_rng(evidence.num_labels)
    num_draws = num_draws or 2 * int(np.clip(_MOST_SCORINGS // num_sources, _LEAST_DRAWS, _MOST_DRAWS) / 2)
    if isinstance(objective, Detection):
        draw = detection_scores(objective, rows, pool, num_draws, rng)
    elif isinstance(objective, MultiLabel):
        draw = label_set_scores(objective, rows, pool, num_draws, rng)
    elif objective.classes:
        draw = _class_scores(objective, rows, pool, num_draws, rng)
    else:
        draw = _number_scores(objective, rows, pool, num_draws, rng)
    num_items = np.bincount(rows.sources, rows.weights, num_sources).round().astype(int)
    num_tests = np.bincount(evidence.test.sources if evidence.test else rows.sources[:0], minlength=num_sources)
    counts = zip((num_items - num_tests).tolist(), num_tests.tolist(), strict=True)
    return [_summary(draw(source), *own) if source in pool.sources else None for source, own in enumerate(counts)]


def _summary(scores: np.ndarray, num_labels: int, num_tests: int) -> Score | None:
    defined = scores[np.isfinite(scores)]
    if 2 * len(defined) < len(scores):
        return None
    low, high = np.quantile(defined, TAILS).tolist()
    return Score(float(defined.mean().clip(low, high)), low, high, num_labels, num_tests)


def _class_scores(objective: Objective, rows: Rows, pool: PoolSample, num_draws: int, rng: np.random.Generator) -> Draw:
    """An imagined label is the model's answer, or else follows its beliefs about the other classes."""
    num_rows = len(rows.items)
    outputs = torch.cat([rows.outputs, pool.outputs])
    sources = np.concatenate([rows.sources, pool.sources])
    labels = rows.labels.numpy()
    answers = as_logits(outputs).argmax(1).numpy()
    beliefs = ClassBeliefs.fit(rows.outputs, rows.labels, objective).probabilities(outputs)
    stated = beliefs.double().numpy()[np.arange(len(answers)), answers]
    confidences = special.logit(stated).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    is_right = answers[:num_rows] == labels

    seen = np.zeros((sources.max() + 1, beliefs.shape[1]))
    np.add.at(seen, (rows.sources, labels), rows.weights)
    is_unseen_answer = seen[sources, answers] - _padded(is_right, len(sources)) < 0.5  # Apart from its own label.
    overfit = np.concatenate([rows.overfit, np.ones(len(pool.items))])
    unexplained = _UNEXPLAINED_VARIANCE + _UNEXPLAINED_PER_CLASS_AND_LABEL * beliefs.shape[1] / rows.weights.sum()
    if rows.overfit.all():
        unexplained += _UNEXPLAINED_WITHOUT_LEAVE_ONE_OUT
    terms = [
        glm.slope(np.ones(len(sources)), spread=_LEVEL_SPREAD),
        glm.slope(confidences, mean=1, spread=_CONFIDENCE_SPREAD),
        glm.effects(_common(sources), spread=_SOURCE_SPREAD, is_scaled=True),
        glm.effects(_common(sources), confidences, spread=_SOURCE_CONFIDENCE_SPREAD, is_scaled=True),
        glm.effects(_common(sources * beliefs.shape[1] + answers), spread=_PAIR_SPREAD),
        glm.slope(is_unseen_answer, spread=_UNSEEN_ANSWER_SPREAD),
        glm.slope(_padded(rows.picked, len(sources)), spread=_PICKED_SPREAD),
        glm.slope(overfit, spread=_OVERFIT_SPREAD),
        glm.slope(overfit * confidences, spread=_OVERFIT_CONFIDENCE_SPREAD),
        _unexplained(rows, pool, unexplained**0.5),
    ]
    chances = special.expit(glm.draw_predictors(terms, glm.logistic, is_right, rows.weights, num_draws, rng))
    hidden = _HiddenClasses.of(seen, answers[num_rows:])

    def draw(source: int) -> np.ndarray:
        own = np.flatnonzero(pool.sources == source)
        are_right = rng.random((len(own), num_draws)) < chances[own]
        resamples = rng.integers(len(own), size=(num_draws, len(own)))  # The sample is not the whole source.
        if objective.metric.compute is accuracy:
            return np.take_along_axis(are_right.T, resamples, 1).mean(1)
        own_answers = answers[num_rows + own]
        weights = torch.from_numpy(np.where(seen[source] > 0, 1, _UNSEEN_CLASS_WEIGHT))
        others = _other_classes(beliefs[num_rows + own] * weights, own_answers, num_draws, rng)
        imagined = np.where(are_right, own_answers[:, None], others)
        own_outputs = pool.outputs[own]
        return np.array(
            [
                objective.score(own_outputs[resample], torch.from_numpy(hidden.among(each[resample], rng)))
                for resample, each in zip(resamples, imagined.T, strict=True)
            ]
        )

    return draw


class _HiddenClasses(NamedTuple):
    """Those that no label has shown and the model never answers. However rare, each counts in a mean over classes.

    While all labels are of one class the model's answers mean nothing, so all other classes are hidden.

    Attributes:
        chance: That a source has items of one. It starts from how widely the other classes are spread, and falls as
            more labels fail to show it. But there is surely a second class.
    """

    codes: np.ndarray
    chance: float

    @classmethod
    def of(cls, seen: np.ndarray, answers: np.ndarray) -> "_HiddenClasses":
        """`seen` counts the labels by source and class."""
        is_shown = seen.any(0)
        if is_shown.sum() == 1:
            return cls(np.flatnonzero(~is_shown), 1.0)
        codes = np.setdiff1d(np.flatnonzero(~is_shown), answers)
        spread = (seen[seen.any(1)][:, is_shown] > 0).mean()
        return cls(codes, spread / (1 + seen.sum() / _LABELS_TO_DOUBT_A_CLASS))

    def among(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Imagined labels in random order, with one of each class that turns out to be there in place of the first."""
        present = self.codes[rng.random(len(self.codes)) < self.chance][: len(labels) // 2]
        return np.concatenate([present, labels[len(present) :]])


def _other_classes(beliefs: Tensor, answers: np.ndarray, num_draws: int, rng: np.random.Generator) -> np.ndarray:
    """For each item, classes other than its answer, in proportion to the beliefs."""
    weights = beliefs.clamp(min=_TINY)
    weights[np.arange(len(answers)), answers] = 0
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    return torch.multinomial(weights, num_draws, replacement=True, generator=generator).numpy()


def _number_scores(
    objective: Objective, rows: Rows, pool: PoolSample, num_draws: int, rng: np.random.Generator
) -> Draw:
    """Errors are taken to scale with the source, and with the size of the answer."""
    power = 1 if objective.metric == METRICS["mae"] else 2
    num_rows = len(rows.items)
    errors = rows.outputs.double().reshape(num_rows, -1) - rows.labels.reshape(num_rows, -1)
    losses = errors.abs().pow(power).mean(1).numpy()
    unit = losses.mean() + _TINY
    losses = losses / unit
    sources = np.concatenate([rows.sources, pool.sources])
    answers = torch.cat([rows.outputs, pool.outputs]).double().reshape(len(sources), -1).mean(1).numpy()
    sizes = ((answers - answers.mean()) / (answers.std() + _TINY)).clip(-_LARGEST_SIZE, _LARGEST_SIZE)

    def for_rows(values: np.ndarray, mean: float, spread: float) -> glm.Term:
        return glm.slope(_padded(values, len(sources)), mean=power * mean, spread=power * spread)

    terms = [
        glm.slope(np.ones(len(sources)), spread=power * _ERROR_LEVEL_SPREAD),
        glm.effects(_common(sources), spread=power * _ERROR_SOURCE_SPREAD, is_scaled=True),
        glm.slope(sizes, spread=power * _ERROR_SIZE_SPREAD),
        for_rows(rows.picked, _ERROR_PICKED, _ERROR_PICKED_SPREAD),
        for_rows(rows.overfit == 0, _ERROR_LEFT_OUT, _ERROR_LEFT_OUT_SPREAD),
        for_rows(rows.age, _ERROR_AGE, _ERROR_AGE_SPREAD),
        _unexplained(rows, pool, power * _ERROR_UNEXPLAINED_SPREAD),
    ]
    source_means = np.bincount(rows.sources, losses) / np.bincount(rows.sources).clip(min=1)
    dispersion = max(float(np.var(losses / (source_means[rows.sources] + _TINY))), power / 2)
    means = unit * np.exp(glm.draw_predictors(terms, glm.gamma, losses, rows.weights / dispersion, num_draws, rng))

    def draw(source: int) -> np.ndarray:
        own = means[pool.sources == source]
        return rng.gamma(1 / dispersion, own * dispersion).mean(0) ** (1 / power)

    return draw


def _unexplained(rows: Rows, pool: PoolSample, spread: float) -> glm.Term:
    """A coefficient per source that only the pool's items have, so that it keeps its prior."""
    term = glm.effects(np.concatenate([np.full(len(rows.items), -2), _common(pool.sources)]), spread=spread)
    return term._replace(columns=term.columns[:, 1:])


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    """With zeros for the pool's items, which are a fair sample and are scored by the present model."""
    return np.pad(values.astype(float), (0, length - len(values)))


def _common(groups: np.ndarray) -> np.ndarray:
    """With -1 in place of all but the most common."""
    distinct, counts = np.unique(groups, return_counts=True)
    return np.where(np.isin(groups, distinct[np.argsort(-counts)[:_MOST_GROUPS]]), groups, -1)
