"""One batch of each kind through a real Label Studio, labelled in a browser. Needs playwright and chromium.

Label Studio listens on loopback, with its version check, analytics and error reports off; the browser reaches
nothing else. --keep names a folder for the exports and screenshots; tests/fixtures has those exports.
--no-browser labels through the API instead, and then also sends batches with suggestions and accepts those.
"""

import argparse
import contextlib
import json
import os
import secrets
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageDraw

from adc_gym import Campaign

PORT = 18080
URL = f"http://127.0.0.1:{PORT}"
EMAIL = "labeller@example.com"
ONLY_LOOPBACK = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-background-networking"]
BUDGET = 5
CLASSES = ["bus", "car"]
CAR_HOTKEY = "2"
NUMBER = 2.5
NUM_SUGGESTED = 12
QUICK_DETECTOR = {"updates": 60, "image_size": 96}
TEXTS = ["a <b>red</b> car went by just now", "two cars & a bus came after it"]
IMAGE_SIZE = (400, 200)
TURN_CLOCKWISE = 6  # An EXIF orientation.
MOST_PIXELS_OFF = 2
# Left, top, right and bottom, in pixels.
BOXES = {
    "north/1.jpg": (40, 20, 200, 120),
    "south/1.jpg": (240, 60, 360, 180),
    "south/turned café.jpg": (20, 100, 120, 160),
}


def write_images(root: Path) -> None:
    for name, box in BOXES.items():
        image = Image.new("RGB", IMAGE_SIZE, "grey")
        ImageDraw.Draw(image).rectangle(box, "navy")
        exif = Image.Exif()
        if "turned" in name:
            image = image.transpose(Image.Transpose.ROTATE_90)
            exif[ExifTags.Base.Orientation] = TURN_CLOCKWISE
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, exif=exif)
    for name in ("north/empty.jpg", "north/skipped.jpg"):
        Image.new("RGB", IMAGE_SIZE, "grey").save(root / name)


def make_campaigns() -> dict[str, Campaign]:
    """One of each kind, in the current folder."""
    write_images(Path("photos"))
    texts = pd.DataFrame({"source": "north", "text": TEXTS})
    options = {"budget": BUDGET, "model": "none"}
    return {
        "detection": Campaign.init("detection", "photos", kind="detection", classes=CLASSES, **options),
        "classification": Campaign.init("classification", texts, classes=CLASSES, **options),
        "regression": Campaign.init("regression", texts, kind="regression", **options),
    }


class Studio:
    """Label Studio, through its API and a playwright page that is logged in."""

    def __init__(self, page: Any, token: str, screenshots: Path) -> None:
        self.page = page
        self.token = token
        self.screenshots = screenshots

    def label_batch(self, kind: str, tasks_file: Path, config_file: Path, images: Path) -> bytes:
        """Make a project, label all its tasks, and return its export."""
        created = self.call("POST", "projects", data={"title": kind, "label_config": config_file.read_text()})
        project = created.json()["id"]
        if images.exists():
            self.call("POST", "storages/localfiles", data={"project": project, "path": str(images)})
        self.call("POST", f"projects/{project}/import", data=tasks_file.read_bytes())
        self.page.goto(f"{URL}/projects/{project}/data?labeling=1")
        tasks = self.call("GET", f"tasks?project={project}").json()["tasks"]
        for task in sorted(tasks, key=lambda each: each["id"]):
            self.label_item(kind, task["data"]["item_id"])
            self.page.screenshot(path=self.screenshots / f"{kind}-{task['id']}.png")
            self.submit("skip" if "skipped" in task["data"]["item_id"] else "submit")
        return self.call("GET", f"projects/{project}/export?exportType=JSON").body()

    def call(self, method: str, path: str, **keywords: Any) -> Any:
        headers = {"Authorization": f"Token {self.token}", "Content-Type": "application/json"}
        response = self.page.request.fetch(f"{URL}/api/{path}", method=method, headers=headers, **keywords)
        assert response.ok, response.text()
        return response

    def label_item(self, kind: str, item_id: str) -> None:
        if kind == "detection":
            image = self.page.locator("img[alt='image'], img[alt='LS']").first
            self.page.wait_for_function("image => image.naturalWidth > 0", arg=image.element_handle())
            assert image.evaluate("image => [image.naturalWidth, image.naturalHeight]") == list(IMAGE_SIZE)
        self.page.wait_for_timeout(1500)
        if kind == "regression":
            self.page.locator("input[type=number]").fill(str(NUMBER))
        elif kind == "classification":
            self.page.keyboard.press(CAR_HOTKEY)
        elif item_id in BOXES:
            self.page.keyboard.press(CAR_HOTKEY)
            self.drag(BOXES[item_id], image.bounding_box())
        self.page.wait_for_timeout(500)

    def drag(self, box: tuple[int, ...], frame: dict[str, float]) -> None:
        shares = np.reshape(box, (2, 2)) / IMAGE_SIZE
        start, end = shares * [frame["width"], frame["height"]] + [frame["x"], frame["y"]]
        self.page.mouse.move(*start.tolist())
        self.page.mouse.down()
        self.page.mouse.move(*end.tolist(), steps=8)
        self.page.mouse.up()

    def submit(self, button: str) -> None:
        def is_saved(response: Any) -> bool:
            return "/annotations" in response.url and response.request.method == "POST"

        with self.page.expect_response(is_saved):
            self.page.get_by_role("button", name=button).first.click()
        self.page.wait_for_timeout(1000)


