import os

import numpy as np
import pytest
import torch
from hypothesis import settings
from tiny_models import save_image_text_model, save_sentence_model
from torchvision.datasets import utils as downloads

from adc_gym.cli.main import main
from adc_gym.data import default_backbones

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ["HF_HUB_OFFLINE"] = "1"  # Read when the hub's library is first imported.


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ADC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def tiny_encoders(tmp_path_factory):
    with torch.random.fork_rng(devices=[]):
        text = save_sentence_model(tmp_path_factory.mktemp("sentences"), seed=0)
        return text, save_image_text_model(tmp_path_factory.mktemp("photographs"), "Siglip")


@pytest.fixture(autouse=True)
def tiny_defaults(tiny_encoders, monkeypatch):
    """Miniatures take the place of the default encoders, so nothing is downloaded."""
    text, photographs = tiny_encoders
    monkeypatch.setattr(default_backbones, "ENGLISH_MINILM", text)
    monkeypatch.setattr(default_backbones, "MULTILINGUAL_MINILM", f"{text}/")
    monkeypatch.setattr(default_backbones, "PHOTOGRAPHS_ON_CPU", photographs)
    monkeypatch.setattr(default_backbones, "PHOTOGRAPHS_ON_GPU", photographs)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    """torchvision's downloads fail as they do offline, without touching the network."""

    def refuse(*args, **kwargs):
        raise downloads.urllib.error.URLError("no network")

    monkeypatch.setattr(downloads.urllib.request, "urlopen", refuse)


@pytest.fixture
def adc(capsys, tmp_path, monkeypatch):
    """Runs the command line in a scratch folder. Returns the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def call(*words):
        code = main([part for word in words for part in (word.split() if isinstance(word, str) else [str(word)])])
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def untrained_timm(monkeypatch):
    """timm's real networks with random weights, their batch norms fitted so that the features keep their scale."""
    import timm

    create = timm.create_model

    def untrained(name, pretrained=False, **keywords):
        model = create(name, **keywords, **({"depth": 1} if "dinov2" in name else {}))
        if pretrained:
            with torch.no_grad():
                blocks = torch.nn.functional.interpolate(torch.randn(8, 3, 4, 4), 64)
                torch.optim.swa_utils.update_bn([blocks], model)
        return model

    monkeypatch.setattr(timm, "create_model", untrained)
