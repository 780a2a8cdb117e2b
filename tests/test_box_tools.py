"""What Ultralytics, CVAT, supervision and Label Studio write, and what they need to read our exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from box_files import BOXES, CLASSES, HEIGHT, WIDTH, coco, in_pixels, write, write_cameras, write_layout, yolo
from PIL import Image

from adc_gym import Campaign, InputError, task_from_boxes
from adc_gym.data.boxes.box import CROWD, ORDINARY, Box
from adc_gym.data.boxes.export import LabelledImage, export_boxes
from adc_gym.data.boxes.folder import read_boxes
from adc_gym.data.boxes.sources import image_groups, image_sources
from adc_gym.data.image_encoders import square_images
from adc_gym.data.images import upright_size

SPLIT_FOLDERS = "train: images/fit\nval: images/check\n"
CAR_SPLITS = {"a_1": "train", "a_2": "train", "b_1": "validation"}
LABEL_STUDIO = {"info": {"contributor": "Label Studio"}}
MASK = {"iscrowd": 1, "segmentation": {"counts": [5000], "size": [HEIGHT, WIDTH]}}


def splits(data):
    return {Path(path).stem: split for path, split in data.table.frame["split"].items()}


def write_cars_and_dogs(root):
    for name, folder in [("a_1", "fit"), ("a_2", "fit"), ("b_1", "check")]:
        write(root / f"cars/images/{folder}/{name}.jpg", None)
        write(root / f"cars/labels/{folder}/{name}.txt", yolo(BOXES[name]))
    write(root / "dogs/images/fit/dog.jpg", None)
    write(root / "dogs/labels/fit/dog.txt", "7 .5 .5 .1 .1")
    write(root / "cars/a.txt", "./images/fit/a_1.jpg\n./images/fit/a_2.jpg")
    write(root / "cars/b.txt", f"{root}/cars/images/check/b_1.jpg")


def write_turned(file, mode="RGB"):
    """Upright, it is WIDTH by HEIGHT and white at the top left."""
    upright = Image.new(mode, (WIDTH, HEIGHT))
    upright.paste("white", (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(file, exif=exif)


@pytest.mark.parametrize(
    "file, text",
    [
        ("cars.yaml", "path: cars\n" + SPLIT_FOLDERS),
        ("cars.yaml", "path: {root}/cars\n" + SPLIT_FOLDERS),
        ("cars.yaml", "path: C:\\gone\\cars\n" + SPLIT_FOLDERS),
        ("cars.yaml", "path: cars\ntrain: a.txt\nval: [b.txt]\ntest:\n"),
        ("cars.yaml", "path: cars/images\ntrain: fit\nval: check\n"),
        ("cars.yaml", "train: cars/images/fit\nval: cars/images/check\n"),
        ("cars/data.yaml", "path: ../datasets/moved\n" + SPLIT_FOLDERS),
        ("configs/cars.yaml", "path: ../cars\n" + SPLIT_FOLDERS),
        ("configs/cars.yaml", "path: cars\n" + SPLIT_FOLDERS),
        ("configs/cars.yaml", "train: ../cars/images/fit\nval: {root}/cars/images/check\n"),
        ("configs/cars.yaml", "train: ../cars/a.txt\nval: ../cars/b.txt\n"),
    ],
)
@pytest.mark.parametrize("by_folder", [False, True])
def test_a_description_gives_its_own_images_and_no_others(tmp_path, file, text, by_folder):
    write_cars_and_dogs(tmp_path)
    write(tmp_path / file, text.format(root=tmp_path) + "names: [bus, car]")
    data = read_boxes(tmp_path if by_folder else tmp_path / file)
    assert (in_pixels(data), splits(data), data.classes) == (BOXES, CAR_SPLITS, CLASSES)


def test_a_description_whose_images_are_gone_takes_no_others(tmp_path):
    write_cars_and_dogs(tmp_path)
    write(tmp_path / "cats.yaml", f"path: cats\n{SPLIT_FOLDERS}names: [cat]")
    with pytest.raises(InputError, match=r"cats.images.fit; correct its `path`"):
        read_boxes(tmp_path / "cats.yaml")


def test_two_descriptions_in_one_folder_each_name_their_own_classes(tmp_path):
    write_cars_and_dogs(tmp_path)
    write(tmp_path / "cars.yaml", f"path: cars\n{SPLIT_FOLDERS}names: [bus, car]")
    write(tmp_path / "dogs.yaml", "train: dogs/images/fit\nnames: {7: dog}")
    assert in_pixels(read_boxes(tmp_path)) == BOXES | {"dog": [("dog", 45, 22.5, 10, 5)]}


def test_a_copied_folder_is_read_and_not_its_original(tmp_path):
    write_cars_and_dogs(tmp_path)
    write(tmp_path / "cars/data.yaml", f"path: {tmp_path}/cars\ntrain: a.txt\nval: b.txt\nnames: [bus, car]")
    shutil.copytree(tmp_path / "cars", tmp_path / "copy")
    assert splits(read_boxes(tmp_path / "copy")) == CAR_SPLITS


def test_a_renamed_split_folder_is_still_found(tmp_path):
    write_layout(tmp_path, "roboflow-yolo")
    write(tmp_path / "val/images/c.jpg", None)
    write(tmp_path / "val/labels/c.txt", yolo(BOXES["b_1"]))
    write(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2")
    assert splits(read_boxes(tmp_path)) == dict.fromkeys(BOXES, "train") | {"c": "validation"}


def test_a_description_with_only_the_number_of_classes(tmp_path):
    write_cars_and_dogs(tmp_path)
    write(tmp_path / "cars/data.yaml", SPLIT_FOLDERS + "nc: 3")
    write(tmp_path / "cars/network.yaml", "nc: 80\nbackbone: []")
    for path in ("cars", "cars/data.yaml"):
        data = read_boxes(tmp_path / path)
        assert (data.classes, splits(data), data.boxes[0][0].name) == (["0", "1", "2"], CAR_SPLITS, "0")
    write(tmp_path / "cars/classes.txt", "bus\ncar")
    assert in_pixels(read_boxes(tmp_path / "cars")) == BOXES
    write(tmp_path / "cars/data.yaml", "nc: 1000000000")
    with pytest.raises(InputError, match="nc must be"):
        read_boxes(tmp_path / "cars")


@pytest.mark.parametrize(
    "file, text", [("data.yaml", "train: train.txt\nval: val.txt\nnames: [bus, car]"), ("obj.names", "bus\ncar")]
)
def test_labelled_images_in_no_list_are_left_out(tmp_path, file, text):
    root = write_layout(tmp_path / "data", "label-studio-yolo")
    (root / "classes.txt").unlink()
    for path, content in {file: text, "train.txt": "data/images/a_1.jpg", "val.txt": "./images/a_2.jpg"}.items():
        write(root / path, content)
    data = read_boxes(root)
    assert splits(data) == {"a_1": "train", "a_2": "validation"}
    assert data.notes == ["Left out: 1 labelled images that no split lists, first images/b_1.jpg"]
    campaign = Campaign.init(tmp_path / "campaign", root, budget=5, model="none")
    assert campaign.labels()["item_id"].tolist() == ["images/a_1.jpg"]


@pytest.mark.parametrize("layout", ["ultralytics", "cvat-yolo"])
def test_a_cvat_subset_of_any_name_trains(tmp_path, layout):
    write_layout(tmp_path, layout)
    images, labels = ("images/night", "labels/night") if layout == "ultralytics" else ("obj_night_data",) * 2
    write(tmp_path / images / "c.jpg", None)
    write(tmp_path / labels / "c.txt", yolo(BOXES["b_1"]))
    write(tmp_path / "night.txt", f"data/{images}/c.jpg")
    if layout == "ultralytics":
        write(tmp_path / "data.yaml", "path: .\nTrain: train.txt\nnight: night.txt\nnames: [bus, car]")
    assert splits(read_boxes(tmp_path)) == dict.fromkeys([*BOXES, "c"], "train")


@pytest.mark.parametrize(
    "shape, tail",
    [
        ("[2, 3]", ".6 .6 2 .7 .7 1"),
        ("[1, 3]", ".6 .6 .93"),
        ("[2, 2]", ".6 .6 .9 .9"),
        ("[2, 2]", ".6 .6 .9 .9 .5"),
        ("", ".6 .6 2 0 0 0"),
        ("", ".6 .6 2"),
    ],
)
def test_keypoints_are_no_corners(tmp_path, shape, tail):
    write_layout(tmp_path, "roboflow-yolo")
    write(tmp_path / "data.yaml", f"names: [bus, car]\nkpt_shape: {shape}")
    for name, boxes in BOXES.items():
        write(tmp_path / f"train/labels/{name}.txt", yolo(boxes).replace("\n", f" {tail}\n"))
    assert in_pixels(read_boxes(tmp_path)) == BOXES


def test_a_polygon_on_the_edge_is_no_pose_and_a_pose_has_all_its_keypoints(tmp_path):
    write_layout(tmp_path, "roboflow-yolo")
    write(tmp_path / "train/labels/a_2.txt", "0 .2 .2 .5 .2 .9 .5 1 .8 .5 1")
    assert in_pixels(read_boxes(tmp_path))["a_2"] == [("bus", 20, 10, 80, 40)]
    write(tmp_path / "data.yaml", "names: [bus, car]\nkpt_shape: [17, 2]")
    with pytest.raises(InputError, match=r"a_2.txt.*line 1 has 11 numbers.*keypoints"):
        read_boxes(tmp_path)


@pytest.mark.parametrize("tool", ["cvat", "datumaro", "supervision", "only masks", "coco"])
def test_a_mask_is_a_crowd_only_in_cocos_own_sense(tmp_path, tool):
    document = coco()
    for entry in document["annotations"][: None if tool == "only masks" else 1]:
        entry |= MASK | ({"attributes": {"occluded": False, "rotation": 30}} if tool == "cvat" else {})
    if tool == "datumaro":
        document["info"] = dict.fromkeys(["contributor", "date_created", "description", "url", "version", "year"], "")
    if tool == "supervision":
        document["categories"] = [each | {"supercategory": "common-objects"} for each in document["categories"]]
    write(write_layout(tmp_path, "cvat-coco") / "annotations/instances_default.json", document)
    data = read_boxes(tmp_path)
    assert in_pixels(data) == BOXES
    assert data.boxes[0][0].flag == (CROWD if tool == "coco" else ORDINARY)


def label_studio_export(root):
    """a_1 is a rotated photograph, and an earlier labeller put b_1's box elsewhere."""
    write_layout(root, "label-studio-coco")
    write_turned(root / "images/a_1.jpg")
    document = coco("images/{}.jpg", (0, 1), [{"id": 2, "name": "default", "keypoints": ["wheel"]}]) | LABEL_STUDIO
    document["images"][0] |= {"width": HEIGHT, "height": WIDTH}
    document["annotations"][1] |= {"bbox": [25, 20, 20, 60], "segmentation": [[25, 20, 45, 20, 45, 80]]}
    document["images"].append(document["images"][2] | {"id": 3})
    document["annotations"].append({"id": 3, "image_id": 3, "category_id": 1, "bbox": [1, 1, 9, 9]})
    document["annotations"].append({"id": 4, "image_id": 0, "category_id": 2, "bbox": [1, 1, 9, 9], "keypoints": []})
    write(root / "result.json", document)
    return root


