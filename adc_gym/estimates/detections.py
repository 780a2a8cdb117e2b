"""Draws of the present detector's mAP in a source, without test images.

Two small regressions learn from the prediction log how often a detection is right, and how often an object is found at
all. Applied to the detections on unlabelled images, they give each class's expected AP. Picked images have smaller
objects than their source, so both regressions know the size of a box.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from torch import Tensor

from adc_gym.data.boxes.box import CLASS, SCORE
from adc_gym.estimates import glm
from adc_gym.estimates.evidence import PoolSample, Rows
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.scores import area, counted, match

_LEAST_UNLABELLED = 10  # With fewer, a source's labelled images stand for it too.
_USUAL_TEST_IMAGES = 100  # A class counts by its chance of being scored in so many.
_LEAST_SCORE = 0.02
_LEAST_RECALL = 0.02
_LEAST_AREA = 1e-5
_USUAL_AREA = 0.02
_USUAL_LOGIT = -1.5
_LARGEST_LOGIT = 8.0
_MOST_INDEPENDENT = 16  # The detections or the objects of one image tell as much as this many at most.

# Priors for the log-odds that a detection is right, and that an object is found.
_LEVEL_SPREAD = 2.0
_SCORE_SPREAD = 0.5
_SIZE_SPREAD = 0.5
_SOURCE_SPREAD = 0.3
_CLASS_SPREAD = 1.0
_PICKED_SPREAD = 0.1
_AGE_SPREAD = 1.0
_UNEXPLAINED_SPREAD = 0.3  # Of the score's own log-odds. No label shows how the present model differs from older ones.


class _Boxes(NamedTuple):
    """Detections or objects of several images. `sizes` are logarithms of areas, and `images` are row numbers."""

    images: np.ndarray
    sources: np.ndarray
    classes: np.ndarray
    sizes: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, padded: Tensor, is_kept: Tensor, sources: np.ndarray) -> "_Boxes":
        images = is_kept.nonzero()[:, 0].numpy()
        boxes = padded[is_kept].double()
        sizes = (area(boxes).clamp(min=_LEAST_AREA) / _USUAL_AREA).log()
        return cls(images, sources[images], boxes[:, CLASS].long().numpy(), sizes.numpy(), boxes[:, SCORE].numpy())

    def table(self, shape: tuple[int, int], values: np.ndarray | int = 1) -> np.ndarray:
        """The sum of `values` for each image and class."""
        sums = np.zeros(shape)
        np.add.at(sums, (self.images, self.classes), values)
        return sums


def detection_scores(
    objective: Detection, rows: Rows, pool: PoolSample, num_draws: int, rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    """NaN for a source in which no object has been labelled."""
    right, wrong = match(rows.outputs, rows.labels)
    is_judged = (right | wrong) & (rows.outputs[..., SCORE] >= _LEAST_SCORE)
    judged = _Boxes.of(rows.outputs, is_judged, rows.sources)
    is_right = right[is_judged].numpy()
    objects = _Boxes.of(rows.labels, counted(rows.labels), rows.sources)
    new = _Boxes.of(pool.outputs, pool.outputs[..., SCORE] >= _LEAST_SCORE, pool.sources)
    shape = (len(rows.items), len(objective.classes))
    chances = recalls = np.zeros((0, num_draws))
    if len(new.images):
        chances = _chances_of_being_right(rows, judged, is_right, new, num_draws, rng)
        recalls = _chances_of_being_found(rows, objects, judged.table(shape, is_right), new, num_draws, rng)

    def draw(source: int) -> np.ndarray:
        weights = rows.weights * (rows.sources == source)
        num_objects = weights @ objects.table(shape)
        if not num_objects.any():
            return np.full(num_draws, np.nan)
        expected_objects = _USUAL_TEST_IMAGES * num_objects / weights.sum()
        shares = stats.poisson.sf(objective.least_objects - 1, expected_objects)
        is_unlearnt = (pool.sources == source) & ~np.isin(pool.items, rows.items)  # A model is too sure of the others.
        is_used = is_unlearnt if is_unlearnt.sum() >= _LEAST_UNLABELLED else pool.sources == source
        repeats = rng.exponential(size=(len(pool.items), num_draws))  # The sample is not the whole source.
        hits = chances * repeats[new.images] * is_used[new.images, None]
        total = (hits / recalls).sum(0)  # A found object also stands for those like it that were missed.
        scores = np.zeros(num_draws)
        for code in np.flatnonzero(shares):
            own = np.flatnonzero(is_used[new.images] & (new.classes == code))
            if len(own):
                own = own[np.argsort(-new.scores[own])]
                of_class = total * num_objects[code] / num_objects.sum()
                scores += shares[code] * _average_precision(hits[own], repeats[new.images[own]], of_class)
        shifts = _UNEXPLAINED_SPREAD * rng.standard_normal(num_draws // 2)
        return special.expit(special.logit(scores / shares.sum()) + np.concatenate([shifts, -shifts]))

    return draw


def _average_precision(hits: np.ndarray, repeats: np.ndarray, num_objects: np.ndarray) -> np.ndarray:
    """Its expectation in each draw. `hits` and `repeats` have the shape (detections, draws), surest first."""
    precisions_if_right = (hits.cumsum(0) - hits + 1) / (repeats.cumsum(0) - repeats + 1)
    return (hits * precisions_if_right).sum(0) / np.maximum(num_objects, hits.sum(0))


def _chances_of_being_right(
    rows: Rows, judged: _Boxes, is_right: np.ndarray, new: _Boxes, num_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """For each of the detections `new`, shape (detections, draws)."""
    logits = special.logit(np.concatenate([judged.scores, new.scores])).clip(max=_LARGEST_LOGIT) - _USUAL_LOGIT
    terms = [
        *_shared_terms(rows, judged, new, level=_USUAL_LOGIT),
        glm.slope(logits, mean=1, spread=_SCORE_SPREAD),
        glm.slope(logits * np.pad(rows.age[judged.images], (0, len(new.images))), spread=_SCORE_SPREAD),
    ]
    weights = _image_weights(rows, np.bincount(judged.images, judged.scores, len(rows.items)))[judged.images]
    return special.expit(glm.draw_predictors(terms, glm.logistic, is_right, weights, num_draws, rng))


def _chances_of_being_found(
    rows: Rows, objects: _Boxes, num_found: np.ndarray, new: _Boxes, num_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """For an object like each of the detections `new`. `num_found` is by image and class."""
    num_objects = objects.table(num_found.shape)
    shares_found = num_found[objects.images, objects.classes] / num_objects[objects.images, objects.classes]
    terms = _shared_terms(rows, objects, new, level=0)
    weights = _image_weights(rows, num_objects.sum(1))[objects.images]
    predictors = glm.draw_predictors(terms, glm.logistic, shares_found, weights, num_draws, rng)
    return special.expit(predictors).clip(min=_LEAST_RECALL)


def _shared_terms(rows: Rows, logged: _Boxes, new: _Boxes, *, level: float) -> list[glm.Term]:
    both = _Boxes(*map(np.concatenate, zip(logged, new, strict=True)))
    zeros_for_new = (0, len(new.images))
    return [
        glm.slope(np.ones(len(both.images)), mean=level, spread=_LEVEL_SPREAD),
        glm.slope(both.sizes, spread=_SIZE_SPREAD),
        glm.effects(both.sources, spread=_SOURCE_SPREAD, is_scaled=True),
        glm.effects(both.classes, spread=_CLASS_SPREAD),
        glm.slope(np.pad(rows.picked[logged.images], zeros_for_new), spread=_PICKED_SPREAD),
        glm.slope(np.pad(rows.age[logged.images], zeros_for_new), spread=_AGE_SPREAD),
    ]


def _image_weights(rows: Rows, num_boxes: np.ndarray) -> np.ndarray:
    return rows.weights * _MOST_INDEPENDENT / np.maximum(num_boxes, _MOST_INDEPENDENT)
