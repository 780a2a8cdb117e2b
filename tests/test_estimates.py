"""The statistics behind a status, on made-up evidence whose truth is known."""

import numpy as np
import pytest
import torch

import adc_gym
from adc_gym.core.prediction_log import Predictions
from adc_gym.estimates import glm
from adc_gym.estimates.current import current_scores
from adc_gym.estimates.evidence import Evidence, PoolSample
from adc_gym.estimates.forecast import Shortfall, fit_curves
from adc_gym.estimates.intervals import measured_score, recent_rows
from adc_gym.estimates.wrong_labels import label_doubts
from adc_gym.tasks.objectives import objective_for

CLASSES = ("a", "b", "c")
SOURCES = np.arange(20_000) % 2


def world(rng, classes):
    """Outputs and labels. Source 1 is harder, and the model is twice as sure as it should be."""
    if not classes:
        outputs = torch.from_numpy(rng.normal(size=len(SOURCES))).float()
        return outputs[:, None], outputs + torch.from_numpy(rng.normal(size=len(SOURCES)) * (1 + SOURCES)).float()
    logits = rng.normal(size=(len(SOURCES), len(classes))) * np.where(SOURCES, 1, 4)[:, None]
    return torch.from_numpy(2 * logits).float(), torch.from_numpy((logits + rng.gumbel(size=logits.shape)).argmax(1))


def labelled(outputs, labels, items, num_random):
    random = np.arange(len(items)) < num_random
    return Predictions(len(items), items, SOURCES[items], outputs[items], labels[items], random)


@pytest.mark.parametrize(
    "metric", ["accuracy", "balanced-accuracy", "macro-f1", "auc", "recall:a", "f1:b", "rmse", "mae"]
)
def test_scores_are_near_the_truth_though_most_items_were_picked_for_being_hard(metric, rng):
    classes = () if metric in ("rmse", "mae") else CLASSES
    objective = objective_for(classes, metric)
    outputs, labels = world(rng, classes)
    hardest = 200 + outputs[200:4000].softmax(1).amax(1).argsort(stable=True)[:600].numpy()
    left_out = labelled(outputs, labels, np.append(np.arange(200), hardest), num_random=200)
    pool = PoolSample(np.arange(2000), SOURCES[:2000], outputs[:2000])

    scores = current_scores(objective, Evidence(800, pool, [], left_out=left_out), num_sources=3)
    assert scores[2] is None
    for source, score in enumerate(scores[:2]):
        true = objective.score(outputs[source == SOURCES], labels[source == SOURCES])
        assert score.low < true < score.high and score.score == pytest.approx(true, rel=0.12)


def test_learnt_items_of_the_sample_get_the_outputs_of_a_model_that_had_not_learnt_them(rng):
    outputs, labels = world(rng, CLASSES)
    left_out = labelled(outputs, labels, np.arange(600), num_random=600)
    memorised = PoolSample(np.arange(600), SOURCES[:600], 20 * torch.eye(3)[labels[:600]])
    scores = current_scores(objective_for(CLASSES, "accuracy"), Evidence(600, memorised, [], left_out=left_out), 2)
    assert scores[1].score == pytest.approx((outputs.argmax(1) == labels)[1:600:2].numpy().mean(), abs=0.04)


def test_a_flat_prior_gives_the_share_and_its_textbook_error(rng):
    responses = (np.arange(400) < 100).astype(float)
    (draws,) = glm.draw_predictors(
        [glm.slope(np.ones(401), spread=100)], glm.logistic, responses, np.ones(400), 4000, rng
    )
    assert draws.mean() == pytest.approx(np.log(1 / 3), abs=1e-3)
    assert draws.std() == pytest.approx((400 * 0.25 * 0.75) ** -0.5, rel=0.05)


def test_a_score_from_the_log_goes_back_until_it_has_enough_items(rng):
    outputs, labels = world(rng, CLASSES)
    log = [labelled(outputs, labels, items, len(items)) for items in np.split(np.arange(204), [100, 200])]
    rows = recent_rows(log, source=1)
    assert rows.items.tolist() == list(range(101, 204, 2))
    assert measured_score(objective_for(CLASSES, "accuracy"), rows.outputs, rows.labels).items == 52


@pytest.mark.parametrize("slope", [0.05, 0.5])
def test_the_forecast_follows_the_histories(slope):
    def shortfall(labels):
        """Its slope on logarithmic axes is `slope` at 1,600 labels, and falls by the power 0.3."""
        return 0.2 * np.exp(-slope * (1 - (labels / 1600) ** -0.3) / 0.3)

    values = {labels: shortfall(labels) for labels in (100, 200, 400, 800, 1600)}
    history = [Shortfall(labels, value, 0.95 * value, 1.05 * value) for labels, value in values.items()]
    curve, unmeasured = fit_curves([history, []], num_classes=10)
    assert unmeasured is None and curve.gain(2) == pytest.approx(1 - shortfall(3200) / 0.2, abs=0.07)
    low, growth, high = curve.growth_to(shortfall(3200), [0.05, 0.5, 0.95])
    assert low < 2 < high and 1.5 < growth < 3
    assert curve.growth_to(0.21, [0.5]) == 1 and curve.growth_to(0, [0.05]) == np.inf


def test_a_number_is_doubted_by_the_errors_usual_in_its_source(rng):
    outputs, labels = world(rng, ())
    labels[[0, 1]] = outputs[[0, 1], 0] + 6
    doubts = label_doubts(objective_for((), "rmse"), labelled(outputs, labels, np.arange(400), 400))
    assert doubts.argmax() == 0 and doubts[0] > 1.5 * doubts[1]


@pytest.mark.parametrize("model", ["head", "mlp"])
def test_a_run_reports_the_estimate_that_a_campaign_would(model, rng):
    sources = np.arange(12_000) % 2
    labels = rng.integers(2, size=12_000)
    inputs = (rng.normal(size=12_000) + np.where(sources, 0.5, 2) * (2 * labels - 1))[:, None].astype("float32")
    task = adc_gym.task_from_arrays(inputs, labels, sources, model=model)
    comparison = adc_gym.compare(task, ["default"], seeds=[0], budget=200, updates=100, workers=1)
    (result,) = comparison.results
    for name, score in result.scores.items():
        assert result.extras[f"low:{name}"] < result.extras[f"estimate:{name}"] < result.extras[f"high:{name}"]
        assert result.extras[f"estimate:{name}"] == pytest.approx(score, abs=0.2)  # Seeds spread by 0.08.
    assert "Estimated without the test labels" in str(comparison)
