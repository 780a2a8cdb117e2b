"""The head on cached features, and the default method around it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from box_files import write_cameras
from PIL import Image

import adc_gym
from adc_gym.campaign.store import transaction
from adc_gym.campaign.training import stored_model
from adc_gym.core.prediction_log import Predictions
from adc_gym.data import patches
from adc_gym.data.boxes.box import CLASS, CROWD, FLAG, PADDING, SCORE
from adc_gym.data.encoders import as_table
from adc_gym.envs.settings import configure
from adc_gym.estimates.current import current_scores
from adc_gym.estimates.evidence import Evidence, PoolSample
from adc_gym.pickers import diverse
from adc_gym.tasks.detection.detector import padded
from adc_gym.tasks.detection.light import LightDetector
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.patch_head import PatchDetector

pytestmark = pytest.mark.usefixtures("untrained_timm")


@pytest.fixture
def folder(tmp_path):
    write_cameras(tmp_path / "cameras")
    return tmp_path / "cameras"


@pytest.fixture
def encoded(monkeypatch):
    """The number of images in each call of the backbone."""
    sizes = []
    forward = patches.PatchFeatures.forward

    def counting(self, images):
        sizes.append(len(images))
        return forward(self, images)

    monkeypatch.setattr(patches.PatchFeatures, "forward", counting)
    return sizes


def test_each_image_is_encoded_once_and_a_saved_model_takes_pixels(folder, encoded, tmp_path):
    task = adc_gym.task_from_boxes(folder, image_size=64)
    assert not encoded
    result = adc_gym.run(task, budget=12, updates=12, out=tmp_path / "run")
    assert (result.picker, result.estimator) == ("diverse", "pool")
    files = sorted(folder.glob("images/*/*"))
    model = adc_gym.load_model(tmp_path / "run/runs/default-budget12-seed0")
    outputs = model.outputs(files)
    assert sum(encoded) == len(files)
    pixels = torch.from_numpy(np.array(Image.open(files[0]).resize((80, 80), Image.Resampling.BILINEAR)))
    with torch.no_grad():
        maps = model.module[0](pixels.movedim(2, 0)[None])
        direct = model.module(pixels.movedim(2, 0)[None] / 255)
    cached = task.encoder.encode(as_table(task.encoder, files[:1], None), "cpu")[np.arange(1)]
    assert np.corrcoef(maps.flatten(), cached.flatten())[0, 1] > 0.95
    assert direct.shape == outputs[:1].shape


def test_finding_boxes_in_new_images_does_not_grow_the_cache(folder, encoded, tmp_path, monkeypatch):
    model = adc_gym.run(adc_gym.task_from_boxes(folder, image_size=64), "equal", budget=4, updates=2).model
    monkeypatch.setenv("ADC_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr("adc_gym.learners.saved._MAPS_AT_ONCE", 2)
    files = sorted(folder.glob("images/*/*"))[:3]
    encoded.clear()
    scores = [[box["score"] for box in boxes] for boxes in model.boxes(files, 0)]
    assert sum(encoded) == 3
    outputs = model.outputs(files)
    assert sum(encoded) == 6 and all(scores)
    for own, rows in zip(scores, outputs, strict=True):
        assert own == pytest.approx(rows[rows[:, CLASS] >= 0, SCORE].tolist(), abs=1e-4)


def test_photographs_with_boxes_have_the_limit_on_test_photographs(folder, monkeypatch):
    monkeypatch.setattr("adc_gym.tasks.options._TEST_PHOTOGRAPHS", 2)
    monkeypatch.setattr("adc_gym.tasks.options._LEAST_TEST_PHOTOGRAPHS", 1)
    for file in folder.glob("images/*/*"):
        Image.open(file).resize((80, 80)).save(file)
    assert len(adc_gym.task_from_boxes(folder).test) == 2
    assert len(adc_gym.task_from_boxes(folder, test_share=0.2).test) == 4


def test_images_of_12_bits_are_as_bright_as_those_of_8(folder, tmp_path):
    def first_inputs(model):
        return adc_gym.task_from_boxes(folder, image_size=64, model=model).pool.take_inputs(np.arange(1))

    files = sorted(folder.glob("images/*/*"))
    for file in files:
        Image.open(file).convert("L").save(file)
    expected = {model: first_inputs(model) for model in ("light", None)}
    for file in files:
        Image.fromarray((np.array(Image.open(file)) / 255 * 4095).round().astype(np.uint16)).save(file)
    assert all(first_inputs(model).equal(inputs) for model, inputs in expected.items())

    campaign = adc_gym.Campaign.init(tmp_path / "c", folder, budget=30, model="none", image_size=64)
    with transaction(campaign.folder) as store:
        assert store.setup.encoder["levels"] == [0, 4095]


@pytest.mark.parametrize("asked", [{"thaw_at": 0.5}, {"augment": "mirror"}, {"protocol": "paper"}])
def test_settings_that_need_pixels_get_a_detector_that_reads_them(folder, asked):
    task, settings = configure(adc_gym.task_from_boxes(folder, image_size=64), **asked)
    assert task.pool.take_inputs(np.arange(1)).shape == (1, 3, 64, 64) and settings.picker == "random"
    assert str(task.model) == ("ssd300_vgg16" if "protocol" in asked else "light head on a pretrained MobileNetV3")


@pytest.mark.parametrize("asked", [{"thaw_at": 0.5}, {"augment": "mirror"}])
def test_the_detector_that_was_named_is_not_replaced(folder, asked):
    task = adc_gym.task_from_boxes(folder, image_size=64, model="dinov2")
    with pytest.raises(adc_gym.InputError, match="use --model light"):
        adc_gym.run(task, "equal", budget=4, updates=2, **asked)


def test_the_head_learns_to_find_and_name_boxes_and_ignores_crowds():
    torch.manual_seed(0)
    maps = torch.randint(-16, 16, (8, patches.NUM_CHANNELS, 6, 6), dtype=torch.int8)
    labels = torch.zeros(8, 1, 6)
    for index in range(8):
        left, top, code = index % 4, index // 2, index % 2
        maps[index, code::2, top : top + 3, left : left + 3] += 32
        labels[index, 0, :5] = torch.tensor([left / 6, top / 6, (left + 3) / 6, (top + 3) / 6, code])
    model = PatchDetector(2)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(50):
        optimiser.zero_grad()
        model.losses(maps, labels).mean().backward()
        optimiser.step()
    with torch.no_grad():
        assert Detection().score(model.eval()(maps), labels) > 0.7
        crowds = labels.index_fill(2, torch.tensor(FLAG), CROWD)
        empty = labels.index_fill(2, torch.tensor(CLASS), PADDING)
        assert model.losses(maps, crowds).equal(model.losses(maps, empty))


def test_doubt_about_a_rare_class_counts_more_than_another_box_of_a_common_one():
    scores = torch.tensor([[0.5, 0.5]] * 9 + [[0.5, 0], [0.99, 0], [0, 0]])
    classes = torch.tensor([[0, 0]] * 9 + [[1, -1], [2, -1], [-1, -1]])
    doubts = diverse._box_doubts(scores, classes)
    assert doubts[9] > doubts[0] > doubts[10] > doubts[11]


def test_diverse_picks_doubtful_images_that_differ():
    confidences = [[0.5], [0.5], [0.5], [0.4], [0.99], [0.0]]
    features = [[9, 0], [9, 0], [9, 0], [0, 9], [9, 9], [0, 0]]
    picks = adc_gym.pick("diverse", 2, confidences=confidences, features=features, labelled=[5])
    assert picks[0] in (0, 1, 2) and picks[1] == 3


def simulated(rng, sources, most_boxes):
    """Detections that are right less often than they say. Source 1 also misses half of its objects."""
    outputs = []
    labels = torch.zeros(len(sources), most_boxes, 6)
    labels[..., CLASS] = PADDING
    for index, source in enumerate(sources):
        boxes = torch.tensor([[place / 8, 0, (place + 1) / 8, 1, place % 2, 0] for place in range(8)])
        scores = rng.uniform(0.05, 0.95, 6)
        is_object = np.append(rng.random(6) < scores**2, [source == 1] * 2)
        labels[index, : is_object.sum()] = boxes[is_object]
        outputs.append(torch.column_stack([boxes[:6, :5], torch.tensor(scores).float()]))
    return padded(outputs), labels


def test_map_is_estimated_without_test_images(rng):
    objective = Detection(classes=("a", "b"))
    sources = np.arange(120) % 2
    log = [
        Predictions(120, np.arange(60) + start, sources[:60], *simulated(rng, sources[:60], most), np.ones(60, bool))
        for start, most in [(0, 8), (60, 9)]
    ]
    pool = PoolSample(np.full(120, -1), sources, simulated(rng, sources, 8)[0])
    for source, score in enumerate(current_scores(objective, Evidence(120, pool, log), 2)):
        true = objective.score(*simulated(rng, [source] * 500, 8))
        assert score.low < true < score.high and score.score == pytest.approx(true, abs=0.06)


def test_a_campaign_that_changes_to_a_slow_detector_draws_its_images_unless_a_picker_is_named(folder, tmp_path):
    campaign = adc_gym.Campaign.init(tmp_path / "c", folder, budget=30, image_size=64, no_labels=True)
    for changes, expected in [
        ({"model": "light"}, "random"),
        ({"model": "dinov2", "picker": "diverse"}, "diverse"),
        ({"model": "light", "picker": "diverse"}, "diverse"),
    ]:
        campaign.set(**changes)
        with transaction(campaign.folder) as store:
            assert store.setup.picker == expected


def test_a_campaign_that_names_no_detector_keeps_light_until_another_is_set(folder, tmp_path):
    """Campaigns of format 1 have no name for their default."""
    campaign = adc_gym.Campaign.init(tmp_path / "c", folder, budget=30, model="light", image_size=64, updates=1)
    with transaction(campaign.folder, write=True) as store:
        store.setup = replace(store.setup, model=None)
    assert campaign.set(updates=2).training_error is None
    with transaction(campaign.folder) as store:
        assert isinstance(stored_model(store, "cpu").module, LightDetector)
    assert campaign.set(model="dinov2").training_error is None
    with transaction(campaign.folder) as store:
        assert isinstance(stored_model(store, "cpu").module[1], PatchDetector)
