"""Campaigns on images, with Label Studio and CVAT."""

import io
import json
import shutil
import zipfile
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from box_files import write, write_cameras
from helpers import write_images
from PIL import Image

from adc_gym import Campaign, InputError
from adc_gym.data.boxes.folder import read_boxes

pytestmark = pytest.mark.usefixtures("untrained_timm")


@pytest.fixture
def photos(tmp_path):
    write_cameras(tmp_path / "data", 6, labels=False)
    return tmp_path / "data/images"


def boxing(tmp_path, photos, **options):
    return Campaign.init(
        tmp_path / "c", photos, **{"kind": "detection", "classes": ["square"], "budget": 12, "model": "none"} | options
    )


def task(id, *annotations):
    return {"id": 7, "data": {"item_id": id}, "annotations": list(annotations), "predictions": [3], "drafts": []}


def choice(name, **more):
    return {"result": [{"type": "choices", "value": {"choices": [name]}}], **more}


def add_json(campaign, content, **options):
    write(campaign.folder / "back.json", content)
    return campaign.add(campaign.folder / "back.json", **options)


def test_folders_named_after_classes_are_labels_and_others_sources(tmp_path):
    write_images(tmp_path / "data/north", 3)
    shutil.copytree(tmp_path / "data/north/dark", tmp_path / "data/south")
    campaign = Campaign.init(tmp_path / "data/c", tmp_path / "data", classes=["dark", "light"], budget=20, updates=20)
    assert [(each["source"], each["labels"], each["unlabelled"]) for each in campaign.status().sources] == [
        ("north", 6, 0),
        ("south", 0, 3),
    ]
    campaign.next(2, tmp_path / "tasks.json")
    assert "Added 0 items" in str(campaign.extend(tmp_path / "data")) + str(campaign.extend(tmp_path / "data/south"))
    shutil.copytree(tmp_path / "data/south", tmp_path / "west")
    campaign.extend(tmp_path / "west")
    assert set(campaign.items().query("source == 'west'")["item_id"]) == {f"west/{i}.png" for i in range(3)}


def test_the_campaign_and_its_images_may_move_together_or_apart(tmp_path, photos):
    Campaign.init(tmp_path / "data/c", photos, classes=["a", "b"], budget=9, model="none")
    shutil.move(tmp_path / "data", tmp_path / "both")
    Campaign(tmp_path / "both/c").next(2, tmp_path / "1.csv")
    assert all(Path(each).is_file() for each in pd.read_csv(tmp_path / "1.csv")["image"])
    campaign = Campaign(shutil.move(tmp_path / "both/c", tmp_path / "alone"))
    write_cameras(tmp_path, 6, ["south", "north"], labels=False)  # Other images, where the old way now leads.
    with pytest.raises(InputError, match="--images"):
        campaign.next(2, tmp_path / "2.csv")
    campaign.set(images=tmp_path / "both/images")
    campaign.next(2, tmp_path / "2.csv")
    assert pd.read_csv(tmp_path / "2.csv")["image"].str.contains("both").all()


def test_label_studio_gets_images_that_exist_and_are_upright(tmp_path, photos):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(photos / "north/a b#.jpg", exif=exif)
    Image.new("RGB", (40, 20)).save(photos / "north/scan.tif")
    campaign = boxing(tmp_path, photos, budget=14, classes=["a<b"])
    campaign.next(14, tmp_path / "tasks.json")
    shown = {}
    for each in json.loads((tmp_path / "tasks.json").read_text()):
        with Image.open(campaign.folder / "shared" / unquote(each["data"]["image"].partition("?d=")[2])) as image:
            shown[each["data"]["item_id"]] = image.format, image.size
    assert (
        len(shown) == 14
        and shown["north/a b#.jpg"] == ("JPEG", (20, 40))
        and shown["north/scan.tif"] == ("PNG", (40, 20))
    )
    config = ElementTree.parse(tmp_path / "tasks.xml")
    assert config.find("Image").get("value") == "$image" and config.find("RectangleLabels/Label").get("value") == "a<b"


def test_label_studio_choices_skips_and_disagreement(tmp_path, photos):
    campaign = Campaign.init(tmp_path / "c", photos, classes=[0, 1], budget=12, model="none")
    campaign.next(12)
    receipt = add_json(
        campaign,
        [
            task("north/0.png", choice("0", updated_at="2027-02"), choice("1", updated_at="2027-01")),
            task("south/0.png", choice("1", ground_truth=True), choice("0", updated_at="2027-02")),
            task("north/1.png", choice("1", was_cancelled=True)),
            task("north/2.png", {"result": []}),
            task("north/3.png"),
        ],
    )
    assert dict(campaign.labels()[["item_id", "label"]].to_numpy()) == {"north/0.png": "0", "south/0.png": "1"}
    assert (receipt.counts["skipped"], receipt.counts["blank"]) == (1, 2) and "disagree on 2" in str(receipt)
    for content, message in [
        ([task("north/4.png", choice("2"))], "task 7: '2' is not a class"),
        ([{"item_id": "north/4.png"}], "JSON-MIN"),
    ]:
        with pytest.raises(InputError, match=message):
            add_json(campaign, content)