def test_label_studios_rotated_photos_second_labellers_and_keypoints(tmp_path):
    data = read_boxes(label_studio_export(tmp_path))
    assert (in_pixels(data), data.classes) == (BOXES, CLASSES)
    assert data.notes == ["Labellers disagree on 1 images, first images/b_1.jpg; the newest counts"]


def test_a_campaign_takes_the_same_from_label_studio(tmp_path):
    root = label_studio_export(tmp_path / "export")
    campaign = Campaign.init(tmp_path / "c", root / "images", kind="detection", classes=CLASSES, budget=5, model="none")
    campaign.add(root / "result.json")
    first, second = campaign.labels().sort_values("item_id")["label"]
    assert np.allclose(sorted(box[1:5] for box in first), [[0.1, 0.1, 0.4, 0.5], [0.5, 0.2, 0.9, 0.8]])
    assert [box[:5] for box in second] == [["bus", 0, 0, 0.2, 1]]


@pytest.mark.parametrize("with_instances", [True, False])
def test_a_coco_folder_with_files_for_other_tasks(tmp_path, with_instances):
    write_layout(tmp_path, "cvat-coco")
    document = coco()
    sky = {"category_id": 9, "bbox": [0, 0, 9, 9]}
    things = [each | {"isthing": 1} for each in document["categories"]]
    per_image = [
        {"image_id": id, "segments_info": [sky, *(each for each in document["annotations"] if each["image_id"] == id)]}
        for id in range(3)
    ]
    others = {
        "panoptic": {"annotations": per_image, "categories": [*things, {"id": 9, "name": "sky", "isthing": 0}]},
        "stuff": {"annotations": [sky | {"image_id": 0}], "categories": [{"id": 9, "name": "sky"}]},
        "labels": {"annotations": [{"image_id": 0, "category_id": 1}]},
        "image_info": {"annotations": []},
    }
    for task, content in others.items():
        write(tmp_path / f"annotations/{task}_default.json", document | content)
    (tmp_path / "annotations/panoptic_default").mkdir()
    Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / "annotations/panoptic_default/mask.png")
    if not with_instances:
        (tmp_path / "annotations/instances_default.json").unlink()
    data = read_boxes(tmp_path)
    assert (in_pixels(data), data.classes, data.notes) == (BOXES, CLASSES, [])


