"""A scripted labeller works through 1,000 labels of digit_domains in five batches.

It skips one item in twenty and returns one in ten a batch late. It drives the command line, and the final model is set
against the environment's.
"""

import argparse
import contextlib
import tempfile
from typing import Any

import joblib
import numpy as np
import pandas as pd

import adc_gym
from adc_gym.data.locations import data_root
from scripts.shared import commands
from scripts.shared.arguments import add_run_size, make_parser, run_options
from scripts.shared.datasets import DIGIT_DOMAINS, load

CLASSES = [str(digit) for digit in range(10)]
SKIPPED_SHARE = 0.05
PUNCTUAL_SHARE = 0.9


class Labeller:
    def __init__(self, truth: pd.Series, seed: int) -> None:
        self.truth = truth
        self.rng = np.random.default_rng(seed)
        self.previous: pd.DataFrame | None = None

    def answer(self, batch: pd.DataFrame, *, last: bool) -> pd.DataFrame:
        """The file that comes back: all of the previous batch, and most of this one."""
        labels = self.truth[batch["item_id"].astype(int)].astype(str).to_numpy()
        draws = self.rng.random(len(batch))
        whole = batch.assign(label=np.where(draws < SKIPPED_SHARE, "skip", labels))
        punctual = whole.assign(label=whole["label"].where((draws < PUNCTUAL_SHARE) | last))
        returned = pd.concat([self.previous, punctual])
        self.previous = whole
        return returned


def accuracies(model: Any, items: pd.DataFrame) -> pd.Series:
    """By source."""
    right = pd.Series(model.predict(items), items.index) == items["label"]
    return right.groupby(items["source"]).mean()


def unlabelled(data: pd.DataFrame) -> pd.DataFrame:
    return data[data["split"] == "train"].drop(columns=["label", "split"]).reset_index(names="row")


def by_command_line(data: pd.DataFrame, arguments: argparse.Namespace, seed: int) -> dict[str, float]:
    labeller = Labeller(data["label"], seed)
    options = f"--id-column row --classes {','.join(CLASSES)} --budget {arguments.budget} --seed {seed}"
    if arguments.updates:
        options += f" --updates {arguments.updates}"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        unlabelled(data).to_parquet("pool.parquet")
        commands.run_adc(f"campaign init c --data pool.parquet {options}")
        campaign = adc_gym.Campaign("c")
        for batches_left in range(arguments.batches, 0, -1):
            commands.run_adc(f"campaign next c --count {campaign.status().left // batches_left} --out batch.csv")
            answers = labeller.answer(pd.read_csv("batch.csv"), last=batches_left == 1)
            answers.to_csv("batch.csv", index=False)
            commands.run_adc("campaign add c batch.csv")
        commands.run_adc("campaign export c --model model")
        scores = accuracies(adc_gym.load_model("model"), data[data["split"] == "test"])
        return {"worst": scores.min(), "mean": scores.mean(), "labels": campaign.status().labels}


def print_scores(name: str, runs: pd.DataFrame) -> None:
    scores = runs.filter(["worst", "mean", "labels", "retrained_worst", "retrained_mean"])
    print(name)
    print(scores.agg(["mean", "min", "max"]).round(3))


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=4)
    parser.add_argument("--batches", type=int, default=5)
    add_run_size(parser, budget=1000)
    arguments = parser.parse_args(argv)

    data = pd.read_parquet(data_root(arguments.data_dir) / DIGIT_DOMAINS)
    one_seed = joblib.delayed(by_command_line)
    outcomes = joblib.Parallel(arguments.workers or -1)(
        one_seed(data, arguments, seed) for seed in range(arguments.seeds)
    )
    print_scores("Campaign", pd.DataFrame(outcomes))
    task = load("digit-domains", arguments.data_dir)
    out = arguments.out / "campaign"
    comparison = adc_gym.compare(task, ["default"], retrain=True, out=out, **run_options(arguments))
    print_scores("Environment", comparison.table)


if __name__ == "__main__":
    main()
