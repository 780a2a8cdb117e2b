import math

import numpy as np
import pandas as pd
import pytest
import torch
from box_files import write_cameras
from torchvision.models import detection

import adc_gym
from adc_gym.data.boxes.box import CROWD
from adc_gym.pickers.mdn import image_scores
from adc_gym.tasks.detection.mixture import Mixture, MixtureDetector, hard_negatives, mixtures, num_outputs
from adc_gym.tasks.detection.mixture_ssd import MixtureSsd, ssd300
from adc_gym.tasks.detection.scores import mean_average_precision
from adc_gym.tasks.detection.torchvision_models import TorchvisionDetector

NOTHING = [0, 0, 0, 0, -1, 0]


def mixture(weights, means, variances):
    """A row for each component."""
    return Mixture(torch.tensor(weights).log(), torch.tensor(means), torch.tensor(variances).logit())


def density(x, mean, variance):
    return math.exp(-((x - mean) ** 2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)


class Given(MixtureDetector):
    """Every image gets these anchors and class probabilities, equal weights, no offsets and variances of a half."""

    def __init__(self, anchors, probabilities):
        super().__init__()
        self.anchors = torch.tensor(anchors)
        self.num_classes = len(probabilities[0]) - 1
        self.outputs = torch.zeros(len(anchors), num_outputs(self.num_classes))
        self.of_offsets, self.of_classes = mixtures(self.outputs, self.num_classes)  # These are views.
        self.of_classes.means[:] = torch.tensor(probabilities).log()[:, None]

    def mixtures_and_anchors(self, images):
        return *mixtures(self.outputs.expand(len(images), -1, -1), self.num_classes), self.anchors


def test_a_mixture_by_hand():
    two = mixture([[0.25], [0.75]], [[1.0], [5.0]], [[0.2], [0.6]])
    assert two.mean().item() == pytest.approx(4)
    assert two.aleatoric().item() == pytest.approx(0.25 * 0.2 + 0.75 * 0.6)
    assert two.epistemic().item() == pytest.approx(0.25 * 3**2 + 0.75 * 1**2)
    expected = -math.log(0.25 * density(2, 1, 0.2) + 0.75 * density(2, 5, 0.6))
    assert two.negative_log_likelihood(torch.tensor([2.0])).item() == pytest.approx(expected)
    assert two.negative_log_likelihood(torch.tensor([500.0])).item() == pytest.approx(495**2 / 1.2, rel=1e-4)


def test_the_class_loss_by_hand():
    two = mixture([[0.25], [0.75]], [[0.0, 0.0], [0.0, math.log(3)]], [[0.5, 0.25], [0.5, 0.5]])
    noise = torch.tensor([[0, 2 * math.log(4)], [0, 0]])  # Times a deviation of 0.5, it makes the odds 4 to 1.
    assert two.cross_entropy(torch.tensor(1), noise).item() == pytest.approx(
        -0.25 * math.log(4 / 5) - 0.75 * math.log(3 / 4)
    )


def test_three_hard_negatives_for_each_positive():
    background = torch.tensor([0.1, 0.9, 0.2, 0.8, 0.3, 0.7]).expand(3, 6)
    positive = torch.tensor([[1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0]]).bool()
    negatives = hard_negatives(torch.stack([background, 1 - background], 2).log(), positive)
    assert negatives.int().tolist() == [[0, 0, 1, 0, 1, 1], [1, 0, 1, 0, 1, 0], [0, 0, 1, 1, 1, 1]]


def test_an_images_loss_by_hand(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    anchors = [[0, 0, 0.5, 0.5], *[[0.6, 0.6, 1, 1]] * 4]
    model = Given(anchors, [[each, 1 - each] for each in (0.2, 0.9, 0.5, 0.6, 0.7)])
    labels = torch.tensor([[[0.05, 0, 0.55, 0.5, 0, 0]], [NOTHING]])  # A tenth of the anchor's width is an offset of 1.
    box_loss = -math.log(density(1, 0, 0.5) * density(0, 0, 0.5) ** 3)
    expected = [box_loss - math.log(0.8 * 0.5 * 0.6 * 0.7), -math.log(0.2 * 0.5 * 0.6)]
    assert model.losses(torch.zeros(2), labels).tolist() == pytest.approx(expected)


def test_detections_and_their_uncertainties_by_hand():
    # The second box overlaps the third by 0.47, and is suppressed.
    boxes = [[0.5, 0.5, 1, 1], [0, 0, 0.4, 0.188], [0, 0, 0.4, 0.4]]
    model = Given(boxes, [[0.39, 0.6, 0.01], [0.29, 0.01, 0.7], [0.09, 0.01, 0.9]])
    spread = torch.tensor([1, -1, 1, -1])
    model.of_offsets.variance_logits[2, :, 1] = math.log(4)
    model.of_offsets.means[2, :, 3] += 0.1 * spread
    model.of_classes.variance_logits[2, :, 2] = -math.log(3)
    model.of_classes.means[2, :, 2] += 2 * spread
    model.of_classes.means[0, :, 0] += 3 * spread  # The background's, which does not count.
    found, uncertainties = model.detect_with_uncertainties(torch.zeros(1))
    expected = [[0, 0, 0.4, 0.4, 1, 0.9], [0.5, 0.5, 1, 1, 0, 0.6], NOTHING]
    np.testing.assert_allclose(found[0, :3], expected, atol=1e-6)
    np.testing.assert_allclose(uncertainties[:, 0, :3].T, [[0.8, 0.01, 0.25, 4], [0.5, 0, 0.5, 0], [0] * 4], atol=1e-6)


def test_the_picker_by_hand():
    confidences = [[0.9, 0.5], [0.49, 0], [0.6, 0], [0.8, 0.1]]
    small = [[0.1, 0.1], [9, 0], [0.3, 0], [0.3, 9]]  # Mean 0.2 and deviation 0.1, over the sure detections.
    large = [[10, 10], [99, 0], [10, 0], [50, 99]]  # Mean 20 and deviation 10 times the root of 3.
    scores = image_scores(torch.tensor([small, large]), torch.tensor(confidences) >= 0.5)
    assert scores.tolist() == pytest.approx([-1 / 3**0.5, -math.inf, 1, 3**0.5])
    assert adc_gym.pick("mdn", 4, confidences=confidences, uncertainties=[small, large]).tolist() == [3, 2, 0, 1]
    with pytest.raises(adc_gym.InputError, match="the shape of the confidences"):
        adc_gym.pick("mdn", 1, confidences=confidences, uncertainties=np.ones((4, 4, 3)))


def test_without_any_detection_the_picks_are_random():
    nothing = {"confidences": np.zeros((50, 2)), "uncertainties": np.zeros((4, 50, 2))}
    assert len({tuple(adc_gym.pick("mdn", 5, **nothing, seed=seed)) for seed in range(3)}) == 3


def test_ssd_with_a_mixture_head_learns_its_boxes_and_no_crowd():
    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8))
    backbone.out_channels = [8]
    ssd = detection.ssd.SSD(backbone, detection.anchor_utils.DefaultBoxGenerator([[2]], scales=[0.3, 0.6]), (32, 32), 3)
    model = MixtureSsd(TorchvisionDetector(ssd), 2)
    images = torch.rand(2, 3, 32, 32)
    labels = torch.tensor(
        [[[0.1, 0.2, 0.5, 0.5, 1, 0], [0.6, 0.5, 0.9, 1, 0, 0]], [[0, 0, 0.4, 0.4, 0, CROWD], NOTHING]]
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        model.losses(images, labels).mean().backward()
        optimiser.step()
    found = model.eval()(images)
    assert mean_average_precision(found, labels) == 1 and found[1, 0, 5] < 0.5


def test_ssd300_has_a_mixture_for_each_of_its_8732_anchors():
    with torch.device("meta"):
        model = ssd300(20)
        maps = model.ssd.backbone(torch.zeros(1, 3, 300, 300))
        assert model.ssd.head(list(maps.values())).shape == (1, 8732, 4 * (3 * 4 + 1 + 2 * 21))
    assert model.backbone_name == "vgg16.tv_in1k"


@pytest.mark.usefixtures("untrained_timm")
def test_the_command_learns_picks_and_saves_on_cached_features(adc, tmp_path):
    write_cameras(tmp_path / "cameras", 10)
    options = "--data cameras --image-size 70 --pickers mdn --budget 12 --initial 8 --rounds 1 --seeds 0 --workers 1"
    code, _, error = adc(f"pool {options} --model mdn --updates 40 --out r")
    assert code == 0, error
    assert pd.read_csv("r/results.csv")["mean"][0] > 0.3
    candidates = adc_gym.load_model(next(tmp_path.glob("r/runs/*"))).candidates("cameras/images/north")
    is_detection = candidates.confidences() > 0
    assert is_detection.any() and (candidates.uncertainties() > 0).all(0).equal(is_detection)
    code, _, error = adc(f"pool {options} --updates 1 --out s")
    assert code and "pass --model mdn" in error
