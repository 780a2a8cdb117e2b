from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from box_files import voc, write, write_cameras
from helpers import finish, make
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models import detection, resnet18
from torchvision.ops import box_convert

import adc_gym
from adc_gym.data.boxes.box import CROWD, DIFFICULT
from adc_gym.data.boxes.folder import read_boxes
from adc_gym.envs.settings import configure
from adc_gym.learners.training import plan_training
from adc_gym.tasks.detection.detector import padded
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.scores import errors, mean_average_precision, overlap
from adc_gym.tasks.detection.torchvision_models import NAMES, TorchvisionDetector, named

pytestmark = pytest.mark.usefixtures("untrained_timm")
NOTHING = [0, 0, 0, 0, -1, 0]


@pytest.fixture
def cameras(tmp_path):
    write_cameras(tmp_path / "cameras")
    return adc_gym.task_from_boxes(tmp_path / "cameras", image_size=64, model="light")


def small_ssd(num_classes):
    backbone = torch.nn.Sequential(*list(resnet18().children())[:5])
    backbone.out_channels = [64]
    return detection.ssd.SSD(backbone, detection.anchor_utils.DefaultBoxGenerator([[2]]), (64, 64), num_classes)


def small_faster_rcnn(num_classes):
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8))
    backbone.out_channels = 4
    anchors = detection.anchor_utils.AnchorGenerator(((24,),), ((1.0,),))
    return detection.FasterRCNN(backbone, num_classes, 64, 64, rpn_anchor_generator=anchors)


@pytest.mark.parametrize("seed", range(3))
def test_map_agrees_with_pycocotools(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 0.5, (30, 8, 2))
    kinds = [rng.integers(-1, 3, (30, 8, 1)), CROWD * (rng.random((30, 8, 1)) < 0.1)]
    labels = torch.tensor(np.concatenate([corners, corners + rng.uniform(0.2, 0.4, (30, 8, 2)), *kinds], 2)).float()
    guesses = labels.repeat(1, 3, 1) + torch.tensor(rng.uniform(-0.09, 0.09, (30, 24, 6)) * [1, 1, 1, 1, 0, 0]).float()
    guesses[..., 5] = torch.tensor(rng.random((30, 24)))
    guesses[:, -3:, 4] = 3  # A class without objects.
    outputs = padded([rows[rows[:, 4] >= 0] for rows in guesses])

    def entries(rows, last):
        real = [(image, *row) for image, own in enumerate(rows.tolist()) for row in own if row[4] >= 0]
        return [
            {"id": n, "image_id": i, "category_id": int(c), "bbox": [x, y, r - x, b - y], "area": 1} | last(value)
            for n, (i, x, y, r, b, c, value) in enumerate(real, 1)
        ]

    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": i} for i in range(30)], "categories": [{"id": c} for c in range(4)]}
    truth.dataset["annotations"] = entries(labels, lambda flag: {"iscrowd": int(flag > 0)})
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(entries(outputs, lambda score: {"score": score})), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    assert 0.1 < theirs.stats[1] < 0.9
    assert mean_average_precision(outputs, labels) == pytest.approx(theirs.stats[1], abs=1e-6)


def test_an_images_loss_by_hand_and_apart_from_its_batch():
    labels = torch.tensor([[[0, 0, 0.4, 0.4, 0, 0], [0.5, 0.5, 1, 1, 0, 0]], [[0, 0, 1, 1, 0, DIFFICULT], NOTHING]])
    outputs = torch.tensor([[[0, 0, 0.4, 0.4, 0, 0.8], [0, 0, 0.4, 0.4, 0, 0.5]], [[0, 0, 1, 1, 0, 0.9], NOTHING]])
    losses, difficulties = errors(outputs, labels)
    assert losses.tolist() == pytest.approx([(0.2**2 + 0.5**2 + 1) / 2, 0])
    assert difficulties.tolist() == pytest.approx([1 - 2 * 0.8 / (2 + 0.8**2 + 0.5**2), 0])
    assert torch.cat([errors(outputs[i : i + 1], labels[i : i + 1])[0] for i in range(2)]).equal(losses)


