import json
import math
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from box_files import write_cameras
from tiny_models import save_detector

import adc_gym
from adc_gym.data.boxes.box import CROWD
from adc_gym.tasks.detection.hugging_face import architecture, log_odds, set_loss
from adc_gym.tasks.detection.known_classes import match_classes
from adc_gym.tasks.detection.scores import image_losses

KNOWN = ["N/A", "person", "couch"]


@pytest.fixture
def folder(tmp_path):
    write_cameras(tmp_path / "cameras", 4)
    return save_detector(tmp_path / "detector", "Detr", KNOWN)


def test_classes_are_matched_by_name():
    known = {1: "person", 4: "motorcycle", 5: "airplane", 6: "bus", 18: "dog", 26: "hat", 64: "potted plant", 72: "tv"}
    expected = {"aeroplane": 5, "Motor-bike": 4, "pottedplant": 64, "tvmonitor": 72, "Buses": 6, "pedestrians": 1}
    expected |= {"hot dog": None, "hat": None, "s": None, "?": None}  # COCO lists hats, and has no label for one.
    assert match_classes(list(expected), known) == list(expected.values())
    assert match_classes(["hat", "couch"], {0: "hat", 1: "sofa"}) == [0, 1]
    assert match_classes(["person", "pedestrian"], {0: "person", 1: "pedestrian"}) == [0, 1]


def test_a_campaign_says_which_classes_are_kept(adc, folder):
    code, out, error = adc(
        "campaign init c --data cameras/images --kind detection --classes Person,sofa,fox --budget 8",
        "--image-size 64 --model ./detector",
    )
    assert code == 0, error
    assert "knows already: Person, sofa (its couch)" in out and "has to learn: fox" in out


@pytest.mark.parametrize("family", ["Detr", "ConditionalDetr", "Yolos"])
def test_a_known_class_starts_with_the_networks_own_detections(tmp_path, family):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    folder = save_detector(tmp_path, family, KNOWN)
    images = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    pixels = AutoImageProcessor.from_pretrained(folder)(list(images), do_resize=False, do_rescale=False)["pixel_values"]
    with torch.no_grad():
        theirs = AutoModelForObjectDetection.from_pretrained(folder)(torch.stack(list(pixels)))
        (ours,) = architecture(folder, ["fox", "sofa"])().eval()(images)
    scores = theirs.logits[0].sigmoid() if family == "ConditionalDetr" else theirs.logits[0].softmax(1)
    scores, order = scores[:, KNOWN.index("couch")].sort(descending=True)
    centres, sizes = theirs.pred_boxes[0, order].split(2, 1)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, 1)
    expected = torch.column_stack([corners, torch.ones(6), scores])[scores > 0.02]
    assert len(expected) and torch.allclose(ours[ours[:, 4] >= 0], expected, atol=1e-5)


def test_log_odds_by_hand():
    assert log_odds(torch.tensor([1.0, 1, 2]).log()).exp().tolist() == pytest.approx([1 / 3, 1 / 3, 1])
    assert log_odds(torch.tensor([200.0, 0])).isfinite().all()


def test_the_loss_by_hand():
    boxes = torch.tensor([[0.6, 0.6, 1, 1], [0, 0, 0.4, 0.2]])
    labels = torch.tensor([[0, 0, 0.4, 0.4, 1, 0], [0.6, 0.6, 1, 1, 0, CROWD], [0, 0, 0, 0, -1, 0]])
    logits = torch.logit(torch.tensor([[0.5, 0.5], [0.2, 0.9]]))
    # The second query gets the box. It is 0.1 off in its centre and 0.2 in its height, and overlaps by a half.
    expected = 5 * 0.3 + 2 * 0.5 - math.log(0.8) - math.log(0.9) - 0.1 * 2 * math.log(0.5)
    assert set_loss(boxes, logits, labels).item() == pytest.approx(expected, abs=1e-5)
    assert set_loss(boxes, logits, labels[1:]).item() == pytest.approx(-0.1 * math.log(0.5 * 0.5 * 0.8 * 0.1))


def test_the_command_learns_a_new_class_and_the_saved_model_needs_no_download(adc, folder):
    options = "--image-size 64 --agent equal --budget 6 --updates 9 --batch-size 2 --learning-rate 0.01"
    code, out, error = adc(f"run --data cameras --model ./detector {options} --out r")
    assert code == 0 and "knows already: none" in out and "has to learn: square" in out, error
    task = adc_gym.task_from_boxes("cameras", image_size=64, model=folder)
    start = task.model().eval()
    shutil.rmtree(folder)
    model = adc_gym.load_model("r/runs/equal-budget6-seed0")
    images, labels = task.pool.take_inputs(np.arange(4)) / 255, task.pool.take_labels(np.arange(4))
    assert model.module.losses(images, labels).mean() < 0.9 * start.losses(images, labels).mean()
    assert image_losses(start(images), labels).tolist() == [1] * 4  # It found nothing at first.
    assert set(model.detect("cameras/images/north", 0)["label"]) == {"square"}
    trained = model.module.state_dict()
    changed = [name for name, weight in start.state_dict().items() if not torch.allclose(weight, trained[name])]
    assert any("decoder" in name for name in changed) and not any("backbone" in name for name in changed)


def test_pickled_weights_are_refused(tmp_path, folder):
    weights = tmp_path / "detector/model.safetensors"
    torch.save(safetensors.torch.load_file(weights), tmp_path / "detector/pytorch_model.bin")
    weights.unlink()
    with pytest.raises(adc_gym.InputError, match=r"cannot load the detection model .*model\.safetensors"):
        architecture(folder, ["fox"])()


def test_a_models_own_code_is_not_run(tmp_path, folder):
    (tmp_path / "detector/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "detector/config.json").write_text(json.dumps(config))
    with pytest.raises(adc_gym.InputError, match="custom code"):
        architecture(folder, ["fox"])
    assert not (tmp_path / "ran").exists()


def test_what_is_no_trained_detector_is_refused(tmp_path, folder, tiny_encoders):
    with pytest.raises(adc_gym.InputError, match="is a bert model; the detectors that work are"):
        architecture(tiny_encoders[0], ["fox"])
    with pytest.raises(adc_gym.InputError, match="cannot load the detection model 'no/such-model'"):
        adc_gym.task_from_boxes(tmp_path / "cameras", model="no/such-model")
    path = tmp_path / "detector/model.safetensors"
    weights = {name: each for name, each in safetensors.torch.load_file(path).items() if "bbox" not in name}
    safetensors.torch.save_file(weights, path)
    with pytest.raises(adc_gym.InputError, match="not a trained detector: its weights lack bbox"):
        architecture(folder, ["fox"])()
