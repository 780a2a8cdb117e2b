import io
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from helpers import finish, write_images
from PIL import Image

import adc_gym
from adc_gym import InputError, task_from_arrays, task_from_table
from adc_gym.data.encoders import as_table
from adc_gym.data.image_encoders import ImageEncoder
from adc_gym.data.images import ImageColumn
from adc_gym.tasks import options

GREY = np.arange(96, dtype=np.uint8).reshape(8, 12) * 2


def encoded(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, "PNG", **options)
    return buffer.getvalue()


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(Image.fromarray(GREY).transpose(Image.Transpose.ROTATE_90), exif=exif)


@pytest.mark.parametrize(
    "cell",
    [
        *(encoded(Image.fromarray(GREY).convert(mode)) for mode in ["L", "LA", "P", "RGB", "RGBA"]),
        encoded(Image.fromarray(GREY.astype(np.uint16) * 257)),
        rotated(),
        {"bytes": encoded(Image.fromarray(GREY)), "path": "elsewhere.png"},
    ],
    ids=["L", "LA", "P", "RGB", "RGBA", "16-bit", "EXIF", "Hugging Face"],
)
def test_every_way_to_store_an_image_gives_the_same_pixels(cell, tmp_path):
    pd.DataFrame({"image": [cell] * 4, "label": [0, 1] * 2}).to_parquet(tmp_path / "data.parquet")
    pixels = task_from_table(tmp_path / "data.parquet").pool.take_inputs(np.arange(1))
    assert pixels.tolist() == [[GREY.tolist()] * 3]


def test_a_drawing_on_a_transparent_ground_stays_visible():
    drawing = Image.new("RGBA", (2, 1))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    task = task_from_table(pd.DataFrame({"image": [drawing] * 4, "label": [0, 1] * 2}))
    assert task.pool.take_inputs(np.arange(1))[0, 0].tolist() == [[0, 255]]


@pytest.mark.parametrize(
    ("folders", "sources", "sizes"),
    [
        ([""], ("dark", "light"), (16, 4)),
        (["cam 10", "cam 2"], ("cam 2", "cam 10"), (32, 8)),
        (["train", "Test"], ("dark", "light"), (20, 20)),
        (["train/north", "val/north"], ("north",), (20, 20)),
    ],
)
def test_folder_layouts_with_stray_files(tmp_path, folders, sources, sizes):
    for seed, folder in enumerate(folders):
        write_images(tmp_path / folder, seed=seed)
    for stray in ["notes.txt", "dark/Thumbs.db", "dark/._0.png", "__MACOSX/dark/0.png"]:
        (path := tmp_path / folders[0] / stray).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not an image")
    (first := tmp_path / folders[0] / "dark/0.png").rename(first.with_suffix(".PNG"))
    task = task_from_table(tmp_path)
    assert (task.source_names, task.classes) == (sources, ("dark", "light"))
    assert (len(task.pool), len(task.test)) == sizes


def test_only_bought_images_are_read_in_an_episode(tmp_path, monkeypatch):
    write_images(tmp_path, 50)
    task, seen, read = task_from_table(tmp_path), [], ImageColumn.read
    monkeypatch.setattr(ImageColumn, "read", lambda self, row, size: seen.append(row) or read(self, row, size))
    assert finish(task, "ucb", budget=12, updates=5, picker="random").episodes.simulation.collection.ids == seen


@pytest.mark.parametrize(("num_sources", "tested"), [(2, 10), (5, 4), (10, 3)])
def test_a_larger_pool_of_photographs_has_no_more_test_items(rng, monkeypatch, num_sources, tested):
    monkeypatch.setattr(options, "_TEST_PHOTOGRAPHS", 20)
    monkeypatch.setattr(options, "_LEAST_TEST_PHOTOGRAPHS", 3)
    photographs = rng.integers(256, size=(200, 65, 65), dtype=np.uint8)
    labels = np.arange(200) // 100
    sources = np.arange(200) % num_sources
    frame = pd.DataFrame({"image": list(map(Image.fromarray, photographs)), "label": labels, "source": sources})
    for task in (
        task_from_table(frame),
        task_from_table(frame, model="cnn"),
        task_from_arrays(photographs, labels, sources),
    ):
        assert np.bincount(task.test.sources).tolist() == [tested] * num_sources
    assert len(task_from_table(frame, test_share=0.5).test) == 100
    assert len(task_from_arrays(photographs[:, :64, :64], labels, sources).test) == 40


