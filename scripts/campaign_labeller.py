"""A scripted labeller works through 1,000 labels of digit_domains in five batches.

It skips one item in twenty and returns one in ten a batch late. By default it drives the command line, and the final
model is set against the environment's. --coverage instead counts how often the intervals hold the true accuracy.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from benchmark_tasks import load, make_parser

import adc_gym
from adc_gym.data.vision import data_root

BUDGET, BATCHES = 1000, 5


def answer(batch: pd.DataFrame, truth: pd.Series, rng: np.random.Generator, last: bool) -> list[pd.DataFrame]:
    """The file that comes back now, and the one that comes late."""
    labels, draws = truth[batch["item_id"].astype(int)].astype(str).to_numpy(), rng.random(len(batch))
    whole = batch.assign(label=np.where(draws < 0.05, "skip", labels))
    return [whole.assign(label=whole["label"].where((draws < 0.9) | last)), whole]


def accuracies(model, items: pd.DataFrame) -> pd.Series:
    return (pd.Series(model.predict(items), items.index) == items["label"]).groupby(items["source"]).mean()


def unlabelled(data: pd.DataFrame) -> pd.DataFrame:
    return data[data["split"] == "train"].drop(columns=["label", "split"]).reset_index(names="row")


def by_command_line(data: pd.DataFrame, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:

        def adc(line: str) -> None:
            command = [sys.executable, "-m", "adc_gym", "campaign", *line.split()]
            subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)

        rng, late, folder = np.random.default_rng(seed), [], Path(scratch)
        unlabelled(data).to_parquet(folder / "pool.parquet")
        adc(f"init c --data pool.parquet --id-column row --classes 0,1,2,3,4,5,6,7,8,9 --budget {BUDGET} --seed {seed}")
        campaign = adc_gym.Campaign(folder / "c")
        for remaining in range(BATCHES, 0, -1):
            adc(f"next c --count {campaign.status().left // remaining} --out batch.csv")
            now, whole = answer(pd.read_csv(folder / "batch.csv"), data["label"], rng, remaining == 1)
            pd.concat([*late, now]).to_csv(folder / "batch.csv", index=False)
            adc("add c batch.csv")
            late = [whole]
        adc("export c --model model")
        scores = accuracies(adc_gym.load_model(folder / "model"), data[data["split"] == "test"])
        return {"worst": scores.min(), "mean": scores.mean(), "labels": campaign.status().labels}


def coverage(data: pd.DataFrame, seed: int, updates: int) -> pd.DataFrame:
    """The true accuracy is that on up to 1,000 pool items per source that the model has not seen."""
    with tempfile.TemporaryDirectory() as scratch:
        options = {"id_column": "row", "classes": range(10), "budget": BUDGET, "seed": seed, "updates": updates}
        campaign = adc_gym.Campaign.init(scratch, unlabelled(data), **options)
        rng, late, rows = np.random.default_rng(seed), [], []
        for remaining in range(BATCHES, 0, -1):
            seen = campaign.labels()["item_id"].astype(int)
            unseen = data[data["split"] == "train"].drop(seen).sample(frac=1, random_state=seed)
            true = accuracies(campaign.model(), unseen.groupby("source").head(1000)) if len(seen) else {}
            now, whole = answer(
                campaign.next(campaign.status().left // remaining).items, data["label"], rng, remaining == 1
            )
            campaign.add(pd.concat([*late, now]))
            late = [whole]
            rows += [
                (remaining, each["low"] <= true[each["source"]] <= each["high"], each["high"] - each["low"])
                for each in campaign.status().sources
                if each["model_labels"] == len(seen) > 0
            ]
        return pd.DataFrame(rows, columns=["remaining", "covered", "width"])


def main() -> None:
    parser = make_parser(__doc__, num_seeds=4)
    parser.add_argument("--coverage", action="store_true")
    parser.add_argument("--updates", type=int, help="with --coverage: in each training")
    arguments = parser.parse_args()
    data, seeds = pd.read_parquet(data_root(arguments.data_dir) / "digit_domains.parquet"), range(arguments.seeds)
    parallel = joblib.Parallel(-1)
    if arguments.coverage:
        rows = pd.concat(parallel(joblib.delayed(coverage)(data, seed, arguments.updates) for seed in seeds))
        for name, own in {"All batches": rows, "The last": rows[rows["remaining"] == 1]}.items():
            print(
                f"{name}: {own['covered'].mean():.1%} of {len(own)} intervals, median width {own['width'].median():.2f}"
            )
        return
    runs = pd.DataFrame(parallel(joblib.delayed(by_command_line)(data, seed) for seed in seeds))
    task = load("digit-domains", arguments.data_dir)
    theirs = adc_gym.compare(
        task, ["default"], seeds=seeds, budget=BUDGET, retrain=True, out=arguments.out / "campaign"
    ).table
    for name, table in {"Campaign": runs, "Environment": theirs}.items():
        print(
            name,
            table.filter(["worst", "mean", "labels", "retrained_worst", "retrained_mean"])
            .agg(["mean", "min", "max"])
            .round(3),
            sep="\n",
        )


if __name__ == "__main__":
    main()
