import shutil

import numpy as np
import pandas as pd
import pytest
from box_files import (
    BOXES,
    CLASSES,
    HEIGHT,
    LAYOUTS,
    WIDTH,
    coco,
    in_pixels,
    voc,
    write,
    write_cameras,
    write_layout,
    yolo,
)
from helpers import write_images
from PIL import Image

from adc_gym import InputError, task_from_boxes
from adc_gym.data.boxes.box import CROWD, DIFFICULT, Box
from adc_gym.data.boxes.export import LabelledImage, export_boxes
from adc_gym.data.boxes.folder import labelled_rows, read_boxes
from adc_gym.data.boxes.sources import image_sources


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_export_gives_the_same_boxes(tmp_path, layout):
    data = read_boxes(write_layout(tmp_path, layout))
    assert (in_pixels(data), data.classes, data.notes) == (BOXES, CLASSES, [])
    assert set(data.table.frame["split"]) == {"train"}
    assert set(image_sources(data.table.frame.index, None, None)) == {"all"}


@pytest.mark.parametrize(
    "layout, file", [("cvat-coco", "annotations/instances_default.json"), ("roboflow-yolo", "data.yaml")]
)
def test_the_annotation_file_may_be_named_instead_of_the_folder(tmp_path, layout, file):
    assert in_pixels(read_boxes(write_layout(tmp_path, layout) / file)) == BOXES


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_an_export_reads_back(tmp_path, form):
    data = read_boxes(write_layout(tmp_path / "in", "roboflow-voc"))
    pairs = zip(data.table.frame.index, ["train", "train", "val"], data.boxes, strict=True)
    images = [LabelledImage(tmp_path / "in" / path, path, "=cam", split, boxes) for path, split, boxes in pairs]
    export_boxes(images, CLASSES, tmp_path / "out", form)
    back = read_boxes(tmp_path / "out")
    assert in_pixels(back) == BOXES
    assert list(back.table.frame["split"]) == ["train", "train", "validation"]
    assert set(pd.read_csv(tmp_path / "out/sources.csv")["source"]) == {"'=cam"}
    with pytest.raises(InputError, match="not empty"):
        export_boxes(images, CLASSES, tmp_path / "out", form)


@pytest.mark.parametrize(
    "layout, label, kept", [("label-studio-yolo", "labels/{}.txt", 3), ("label-studio-voc", "Annotations/{}.xml", 2)]
)
def test_a_label_without_its_image_and_the_reverse(tmp_path, layout, label, kept):
    write_layout(tmp_path, layout)
    (tmp_path / label.format("b_1")).rename(tmp_path / label.format("gone"))
    data = read_boxes(tmp_path)
    rows, notes = labelled_rows(data)
    assert "1 labels whose image is missing" in data.notes[0] and "gone" in data.notes[0]
    assert rows.sum() == kept and "1 images without a label, first images/b_1.jpg" in notes[0]


def test_boxes_are_cut_to_the_image_and_degenerate_ones_dropped(tmp_path):
    write_layout(tmp_path, "roboflow-voc")
    write(tmp_path / "train/a_2.xml", voc([("car", 5, 5, 0, 9), ("car", 200, 5, 9, 9), ("car", 90, -5, 20, 15)]))
    data = read_boxes(tmp_path)
    assert in_pixels(data)["a_2"] == [("car", 90, 0, 10, 10)]
    assert "2 boxes with no area" in data.notes[0]


def test_pascals_own_conventions(tmp_path):
    write_layout(tmp_path, "cvat-voc")
    text = voc([("car", 1, 1, 99, 49)], "<source><database>The VOC2007 Database</database></source>")
    part = "<difficult>1</difficult><part><name>wheel</name><bndbox><xmin>1</xmin></bndbox></part><bndbox>"
    write(tmp_path / "Annotations/a_2.xml", text.replace("<bndbox>", part))
    assert read_boxes(tmp_path).boxes[1] == [Box("car", 0, 0, 1, 1, DIFFICULT)]