def test_empty_frames_are_not_solved_while_the_model_fires_on_them():
    empty, outputs = torch.tensor([[NOTHING]] * 2).float(), torch.tensor([[[0, 0, 1, 1, 0, 0.9]], [NOTHING]])
    losses, difficulties = errors(outputs, empty)
    assert losses[0] > 0.8 and difficulties[0] > 0.4 and losses[1] == difficulties[1] == 0
    assert mean_average_precision(outputs, empty) == 0.5


@pytest.mark.parametrize("factory", [None, small_ssd])
def test_training_losses_are_per_image_and_empty_frames_have_one(cameras, factory):
    model = cameras.model().eval() if factory is None else TorchvisionDetector(factory(2))
    for module in model.modules():
        module.training = not isinstance(module, torch.nn.BatchNorm2d)
    images, labels = cameras.pool.take_inputs(np.arange(3)) / 255, cameras.pool.take_labels(np.arange(3))
    labels[1, :, 4] = -1
    losses = model.losses(images, labels)
    alone = torch.cat([model.losses(images[i : i + 1], labels[i : i + 1]) for i in range(3)])
    assert losses[1] > 0 and torch.allclose(losses, alone, rtol=1e-3)


def test_augmentation_moves_the_boxes_with_the_pixels(cameras):
    images, labels = cameras.pool.take_inputs(np.arange(16)) / 255, cameras.pool.take_labels(np.arange(16))
    moved_images, moved = Detection().vary(images, labels, torch.Generator().manual_seed(0), mirror=True)
    assert (moved[..., :4] - labels[..., :4]).abs().mean() > 0.05 and (moved[:, 0, 4] == 0).sum() > 12
    for image, (box,) in zip(moved_images[moved[:, 0, 4] == 0], moved[moved[:, 0, 4] == 0], strict=True):
        bright = (image[0] > 0.65).nonzero().flip(1)
        assert (torch.cat([bright.amin(0), bright.amax(0) + 1]) - 64 * box[:4]).abs().max() < 2


def test_the_command_learns_exports_and_predicts(adc, tmp_path):
    boxes = write_cameras(tmp_path / "cameras", 15)
    code, out, error = adc("run --data cameras --image-size 64 --budget 20 --updates 60 --out r --export yolo")
    assert code == 0 and "detection, 1 class ('square')" in out, error
    assert pd.read_csv("r/results.csv")["worst"][0] > 0.3
    run = tmp_path / "r/runs/default-budget20-seed0"
    exported = read_boxes(run / "yolo").table.frame
    bought = {Path("cameras", name).read_bytes() for name in pd.read_csv(run / "collected.csv")["id"]}
    trained = {(run / "yolo" / name).read_bytes() for name in exported["image"][exported["split"] == "train"]}
    assert trained == bought and len(exported) == 26
    found = adc_gym.load_model(run).detect(list(Path("cameras/images/north").iterdir()), 0).groupby("image").first()
    true = torch.tensor([boxes[name.removeprefix("cameras/")] for name in found.index])
    overlaps = overlap(torch.tensor(found.iloc[:, 2:].to_numpy()), box_convert(true, "xywh", "xyxy"))
    assert set(found["label"]) == {"square"} and len(overlaps) == 15 and overlaps.median() > 0.4


def test_the_backbone_is_frozen_and_then_trained_with_purchases_further_apart(cameras):
    env = make(cameras, budget=12, purchase_size=1, steps=12, updates=12, buy_every=2, thaw_at=0.5, thawed_slowdown=2)
    observation, _ = env.reset(seed=0)
    first, history = next(env.model("last").backbone.parameters()).clone(), []
    for _ in range(12):
        buying = observation["buying"][0]
        observation, *_ = env.step(0)
        history.append((buying, *(next(env.model(w).backbone.parameters()).equal(first) for w in ("last", "average"))))
    assert [step for step, each in enumerate(history) if each[0]] == [0, 2, 4, 6, 10]
    assert [each[1:] for each in history] == [(True, True)] * 6 + [(False, False)] * 6
    assert not next(env.model("last").backbone.parameters()).equal(next(env.model("average").backbone.parameters()))


@pytest.mark.parametrize("factory", [small_ssd, small_faster_rcnn])
def test_a_detector_from_a_factory_runs_and_loads_again(tmp_path, factory):
    write_cameras(tmp_path / "cameras", 4)
    task = adc_gym.task_from_boxes(tmp_path / "cameras", image_size=64, model=factory)
    result = adc_gym.run(task, "ucb", budget=4, updates=3, batch_size=2, out=tmp_path / "out")
    assert result.labels == 4 and not result.diverged
    assert result.model.outputs(tmp_path / "cameras/images/north")[:, 0, 5].min() > 0


