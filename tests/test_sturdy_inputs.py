"""Inputs as they really come: wild values, odd files and unusual containers."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import write_images
from PIL import Image

import adc_gym
from adc_gym import Campaign, InputError, task_from_arrays, task_from_table
from adc_gym.cli.main import main
from adc_gym.data.encoders import encoder_from_json
from adc_gym.data.images import list_images
from adc_gym.data.layout import Layout
from adc_gym.data.table_files import read_table

X = np.random.default_rng(0).normal(size=(1000, 3))
LABELS = (X[:, 0] > 0).astype(int)
SOURCES = ["a", "b"] * 500
FIRST_COLUMNS = {
    "outliers": np.where(np.arange(1000) % 300 == 1, 999_999, X[:, 0]),
    "long tail": np.exp(4 * X[:, 0]),
    "offset": 1.7e9 + X[:, 0],
}


def frame(size=100, **columns):
    return pd.DataFrame(
        {"p": X[:size, 0], "q": X[:size, 1], "source": SOURCES[:size], "label": LABELS[:size]} | columns
    )


def all_inputs(task):
    return task.pool.take_inputs(np.arange(len(task.pool))).tolist()


@pytest.mark.parametrize("model", [None, "mlp"])
@pytest.mark.parametrize("as_table", [True, False])
@pytest.mark.parametrize("column", FIRST_COLUMNS.values(), ids=FIRST_COLUMNS)
def test_outliers_skew_and_offsets_leave_the_score_high(column, as_table, model):
    data = frame(1000, p=column) if as_table else np.c_[column, X[:, 1]]
    task = task_from_table(data, model=model) if as_table else task_from_arrays(data, LABELS, SOURCES, model=model)
    result = adc_gym.run(task, "equal", budget=200, purchase_size=50, **({"updates": 100} if model else {}))
    assert result.mean > 0.93
    assert (result.model.predict(data) == LABELS).mean() > 0.93


def test_an_infinite_value_in_an_array_is_refused():
    with pytest.raises(InputError, match="infinite"):
        task_from_arrays(np.where(X > 3, np.inf, X), LABELS, SOURCES)


def test_an_encoder_stored_by_the_first_release_reads_as_it_did():
    numbers = {"p": {"kind": "numeric", "form": None, "mean": 1.0, "spread": 2.0, "flag": True}}
    record = {"type": "TableEncoder", "numbers": numbers, "categories": {"c": ["red", "Red", "True"]}, "text": ["t"]}
    rows = read_table(pd.DataFrame({"p": [999, None], "c": ["Red", "TRUE"], "t": "\N{GRINNING FACE}"}))
    inputs = encoder_from_json(record).encode(rows, None)[np.arange(2)]
    assert inputs[:, :5].tolist() == [[20, 0, 0, 1, 0], [0, 1, 0, 0, 1]]
    assert not inputs[:, 5:].any()


@pytest.mark.parametrize("later", ["plain", '"quoted, properly"', 'it is 5"'])
@pytest.mark.parametrize("last", [True, False])
def test_a_quote_that_is_never_closed_is_reported_with_its_line(tmp_path, later, last):
    texts = ["plain"] * 50 + ['"so he said'] + ["plain"] * 20 + [later] + ["plain"] * 28
    form = "{1},{0}" if last else "{0},{1}"
    lines = [form.format("text", "label"), *(form.format(text, "a") for text in texts)]
    (tmp_path / "data.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match="line 52: a cell opens a quotation mark"):
        read_table(tmp_path / "data.csv", ["label"])


def test_cells_of_several_lines_and_huge_cells_are_read(tmp_path):
    texts = ['he said "no",\nand left', '5" wide', "a\tb\nc", "word " * 40_000, "end"]
    for separator in ",\t":
        pd.DataFrame({"text": texts, "label": "a"}).to_csv(tmp_path / "data.csv", index=False, sep=separator)
        assert read_table(tmp_path / "data.csv", ["label"]).column("text").tolist() == texts


def test_emoji_are_read(rng):
    faces = np.array(["\N{POUTING FACE}", "\N{GRINNING FACE}"])[LABELS[:200]]
    texts = [f"order {index} came to us today{face}" for index, face in enumerate(faces)]
    task = task_from_table(frame(200, text=texts).drop(columns=["p", "q"]), model="mlp")
    assert adc_gym.run(task, "equal", updates=150).worst > 0.9


@pytest.mark.parametrize(
    ("white", "dtype", "suffix"), [(1, np.float32, "tif"), (4095, np.uint16, "png"), (255, np.uint8, "avif")]
)
def test_deep_float_and_avif_images_keep_their_shades(tmp_path, white, dtype, suffix):
    for label, shade in [("dark", 0.2), ("light", 1)]:
        (tmp_path / label).mkdir()
        for index in range(3):
            Image.fromarray(np.full((8, 8), shade * white).astype(dtype)).save(tmp_path / label / f"{index}.{suffix}")
    pixels = task_from_table(tmp_path).pool.inputs[np.array([0, 5])]
    assert pixels.mean(axis=(1, 2, 3)) == pytest.approx([51, 255], abs=2)


@pytest.mark.parametrize(
    ("model", "advice"), [("cnn", "to 64 x 48; for finer detail, pass --image-size 512"), (None, "--model cnn")]
)
def test_shrinking_is_stated(model, advice):
    images = pd.DataFrame({"image": [Image.new("L", (512, 384))] * 4, "label": [0, 1] * 2})
    shown = task_from_table(images, model=model).describe()
    assert "Images of 512 x 384 pixels are shrunk" in shown
    assert advice in shown
    assert "shrunk" not in task_from_table(images, model="cnn", image_size=512).describe()


def test_links_in_a_folder_list_each_file_once(tmp_path):
    root = tmp_path / "images"
    write_images(root, 2)
    write_images(tmp_path / "elsewhere", 1)
    for name, target in [
        ("dark/up", root),
        ("dark/higher", tmp_path),
        ("alias", root / "light"),
        ("more", tmp_path / "elsewhere/dark"),
    ]:
        (root / name).symlink_to(target)
    assert list_images(root) == ["dark/0.png", "dark/1.png", "light/0.png", "light/1.png", "more/0.png"]


def test_two_columns_of_one_name_are_both_read_or_both_ignored(tmp_path):
    frame(r=X[:100, 2]).rename(columns={"r": "q"}).to_csv(tmp_path / "data.csv", index=False)
    assert task_from_table(tmp_path / "data.csv", columns={"q": "ignore"}).encoder.columns == ["p"]
    task = task_from_table(tmp_path / "data.csv")
    assert task.encoder.columns == ["p", "q", "q.1"]
    assert len(adc_gym.run(task, "equal", budget=20).model.predict(tmp_path / "data.csv")) == 100


def test_an_input_named_source_is_kept_unless_it_is_the_sources():
    inputs = pd.DataFrame({"p": X[:, 0], "source": np.where(X[:, 1] > 0, "search", "advert")})
    task = task_from_arrays(inputs, LABELS, SOURCES)
    assert (task.encoder.columns, task.source_names) == (["p", "source"], ("a", "b"))
    assert task_from_arrays(inputs, LABELS, inputs["source"]).encoder.columns == ["p"]


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    rows = frame(day=pd.date_range("2024-03-01", periods=100), open=[True, False, None, True] * 25)
    with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
        pd.DataFrame({"about": ["a survey"], "year": 2024}).to_excel(writer, sheet_name="Notes", index=False)
        rows.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert np.allclose(all_inputs(task_from_table(tmp_path / "data.xlsx")), all_inputs(task_from_table(rows)))


def test_a_folder_of_shards_is_one_table_with_the_columns_of_its_paths(tmp_path):
    rows = frame(split=["train"] * 60 + ["test"] * 40)
    for (source, split), part in rows.groupby(["source", "split"]):
        (tmp_path / f"data/source={source}").mkdir(parents=True, exist_ok=True)
        part.drop(columns=["source", "split"]).to_parquet(tmp_path / f"data/source={source}/{split}-00000.parquet")
    (tmp_path / "data/_SUCCESS").touch()
    task = task_from_table(tmp_path / "data")
    assert (task.source_names, len(task.pool), len(task.test)) == (("a", "b"), 60, 40)
    assert "Added 60 items" in str(Campaign.init(tmp_path / "campaign", tmp_path / "data", budget=99).started)


@pytest.mark.parametrize("form", ["parquet", "jsonl", "numpy text", "json text"])
@pytest.mark.parametrize(("width", "layout"), [(6, Layout(num_table=6)), (32, Layout(num_embedding=32))])
def test_a_column_of_lists_is_used_as_features(tmp_path, rng, form, width, layout):
    vectors = rng.normal(size=(100, width)) + 2 * LABELS[:100, None]
    rows = frame(vector=list(vectors) if form != "json text" else vectors.tolist()).drop(columns=["p", "q"])
    path = tmp_path / f"data.{'csv' if 'text' in form else form}"
    writers = {"parquet": rows.to_parquet, "jsonl": lambda path: rows.to_json(path, orient="records", lines=True)}
    writers.get(form, rows.to_csv)(path)
    task = task_from_table(path)
    assert task.encoder.layout == layout
    model = adc_gym.run(task, "equal", budget=30, purchase_size=10).model
    assert (model.predict(vectors) == LABELS[:100]).mean() > 0.9


def test_a_campaign_learns_from_embeddings_and_uneven_lists_are_refused(tmp_path, rng):
    vectors = list(rng.normal(size=(100, 32)) + 2 * LABELS[:100, None])
    rows = frame(vector=vectors).drop(columns=["p", "q"])
    campaign = Campaign.init(tmp_path / "campaign", rows.assign(label=rows["label"][:30]), budget=99)
    campaign.export(model=tmp_path / "model")
    assert (adc_gym.load_model(tmp_path / "model").predict(rows).astype(int) == LABELS[:100]).mean() > 0.9
    with pytest.raises(InputError, match="row 99, column 'vector': a list of 3 numbers"):
        task_from_table(rows.assign(vector=[*vectors[:99], np.ones(3)]))


def test_too_many_columns_are_refused_before_the_rows_are_parsed(tmp_path):
    (tmp_path / "data.csv").write_text(",".join(f"column_number_{index}" for index in range(10_001)) + "\nbroken\n")
    with pytest.raises(InputError, match="10,001 columns; the limit is 10,000"):
        task_from_table(tmp_path / "data.csv")


def test_output_in_a_narrow_encoding_does_not_crash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame(source=["Łódź", "b"] * 50).to_csv("data.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["run", "--data", "data.csv", "--budget", "20"]) == 0
    assert b"\\u0141\xf3d\\u017a" in sys.stdout.buffer.getvalue()
