"""Draws of the present detector's mAP in a source, without test images.

Two small regressions learn from the prediction log how often a detection of a given score is right, and how many
objects get no detection at all. The first gives each class's precision on unlabelled images, and the second its recall.
"""

from collections.abc import Callable

import numpy as np
from scipy import special, stats

from adc_gym.data.boxes.box import CLASS, SCORE
from adc_gym.estimates import glm
from adc_gym.estimates.evidence import PoolSample, Rows
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.scores import counted, match

_LEAST_UNLABELLED = 10  # With fewer, a source's labelled images stand for it too.
_USUAL_TEST_IMAGES = 100  # A class counts by its chance of being scored in so many.
_LEAST_SCORE = 0.02
_USUAL_LOGIT = -1.5
_LARGEST_LOGIT = 8.0
_MOST_INDEPENDENT = 8  # The detections or the objects of one image tell as much as this many at most.

# Priors for the log-odds that a detection is right, and that an object is found.
_LEVEL_SPREAD = 2.0
_SCORE_SPREAD = 0.5
_SOURCE_SPREAD = 0.3
_CLASS_SPREAD = 0.5
_PICKED_SPREAD = 0.1
_AGE_SPREAD = 1.0
_UNEXPLAINED_SPREAD = 0.2  # Of the score's own log-odds. No label shows how the present model differs from older ones.


def detection_scores(
    objective: Detection, rows: Rows, pool: PoolSample, num_draws: int, rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    """NaN for a source in which no object has been labelled."""
    num_classes = len(objective.classes)
    right, wrong = (each.numpy() for each in match(rows.outputs, rows.labels))
    is_kept = rows.outputs[..., SCORE].numpy() >= _LEAST_SCORE
    objects = _per_class(rows.labels[..., CLASS].numpy(), counted(rows.labels).numpy(), num_classes)
    found = _per_class(rows.outputs[..., CLASS].numpy(), right & is_kept, num_classes)

    outputs = pool.outputs.numpy()
    images, ranks = np.nonzero(outputs[..., SCORE] >= _LEAST_SCORE)
    detections = outputs[images, ranks]
    chances = _chances_of_being_right(
        rows, right, is_kept & (right | wrong), detections, pool.sources[images], num_draws, rng
    )
    recalls = _recalls(rows, objects, found, int(pool.sources.max()) + 1, num_draws, rng)

    def draw(source: int) -> np.ndarray:
        weights = rows.weights * (rows.sources == source)
        num_objects = weights @ objects
        if not num_objects.any():
            return np.full(num_draws, np.nan)
        shares = _chances_of_being_scored(num_objects / weights.sum(), objective.least_objects)
        is_new = (pool.sources == source) & ~np.isin(
            pool.items, rows.items
        )  # A model is too sure of what it has learnt.
        is_used = is_new if is_new.sum() >= _LEAST_UNLABELLED else pool.sources == source
        repeats = rng.exponential(size=(len(outputs), num_draws))  # The sample is not the whole source.
        precisions = np.zeros((num_classes, num_draws))
        for code in np.flatnonzero(shares):
            own = np.flatnonzero(is_used[images] & (detections[:, CLASS] == code))
            own = own[np.argsort(-detections[own, SCORE])]
            precisions[code] = _mean_precision(chances[own], repeats[images[own]])
        scores = shares @ (precisions * recalls[source]) / shares.sum()
        shifts = _UNEXPLAINED_SPREAD * rng.standard_normal(num_draws // 2)
        return special.expit(special.logit(scores) + np.concatenate([shifts, -shifts]))

    return draw


def _per_class(classes: np.ndarray, is_counted: np.ndarray, num_classes: int) -> np.ndarray:
    """How many boxes of each class each image has."""
    counts = np.zeros((len(classes), num_classes))
    np.add.at(counts, (np.nonzero(is_counted)[0], classes[is_counted].astype(int)), 1)
    return counts


def _chances_of_being_scored(objects_per_image: np.ndarray, least_objects: int) -> np.ndarray:
    chances = stats.poisson.sf(least_objects - 1, _USUAL_TEST_IMAGES * objects_per_image)
    return chances / chances.max()


def _mean_precision(chances: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """The expected precision at a right detection. Both have the shape (detections, draws), surest first."""
    if not len(chances):
        return np.zeros(chances.shape[1])
    hits = chances * repeats
    precisions = (hits.cumsum(0) - hits + 1) / (repeats.cumsum(0) - repeats + 1)
    return (hits * precisions).sum(0) / hits.sum(0)


def _chances_of_being_right(
    rows: Rows,
    right: np.ndarray,
    is_judged: np.ndarray,
    new: np.ndarray,
    new_sources: np.ndarray,
    num_draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """For the detections `new`, shape (detections, draws)."""
    if not len(new):
        return np.zeros((0, num_draws))
    images = np.nonzero(is_judged)[0]
    detections = np.concatenate([rows.outputs.numpy()[is_judged], new])
    logits = special.logit(detections[:, SCORE]).clip(max=_LARGEST_LOGIT) - _USUAL_LOGIT
    terms = [
        *_shared_terms(rows, images, new_sources, detections[:, CLASS], level=_USUAL_LOGIT),
        glm.slope(logits, mean=1, spread=_SCORE_SPREAD),
        glm.slope(logits * np.pad(rows.age[images], (0, len(new))), spread=_SCORE_SPREAD),
    ]
    weights = _image_weights(rows, (rows.outputs[..., SCORE].numpy() * is_judged).sum(1))[images]
    return special.expit(glm.draw_predictors(terms, glm.logistic, right[is_judged], weights, num_draws, rng))


def _recalls(
    rows: Rows, objects: np.ndarray, found: np.ndarray, num_sources: int, num_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """The share of objects that get any detection, shape (sources, classes, draws)."""
    images, classes = np.nonzero(objects)
    new_sources, new_classes = np.indices((num_sources, objects.shape[1])).reshape(2, -1)
    terms = _shared_terms(rows, images, new_sources, np.concatenate([classes, new_classes]), level=0)
    counts = objects[images, classes]
    weights = _image_weights(rows, objects.sum(1))[images] * counts
    predictors = glm.draw_predictors(terms, glm.logistic, found[images, classes] / counts, weights, num_draws, rng)
    return special.expit(predictors).reshape(num_sources, -1, num_draws)


def _shared_terms(
    rows: Rows, images: np.ndarray, new_sources: np.ndarray, classes: np.ndarray, *, level: float
) -> list[glm.Term]:
    """For cases in these `images` of the log, followed by new ones. `classes` covers both."""
    new = (0, len(new_sources))
    return [
        glm.slope(np.ones(len(classes)), mean=level, spread=_LEVEL_SPREAD),
        glm.effects(np.concatenate([rows.sources[images], new_sources]), spread=_SOURCE_SPREAD, is_scaled=True),
        glm.effects(classes, spread=_CLASS_SPREAD),
        glm.slope(np.pad(rows.picked[images], new), spread=_PICKED_SPREAD),
        glm.slope(np.pad(rows.age[images], new), spread=_AGE_SPREAD),
    ]


def _image_weights(rows: Rows, num_cases: np.ndarray) -> np.ndarray:
    return rows.weights * _MOST_INDEPENDENT / np.maximum(num_cases, _MOST_INDEPENDENT)