@pytest.mark.parametrize("name", NAMES)
def test_every_named_detector_has_the_layers_of_its_pretrained_backbone(name):
    import timm

    with torch.device("meta"):
        model = named(name, 3, 64)
        theirs = timm.create_model(model.backbone_name)
    ours, theirs = (
        [m.weight.shape for m in each.modules() if isinstance(m, torch.nn.Conv2d)] for each in (model.body(), theirs)
    )
    assert len(ours) >= 13 and ours == theirs[: len(ours)]


def test_the_uncertainty_picker(cameras):
    scores = [[0.99, 0.01], [0.5, 0.5], [0.5, 0.0], [0.0, 0.0]]
    assert adc_gym.pick("box-entropy", 3, confidences=scores).tolist() == [1, 2, 0]
    pooled = adc_gym.pool(cameras, budget=8, rounds=1, updates=2, seeds=[0], workers=1)
    assert [len(set(result.collected["id"])) for result in pooled.results] == [8, 8]
    with pytest.raises(adc_gym.InputError, match="for detection use box-entropy"):
        finish(cameras, "equal", picker="margin", budget=12, updates=2)


def test_voc_has_the_papers_sources_rare_class_rule_and_schedule(tmp_path):
    folder = tmp_path / "VOCdevkit/VOC2012"
    contents = [["bird", "sofa"], ["person", "car", "cow"], ["horse", "person"], ["person"], ["cat"] * 20 + ["person"]]
    for split in ("train", "val"):
        for index, names in enumerate(contents):
            write(folder / f"JPEGImages/{split}{index}.jpg", None)
            write(folder / f"Annotations/{split}{index}.xml", voc([(name, 1, 1, 9, 9) for name in names]))
        write(folder / f"ImageSets/Main/{split}.txt", "\n".join(f"{split}{index}" for index in range(5)))
    write(folder / "JPEGImages/unlisted.jpg", None)
    write(folder / "Annotations/unlisted.xml", voc([("dog", 1, 1, 9, 9)]))
    task = adc_gym.load_task("voc", tmp_path)
    assert [task.source_names[each] for each in task.pool.sources] == [
        "indoor",
        "transport",
        "wildlife",
        "human",
        "indoor",
    ]
    labels = task.test.take_labels(np.flatnonzero(task.test.sources == 0))
    cats = padded(
        [rows[rows[:, 4] == task.classes.index("cat")] + torch.tensor([0, 0, 0, 0, 0, 0.9]) for rows in labels]
    )
    assert task.objective.score(cats, labels) == 1 and mean_average_precision(cats, labels) == 0.25
    paper, settings = configure(task, protocol="paper")
    buying = [step for step in range(settings.steps) if settings.buys(step)]
    assert buying == [*range(0, 10_000, 50), *range(10_000, 30_000, 100)]
    assert paper.pool.take_inputs(np.arange(1)).shape == (1, 3, 320, 320)
    assert (str(paper.model), settings.budget, settings.purchase_size, settings.updates) == (
        "ssd300_vgg16",
        3000,
        8,
        30_000,
    )
    retraining = plan_training(paper, 100, {}).update
    assert (retraining.name, retraining.learning_rate, retraining.thaw_at) == ("mixed", 3e-4, 1 / 3)
    with pytest.raises(adc_gym.InputError, match="unpack VOCtrainval"):
        adc_gym.load_task("voc", tmp_path / "elsewhere")


@pytest.mark.cuda
def test_detection_on_cuda(cameras):
    result = adc_gym.run(cameras, budget=12, updates=60, thaw_at=0.5, picker="box-entropy", device="cuda")
    assert result.mean > 0.3 and not result.diverged


def test_training_a_detector_makes_no_tensor_without_naming_its_device(cameras):
    env = make(cameras, budget=12, updates=12, update="mixed", estimator="none", reward=False)
    env.reset(seed=0)
    before = env.model("last").heads[0].weight.clone()
    with torch.device("meta"):
        env.step(0)
    assert not env.model("last").heads[0].weight.equal(before)