def test_crowds_rotations_and_polygons(tmp_path):
    document = coco()
    document["annotations"][0] |= {"iscrowd": 1}
    document["annotations"][1] |= {"attributes": {"rotation": 90.0}}
    write(write_layout(tmp_path / "c", "cvat-coco") / "annotations/instances_default.json", document)
    data = read_boxes(tmp_path / "c")
    assert data.boxes[0][0].flag == CROWD and in_pixels(data)["a_1"][1] == ("bus", 55, 5, 30, 40)
    write(
        write_layout(tmp_path / "y", "label-studio-yolo") / "labels/a_2.txt", "1 .1 .2 .5 .2 .3 .8\r\n\r\n0 .5 .5 1 1 7"
    )
    assert in_pixels(read_boxes(tmp_path / "y"))["a_2"] == [("car", 10, 10, 40, 30), ("bus", 0, 0, 100, 50)]


def test_exports_side_by_side_keep_their_own_images_and_class_numbers(tmp_path):
    for camera in ("north", "south"):
        write_layout(tmp_path / camera, "label-studio-yolo")
    write(tmp_path / "south/classes.txt", "car\nbus")
    data = read_boxes(tmp_path)
    assert [boxes[0].name for boxes in data.boxes if boxes] == ["car", "bus", "bus", "car"]
    assert image_sources(data.table.frame.index, None, None) == ["north"] * 3 + ["south"] * 3


def test_a_label_never_moves_to_a_namesake_in_another_folder(tmp_path):
    write(tmp_path / "result.json", coco("north/{}.jpg"))
    for path in ["north/a_1", "north/a_2", "south/b_1"]:
        write(tmp_path / f"{path}.jpg", None)
    assert in_pixels(read_boxes(tmp_path))["b_1"] is None


@pytest.mark.parametrize(
    "layout, file, content, message",
    [
        ("roboflow-yolo", "train/labels/a_1.txt", "2 .5 .5 .1 .1", r"a_1.txt.*line 1 has class 2, but 2 classes"),
        ("roboflow-yolo", "train/labels/a_1.txt", "0 .5 .5 .1 .1\n0 50 25 10 10", r"line 2.*looks like pixels"),
        ("roboflow-yolo", "train/labels/a_1.txt", "0 0,5 0,5 0,1 0,1", "not all numbers"),
        ("roboflow-yolo", "train/labels/a_1.txt", "0 .5 nan .1 .1", "not a finite number"),
        ("roboflow-yolo", "train/labels/a_1.txt", "0 .5 .5 .1 .1\n" * 2001, "limit is 2,000"),
        ("roboflow-voc", "train/b_1.xml", "<annotation>", "b_1.xml is not VOC XML"),
        ("roboflow-voc", "train/b_1.xml", "<annotation><object><bndbox/></object></annotation>", "lacks 'name'"),
        ("label-studio-coco", "result.json", '{"images": [], "categories": [', "result.json is not COCO JSON"),
        ("label-studio-coco", "result.json", coco() | {"categories": []}, "unknown category_id"),
        ("label-studio-coco", "result.json", coco("other-{}.jpg"), "images are missing"),
        ("label-studio-coco", "result.json", coco() | {"annotations": []}, "was the export empty"),
    ],
    ids=range(11),
)
def test_bad_files_are_named(tmp_path, layout, file, content, message):
    write(write_layout(tmp_path, layout) / file, content)
    with pytest.raises(InputError, match=message):
        task_from_boxes(tmp_path)


def test_boxes_belong_to_the_upright_image(tmp_path):
    write_layout(tmp_path, "cvat-coco")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (HEIGHT, WIDTH)).save(tmp_path / "images/default/a_1.jpg", exif=exif)
    assert in_pixels(read_boxes(tmp_path)) == BOXES
    Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / "images/default/a_1.jpg", exif=exif)
    with pytest.raises(InputError, match="EXIF"):
        read_boxes(tmp_path)


def test_a_folder_of_classes_with_stray_files_is_not_detection_data(tmp_path):
    write_images(tmp_path, 2)
    for path, content in {"classes.txt": "dark\nlight", "dark/0.json": coco(), "dark/1.xml": "<meta/>"}.items():
        write(tmp_path / path, content)
    assert read_boxes(tmp_path) is None


def test_sources_by_pattern_and_by_table():
    paths = ["train/images/a_1.jpg", "train/images/a_2.jpg", "valid/images/b_1.jpg"]
    assert image_sources(paths, "^(.)_", None) == ["a", "a", "b"]
    table = pd.DataFrame({"image": ["a_1", "a_2.jpg", "valid/images/b_1.jpg", "a", "b"], "source": list("xyzuv")})
    assert image_sources(paths, None, table) == list("xyz")
    assert image_sources(paths, "^.", table) == list("uuv")
    for pattern, rows, message in [
        ("c", None, "finds nothing in"),
        ("(", None, "regular"),
        (None, table[1:], "a_1.jpg"),
    ]:
        with pytest.raises(InputError, match=message):
            image_sources(paths, pattern, rows)


