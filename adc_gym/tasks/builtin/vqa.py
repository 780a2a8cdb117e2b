"""VQAv2 (Goyal et al.), with its three types of answer as the sources."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from adc_gym.data.locations import data_root
from adc_gym.data.parsing import parsing
from adc_gym.data.questions import QuestionEncoder
from adc_gym.data.split import Split
from adc_gym.data.tables import Table
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import check_splits
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.task import Task
from adc_gym.tasks.vqa.objective import Answering

SOURCES = ("yes/no", "number", "other")
_QUESTIONS = "v2_OpenEnded_mscoco_train2014_questions.json"
_ANSWERS = "v2_mscoco_train2014_annotations.json"
_IMAGES_PER_TEST_IMAGE = 5
_MOST_TEST_IMAGES = 600
# The paper gives the budget alone. The rest are our choices.
_SCHEDULE = {"budget": 1000, "steps": 1000, "purchase_size": 8, "buy_every": 8, "refresh_every": 8, "subset_size": 32}


def read(folder: Path) -> Table:
    """A row per question, with its most common answer."""
    if not all((folder / name).exists() for name in (_QUESTIONS, _ANSWERS, "train2014")):
        raise InputError(f"put {_QUESTIONS}, {_ANSWERS} and the folder train2014 (https://visualqa.org) in {folder}")
    with parsing(folder / _QUESTIONS, "a VQAv2 file"):
        questions = {
            each["question_id"]: each["question"]
            for each in json.loads((folder / _QUESTIONS).read_bytes())["questions"]
        }
    with parsing(folder / _ANSWERS, "a VQAv2 file that fits the questions"):
        rows = {
            each["question_id"]: (
                f"train2014/COCO_train2014_{each['image_id']:012d}.jpg",
                questions[each["question_id"]],
                each["multiple_choice_answer"],
                SOURCES.index(each["answer_type"]),
            )
            for each in json.loads((folder / _ANSWERS).read_bytes())["annotations"]
        }
    frame = pd.DataFrame(rows.values(), index=list(rows), columns=["image", "question", "answer", "source"])
    return Table(frame, str(folder / _ANSWERS), folder)


def make(
    data_dir: str | Path | None,
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct",
    image_size: int = 256,
    device: str | None = None,
) -> Task:
    name = str(Path(model).absolute()) if Path(model).is_dir() else model  # A saved model must find it from anywhere.
    table = read(data_root(data_dir) / "vqav2")
    encoder = QuestionEncoder(name, image_size)
    frame = table.frame
    sizes = {"prompt_length": encoder.prompt_length, "end_token": encoder.end_token}
    labels = encoder.answers(frame["answer"].tolist())
    items = Split(encoder.encode(table, device), labels, np.arange(len(frame)), frame["source"].to_numpy())
    image_of_question, images = pd.factorize(frame["image"], sort=True)
    image_ranks = np.random.default_rng(0).permutation(len(images))
    num_test_images = min(len(images) / _IMAGES_PER_TEST_IMAGE, _MOST_TEST_IMAGES)
    held = image_ranks[image_of_question] < num_test_images
    pool = items.subset(~held)
    test = items.subset(held)
    check_splits(pool, test, SOURCES)
    return Task(
        "vqa",
        SOURCES,
        pool,
        test,
        Answering(),
        Architecture("answerer", {"name": encoder.backbone, **sizes}),
        budget=200,
        defaults={
            "update": "mixed",
            "learning_rate": 1e-3,
            "batch_size": 4,
            "least_updates": 100,
            "updates_per_label": 0.75,
            "subset_size": 8,
        },
        paper=_SCHEDULE | {"batch_size": 8, "learning_rate": 3e-4},
        sample_size=30,
        encoder=encoder,
        item_names=frame.index,
        notes=(f"Split by image; images of {image_size} pixels become {encoder.num_image_tokens} tokens",),
    )
