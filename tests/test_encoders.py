"""Pretrained encoders, on tiny models with random weights: features, their cache, class names and defaults."""

import copy
import io
import json
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tiny_models import WIDTH, save_image_text_model, save_sentence_model

from adc_gym import InputError
from adc_gym.data import backbones, feature_rows
from adc_gym.data.class_names import readable_names
from adc_gym.data.default_backbones import PHOTOGRAPHS_ON_CPU, PHOTOGRAPHS_ON_GPU, default_backbone
from adc_gym.data.encoders import encoder_from_json, encoder_to_json, fit_encoder
from adc_gym.data.feature_cache import FeatureCache, FeatureCacheWarning
from adc_gym.data.image_backbones import ImageBackbone
from adc_gym.data.image_encoders import ImageEncoder
from adc_gym.data.image_networks import PROMPTS
from adc_gym.data.language import is_english
from adc_gym.data.layout import Layout
from adc_gym.data.locations import cache_root
from adc_gym.data.table_encoder import TableEncoder
from adc_gym.data.tables import Table
from adc_gym.data.text_backbones import TextBackbone

TEXTS = ["good", "very bad film", "bad", "", "very very good film", "good", "red fox"]
ENGLISH = ["how do i change my pin", "The pizza and the pasta at Luigi's were great", "Oil prices surge again"]


@pytest.fixture(autouse=True)
def tiny_defaults():
    """These tests are about the real names."""


@pytest.fixture(scope="module")
def sentence_model(tmp_path_factory):
    return save_sentence_model(tmp_path_factory.mktemp("sentences"), seed=0)


@pytest.fixture(scope="module", params=["Siglip", "CLIP"])
def image_text_model(request, tmp_path_factory):
    return save_image_text_model(tmp_path_factory.mktemp(request.param), request.param)


def pictures(count, size=(32, 32)):
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize(size) for _ in range(count)]


def image_table(images):
    cells = []
    for image in images:
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        cells.append(buffer.getvalue())
    return Table(pd.DataFrame({"image": cells}))


def text_table(texts):
    return Table(pd.DataFrame({"text": texts}))


def image_encoder(backbone):
    return ImageEncoder("image", 32, 32, backbone)


def text_encoder(backbone):
    return TableEncoder({}, {}, ["text"], backbone)


def encode_all(encoder, table):
    return encoder.encode(table, "cpu")[np.arange(len(table))]


def scaled(features):
    features = np.asarray(features)
    return features / np.sqrt(np.square(features).mean(1, keepdims=True))


def forbid_loading(monkeypatch):
    for backbone in (ImageBackbone, TextBackbone):
        monkeypatch.setattr(backbone, "load", lambda self: pytest.fail("the model was loaded"))


def test_text_features_are_the_librarys_own(sentence_model):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(sentence_model)
    expected = scaled([model.encode(text) for text in TEXTS])
    features = encode_all(text_encoder(sentence_model), text_table(TEXTS))
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, expected, atol=1e-5)


def test_timm_features_are_the_librarys_own_and_need_no_pickle(tmp_path):
    import timm
    from safetensors.torch import save_file

    model = timm.create_model("test_vit").eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(
        json.dumps({"architecture": "test_vit", "pretrained_cfg": model.pretrained_cfg})
    )
    model.reset_classifier(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = pictures(5, (50, 40))
    with torch.no_grad():
        expected = scaled(torch.cat([model(transform(image)[None]) for image in images]))
    np.testing.assert_allclose(encode_all(image_encoder(str(tmp_path)), image_table(images)), expected, atol=1e-4)
    assert encode_all(image_encoder(f"{tmp_path}@64"), image_table(images)).shape == expected.shape
    assert image_encoder(str(tmp_path)).name_features(["dog", "fox"], "cpu") is None

    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"no model\.safetensors.*--model cnn"):
        encode_all(image_encoder(str(tmp_path)), image_table(images))


def test_both_spellings_of_a_timm_name_share_their_features(untrained_timm, monkeypatch):
    table = image_table(pictures(2))
    first = encode_all(image_encoder("timm/test_efficientnet"), table)
    forbid_loading(monkeypatch)
    np.testing.assert_array_equal(encode_all(image_encoder("test_efficientnet"), table), first)