def test_label_studio_boxes_rotate_in_pixels_and_an_empty_answer_is_a_label(tmp_path, photos):
    campaign, value = (
        boxing(tmp_path, photos),
        {"x": 30, "y": 20, "width": 30, "height": 20, "rectanglelabels": ["square"]},
    )
    sizes = {"original_width": 1000, "original_height": 500}
    results = [{"id": "a", "value": value}, {"id": "b", "value": value | {"rotation": 90}, **sizes}]
    add_json(campaign, [task("north/0.png", {"result": results}), task("south/0.png", {"result": []})])
    labels = campaign.labels().set_index("item_id")["label"]
    assert labels["north/0.png"] == [["square", 0.2, 0.2, 0.3, 0.8, 0], ["square", 0.3, 0.2, 0.6, 0.4, 0]]
    assert labels["south/0.png"] == [] and campaign.status().spent == 2


def test_a_round_through_cvat_trains_a_detector(tmp_path):
    truth = write_cameras(tmp_path / "data", 6, labels=False)
    campaign = boxing(tmp_path, tmp_path / "data", model=None, updates=8, image_size=64)
    for number in range(2):
        campaign.next(6, tmp_path / f"{number}.zip")
        with zipfile.ZipFile(tmp_path / f"{number}.zip") as archive:
            names = archive.namelist()
        document = {
            "images": [{"id": i, "file_name": name, "width": 64, "height": 64} for i, name in enumerate(names)],
            "annotations": [
                {"image_id": i, "category_id": 5, "bbox": truth[name]} for i, name in enumerate(names[:-1])
            ],
            "categories": [{"id": 5, "name": "square"}],
        }
        with zipfile.ZipFile(tmp_path / "back.zip", "w") as archive:
            archive.writestr("annotations/instances_default.json", json.dumps(document))
        receipt = campaign.add(tmp_path / "back.zip", accept_empty=bool(number))
        assert receipt.training_error is None and ("--accept-empty" in str(receipt)) == (not number)
    status = campaign.status()
    assert (status.spent, status.pending, status.metric) == (11, 1, "mAP@50") and status.worst
    assert all(0 <= source["low"] <= source["score"] <= source["high"] <= 1 for source in status.sources)
    campaign.export("labels", tmp_path / "out", format="yolo")
    exported = read_boxes(tmp_path / "out")
    for path, boxes in zip(exported.table.frame.index, exported.boxes, strict=True):
        with Image.open(tmp_path / "out" / path) as image:
            square = image.convert("L").point(lambda shade: shade == 255).getbbox()
        assert all(np.allclose(np.multiply(box[1:5], 64), square, atol=0.01) for box in boxes)
    assert sum(map(len, exported.boxes)) == 10


def test_detection_data_with_some_labels(tmp_path):
    write_cameras(tmp_path / "data", 3)
    (tmp_path / "data/labels/north/0.txt").unlink()
    campaign = Campaign.init(tmp_path / "c", tmp_path / "data", budget=9, model="none")
    assert campaign.status().spent == 5 and campaign.next(4).items["item_id"].tolist() == ["images/north/0.png"]


def test_images_inside_a_table_are_written_out_for_the_labeller(tmp_path, photos):
    images = [path.read_bytes() for path in sorted(photos.glob("*/*"))]
    campaign = Campaign.init(
        tmp_path / "c", pd.DataFrame({"image": images, "source": "a"}), classes=["x", "y"], budget=9, updates=5
    )
    campaign.next(3, tmp_path / "batch.csv")
    batch = pd.read_csv(tmp_path / "batch.csv")
    assert len({Path(each).read_bytes() for each in batch["image"]} & set(images)) == 3
    campaign.rewrite(tmp_path / "batch.zip")
    with zipfile.ZipFile(tmp_path / "batch.zip") as archive:
        name = archive.namelist()[0]
        assert Image.open(io.BytesIO(archive.read(name))).size == (64, 64)
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}
    add_json(
        campaign,
        {"images": [{"id": 1, "file_name": name}], "annotations": [box], "categories": [{"id": 1, "name": "y"}]},
    )
    assert campaign.labels()[["item_id", "label"]].to_numpy().tolist() == [[batch["item_id"][0], "y"]]


def test_a_damaged_image_is_named_and_can_be_skipped(tmp_path, photos):
    campaign = boxing(tmp_path, photos)
    (photos / "north/3.png").write_bytes(b"broken")
    with pytest.raises(InputError, match=r"north/3\.png"):
        campaign.next(12, tmp_path / "batch.zip")
    campaign.skip(["north/3.png"])
    assert len(campaign.next(12, tmp_path / "batch.zip").items) == 11