class ApiStudio:
    """Label Studio through its API alone. The labeller accepts every suggestion, as the server hands it back."""

    def __init__(self, token: str) -> None:
        self.headers = {"Authorization": f"Token {token}", "Content-Type": "application/json"}
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, path: str, body: Any = None) -> bytes:
        content = None if body is None else json.dumps(body).encode()
        with self.opener.open(urllib.request.Request(URL + path, content, self.headers)) as response:
            return response.read()

    def label_batch(self, kind: str, tasks_file: Path, config_file: Path, images: Path) -> bytes:
        project = json.loads(self.call("/api/projects", {"title": kind, "label_config": config_file.read_text()}))["id"]
        if images.exists():
            self.call("/api/storages/localfiles", {"project": project, "path": str(images)})
        sent = json.loads(tasks_file.read_bytes())
        imported = json.loads(self.call(f"/api/projects/{project}/import", sent))
        assert imported["prediction_count"] == sum("predictions" in task for task in sent), imported
        for listed in json.loads(self.call(f"/api/tasks?project={project}"))["tasks"]:
            task = json.loads(self.call(f"/api/tasks/{listed['id']}"))
            item_id = task["data"]["item_id"]
            if images.exists():
                assert self.call(task["data"]["image"]) == (images / item_id).read_bytes()
            result = task["predictions"][0]["result"] if task["predictions"] else own_answer(kind, item_id)
            self.call(f"/api/tasks/{task['id']}/annotations", {"result": result, "was_cancelled": "skipped" in item_id})
        return self.call(f"/api/projects/{project}/export?exportType=JSON")


def own_answer(kind: str, item_id: str) -> list[dict[str, Any]]:
    """What the browser would send."""
    if kind == "detection" and item_id not in BOXES:
        return []
    if kind == "detection":
        (left, top), (right, bottom) = (100 * np.reshape(BOXES[item_id], (2, 2)) / IMAGE_SIZE).tolist()
        value = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rectanglelabels": ["car"]}
    else:
        value = {"number": NUMBER} if kind == "regression" else {"choices": ["car"]}
    shown = "image" if kind == "detection" else "text"
    return [{"from_name": "label", "to_name": shown, "type": list(value)[-1], "value": value}]


@contextlib.contextmanager
def open_api(program: Path, document_root: Path) -> Iterator[ApiStudio]:
    token = secrets.token_hex(20)
    server = start_server(program, token, document_root)
    studio = ApiStudio(token)
    try:
        while server.poll() is None:
            time.sleep(2)
            with contextlib.suppress(OSError):
                studio.call("/api/projects")
                break
        yield studio
    finally:
        server.terminate()
        server.wait()


def start_server(program: Path, token: str, document_root: Path) -> subprocess.Popen:
    settings = {
        "LATEST_VERSION_CHECK": "false",
        "COLLECT_ANALYTICS": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED": "true",
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT": str(document_root),
    }
    command = [program, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(PORT)]
    command += ["--data-dir", Path("studio").absolute(), "--enable-legacy-api-token"]
    command += ["--username", EMAIL, "--password", token, "--user-token", token]
    return subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@contextlib.contextmanager
def open_studio(program: Path, document_root: Path, screenshots: Path) -> Iterator[Studio]:
    """Start the server and a browser, and log in."""
    from playwright.sync_api import Error, sync_playwright

    token = secrets.token_hex(20)
    server = start_server(program, token, document_root)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=ONLY_LOOPBACK)
            page = browser.new_page()
            page.route(lambda url: url.startswith("http") and not url.startswith(URL), lambda route: route.abort())
            while not page.url.startswith(URL) and server.poll() is None:
                time.sleep(2)
                with contextlib.suppress(Error):
                    page.goto(f"{URL}/user/login/")
            page.fill("#email", EMAIL)
            page.fill("#password", token)
            page.press("#password", "Enter")
            page.wait_for_url(lambda url: "login" not in url)
            yield Studio(page, token, screenshots)
    finally:
        server.terminate()
        server.wait()


