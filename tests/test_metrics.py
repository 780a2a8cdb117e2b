"""Metrics agree with scikit-learn's, and steer the training and the agent."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import finish
from sklearn import metrics

import adc_gym
from adc_gym import InputError, task_from_arrays
from adc_gym.tasks.metrics import get_metric, usual_metric

CLASSES = ["a", "b", "c"]
REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "balanced-accuracy": metrics.balanced_accuracy_score,
    "macro-f1": partial(metrics.f1_score, average="macro"),
    "recall:b": partial(metrics.recall_score, labels=[1], average="macro"),
    "f1:c": partial(metrics.f1_score, labels=[2], average="macro"),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_scores_of_answers(name, rng):
    labels = rng.choice(3, 200, p=[0.7, 0.2, 0.1])
    logits = np.eye(3)[labels] + rng.normal(size=(200, 3))
    score = get_metric(name, CLASSES).compute(torch.tensor(logits), torch.tensor(labels))
    assert float(score) == pytest.approx(REFERENCES[name](labels, logits.argmax(1)))


def test_auc_counts_ties_as_half(rng):
    labels = rng.integers(2, size=200)
    logits = (labels + rng.normal(size=200)).round()
    score = get_metric("auc", CLASSES[:2]).compute(torch.tensor(logits), torch.tensor(labels))
    assert float(score) == pytest.approx(metrics.roc_auc_score(labels, logits))


@pytest.mark.parametrize(("name", "classes"), [("rmse", CLASSES), ("auc", []), ("recall:d", CLASSES), ("f1", CLASSES)])
def test_a_metric_that_does_not_fit_is_refused(name, classes):
    with pytest.raises(InputError, match="metric"):
        get_metric(name, classes)


def rare_positives(rng, **options):
    labels = (rng.random(4000) < 0.04).astype(int)
    inputs = rng.normal(size=(4000, 3)) + labels[:, None]
    return task_from_arrays(inputs, labels, np.arange(4000) % 2, test_share=0.5, **options)


@pytest.mark.parametrize("model", [None, "mlp"])
def test_by_default_a_rare_class_is_seen_and_found(model, rng):
    task = rare_positives(rng, model=model)
    assert task.metric.name == "balanced-accuracy"
    assert finish(task, "default", budget=400, updates=200, purchase_size=20).test_scores().min() > 0.68


@pytest.mark.parametrize(
    ("counts", "metric"),
    [
        ((43, 7), "balanced-accuracy"),
        ((39, 1), "balanced-accuracy"),
        ((9, 1), "accuracy"),  # So few may be chance.
        ((25, 0), "accuracy"),  # The source has one class, and there the two metrics agree.
    ],
)
def test_one_skewed_source_among_even_ones_decides_the_metric(counts, metric):
    labels = np.r_[np.arange(200) % 2, np.repeat([0, 1], counts)]
    sources = np.repeat([0, 1, 2], [100, 100, sum(counts)])
    assert usual_metric(labels, sources) == metric


def test_a_metric_finds_its_class_however_that_is_spelt():
    assert get_metric("recall:CAFE\u0301", ["tea", "caf\u00e9"]).focus == 1


def test_the_report_shows_what_a_constant_scores(rng):
    task = rare_positives(rng, metric="accuracy")
    report = str(adc_gym.compare(task, ["equal"], seeds=[0], budget=20, workers=1))
    (line,) = [line for line in report.splitlines() if "constant" in line]
    assert f"{1 - task.test.take_labels(np.arange(len(task.test))).float().mean():.2f}"[:3] in line


def test_the_agent_works_on_the_chosen_metric(rng):
    """Class 0 is hard to tell from class 1 in the first source, and class 2 from class 3 in the second."""
    labels = rng.integers(4, size=3000)
    sources = np.arange(3000) % 2
    is_blurred = labels // 2 == sources
    inputs = np.column_stack([6 * (labels // 2), np.where(is_blurred, 0.5, 6) * (labels % 2), 6 * sources])
    inputs = inputs + rng.normal(size=inputs.shape)
    for metric, harder in [("f1:0", 0), ("f1:2", 1)]:
        task = task_from_arrays(inputs, labels, sources, metric=metric)
        runs = [finish(task, "default", seed, budget=200, purchase_size=10) for seed in range(3)]
        counts = sum(run.episodes.ledger.counts[0] for run in runs)  # So few labels now and then mislead one run.
        assert counts[harder] > 1.2 * counts[1 - harder]