def test_exports_of_a_real_label_studio(tmp_path):
    """scripts/checks/label_studio_round_trip.py made them with version 1.23.2."""
    fixtures = Path(__file__).parent / "fixtures"
    for name in ("north/1", "north/empty", "north/skipped", "south/1", "south/turned café"):
        write(tmp_path / f"photos/{name}.jpg", None)
    campaign = boxing(tmp_path, tmp_path / "photos", classes=["bus", "car"])
    assert campaign.add(fixtures / "label-studio-detection.json").counts["skipped"] == 1
    labels = campaign.labels().set_index("item_id")["label"]
    assert labels["north/empty.jpg"] == [] and labels["north/1.jpg"][0][0] == "car"
    assert np.allclose(labels["north/1.jpg"][0][1:5], [0.1, 0.1, 0.5, 0.6], atol=0.002)
    assert np.allclose(labels["south/1.jpg"][0][1:5], [0.6, 0.3, 0.9, 0.9], atol=0.002)

    texts = pd.DataFrame(
        {"source": "north", "text": ["a <b>red</b> car went by just now", "two cars & a bus came after it"]}
    )
    for kind, classes, label in [("classification", ["bus", "car"], "car"), ("regression", None, 2.5)]:
        campaign = Campaign.init(tmp_path / kind, texts, kind=kind, classes=classes, budget=5, model="none")
        campaign.add(fixtures / f"label-studio-{kind}.json")
        assert campaign.labels()["label"].tolist() == [label] * 2


def test_two_lists_with_the_same_file_names_are_other_items(tmp_path, photos):
    for camera, label in [("north", "x"), ("south", "y")]:
        pd.DataFrame({"image": ["0.png", "1.png"], "label": label, "key": [1, 2]}).to_csv(
            photos / camera / "list.csv", index=False
        )
    options = {"source": "both", "classes": ["x", "y"], "budget": 9, "model": "none"}
    campaign = Campaign.init(tmp_path / "c", photos / "north/list.csv", **options)
    campaign.extend(photos / "south/list.csv", source="both")
    assert campaign.labels()["label"].tolist() == list("xxyy")
    with pytest.raises(InputError, match="belongs to another item"):
        Campaign.init(tmp_path / "d", photos / "north/list.csv", id_column="key", **options).extend(
            photos / "south/list.csv", source="both"
        )


def test_an_image_without_boxes_never_overturns_a_label_and_boxes_survive_a_csv(tmp_path, photos):
    campaign = boxing(tmp_path, photos)
    document = {"images": [{"id": 1, "file_name": "north/0.png"}], "categories": [{"id": 1, "name": "square"}]}
    add_json(campaign, document | {"annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 9, 9]}]})
    add_json(campaign, document, accept_empty=True)
    campaign.export("labels", tmp_path / "labels.csv")
    assert len(campaign.labels()["label"][0]) == 1 and campaign.add(tmp_path / "labels.csv").counts["known"] == 1


def test_a_labelled_image_that_is_lost_can_be_set_aside(tmp_path, photos):
    campaign = Campaign.init(tmp_path / "c", photos, classes=["x", "y"], budget=12, updates=2)
    items = campaign.next(12).items
    (photos / "north/3.png").unlink()
    assert "north/3.png" in campaign.add(items.assign(label="x")).training_error
    campaign.skip("north/3.png")
    assert campaign.model().classes == ["x", "y"] and campaign.status().spent == len(campaign.labels()) + 1 == 12


def test_numbered_folders_may_be_sources_or_classes(tmp_path, photos):
    for number, camera in enumerate(["north", "south"]):
        (photos / camera).rename(photos / str(number))
    options = {"classes": [0, 1], "budget": 12, "model": "none"}
    with pytest.raises(InputError, match="--no-labels"):
        Campaign.init(tmp_path / "c", photos, **options)
    assert Campaign.init(tmp_path / "c", photos, no_labels=True, **options).next(4).counts == {"0": 2, "1": 2}


def test_an_image_that_was_replaced_under_its_label_is_noticed(tmp_path, photos):
    campaign = Campaign.init(tmp_path / "c", photos, classes=["x", "y"], budget=np.int64(12), model="none")
    shutil.copy(photos / "north/0.png", photos / "north/1.png")
    campaign.extend(photos)
    campaign.add(pd.DataFrame({"item_id": ["north/2.png"], "label": "x"}))
    shutil.copy(photos / "north/0.png", photos / "north/2.png")
    shutil.copytree(photos / "south", photos / "west")
    with pytest.raises(InputError, match="restore the file"):
        campaign.extend(photos)
    campaign.skip("north/2.png")
    assert "New sources: 'west'" in str(campaign.extend(photos))