def check_boxes(item_id: str, boxes: list) -> None:
    assert len(boxes) == (1 if item_id in BOXES else 0), (item_id, boxes)
    pixels_off = 0.0
    for _, left, top, right, bottom, *_ in boxes:
        corners = np.array([[left, top], [right, bottom]]) * IMAGE_SIZE
        pixels_off = np.abs(corners.ravel() - BOXES[item_id]).max()
    assert pixels_off < MOST_PIXELS_OFF, (item_id, boxes)
    print(f"  {item_id}: {len(boxes)} boxes, at most {pixels_off:.2f} pixels off")


def round_trip(studio: Studio | ApiStudio, campaign: Campaign, kind: str, keep: Path) -> None:
    tasks_file = Path(f"{kind}.json")
    batch = campaign.next(BUDGET, tasks_file)
    images = campaign.folder.resolve() / "shared/images"
    export = keep / f"label-studio-{kind}.json"
    export.write_bytes(studio.label_batch(kind, tasks_file, tasks_file.with_suffix(".xml"), images))
    print(f"{kind}: {len(batch.items)} items out, {campaign.add(export)}")
    for item_id, label in campaign.labels()[["item_id", "label"]].to_numpy():
        if kind == "detection":
            check_boxes(item_id, label)
        else:
            assert label == (NUMBER if kind == "regression" else "car")


def campaigns_with_models() -> dict[str, Campaign]:
    """One of each kind, with half of its items labelled."""
    rng = np.random.default_rng(0)
    lengths = pd.Series(rng.uniform(3, 13, NUM_SUGGESTED * 2))
    is_labelled = lengths.index < NUM_SUGGESTED
    rows = pd.DataFrame({"source": "north", "length": lengths})
    labels = {"classification": (lengths < 8).map({True: "car", False: "bus"}), "regression": lengths / 2}
    campaigns = {
        kind: Campaign.init(f"{kind}-model", rows.assign(label=each.where(is_labelled)), kind=kind, budget=len(rows))
        for kind, each in labels.items()
    }
    for folder in ("images", "labels"):
        Path("cars", folder).mkdir(parents=True)
    Path("cars/classes.txt").write_text("car")
    for number, (x, y) in enumerate(rng.uniform(0.25, 0.75, (len(rows), 2))):
        image = Image.new("RGB", IMAGE_SIZE, "grey")
        ImageDraw.Draw(image).rectangle((np.add([[x, y]], [[-0.2], [0.2]]) * IMAGE_SIZE).ravel().tolist(), "navy")
        image.save(f"cars/images/{number}.jpg")
        if is_labelled[number]:
            Path(f"cars/labels/{number}.txt").write_text(f"0 {x} {y} 0.4 0.4")
    return campaigns | {"detection": Campaign.init("detection-model", "cars", budget=len(rows), **QUICK_DETECTOR)}


def suggestions_round_trip(studio: ApiStudio, campaign: Campaign, kind: str, document_root: Path) -> None:
    tasks_file = Path(f"{kind}-suggested.json")
    batch = campaign.next(NUM_SUGGESTED, tasks_file, suggest=True).items.dropna(subset="suggestion")
    assert campaign.add(tasks_file).counts["blank"] == NUM_SUGGESTED
    images = document_root / "images" if kind == "detection" else Path("no images")
    if kind == "detection":  # The server has one root.
        shutil.copytree(campaign.folder / "shared/images", images, dirs_exist_ok=True)
    Path("export.json").write_bytes(studio.label_batch(kind, tasks_file, tasks_file.with_suffix(".xml"), images))
    campaign.add("export.json", train=False)
    labels = campaign.labels().set_index("item_id")["label"][batch["item_id"]]
    for suggestion, label in zip(batch["suggestion"], labels, strict=True):
        if kind == "detection":
            assert np.allclose([box[1:] for box in sorted(suggestion)], [box[1:] for box in label], atol=1e-5)
        else:
            assert label == suggestion
    boxes = f" with {labels.map(len).sum()} boxes" if kind == "detection" else ""
    labellers = [each["labeller"] for each in campaign.agreement()["labellers"]]
    print(f"{kind}: {len(batch)} suggestions{boxes} came back unchanged, from {labellers}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="label-studio, in a virtual environment of its own")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--no-browser", action="store_true")
    arguments = parser.parse_args(argv)

    program = arguments.program.absolute()
    keep = arguments.keep.absolute() if arguments.keep else Path()
    keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        campaigns = make_campaigns()
        document_root = campaigns["detection"].folder.resolve() / "shared"
        with_models = campaigns_with_models() if arguments.no_browser else {}
        opened = open_api(program, document_root) if arguments.no_browser else open_studio(program, document_root, keep)
        with opened as studio:
            for kind, campaign in campaigns.items():
                round_trip(studio, campaign, kind, keep)
            for kind, campaign in with_models.items():
                suggestions_round_trip(studio, campaign, kind, document_root)


if __name__ == "__main__":
    main()
