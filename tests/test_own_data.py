import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import finish, make, noisy_network, write_images
from torch import nn
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import adc_gym
from adc_gym import InputError, task_from_arrays, task_from_dataset, task_from_table

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
SOURCES = np.array(["a", "b", "c"] * 100)


def test_gym_make_does_not_copy_the_data():
    env = gym.make("AdaptiveCollect-v0", task=task_from_arrays(X, Y, SOURCES))
    assert env.unwrapped.task.pool.inputs is X
    assert env.spec.kwargs["task"].pool.inputs is X


@pytest.mark.parametrize("labels", [Y, Y == 1, 3 + 4 * Y, np.array(["0", "01"])[Y], np.array(["no", "yes"])[Y]])
def test_predictions_come_back_in_the_labels_own_terms(labels):
    inputs = X * [1, 1000, 1, 1] + 5000
    result = adc_gym.run(task_from_arrays(inputs, labels, SOURCES), "equal", updates=200)
    assert (result.model.predict(inputs) == labels).mean() > 0.9
    assert result.model.predict_proba(inputs).sum(1) == pytest.approx(1)


@pytest.mark.parametrize(
    "labels", [X[:, 0], 1e5 + 1e4 * X[:, :1], 1e-4 * X[:, :2]], ids=["plain", "large", "two small"]
)
def test_regression_does_not_depend_on_the_labels_units(labels):
    result = adc_gym.run(task_from_arrays(X, labels, SOURCES), "ucb", updates=300)
    assert result.metric == "RMSE"
    assert result.mean <= result.worst < 0.3 * labels.std()
    assert np.abs(result.model.predict(X).reshape(labels.shape) - labels).mean() < 0.3 * labels.std()


def test_a_loss_and_a_score_of_ones_own():
    def hinge(outputs, labels):
        return F.relu(1 - outputs[:, 0] * (2 * labels - 1))

    def errors(outputs, labels):
        return ((outputs[:, 0] > 0) != labels).float().mean()

    task = task_from_arrays(X, Y, SOURCES, model=nn.Linear(4, 1), loss=hinge, score=errors, higher_is_better=False)
    result = adc_gym.run(task, "ucb", updates=400, learning_rate=0.02)
    assert result.metric == "errors"
    assert result.worst == max(result.scores.values()) < 0.2


class Viewing(nn.Module):
    """Uses `view`, leaves a layer unused and freezes another, as users' models do."""

    def __init__(self, num_outputs):
        super().__init__()
        self.conv, self.unused = nn.Conv2d(3, 4, 3).requires_grad_(False), nn.Linear(2, 2)
        self.norm, self.head = nn.BatchNorm2d(4), nn.LazyLinear(num_outputs)

    def forward(self, images):
        return self.head(self.norm(self.conv(images)).view(len(images), -1))


def test_a_dataset_and_an_awkward_module(tmp_path):
    write_images(tmp_path / "images", 20)
    dataset = ImageFolder(tmp_path / "images")
    result = adc_gym.run(task_from_dataset(dataset, [0, 1] * 20, model=Viewing), updates=80, out=tmp_path / "r")
    assert result.worst == 1
    model = adc_gym.load_model(next(tmp_path.glob("r/runs/*")), Viewing)
    assert model.predict(torch.ones(1, 3, 12, 12)).tolist() == [1]


def test_datasets_give_the_same_episode_as_arrays():
    dataset = TensorDataset(torch.tensor(X), torch.tensor(Y))
    tasks = [task_from_dataset(each, SOURCES, model=noisy_network) for each in (dataset, Subset(dataset, range(300)))]
    tasks.append(task_from_arrays(X, Y, SOURCES, model=noisy_network))
    assert len({tuple(finish(task, "ucb", updates=20).episodes.observe()["loss"][0]) for task in tasks}) == 1


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3), (3, 8, 8)])
def test_image_arrays_get_a_cnn_in_any_usual_layout(shape):
    images = (RNG.integers(100, size=(300, *shape)).T + 100 * Y).T.astype(np.uint8)
    task = task_from_arrays(images, Y, SOURCES)
    assert "CNN" in task.describe()
    assert (adc_gym.run(task, "equal", updates=60).model.predict(images) == Y).all()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:5], SOURCES), {}, "300 inputs, 5 labels and 300 sources"),
        ((X.astype(str), Y, SOURCES), {}, "must be numbers"),
        ((X, np.where(Y, np.inf, 1.5), SOURCES), {}, "not a finite number"),
        ((X, Y, [None] * 300), {}, "item 0 has no source"),
        ((X, Y, SOURCES), {"loss": nn.CrossEntropyLoss()}, "reduction='none'"),
        ((X, Y, SOURCES), {"model": nn.Linear(5, 2)}, r"batch of shape \(\d+, 4\)"),
        ((X, Y, SOURCES), {"model": nn.Linear(4, 3)}, "there are 2 classes"),
        ((X, Y / 2, SOURCES), {"model": nn.Linear(4, 2)}, "kind='classification'"),
        ((X, Y, SOURCES), {"model": lambda width: None}, "cannot call the model factory"),
        ((X, Y, SOURCES), {"model": lambda: None}, "must return a torch.nn.Module"),
    ],
)
def test_mistakes_name_their_cause(arguments, options, message):
    with pytest.raises(InputError, match=message):
        make(task_from_arrays(*arguments, **options)).reset()