def paths(task, split):
    return [task.item_names[id] for id in split.ids]


def test_an_unlabelled_test_folder_and_a_trainers_plots_are_not_empty_frames(tmp_path):
    write_layout(tmp_path, "roboflow-yolo")
    shutil.copytree(tmp_path / "train", tmp_path / "valid")
    write(tmp_path / "data.yaml", "names: [bus, car]\ntrain: train/images\nval: valid/images\ntest: test/images")
    for path in ("test/images/c.jpg", "runs/detect/val/plot.jpg", "runs/detect/predict/a.jpg"):
        write(tmp_path / path, None)
    task = task_from_boxes(tmp_path)
    assert [{path.split("/")[0] for path in paths(task, each)} for each in (task.pool, task.test)] == [
        {"train"},
        {"valid"},
    ]


def test_test_data_inside_the_pools_folder_leaves_the_pool_and_takes_its_names(tmp_path):
    write_layout(tmp_path, "label-studio-yolo")
    for kind in ("images", "labels"):
        shutil.copytree(tmp_path / kind, tmp_path / "later" / kind)
    task = task_from_boxes(tmp_path, test_data=tmp_path / "later")
    assert task.classes == tuple(CLASSES) and paths(task, task.pool) == [f"images/{name}.jpg" for name in BOXES]
    assert task.test.take_labels(np.arange(3)).equal(task.pool.take_labels(np.arange(3)))


def test_lists_with_another_machines_paths_still_split(tmp_path):
    write_layout(tmp_path, "label-studio-yolo")
    write(tmp_path / "data.yaml", "names: [bus, car]\ntrain: /srv/x/a.txt\nval: C:\\x\\b.txt")
    write(tmp_path / "a.txt", "/srv/x/images/a_1.jpg\n/srv/x/images/a_2.jpg")
    write(tmp_path / "b.txt", "C:\\x\\images\\b_1.jpg")
    assert list(read_boxes(tmp_path).table.frame["split"]) == ["train", "train", "validation"]


def test_a_missing_images_boxes_stay_out_of_other_cameras(tmp_path):
    write(tmp_path / "north/boxes.json", coco())
    for path in ["north/a_2", "north/b_1", "south/a_1"]:
        write(tmp_path / f"{path}.jpg", None)
    assert in_pixels(read_boxes(tmp_path))["a_1"] is None


@pytest.mark.parametrize("form", ["yolo", "/data/upload/1/0a1b2c3d-{}.jpg", "/data/local-files/?d=my%20cam/{}.jpg"])
def test_label_studios_names_find_the_users_own_images(tmp_path, form):
    for name, boxes in BOXES.items():
        write(tmp_path / f"my cam/{name}.jpg", None)
        if form == "yolo":
            write(tmp_path / f"labels/0a1b2c3d-{name}.txt", yolo(boxes))
    write(tmp_path / ("classes.txt" if form == "yolo" else "result.json"), "bus\ncar" if form == "yolo" else coco(form))
    assert in_pixels(read_boxes(tmp_path)) == BOXES


def test_what_we_cannot_read_is_not_taken_for_something_else(tmp_path):
    write_images(tmp_path / "cvat", 1)
    write(tmp_path / "cvat/annotations.xml", '<annotations><image><box label="car"/></image></annotations>')
    write_layout(tmp_path / "mixed/a", "cvat-coco")
    write_layout(tmp_path / "mixed/b", "cvat-yolo")
    for folder, message in [("cvat", "CVAT's own format"), ("mixed", "another format")]:
        with pytest.raises(InputError, match=message):
            read_boxes(tmp_path / folder)


def test_our_own_output_and_cameras_with_odd_names(tmp_path):
    write_cameras(tmp_path, 2, ["dev1", "pool"])
    write_layout(tmp_path / "results/runs/one/coco", "cvat-coco")
    write(tmp_path / "results/settings.json", {})
    task = task_from_boxes(tmp_path)
    assert task.source_names == ("dev1", "pool") and task.sizes.tolist() == [1, 1]
