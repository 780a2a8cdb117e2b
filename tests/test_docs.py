"""Runs every Python block and every `adc` command of the manual, the commands with little training."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from box_files import write_cameras
from helpers import write_images

ROOT = Path(__file__).parents[1]
# The other pages show benchmarks, which need downloads and hours.
PAGES = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in [
            "agents",
            "campaign-reports",
            "campaigns",
            "data",
            "deploying",
            "detection",
            "environment",
            "extending",
            "learners",
            "own-models",
            "pickers",
            "rambo",
            "results",
            "rl",
        ]
    ),
]


def blocks(language):
    for page in PAGES:
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)):
            yield f"{page}-{number}", code


@pytest.fixture(autouse=True)
def example_files(adc, tmp_path, rng, untrained_timm):
    def some(*values):
        return rng.choice(values, 240)

    size, good = rng.uniform(20, 70, 240).round(1), some(True, False)
    income = np.where(size > 45, ">50K", "<=50K")
    pd.DataFrame({"age": size, "race": some("A", "B"), "sex": some("F", "M"), "income": income}).to_csv("people.csv")
    pd.DataFrame({"length": size, "sex": some("F", "M", "I"), "rings": size / 4}).to_csv("shells.tsv", sep="\t")
    reviews = {"text": [f"I found it rather {'good' if g else 'bad'}" for g in good], "label": good}
    pd.DataFrame(reviews | {"domain": some("film", "food")}).to_json("reviews.jsonl", orient="records", lines=True)
    pd.DataFrame({"camera": some("north", "south"), "length": size / 5}).to_csv("pool.csv", index=False)
    write_cameras(tmp_path / "cameras", 6)
    for path in [*tmp_path.glob("cameras/*/*/*")]:
        path.rename(path.parents[1] / f"cam{int(path.parent.name == 'south')}-{path.name}")
    for seed, camera in enumerate(("north", "south")):
        write_images(tmp_path / "photos" / camera, seed=seed)
        files = sorted(tmp_path.glob(f"photos/{camera}/*/*"))
        table = pd.DataFrame({"image": [f.read_bytes() for f in files], "label": [f.parent.name for f in files]})
        table.to_parquet("train.parquet" if camera == "north" else "test.parquet")


@pytest.mark.parametrize("code", [pytest.param(code, id=name) for name, code in blocks("python")])
def test_python_examples_run(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    assert len(names) > 3


@pytest.mark.parametrize(
    "line",
    [
        line
        for _, code in blocks("sh")
        for line in code.splitlines()
        if line.startswith("adc ") and "fashion" not in line and "campaign" not in line
    ],
)
def test_commands_run_and_learn(adc, line):
    words = [Path(word) for word in shlex.split(line, comments=True)[1:]]
    little = "--image-size 64 --agents default --updates 60" if "cameras" in line else "--updates 100"
    code, _, error = adc(*words, little, "--workers 1 --out checked", "" if "run" in line.split() else "--seeds 0")
    assert code == 0, error
    table = pd.read_csv("checked/results.csv")
    least, most = {"RMSE": (0, 2), "mAP@50": (0.2, 1), "accuracy": (0.6, 1)}[table["metric"][0]]
    assert table["mean"].between(least, most).all()


@pytest.mark.parametrize("code", [pytest.param(code, id=name) for name, code in blocks("sh") if "adc campaign" in code])
def test_campaign_commands_run_in_their_order(adc, code):
    for line in (line for line in code.splitlines() if line.startswith("adc campaign")):
        if " add " in line:
            batch = pd.read_csv("batch.csv")
            batch.assign(label=np.where(batch["length"] > 8, "bus", "car")).to_csv("batch.csv", index=False)
        status, _, error = adc(*map(Path, shlex.split(line, comments=True)[1:]))
        assert status == 0, error
    assert len(pd.read_csv("batch.csv")) == 100
