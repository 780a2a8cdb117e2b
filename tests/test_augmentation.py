"""Each change does what its name says, and `auto` uses only those that the labels survive."""

import numpy as np
import pytest
import torch
from torch import Tensor

from adc_gym import task_from_arrays
from adc_gym.core.collection import Collection
from adc_gym.learners.base import Recipe
from adc_gym.learners.neural.changes import Change, change_images
from adc_gym.learners.neural.invariances import Invariances, labels_survive
from adc_gym.learners.reading import source_scores
from adc_gym.learners.rules import RULES
from adc_gym.learners.trainer import train_from_scratch
from adc_gym.tasks.models import Architecture, image_model

CPU = torch.device("cpu")
SIDE = 12
NUM_CLASSES = 3


@pytest.fixture
def generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def only(change: Change, count: int, amount: float = 1.0) -> Tensor:
    amounts = torch.zeros(count, len(Change))
    amounts[:, change] = amount
    return amounts


def noise(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randint(256, shape, generator=generator, dtype=torch.uint8)


@pytest.mark.parametrize("shape", [(4, 1, 8, 8), (4, 3, 9, 31), (1, 3, 64, 48)])
def test_no_amount_changes_nothing(shape, generator):
    images = noise(shape, generator)
    assert torch.equal(change_images(images, torch.zeros(len(images), len(Change)), generator), images)


@pytest.mark.parametrize("change", Change)
def test_each_change_alters_only_the_images_that_ask_for_it(change, generator):
    images = noise((2, 3, SIDE, SIDE), generator)
    amounts = only(change, 2)
    amounts[1] = 0
    changed = change_images(images, amounts, generator)
    assert changed.dtype == torch.uint8
    assert not torch.equal(changed[0], images[0])
    assert torch.equal(changed[1], images[1])


def test_shifts_and_mirrors_move_whole_pixels(generator):
    images = noise((2, 3, 12, 28), generator)
    assert torch.equal(change_images(images, only(Change.MIRROR, 2), generator), images.flip(3))
    assert torch.equal(change_images(images, only(Change.ACROSS, 2), generator)[..., :-2], images[..., 2:])
    assert torch.equal(change_images(images, only(Change.DOWN, 2, -1), generator)[:, :, 1:], images[:, :, :-1])


def test_rotation_keeps_a_disc_round_in_a_wide_image(generator):
    distances = torch.hypot(torch.arange(21.0)[:, None] - 10, torch.arange(61.0) - 30)
    disc = (1 - distances / 9).clamp(min=0).expand(1, 1, -1, -1)
    torch.testing.assert_close(change_images(disc, only(Change.ROTATE, 1), generator), disc, atol=0.05, rtol=0)


def test_the_scale_of_floats_does_not_matter(generator):
    images = torch.rand((8, 3, SIDE, SIDE), generator=generator)
    amounts = 2 * torch.rand((8, len(Change)), generator=generator) - 1
    plain = change_images(images, amounts, torch.Generator().manual_seed(1))
    standardised = change_images(5 * images - 2, amounts, torch.Generator().manual_seed(1))
    torch.testing.assert_close(standardised, 5 * plain - 2, atol=1e-4, rtol=0)


def test_each_image_gets_its_own_draw_and_the_last_updates_get_none(generator):
    images = noise((1, 1, SIDE, SIDE), generator).expand(64, -1, -1, -1)
    labels = torch.arange(64) % 2
    invariances = Invariances(2, CPU)
    invariances.allowed[0] = True
    changed = invariances.augment(images, labels, 0.5, generator)
    assert len(changed[labels == 0].unique(dim=0)) == 32
    assert torch.equal(changed[labels == 1], images[labels == 1])
    assert torch.equal(invariances.augment(images, labels, 1.0, generator), images)


def test_one_class_that_turns_into_another_refuses_a_change():
    labels = torch.arange(10).repeat(10)
    scattered_mistakes = torch.cat([labels[:80], labels[80:].roll(1)])
    assert labels_survive(labels, scattered_mistakes)
    assert not labels_survive(labels, labels.clamp(min=1))


def test_a_model_that_always_says_the_same_allows_nothing(generator):
    labels = (torch.arange(100) < 10).long()
    invariances = Invariances(2, CPU)
    images = noise((100, 1, 8, 8), generator)
    invariances.review(images, labels, lambda chunk: labels.new_zeros(len(chunk)), 0.5, generator)
    assert not invariances.allowed.any()


def test_trials_happen_only_when_due(generator):
    invariances = Invariances(2, CPU)
    images = noise((4, 1, 8, 8), generator)
    asked_at = []
    for step in range(100):

        def classify(chunk: Tensor, step: int = step) -> Tensor:
            asked_at.append(step)
            return torch.zeros(len(chunk), dtype=torch.int64)

        invariances.review(images, torch.arange(4) % 2, classify, step / 100, generator)
    assert asked_at == [5, 10, 20, 40]


def draw(kind: str, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noisy images of one bright shape, whose class shows only in its `kind`."""
    y, x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    step = labels[:, None, None] - 1
    y = y - rng.uniform(-1.5, 1.5, step.shape)

    def disc(centre: np.ndarray | float, radius: np.ndarray | float) -> np.ndarray:
        return np.clip(radius + 0.5 - np.hypot(x - centre, y), 0, 1)

    angle = np.radians(12) * step
    shapes = {
        "position": disc(step, 2),
        "angle": np.clip(1.5 - np.abs(y * np.cos(angle) - x * np.sin(angle)), 0, 1),
        "size": disc(0, 3.5 * 1.15**step),
        "brightness": 0.7 * disc(0, 3) + 0.06 * (step + 1),
        "colour": disc(0, 3),
        "side": disc(3 * step, 2),
    }
    images = np.repeat(shapes[kind][:, None], 3, axis=1)
    if kind == "colour":
        images += 0.06 * np.eye(3)[labels, :, None, None]
    return (200 * images + rng.uniform(0, 30, images.shape)).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "harmful", "harmless"),
    [
        ("position", Change.ACROSS, Change.DOWN),
        ("angle", Change.ROTATE, Change.DOWN),
        ("size", Change.ZOOM, Change.TINT),
        ("brightness", Change.BRIGHTNESS, Change.DOWN),
        ("colour", Change.TINT, Change.DOWN),
        ("side", Change.MIRROR, Change.DOWN),
    ],
)
def test_a_change_is_used_only_if_the_labels_survive_it(kind, harmful, harmless):
    labels = np.arange(300) % NUM_CLASSES
    images = draw(kind, labels, np.random.default_rng(0))
    task = task_from_arrays(images, labels, labels, test_share=0.5)
    bought = np.arange(len(task.pool))
    collection = Collection(np.array([len(bought), 0, 0]), CPU)
    collection.add(0, bought, task.pool.take_inputs(bought), task.pool.take_labels(bought))
    learner = train_from_scratch(Recipe(task.model, task.objective, RULES["default"], CPU), collection, 130, seed=0)
    spared = [False, kind == "side", False]  # A shape in the middle is its own mirror image.
    assert learner.augmenter.invariances.allowed[:, harmful].tolist() == spared
    assert learner.augmenter.invariances.allowed[:, harmless].all()
    assert source_scores(learner, task.test, NUM_CLASSES).min() >= 0.9


def test_an_architecture_stored_without_pooled_still_builds():
    arguments = {"shape": [1, 28, 28], "num_outputs": 10, "widths": [32, 64, 128], "batch_norm": True, "dropout": 0.2}
    assert Architecture("cnn", arguments)()[-1].in_features == 128 * 3 * 3
    assert image_model("shallow-cnn", (1, 28, 28), 10).arguments == arguments


def test_the_paper_protocol_keeps_its_model():
    labels = np.arange(30) % NUM_CLASSES
    task = task_from_arrays(draw("size", labels, np.random.default_rng(0)), labels, labels)
    assert task.paper["model"] == image_model("plain-cnn", (3, SIDE, SIDE), NUM_CLASSES)