@pytest.mark.parametrize("name, mode", [("a.tif", "L"), ("a.tif", "RGB"), ("a.jpg", "RGB"), ("a.png", "RGB")])
def test_a_rotated_image_has_one_size_everywhere(tmp_path, name, mode):
    """Pillow gives a TIFF's upright size from version 11."""
    write_turned(tmp_path / name, mode)
    assert upright_size(tmp_path / name) == (WIDTH, HEIGHT)
    table = read_boxes(tmp_path, required=True).table
    read = square_images(table, 64).encode(table, None).images.read(0)
    export_boxes([LabelledImage(tmp_path / name, name, "all", "train", [])], CLASSES, tmp_path / "out", "yolo")
    with Image.open(tmp_path / "out/images/train" / name) as exported:
        assert not exported.getexif().get(0x0112)
        for image in (read, exported):
            assert image.size == (WIDTH, HEIGHT) and image.convert("L").getpixel((9, 9)) > 240


def export_cameras(root, form):
    names = {"north/0.jpg": "=north", "south/0.jpg": "007", "south/gate/1.jpg": "007", "south/2.gif": "NA"}
    images = []
    for name, source in names.items():
        (root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (WIDTH, HEIGHT)).save(root / "in" / name)
        boxes = [Box("bus", 0, 0, 0.5, 1), Box("car", 0, 0, 1, 1, CROWD)]
        images += [LabelledImage(root / "in" / name, name, source, split, boxes) for split in ("train", "val")]
    export_boxes(images, CLASSES, root / "out", form)
    return root / "out"