def test_images_and_names_are_embedded_as_the_library_does(image_text_model):
    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(image_text_model)
    images = pictures(5)
    pixels = AutoImageProcessor.from_pretrained(image_text_model)(images, return_tensors="pt").pixel_values
    prompts = [prompt.format("red fox") for prompt in PROMPTS]
    tokenizer = AutoTokenizer.from_pretrained(image_text_model)
    tokens = tokenizer(prompts, padding="max_length", max_length=16, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = model(input_ids=tokens, pixel_values=pixels)

    encoder = image_encoder(image_text_model)
    names = encoder.name_features(["dog", "RedFox"], "cpu")
    assert encoder.layout == Layout(0, WIDTH, 0)
    assert names.dtype == np.float32
    np.testing.assert_allclose(encode_all(encoder, image_table(images)), scaled(expected.image_embeds), atol=1e-4)
    np.testing.assert_allclose(names[1:], scaled(expected.text_embeds.mean(0, keepdim=True)), atol=1e-4)


def test_a_size_after_the_name_changes_the_features(image_text_model):
    table = image_table(pictures(3))
    own = encode_all(image_encoder(image_text_model), table)
    smaller = encode_all(image_encoder(f"{image_text_model}@24"), table)
    assert smaller.shape == own.shape
    assert not np.allclose(smaller, own)
    with pytest.raises(InputError, match="multiples of 8"):
        encode_all(image_encoder(f"{image_text_model}@20"), table)


def assert_order_does_not_matter(encoder, table):
    together = encode_all(encoder, table)
    shutil.rmtree(cache_root())
    rows = encoder.encode(table, "cpu")
    alone = [rows[np.array([row])][0] for row in reversed(range(len(table)))]
    np.testing.assert_array_equal(alone[::-1], together)


def test_an_images_features_do_not_depend_on_its_company(image_text_model):
    assert_order_does_not_matter(image_encoder(image_text_model), image_table(pictures(7)))


def test_a_texts_features_do_not_depend_on_its_company_in_bfloat16(sentence_model, monkeypatch):
    exact = encode_all(text_encoder(sentence_model), text_table(TEXTS))
    monkeypatch.setattr(TextBackbone, "dtype", torch.bfloat16)
    rounded = encode_all(text_encoder(sentence_model), text_table(TEXTS))
    assert 0 < np.abs(rounded - exact).max() < 0.1
    assert_order_does_not_matter(text_encoder(sentence_model), text_table(TEXTS))


def test_images_are_cached_by_content(image_text_model, tmp_path, monkeypatch):
    encoder = image_encoder(image_text_model)
    images = pictures(3)
    first = encode_all(encoder, image_table(images))
    images[1].save(tmp_path / "a.png")
    files = Table(pd.DataFrame({"image": ["a.png"]}), folder=tmp_path)
    np.testing.assert_array_equal(encode_all(encoder, Table(pd.DataFrame({"image": images}))), first)
    forbid_loading(monkeypatch)
    np.testing.assert_array_equal(encode_all(encoder, files)[0], first[1])
    images[2].save(tmp_path / "a.png")
    np.testing.assert_array_equal(encode_all(encoder, files)[0], first[2])


def test_a_second_process_imports_no_model_library(sentence_model):
    encoder = text_encoder(sentence_model)
    encode_all(encoder, text_table(TEXTS))
    encoder.name_features(["good", "dog"], "cpu")
    script = f"""
import sys, numpy, pandas
from adc_gym.data.encoders import Table, TableEncoder
encoder = {encoder!r}
assert encoder.encode(Table(pandas.DataFrame({{"text": {TEXTS}}})), "cpu")[numpy.arange(7)].shape == (7, {WIDTH})
assert encoder.name_features(["good", "dog"], "cpu").shape == (2, encoder.layout.num_embedding)
assert not {{"sentence_transformers", "timm", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_new_weights_in_the_same_folder_are_noticed(tmp_path):
    before = encode_all(text_encoder(save_sentence_model(tmp_path / "m", seed=1)), text_table(TEXTS))
    after = encode_all(text_encoder(save_sentence_model(tmp_path / "m", seed=2)), text_table(TEXTS))
    assert not np.allclose(before, after)


def test_rows_are_lazy_and_can_be_copied(image_text_model):
    table = image_table(pictures(3))
    table.frame.loc[2, "image"] = b"not an image"
    rows = image_encoder(image_text_model).encode(table, "cpu")
    ids = np.array([1, 0, 1])
    for other in (pickle.loads(pickle.dumps(rows)), copy.deepcopy(rows)):
        np.testing.assert_array_equal(other[ids], rows[ids])
    assert rows[ids[:0]].shape == (0, WIDTH)
    with pytest.raises(InputError, match=r"row 2.*not a readable image"):
        rows[np.array([2])]


def test_an_interrupted_encoding_keeps_what_it_had_done(sentence_model, monkeypatch):
    network = TextBackbone(sentence_model, "cpu").load()
    embed = network.embed
    done = []

    def interrupt_second_batch(items, rows, batch_size):
        if done:
            raise KeyboardInterrupt
        done.extend(rows)
        return embed(items, rows, batch_size)

    monkeypatch.setattr(feature_rows, "_SAVE_EVERY_SECONDS", -1)
    monkeypatch.setattr(network, "embed", interrupt_second_batch)
    with pytest.raises(KeyboardInterrupt):
        encode_all(text_encoder(sentence_model), text_table(TEXTS))
    forbid_loading(monkeypatch)
    assert text_encoder(sentence_model).encode(text_table(TEXTS), "cpu")[np.array(done)].any()


def test_the_first_writer_wins_and_a_damaged_vector_is_replaced():
    first = FeatureCache("model", "identity")
    second = FeatureCache("model", "identity")
    first.add({b"a": np.ones(2)})
    standing = second.add({b"a": np.zeros(2), b"b": np.zeros(2)})
    assert standing[b"a"].tolist() == [1, 1]
    assert FeatureCache("model", "another identity").get([b"a"]) == {}

    with closing(sqlite3.connect(first.path)) as connection, connection:
        connection.execute("UPDATE features SET vector = x'00' WHERE key = ?", [b"a"])
    assert list(first.get([b"a", b"b"])) == [b"b"]
    first.add({b"a": np.full(2, 3)})
    assert second.get([b"a"])[b"a"].tolist() == [3, 3]


def test_a_cache_that_cannot_be_used_gives_one_warning_and_the_same_features(sentence_model, monkeypatch):
    encoder = text_encoder(sentence_model)
    expected = encode_all(encoder, text_table(TEXTS))
    (file,) = cache_root().iterdir()
    file.write_bytes(b"damaged" * 100)
    for root, remedy in [(cache_root(), "delete that file"), (file / "below a file", "set ADC_CACHE_DIR")]:
        monkeypatch.setenv("ADC_CACHE_DIR", str(root))
        with pytest.warns(FeatureCacheWarning, match=remedy) as caught:
            np.testing.assert_array_equal(encode_all(encoder, text_table(TEXTS)), expected)
        assert len(caught) == 1


def test_the_cache_lies_under_the_data_root_by_default(tmp_path, monkeypatch):
    monkeypatch.delenv("ADC_CACHE_DIR")
    monkeypatch.setenv("ADC_DATA_DIR", str(tmp_path))
    assert cache_root() == tmp_path / "features"


def test_without_a_network_the_error_names_the_model_and_the_way_out(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"'nobody/pictures'.*--model cnn"):
        image_encoder("nobody/pictures").encode(image_table(pictures(1)), "cpu")
    with pytest.raises(InputError, match=r"'nobody/words'.*--model mlp"):
        text_encoder("nobody/words").encode(text_table(TEXTS), "cpu")
    with pytest.raises(InputError, match=r"no_such_net'.*--model cnn"):
        encode_all(image_encoder("no_such_net"), image_table(pictures(1)))


def test_a_text_model_is_refused_for_images(sentence_model):
    with pytest.raises(InputError, match="is a bert model"):
        encode_all(image_encoder(sentence_model), image_table(pictures(1)))


def test_loading_prints_nothing_and_keeps_the_random_state(tmp_path, capfd):
    folder = save_sentence_model(tmp_path / "m", seed=3)
    capfd.readouterr()
    state = torch.get_rng_state()
    encode_all(text_encoder(folder), text_table(TEXTS))
    assert tuple(capfd.readouterr()) == ("", "")
    assert torch.get_rng_state().equal(state)


def test_names_become_words():
    names = ["pto_balance", "flightStatus", "PTOBalance", "TVs", "t-shirt", "猫"]
    assert readable_names(names) == ["pto balance", "flight Status", "PTO Balance", "TVs", "t-shirt", "猫"]


@pytest.mark.parametrize("names", [[0, 1], ["1.5", "-2"], ["class_0", "class_1"], ["+", "-"], ["1", "2", "other"]])
def test_numbers_are_not_names(names, sentence_model):
    assert text_encoder(sentence_model).name_features(names, "cpu") is None


def test_a_name_has_the_features_of_the_same_text(sentence_model):
    encoder = text_encoder(sentence_model)
    names = encoder.name_features(["red_fox", "good"], "cpu")
    np.testing.assert_array_equal(names, encode_all(encoder, text_table(["red fox", "good"])))
    assert text_encoder(None).name_features(["good", "bad"], "cpu") is None
    assert image_encoder(None).name_features(["good", "bad"], "cpu") is None


def test_the_layout_describes_the_vector(sentence_model):
    table = Table(pd.DataFrame({"size": [1, None, 3], "lane": ["a", "b", "a"], "text": ["good", "", "bad " * 500]}))
    kinds = {"size": "numeric", "lane": "categorical", "text": "text"}
    plain = fit_encoder(table, np.arange(3), kinds, None, sentence_model)
    cases = [
        (plain, Layout(4, WIDTH, 0)),
        (replace(plain, characters=True), Layout(4, WIDTH, 256)),
        (replace(plain, backbone=None), Layout(4, 0, 256)),
        (replace(plain, backbone=None, characters=True), Layout(4, 0, 512)),
        (replace(plain, backbone=None, characters=True, text=[]), Layout(4, 0, 0)),
    ]
    for encoder, layout in cases:
        assert encoder.layout == layout
        assert encode_all(encoder, table).shape == (3, layout.num_table + layout.num_embedding + layout.num_tokens)

    vectors = encode_all(replace(plain, characters=True), table)
    ids = vectors[:, -256:]
    np.testing.assert_array_equal(vectors[:, :-256], encode_all(plain, table))
    assert (ids > 0).sum(1).tolist() == [4 + 3 + 2, 0, 3 + 2 + 1]  # The runs in " good " and in " bad ".
    assert ids.max() < 2**16


def test_a_stored_encoder_without_the_characters_field_has_none():
    encoder = replace(text_encoder(None), characters=True)
    record = json.loads(json.dumps(encoder_to_json(encoder)))
    assert encoder_from_json(record) == encoder
    del record["characters"]
    assert encoder_from_json(record) == text_encoder(None)


@pytest.mark.parametrize(
    ("size", "image_size", "device", "expected"),
    [
        ((28, 28), None, "cpu", None),
        ((32, 32), 128, "cpu", None),
        ((64, 64), None, "cpu", None),
        ((200, 150), 48, "cpu", None),
        ((64, 128), None, "cpu", PHOTOGRAPHS_ON_CPU),
        ((200, 150), None, "cuda:0", PHOTOGRAPHS_ON_GPU),
    ],
)
def test_photographs_get_a_backbone_and_small_images_do_not(size, image_size, device, expected):
    table = image_table(pictures(2, size))
    assert default_backbone(table, np.arange(2), {"image": "image"}, image_size, device) == expected


@pytest.mark.parametrize(("num_large", "expected"), [(2, None), (10, PHOTOGRAPHS_ON_CPU)])
def test_crops_of_all_sizes_are_photographs_but_a_stray_large_file_changes_nothing(num_large, expected):
    table = image_table(pictures(num_large, (120, 90)) + pictures(40, (24, 22)))
    assert default_backbone(table, np.arange(len(table)), {"image": "image"}, None, "cpu") == expected


def test_the_text_of_the_pool_alone_chooses_the_sentence_encoder():
    table = text_table([*ENGLISH, None, "Le service était très lent"])
    assert default_backbone(table, np.arange(4), {"text": "text"}, None, "cpu") == backbones.ENGLISH_MINILM
    assert default_backbone(table, np.arange(5), {"text": "text"}, None, "cpu") == backbones.MULTILINGUAL_MINILM
    assert default_backbone(table, np.arange(5), {"text": "categorical"}, None, "cpu") is None


@pytest.mark.parametrize(
    "text",
    [
        "Ich kann mein Passwort nicht finden",
        "quiero cancelar mi pedido",
        "Het eten was niet lekker",
        "Serikali yatangaza bajeti mpya",
        "Где мой заказ",
        "我的订单在哪里",
    ],
)
def test_a_tenth_in_another_language_counts_and_a_stray_text_does_not(text):
    assert not is_english([*ENGLISH * 3, text])
    assert is_english([*ENGLISH * 30, text, "12345", ""])
