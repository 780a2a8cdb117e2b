"""What ordinary networks return, and networks that arrive trained."""

from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import make
from torch import nn

import adc_gym
from adc_gym import InputError, task_from_arrays, task_from_dataset
from adc_gym.tasks.outputs import gives_probabilities

X = np.random.default_rng(0).normal(size=(450, 5)).astype(np.float32)
TWO = (X[:, 0] > 0).astype(int)
THREE = X[:, :3].argmax(1)
SOURCES = ["a", "b", "c"] * 150
QUICK = {"budget": 90, "updates": 60, "purchase_size": 10, "learning_rate": 0.1}


class Ending(nn.Linear):
    def __init__(self, num_outputs, end):
        super().__init__(5, num_outputs)
        self.end = end

    def forward(self, rows):
        return self.end(super().forward(rows))


def trained(labels, model, tmp_path=None, **options):
    result = adc_gym.run(task_from_arrays(X, labels, SOURCES, model=model, **options), "equal", out=tmp_path, **QUICK)
    return result, adc_gym.load_model(next(tmp_path.glob("runs/*")), model) if tmp_path else result.model


@pytest.mark.parametrize(
    ("labels", "num_outputs", "end"),
    [
        (TWO, 1, torch.sigmoid),
        (TWO.astype(np.float32)[:, None], 1, lambda logits: 1 / (1 + (-logits).exp().squeeze())),
        (THREE, 3, lambda logits: logits.squeeze().softmax(1)),
        (THREE, 3, lambda logits: logits.log_softmax(1)),
        (THREE, 3, lambda logits: OrderedDict(loss=None, logits=logits)),
        (THREE, 3, lambda logits: SimpleNamespace(logits=logits)),
        (THREE, 3, lambda logits: (logits.sum(), logits.repeat(1, 2), logits)),
        (THREE, 3, lambda logits: {"hidden": logits.repeat(1, 2), "out": logits}),
    ],
)
def test_any_usual_ending_gives_the_model_that_logits_give(labels, num_outputs, end, tmp_path):
    def build(ending):
        torch.manual_seed(0)
        return Ending(num_outputs, ending)

    _, plain = trained(labels, build(lambda logits: logits))
    result, loaded = trained(labels, build(end), tmp_path)
    assert result.worst > 0.75
    assert (loaded.predict(X) == plain.predict(X)).mean() > 0.98
    assert loaded.predict_proba(X) == pytest.approx(plain.predict_proba(X), abs=0.05)
    assert loaded.predict(X[:1]).tolist() == loaded.predict(X)[:1].tolist()


def test_small_logits_are_not_taken_for_probabilities():
    network = nn.Linear(5, 1)
    network.load_state_dict({"weight": torch.zeros(1, 5), "bias": torch.tensor([0.5])})
    with torch.no_grad():
        assert not gives_probabilities(network, torch.ones(2, 5), 2)
        assert gives_probabilities(nn.Sequential(network, nn.Sigmoid()), torch.ones(2, 5), 2)


def test_ones_own_loss_and_score_get_the_probabilities_that_the_model_gave():
    def loss(outputs, labels):
        return F.binary_cross_entropy(outputs[:, 0], labels.float(), reduction="none")

    def right(outputs, labels):
        assert outputs.min() >= 0 and outputs.max() <= 1
        return ((outputs[:, 0] > 0.5) == labels).float().mean()

    result, model = trained(TWO, Ending(1, torch.sigmoid), loss=loss, score=right)
    assert result.worst > 0.85
    assert (model.predict(X) == TWO).mean() > 0.85


def test_a_regression_model_may_squeeze_and_return_a_mapping():
    result, model = trained(500 + 100 * X[:, 0], Ending(1, lambda outputs: {"logits": outputs.squeeze()}))
    assert result.worst < 20
    assert model.predict(X[:1]).shape == (1,)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("convert", [nn.Module.double, nn.Module.bfloat16, torch.jit.script])
def test_a_module_in_another_precision_or_in_torchscript_learns(convert):
    torch.manual_seed(0)
    assert trained(THREE, convert(nn.Linear(5, 3)))[0].worst > 0.75


def test_a_model_that_returns_no_tensor_is_refused():
    with pytest.raises(InputError, match="returned a str without logits"):
        make(task_from_arrays(X, TWO, SOURCES, model=Ending(2, str))).reset()


def test_a_hugging_face_classifier_gets_its_ids_and_its_mask(tmp_path):
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    config = BertConfig(vocab_size=9, hidden_size=12, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    network = BertForSequenceClassification(config)
    # The tokens are all alike, so only the mask tells the classes apart.
    items = [
        {"idx": i, "text": "a b", "input_ids": [2, 3, 4], "attention_mask": [1, 1 - i % 2, i % 2], "labels": i % 2}
        for i in range(90)
    ]
    task = task_from_dataset(items, SOURCES[:90], model=network)
    assert adc_gym.run(task, "equal", updates=80, learning_rate=0.02, out=tmp_path).worst == 1
    model = adc_gym.load_model(next(tmp_path.glob("runs/*")), network)
    assert model.predict(items[:2]).tolist() == [0, 1]
    assert model.predict({"attention_mask": [[1, 0, 1]], "input_ids": [[2, 3, 4]]}).tolist() == [1]


def pace_of(network, labels=THREE, **settings):
    env = make(task_from_arrays(X, labels, SOURCES, model=network), budget=90, updates=10, **settings)
    env.reset(seed=0)
    return float(env.episodes.learner.update.pace)


def perfect():
    network = nn.Linear(5, 3, bias=False)
    network.load_state_dict({"weight": 30 * torch.eye(3, 5)})
    return network


def test_only_a_trained_module_takes_gentle_steps():
    torch.manual_seed(0)
    assert pace_of(perfect()) < 0.01
    assert pace_of(perfect(), labels=np.roll(THREE, 1)) == 1
    assert pace_of(perfect(), learning_rate=0.01) == 1
    assert pace_of(perfect(), update="paper-adam") == 1
    new_last_layer = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.Linear(8, 3))
    assert pace_of(new_last_layer) == 1
    nn.init.uniform_(new_last_layer[1].weight, 0.5, 1.5)
    assert pace_of(new_last_layer) < 1


def test_a_trained_module_keeps_its_score():
    torch.manual_seed(0)
    inputs = torch.randn(9000, 40)
    network = nn.Sequential(nn.Linear(40, 4, bias=False), nn.Linear(4, 4, bias=False))
    network[1].load_state_dict({"weight": 10 * torch.eye(4)})
    labels = network(inputs).argmax(1)
    task = task_from_arrays(inputs, labels, SOURCES * 20, model=network)
    settings = {"budget": 24, "purchase_size": 1, "updates": 300}
    assert adc_gym.run(task, "equal", **settings).worst > 0.99
    assert adc_gym.run(task, "equal", learning_rate=3e-3, **settings).worst < 0.85