def test_a_coco_export_has_the_fields_that_cvat_and_pycocotools_require(tmp_path):
    document = json.loads((export_cameras(tmp_path, "coco") / "annotations/instances_val.json").read_text())
    assert {"info", "images", "annotations", "categories"} <= set(document)
    required = {"id": 1, "image_id": 1, "category_id": 1, "segmentation": [], "area": 2500, "iscrowd": 0}
    assert document["annotations"][0].items() >= required.items()
    assert [box.flag for box in read_boxes(tmp_path / "out").boxes[0]] == [ORDINARY, CROWD]


def test_a_yolo_export_has_no_folders_within_a_split_and_only_common_formats(tmp_path):
    out = export_cameras(tmp_path, "yolo")
    images = sorted((out / "images/train").iterdir())
    assert [image.name for image in images] == ["1.jpg", "2.png", "north_0.jpg", "south_0.jpg"]
    assert sorted(label.name for label in (out / "labels/train").iterdir()) == [f"{each.stem}.txt" for each in images]
    assert images[0].read_bytes() == (tmp_path / "in/south/gate/1.jpg").read_bytes()
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == dict(enumerate(CLASSES))


@pytest.mark.parametrize("form, file", [("coco", ""), ("yolo", ""), ("yolo", "data.yaml"), ("yolo", "..")])
def test_an_export_keeps_its_sources(tmp_path, form, file):
    out = export_cameras(tmp_path, form)
    shutil.rmtree(tmp_path / "in")
    task = task_from_boxes((out / file).resolve())
    assert dict(zip(task.source_names, task.sizes.tolist(), strict=True)) == {"=north": 1, "007": 2, "NA": 1}


@pytest.mark.parametrize(
    "text, source",
    [("Cameras\nSource;Image\nnorth;a_1.jpg\n", "north"), ("source,image licence\nweb,free\n", "all"), ("", "all")],
)
def test_the_table_of_sources_may_be_saved_again_or_be_something_else(tmp_path, text, source):
    write(write_layout(tmp_path, "label-studio-yolo") / "sources.csv", text)
    assert image_sources(["images/a_1.jpg"], None, None, tmp_path) == [source]


def test_a_campaigns_export_starts_another_with_the_same_sources(tmp_path):
    write_cameras(tmp_path / "data", 2)
    Campaign.init(tmp_path / "a", tmp_path / "data", budget=9, model="none").export(
        "labels", tmp_path / "out", format="yolo"
    )
    labels = Campaign.init(tmp_path / "b", tmp_path / "out", budget=9, model="none").labels()
    assert labels.sort_values("item_id")["source"].tolist() == ["north", "north", "south", "south"]