def test_a_run_on_photographs_reads_only_a_sample_of_a_large_pool(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(options, "_TEST_PHOTOGRAPHS", 20)
    monkeypatch.setattr(options, "_LEAST_TEST_PHOTOGRAPHS", 20)
    monkeypatch.setattr("adc_gym.core.arrivals._LEAST_ENCODED_PHOTOGRAPHS", 128)
    cells = [
        encoded(Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).resize((65, 65), 0))
        for _ in range(2000)
    ]
    seen = set()
    read = ImageColumn.read
    monkeypatch.setattr(ImageColumn, "read", lambda self, row, at_least: seen.add(row) or read(self, row, at_least))
    task = task_from_table(pd.DataFrame({"image": cells, "label": [0, 1] * 1000, "source": "one"}))
    assert len(seen) <= 625  # The search for copies.
    seen.clear()
    adc_gym.run(task, budget=16)
    assert len(seen) <= 128 + 20 + 1


def deep_png(values, colour_type):
    """Pillow cannot write 16-bit colour."""

    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def deep_tiff(values, order, *, compressed):
    content = values.astype(f"{order}u2").tobytes()
    content = zlib.compress(content) if compressed else content
    height, width, channels = values.shape
    tags = {
        256: width,
        257: height,
        258: 16,
        259: 8 if compressed else 1,
        262: 2,
        273: 8,
        277: channels,
        279: len(content),
    }
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(content))
    return start + content + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def with_alpha(values, alpha):
    return np.dstack([values, np.full(values.shape[:2], alpha)])


DEEP_COLOUR = {
    "PNG": lambda values: deep_png(values, 2),
    "PNG, 16-bit alpha": lambda values: deep_png(with_alpha(values, 65535), 6),
    "PNG, alpha as deep as the colours": lambda values: deep_png(with_alpha(values, values.max()), 6),
    "grey PNG with alpha": lambda values: deep_png(with_alpha(values[..., 0], 65535), 4),
    "little-endian TIFF": lambda values: deep_tiff(values, "<", compressed=False),
    "big-endian TIFF": lambda values: deep_tiff(values, ">", compressed=False),
    "compressed TIFF": lambda values: deep_tiff(values, ">", compressed=True),
    "PPM": lambda values: b"P6 12 8 65535 " + values.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("form", DEEP_COLOUR)
def test_deep_colour_keeps_its_shades(form, bits):
    colours = np.dstack([255 - GREY] * 3 if "grey" in form else [255 - GREY, GREY, GREY // 2])
    cell = DEEP_COLOUR[form]((colours / 255 * (2**bits - 1)).round())
    task = task_from_table(pd.DataFrame({"image": [cell] * 4, "label": [0, 1] * 2}))
    assert np.array_equal(task.pool.take_inputs(np.arange(1))[0].permute(1, 2, 0), colours)


def test_labellers_get_deep_images_as_bright_as_the_model_does(tmp_path):
    cells = [deep_png(np.full((8, 8, 3), 4095 - index), 2) for index in range(4)]
    pool = pd.DataFrame({"image": cells, "source": "one"})
    campaign = adc_gym.Campaign.init(tmp_path / "campaign", pool, classes=["no", "yes"], budget=4, model="none")
    campaign.next(1, out=tmp_path / "batch.csv")
    (copy,) = tmp_path.rglob("*.png")
    with Image.open(copy) as image:
        assert np.asarray(image).min() == 255


def test_paths_start_at_the_table_and_the_model_takes_paths(tmp_path):
    write_images(tmp_path / "img")
    rows = [(f"img\\{label}\\{i}.png", label) for label in ("dark", "light") for i in range(10)]
    pd.DataFrame(rows, columns=["file", "label"]).to_csv(tmp_path / "data.csv", index=False)
    model = adc_gym.run(task_from_table(tmp_path / "data.csv"), "equal", updates=60).model
    assert model.predict([tmp_path / "img/light/3.png", Image.new("L", (50, 40), 40)]).tolist() == ["light", "dark"]
    assert model.predict(tmp_path / "img").tolist() == [label for _, label in rows]
    (tmp_path / "img/dark/4.png").unlink()
    with pytest.raises(InputError, match=r"data.csv, row 5, column 'file': there is no image .*4\.png"):
        task_from_table(tmp_path / "data.csv")


def test_a_folder_to_predict_on_may_start_at_home(tmp_path, monkeypatch):
    write_images(tmp_path / "photos")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(as_table(ImageEncoder("image", 8, 8), "~/photos", None)) == 20


def test_faults_in_a_folder_name_the_file(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="holds no images"):
        task_from_table(tmp_path)
    write_images(tmp_path)
    with pytest.raises(InputError, match="class/file or source/class/file"):
        task_from_table(tmp_path / "dark")
    (tmp_path / "dark/3.png").write_text("broken")
    with pytest.raises(InputError, match=r"3\.png: not a readable image"):
        task_from_table(tmp_path).pool.inputs[np.arange(20)]
    (tmp_path / "preview.png").touch()
    with pytest.raises(InputError, match=r"preview\.png lies at another depth"):
        task_from_table(tmp_path)
    monkeypatch.setattr("adc_gym.data.images.MAX_IMAGES", 15)
    with pytest.raises(InputError, match="limit of 15"):
        task_from_table(tmp_path)
