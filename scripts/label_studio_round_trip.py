"""One batch of each kind through a real Label Studio, labelled in a browser. Needs playwright and chromium.

Label Studio listens on loopback, with its version check, analytics and error reports off; the browser reaches
nothing else. --keep names a folder for the exports and screenshots; tests/fixtures has those exports.
"""

import argparse
import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from playwright.sync_api import Error, Page, sync_playwright

from adc_gym import Campaign

PORT = 18080
URL, EMAIL = f"http://127.0.0.1:{PORT}", "labeller@example.com"
SIZE = 400, 200
BOXES = {
    "north/1.jpg": (40, 20, 200, 120),
    "south/1.jpg": (240, 60, 360, 180),
    "south/turned café.jpg": (20, 100, 120, 160),
}


def write_images(root: Path) -> None:
    for name, box in BOXES.items():
        image, exif = Image.new("RGB", SIZE, "grey"), Image.Exif()
        ImageDraw.Draw(image).rectangle(box, "navy")
        if "turned" in name:
            image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, exif=exif)
    for name in ("north/empty.jpg", "north/skipped.jpg"):
        Image.new("RGB", SIZE, "grey").save(root / name)


def label(page: Page, kind: str, data: dict[str, str]) -> None:
    if "image" in data:
        image = page.locator("img[alt='image'], img[alt='LS']").first
        page.wait_for_function("image => image.naturalWidth > 0", arg=image.element_handle())
        assert image.evaluate("image => [image.naturalWidth, image.naturalHeight]") == list(SIZE)
    page.wait_for_timeout(1500)
    if kind == "regression":
        page.locator("input[type=number]").fill("2.5")
    elif kind != "detection" or data["item_id"] in BOXES:
        page.keyboard.press("2")
    if kind == "detection" and data["item_id"] in BOXES:
        frame = image.bounding_box()
        corners = np.reshape(BOXES[data["item_id"]], (2, 2)) / SIZE * [frame["width"], frame["height"]] + [
            frame["x"],
            frame["y"],
        ]
        page.mouse.move(*corners[0].tolist())
        page.mouse.down()
        page.mouse.move(*corners[1].tolist(), steps=8)
        page.mouse.up()
    page.wait_for_timeout(500)


def round_trip(page: Page, token: str, campaign: Campaign, kind: str, keep: Path) -> None:
    def call(method: str, path: str, **keywords):
        response = page.request.fetch(
            f"{URL}/api/{path}",
            method=method,
            headers={"Authorization": f"Token {token}", "Content-Type": "application/json"},
            **keywords,
        )
        assert response.ok, response.text()
        return response

    batch = campaign.next(5, f"{kind}.json")
    project = call("POST", "projects", data={"title": kind, "label_config": Path(f"{kind}.xml").read_text()}).json()[
        "id"
    ]
    if (images := campaign.folder.resolve() / "shared/images").exists():
        call("POST", "storages/localfiles", data={"project": project, "path": str(images)})
    call("POST", f"projects/{project}/import", data=Path(f"{kind}.json").read_bytes())
    page.goto(f"{URL}/projects/{project}/data?labeling=1")
    for task in sorted(call("GET", f"tasks?project={project}").json()["tasks"], key=lambda each: each["id"]):
        label(page, kind, task["data"])
        page.screenshot(path=keep / f"{kind}-{task['id']}.png")
        with page.expect_response(
            lambda response: "/annotations" in response.url and response.request.method == "POST"
        ):
            page.get_by_role("button", name="skip" if "skipped" in task["data"]["item_id"] else "submit").first.click()
        page.wait_for_timeout(1000)
    (export := keep / f"label-studio-{kind}.json").write_bytes(
        call("GET", f"projects/{project}/export?exportType=JSON").body()
    )
    print(f"{kind}: {len(batch.items)} items out, {campaign.add(export)}")
    for id, given in campaign.labels()[["item_id", "label"]].to_numpy():
        if kind == "detection":
            off = np.abs([np.array(box[1:5]) * (SIZE * 2) - BOXES[id] for box in given])
            assert len(given) == (id in BOXES) and (off < 2).all(), (id, given)
            print(f"  {id}: {len(given)} boxes, at most {off.max(initial=0):.2f} pixels off")
        else:
            assert given == (2.5 if kind == "regression" else "car")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="label-studio, in a virtual environment of its own")
    parser.add_argument("--keep", type=Path)
    arguments, token = parser.parse_args(), secrets.token_hex(20)
    program, keep = arguments.program.absolute(), arguments.keep.absolute() if arguments.keep else Path()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), sync_playwright() as playwright:
        write_images(Path("photos"))
        texts = pd.DataFrame(
            {"source": "north", "text": ["a <b>red</b> car went by just now", "two cars & a bus came after it"]}
        )
        shared = {"budget": 5, "model": "none"}
        campaigns = {
            "detection": Campaign.init("d", "photos", kind="detection", classes=["bus", "car"], **shared),
            "classification": Campaign.init("c", texts, classes=["bus", "car"], **shared),
            "regression": Campaign.init("r", texts, kind="regression", **shared),
        }
        settings = {
            "LATEST_VERSION_CHECK": "false",
            "COLLECT_ANALYTICS": "false",
            "SENTRY_DSN": "",
            "FRONTEND_SENTRY_DSN": "",
        }
        settings |= {
            "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED": "true",
            "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT": str(Path("d/shared").resolve()),
        }
        options = f"start --no-browser --internal-host 127.0.0.1 --port {PORT}"
        options += f" --data-dir {scratch}/studio --enable-legacy-api-token"
        options += f" --username {EMAIL} --password {token} --user-token {token}"
        server = subprocess.Popen(
            [program, *options.split()], env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            only_loopback = [
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                "--disable-background-networking",
            ]
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=only_loopback).new_page()
            page.route(lambda url: url.startswith("http") and not url.startswith(URL), lambda route: route.abort())
            while not page.url.startswith(URL) and server.poll() is None:
                time.sleep(2)
                with contextlib.suppress(Error):
                    page.goto(f"{URL}/user/login/")
            page.fill("#email", EMAIL)
            page.fill("#password", token)
            page.press("#password", "Enter")
            page.wait_for_url(lambda url: "login" not in url)
            for kind, campaign in campaigns.items():
                round_trip(page, token, campaign, kind, keep)
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