def test_links_that_loop_list_each_file_once(tmp_path):
    images = write_cameras(tmp_path / "data", 2)
    write(tmp_path / "outside.jpg", None)
    links = {"north/up": "..", "north/top": tmp_path, "north/next": "../south", "south/next": "../north", "a": "south"}
    for link, target in links.items():
        (tmp_path / "data/images" / link).symlink_to(target)
    data = read_boxes(tmp_path / "data")
    assert list(data.table.frame.index) == list(images) and all(data.boxes)


@pytest.mark.parametrize("store", ["cars/raw", "elsewhere"])
def test_a_folder_of_images_may_be_a_link(tmp_path, store):
    write_cars_and_dogs(tmp_path)
    write(tmp_path / "cars/data.yaml", SPLIT_FOLDERS + "names: [bus, car]")
    (tmp_path / "cars/images/check").rename(tmp_path / store)
    (tmp_path / "cars/images/check").symlink_to(tmp_path / store)
    data = read_boxes(tmp_path / "cars")
    assert (in_pixels(data), splits(data)) == (BOXES, CAR_SPLITS)


def test_copies_of_an_image_stay_on_one_side_of_our_split(tmp_path):
    write_cameras(tmp_path, 10)
    for path in [*tmp_path.glob("*/north/*")]:
        for camera in ("north", "south"):
            shutil.copyfile(path, path.parents[1] / camera / f"copy-{path.name}")
    task = task_from_boxes(tmp_path)
    pool, test = ({(tmp_path / task.item_names[id]).read_bytes() for id in side.ids} for side in (task.pool, task.test))
    assert not pool & test and len(pool) + len(test) == 20 and len(test) >= 4 and len(task.pool) + len(task.test) == 40


def write_videos(folder, split_of):
    """Two cameras with five videos of four frames each. `split_of` takes the numbers of a video and a frame."""
    rng = np.random.default_rng(0)
    for camera, video, frame in np.ndindex(2, 5, 4):
        name = f"{split_of(video, frame)}/images/cam{camera}_video{video}-{frame}"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(folder / f"{name}.png")
        write(folder / f"{name.replace('images', 'labels')}.txt", "0 0.5 0.5 0.2 0.2")


def videos(task):
    return [{Path(name).stem.split("-")[0] for name in task.item_names[side.ids]} for side in (task.pool, task.test)]


@pytest.mark.parametrize(
    ("split_of", "sizes"),
    [
        (lambda video, frame: "all", (32, 8)),
        (lambda video, frame: "train" if frame else "valid", (32, 8)),  # Split anew, by video.
        (lambda video, frame: "train" if video > 1 else "valid", (24, 16)),  # Kept.
        (lambda video, frame: "train" if video or frame else "valid", (32, 2)),  # The other frames are not for sale.
    ],
)
def test_the_frames_of_a_video_stay_on_one_side(tmp_path, split_of, sizes):
    write_videos(tmp_path, split_of)
    task = task_from_boxes(tmp_path, source_pattern="cam.", group_pattern="^[^-]+")
    pool, test = videos(task)
    assert not pool & test and (len(task.pool), len(task.test)) == sizes and set(task.test.sources) == {0, 1}


def test_groups_from_the_source_table_and_mistakes_in_naming_them(tmp_path):
    write_videos(tmp_path, lambda video, frame: "all")
    names = [path.stem for path in tmp_path.glob("*/images/*")]
    table = pd.DataFrame({"image": names, "source": [name[:4] for name in names], "day": [name[10] for name in names]})
    pool, test = videos(task_from_boxes(tmp_path, source_table=table, group_column="day"))
    assert test and not {name[-1] for name in pool} & {name[-1] for name in test}
    for options, message in [
        ({"group_pattern": "clip"}, "the group pattern 'clip' finds nothing"),
        ({"group_pattern": "cam.", "source_pattern": "cam."}, "each source is a single group"),
        ({"group_column": "day"}, "names a column of --source-table"),
        ({"group_column": "night", "source_table": table}, "night"),
    ]:
        with pytest.raises(InputError, match=message):
            task_from_boxes(tmp_path, **options)


def test_two_spellings_in_a_source_table_are_one_source_and_one_group():
    paths = ["1.jpg", "2.jpg", "3.jpg", "4.jpg"]
    typed = ["gate a", "gate a", "Gate\N{NO-BREAK SPACE}A", "gate b"]
    table = pd.DataFrame({"image": paths, "source": typed, "video": typed})
    assert image_sources(paths, None, table) == ["gate a", "gate a", "gate a", "gate b"]
    assert image_groups(paths, None, "video", None, table) == ["gate a", "gate a", "gate a", "gate b"]
