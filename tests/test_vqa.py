import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from vqa_files import write_vqa

import adc_gym


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("vqa")
    write_vqa(root)
    return root


@pytest.fixture(scope="module")
def task(folder):
    return adc_gym.load_task("vqa", folder, model=str(folder / "model"), image_size=16)


def test_the_split_is_by_image(task):
    assert task.source_names == ("yes/no", "number", "other") and task.sizes.tolist() == [24] * 3
    assert not set(task.pool.ids // 3) & set(task.test.ids // 3)


def test_cached_features_and_padding_give_the_whole_models_loss_on_the_answer_alone(task, folder):
    rows = np.arange(6)
    inputs, labels = task.pool.take_inputs(rows), task.pool.take_labels(rows)
    ours = task.objective.training_losses(task.model(), inputs, labels, 0)
    whole = transformers.AutoModelForImageTextToText.from_pretrained(folder / "model")
    for row, id in enumerate(task.pool.ids[rows]):
        prompt, answer = (each[each >= 0].long() for each in (inputs[row, : task.encoder.prompt_length], labels[row]))
        pixels = torch.full((1, 1, 3, 16, 16), -1.0 if id // 3 % 2 else 1.0)
        masked = torch.cat([torch.full_like(prompt, -100), answer])
        theirs = whole(input_ids=torch.cat([prompt, answer])[None], pixel_values=pixels, labels=masked[None]).loss
        assert ours[row].item() == pytest.approx(theirs.item(), rel=1e-4)


def test_token_accuracy_leaves_out_the_end_and_the_padding(task):
    labels = torch.tensor([[7, 8, 5, -1], [9, 5, -1, -1]])
    right = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 1]]).float()
    assert task.objective.score(torch.stack([right, right], 2), labels) == pytest.approx(1 / 3)


def test_adapters_learn_from_the_image_and_are_all_that_is_saved(adc, folder, tmp_path):
    options = "--image-size 16 --budget 48 --updates 200 --learning-rate 0.01 --out r"
    code, _, error = adc("run --task vqa --data-dir", folder, "--model", folder / "model", options)
    assert code == 0, error
    assert pd.read_csv("r/results.csv")["worst"][0] == 1
    model = adc_gym.load_model(tmp_path / "r/runs/default-budget48-seed0")
    assert all("lora" in name for name in model.module.state_dict())
    images = [Image.new("RGB", (9, 9), colour) for colour in ("black", "white")]
    assert model.predict(pd.DataFrame({"image": images, "question": "what colour is it"})).tolist() == [
        "deep black",
        "white",
    ]


def test_mistakes_are_named(folder, tmp_path):
    with pytest.raises(adc_gym.InputError, match="put v2_OpenEnded"):
        adc_gym.load_task("vqa", tmp_path)
    with pytest.raises(adc_gym.InputError, match="multiple of 8 up to 16"):
        adc_gym.load_task("vqa", folder, model=str(folder / "model"))