def test_with_prices_the_budget_is_money_and_equal_splits_it():
    task = task_from_arrays(X, Y, SOURCES, prices={"a": 0.5, "c": 2.5})
    result = adc_gym.run(task, "equal", budget=90, purchase_size=1, updates=10)
    assert (result.counts, result.spent, result.labels) == ({"a": 60, "b": 30, "c": 12}, 90, 102)


def test_a_source_of_one_item_is_unmeasured_not_zero():
    comparison = adc_gym.compare(task_from_arrays(X, Y, ["rare", *SOURCES[1:]]), ["ucb"], seeds=[0], updates=200)
    (result,) = comparison.results
    assert (result.scores["rare"], result.counts["rare"]) == (None, 1)
    assert result.worst == min(result.scores[name] for name in "abc")
    assert "1 (unmeasured)" in str(comparison)
    assert comparison.table["score:rare"].isna().all()


def test_a_model_from_the_command_line_is_given_its_sizes(adc, tmp_path):
    pd.DataFrame(X).assign(label=Y, source=SOURCES).to_csv("d.csv", index=False)
    (tmp_path / "my_net.py").write_text(
        "from torch import nn\ndef build(num_inputs, num_outputs):\n    return nn.Linear(num_inputs, num_outputs)\n"
    )
    code, out, _ = adc("run --data d.csv --model my_net:build --prices a=2 --updates 20 --out r")
    assert code == 0
    assert "Numeric: '0', '1', '2', '3'" in out
    assert adc_gym.load_model(next(tmp_path.glob("r/runs/*")), "my_net:build").module.weight.shape == (2, 4)


def test_a_frozen_backbone_sees_each_item_once(tmp_path, monkeypatch):
    import timm

    calls = []

    def untrained(name, pretrained, create=timm.create_model, **options):
        torch.manual_seed(0)
        model = create(name, **options)
        model.register_forward_hook(lambda _, inputs, outputs: calls.append(len(outputs)))
        return model

    monkeypatch.setattr(timm, "create_model", untrained)
    write_images(tmp_path)
    task = task_from_table(tmp_path, model="timm/test_resnet")
    comparison = adc_gym.compare(task, ["equal", "ucb"], seeds=[0, 1], budget=16, updates=10, workers=1)
    assert 20 <= sum(calls) < 30  # A short batch is padded.
    assert comparison.results[0].model.predict_proba(tmp_path / "dark").shape == (10, 2)


def test_a_sentence_encoder_loads_from_a_folder(tmp_path):
    from transformers import BertConfig, BertModel

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"]
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=7, hidden_size=24, num_hidden_layers=1, intermediate_size=8)).save_pretrained(
        tmp_path
    )
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    frame = pd.DataFrame({"text": ["good", "bad"] * 20, "label": ["+", "-"] * 20})
    task = task_from_table(frame, columns={"text": "text"}, model=str(tmp_path))
    assert task.pool.take_inputs(np.arange(2)).shape == (2, 24)
    assert adc_gym.run(task, "equal", updates=100).model.predict(["bad", "good"]).tolist() == ["-", "+"]


def test_an_untrained_regression_model_is_rescaled_and_a_trained_one_is_not():
    labels, trained = 3e5 + 5e4 * X[:, 0], nn.Linear(4, 1)
    trained.load_state_dict({"weight": torch.tensor([[5e4, 0, 0, 0]]), "bias": torch.tensor([3e5])})
    for model, updates in [(nn.Sequential(nn.Linear(4, 32), nn.Linear(32, 1)), 300), (trained, 1)]:
        result = adc_gym.run(task_from_arrays(X, labels, SOURCES, model=model), "equal", updates=updates)
        assert result.worst < 1e4
        assert np.abs(result.model.predict(X) - labels).mean() < 1e4


def test_a_shared_module_with_an_infinite_mask_is_copied_and_trains():
    network = nn.Linear(4, 2)
    network.mask = nn.Buffer(torch.tensor([0, -torch.inf]))
    task = task_from_arrays(X, Y, SOURCES, model=lambda: network)
    first, second = (adc_gym.run(task, "equal", updates=30) for _ in range(2))
    assert first.scores == second.scores
    assert first.model.module.mask.tolist() == [0, -torch.inf]


def test_a_dataset_that_remaps_its_targets_is_believed():
    class Remapped(TensorDataset):
        targets = np.arange(300) % 10

    assert task_from_dataset(Remapped(torch.tensor(X), torch.tensor(Y)), SOURCES).classes == (0, 1)


def test_a_dear_source_does_not_let_the_warm_up_eat_the_budget():
    env = make(task_from_arrays(X, Y, SOURCES, prices={"a": 100}), budget=600)
    assert env.reset()[0]["spent"].sum() < 0.2
