"""`adc predict`, ONNX files, and a saved model's module."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from box_files import write_cameras
from PIL import Image
from tiny_models import save_image_text_model

import adc_gym
from adc_gym import Campaign, InputError
from adc_gym.data.image_backbones import ImageBackbone
from adc_gym.data.images import ImageColumn
from adc_gym.data.tables import Table
from adc_gym.learners import saved
from adc_gym.learners.deploy import onnx_file
from adc_gym.learners.deploy.onnx_file import OnnxExport
from adc_gym.learners.deploy.pixels import BackboneFeatures


def vehicles(size=80, seed=0):
    """With a column of each kind, missing values, a long tail and an outlier."""
    rng = np.random.default_rng(seed)
    length = rng.uniform(3, 13, size)
    return pd.DataFrame(
        {
            "source": rng.choice(["north", "south"], size),
            "length": np.where(np.arange(size) == 0, 999_999, length),
            "load": np.where(rng.random(size) < 0.1, np.nan, rng.lognormal(0, 3, size)),
            "seen": pd.to_datetime(rng.integers(19_000, 19_400, size), unit="D").astype(str),
            "lane": rng.choice(["left", "right"], size),
            "label": np.where(length > 8, "bus", "=car"),
        }
    )


def in_runtime(path, inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    return session.run(None, {session.get_inputs()[0].name: inputs(metadata)})[0]


def photographs(count, size=(90, 70)):
    rng = np.random.default_rng(count)
    return [Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize(size) for _ in range(count)]


@pytest.fixture(scope="module")
def table_campaign(tmp_path_factory):
    return Campaign.init(tmp_path_factory.mktemp("vehicles"), vehicles(), budget=99)


def test_predictions_from_a_campaign_and_from_its_model(adc, table_campaign):
    new = vehicles(20, seed=1).iloc[1:].rename(columns={"label": "prediction"})
    new.to_csv("new.csv", index=False)
    table_campaign.export(model="model")
    assert adc("predict", table_campaign.folder, "--data new.csv --out 1.xlsx")[0] == 0
    assert adc("predict model --data new.csv --out 2.csv")[0] == adc("predict model --data new.csv --out 2.csv")[0] == 0
    found = pd.read_excel("1.xlsx")
    assert found["prediction"].tolist() == table_campaign.model().predict(new).tolist()
    assert (found["prediction"] == found["prediction (data)"]).mean() > 0.85
    assert np.allclose(found[["probability =car", "probability bus"]], table_campaign.model().predict_proba(new))
    assert set(pd.read_csv("2.csv")["prediction"]) == {"bus", "'=car"}
    vehicles().to_csv("other.csv")
    for out in ("new.csv", "other.csv"):
        assert "choose another name" in adc("predict model --data new.csv --out", out)[2]
    assert "cannot open the model" in adc("predict nowhere --data new.csv --out 3.csv")[2]


def test_predictions_of_a_model_that_was_trained_on_arrays(adc):
    assert adc("run --task digits --budget 40 --updates 30 --workers 1 --out r")[0] == 0
    digits = np.random.default_rng(0).integers(256, size=(3, 1, 8, 8), dtype=np.uint8)
    np.save("digits.npy", digits)
    Path("files").mkdir()
    for number, digit in enumerate(digits):
        Image.fromarray(digit[0]).save(f"files/{number}.png")
    assert adc("predict r --data digits.npy --out 1.csv")[0] == adc("predict r --data files --out 2.parquet")[0] == 0
    expected = adc_gym.load_model(next(Path("r/runs").iterdir())).predict_proba(digits)
    for found in (pd.read_csv("1.csv"), pd.read_parquet("2.parquet")):
        assert np.allclose(found.filter(like="probability"), expected, atol=1e-6)


def test_a_detector_gives_a_row_per_image_and_no_onnx_file(adc, tmp_path, untrained_timm):
    write_cameras(tmp_path / "data", 2)
    model = Campaign.init("c", "data", budget=9, updates=2, image_size=64).model()
    assert adc("predict c --data data/images --out found.jsonl")[0] == 0
    found = pd.read_json("found.jsonl", lines=True)
    assert found["image"].tolist() == ["north/0.png", "north/1.png", "south/0.png", "south/1.png"]
    assert found["prediction"].map(len).sum() == len(model.detect("data/images"))
    assert sum(map(len, model.boxes("data/images", 0))) == len(model.detect("data/images", 0)) > 0
    assert "cannot be exported" in adc("export c --onnx model.onnx")[2]


def test_the_head_in_onnx_takes_a_rows_numbers(adc, table_campaign):
    code, out, error = adc("export", table_campaign.folder, "--onnx model.onnx")
    assert code == 0 and "seen (days since 1970)" in out, error
    new = vehicles(30, seed=1)
    new.loc[1, "lane"] = "verge"

    def numbers(metadata):
        assert metadata["classes"] == ["=car", "bus"]
        lanes = pd.Index(metadata["categories"]["lane"]).get_indexer(new["lane"])
        days = (pd.to_datetime(new["seen"]) - pd.Timestamp(0)).dt.days
        return new.assign(lane=lanes, seen=days)[metadata["columns"]].to_numpy(np.float32)

    assert np.allclose(in_runtime("model.onnx", numbers), table_campaign.model().predict_proba(new), atol=1e-3)


@pytest.mark.parametrize("model", [None, "cnn"])
def test_onnx_and_the_module_take_raw_pixels(tmp_path, model):
    frame = pd.DataFrame({"image": photographs(24), "source": ["a", "b"] * 12, "label": ["dog", "fox", "red"] * 8})
    trained = Campaign.init(tmp_path / "c", frame, budget=99, model=model, updates=10).model()
    assert bool(trained.encoder.backbone) == (model is None)
    assert trained.export_onnx(tmp_path / "model.onnx").difference < 0.01
    new = photographs(2, (61, 130))
    expected = trained.predict_proba(new)
    assert np.allclose(in_runtime(tmp_path / "model.onnx", lambda _: np.stack(new)), expected, atol=0.01)
    if model is None:
        pixels = torch.from_numpy(np.stack(new)).permute(0, 3, 1, 2) / 255
        assert np.allclose(trained.module(pixels).softmax(1).detach(), expected, atol=0.01)


@pytest.mark.parametrize("name", ["CLIP", "test_resnet.r160_in1k"])
def test_backbones_that_crop_see_the_same_pixels(tmp_path, untrained_timm, name):
    backbone = ImageBackbone(save_image_text_model(tmp_path, name) if name == "CLIP" else name, "cpu")
    features = BackboneFeatures(backbone.tower()._replace(network=torch.nn.Conv2d(3, 3, 1)))
    for image in photographs(1, (301, 200)) + photographs(1, (30, 47)):
        column = ImageColumn(Table(pd.Series([image], dtype=object).to_frame("image")), "image")
        expected = (backbone.load()._prepare(column, 0) * features.spread + features.mean) * 255
        found = features.resize(torch.from_numpy(np.array(image)).permute(2, 0, 1)[None])[0]
        assert (found - expected).abs().max() < 2.1 and (found - expected).abs().mean() < 0.3


def test_a_campaigns_export_says_what_it_wrote_and_checked(adc, table_campaign, monkeypatch):
    monkeypatch.setattr(saved, "export_onnx", lambda model, path, *_: OnnxExport(path, "rows", "classes", 8, 1e-6))
    out = adc("campaign export", table_campaign.folder, "--onnx model.onnx --labels labels.csv")[1]
    assert "Wrote labels.csv" in out and "differs from the model by at most 1e-06 on 8 items" in out


def test_an_onnx_file_that_differs_or_cannot_be_made_is_refused(tmp_path, table_campaign, monkeypatch):
    monkeypatch.setattr(onnx_file, "_convert", lambda *_: b"")
    monkeypatch.setattr(onnx_file, "_run", lambda _, raw: np.full((len(raw.batches[0]), 2), 0.5))
    with pytest.raises(InputError, match="differs from this one"):
        table_campaign.export(onnx=tmp_path / "model.onnx")
    texts = pd.DataFrame({"text": [f"a very good film, part {i}" for i in range(9)], "source": "a"})
    campaign = Campaign.init(tmp_path / "c", texts.assign(label=["a", "b", "c"] * 3), budget=9, model="mlp", updates=2)
    with pytest.raises(InputError, match="cannot split text"):
        campaign.export(onnx=tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
