"""RAMBO in the poster's protocol: k labels, then B more in one round, with free validation labels.

Within a seed, all variants share the first model and the utility samples.
"""

import argparse
import itertools
import time
from dataclasses import replace
from pathlib import Path

import joblib
import pandas as pd
import torch

from adc_gym import Rambo
from adc_gym.experiments.plots import draw_band, figure
from adc_gym.experiments.statistics import interval
from adc_gym.rambo.utility import Parts
from adc_gym.tasks.task import Task
from scripts.shared.arguments import make_parser
from scripts.shared.datasets import load, plain
from scripts.shared.internals import SharedRound

# k and B. The poster's caption gives B = 5,000 throughout, which does not fit its accuracies at k = 200.
SIZES = {"mnist": (200, 500), "fashion-mnist": (200, 500), "cifar10": (3500, 5000), "svhn": (3500, 5000)}
TRAINERS = {"plain": {"protocol": "paper", "augment": "none"}, "default": {}}
MAIN_PICKERS = {"rambo": Rambo(), "random": "random", "margin": "margin", "shortlist at random": Rambo(greedy=False)}
SWITCHES = ("bilevel", "transport", "ranknet")
TRANSPORT_WEIGHTS = (0.01, 0.1, 10)
MULTIPLES_OF_B = (0.4, 2)
PICKERS_BY_BUDGET = ("rambo", "margin", "random")


def variants(studies: list[str], extra: int) -> list[tuple[str, str | Rambo, int]]:
    """Each variant's name, its picker and the labels that it adds."""
    chosen = [(name, picker, extra) for name, picker in MAIN_PICKERS.items()]
    if "ablation" in studies:
        for states in itertools.product([True, False], repeat=len(SWITCHES)):
            off = {name: False for name, state in zip(SWITCHES, states, strict=True) if not state}
            if off:
                chosen.append((f"without {', '.join(off)}", Rambo(parts=Parts(**off)), extra))
    if "lambda" in studies:
        for weight in TRANSPORT_WEIGHTS:
            chosen.append((f"lambda_OT {weight}", Rambo(parts=Parts(transport_weight=weight)), extra))
    if "budgets" in studies:
        for name, multiple in itertools.product(PICKERS_BY_BUDGET, MULTIPLES_OF_B):
            chosen.append((name, MAIN_PICKERS[name], round(multiple * extra)))
    return chosen


def one_seed(task: Task, arguments: argparse.Namespace, seed: int) -> list[dict]:
    """A row per variant."""
    torch.set_num_threads(1)
    initial, extra = arguments.sizes
    settings = TRAINERS[arguments.trainer] | {"updates": arguments.updates}
    studies = arguments.studies if seed < arguments.study_seeds else []
    rambo = replace(Rambo(), num_trainings=arguments.trainings)

    start = time.perf_counter()
    shared = SharedRound(task, settings, rambo, initial=initial, extra=extra, seed=seed)
    rows = []
    for name, picker, count in variants(studies, extra):
        row = {"picker": name, "labels": initial + count, "seed": seed, "accuracy": shared.accuracy(picker, count)}
        if not rows:  # RAMBO is first, and bears the shared stages.
            row["seconds"] = time.perf_counter() - start
        rows.append(row)
    rows[0]["correlation"] = shared.rank_correlation()
    return rows


def with_gains(table: pd.DataFrame) -> pd.DataFrame:
    """Adds each run's lead over `random` at the same seed and number of labels."""
    control = table.loc[table["picker"] == "random", ["labels", "seed", "accuracy"]]
    table = table.merge(control, on=["labels", "seed"], how="left", suffixes=("", "_of_random"))
    return table.assign(gain=table["accuracy"] - table["accuracy_of_random"])


def print_accuracies(table: pd.DataFrame) -> None:
    for (labels, name), runs in table.groupby(["labels", "picker"], sort=False):
        accuracy = interval(runs["accuracy"])
        gain = interval(runs["gain"])
        print(f"{labels} labels, {name}: {accuracy:.4f}, gain {gain:+.4f} ({len(runs)} seeds)")
    print()


def plot_budgets(table: pd.DataFrame, title: str, path: Path) -> None:
    with figure(path) as (axes,):
        for name in PICKERS_BY_BUDGET:
            draw_band(axes, table[table["picker"] == name], along="labels", x="labels", y="accuracy", label=name)
        axes.set(xlabel="labels", ylabel="mean test accuracy", title=title)
        axes.legend()


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=10)
    parser.add_argument("task", choices=SIZES)
    parser.add_argument("--trainer", choices=TRAINERS, default="plain")
    parser.add_argument("--updates", type=int)
    parser.add_argument("--sizes", type=int, nargs=2, metavar=("k", "B"), help="default: the poster's")
    parser.add_argument("--trainings", type=int, default=Rambo().num_trainings, help="utility samples")
    parser.add_argument("--studies", nargs="*", choices=["ablation", "lambda", "budgets"], default=[])
    parser.add_argument("--study-seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("rambo.png"))
    arguments = parser.parse_args(argv)
    arguments.sizes = arguments.sizes or SIZES[arguments.task]

    task = plain(load(arguments.task, arguments.data_dir))
    jobs = [joblib.delayed(one_seed)(task, arguments, seed) for seed in range(arguments.seeds)]
    rows_by_seed = joblib.Parallel(arguments.workers or -1)(jobs)
    table = with_gains(pd.DataFrame([row for rows in rows_by_seed for row in rows]))
    studied = table[table["seed"] < arguments.study_seeds]

    print(
        f"{task.name}, {arguments.trainer} trainer. RAMBO reads {Rambo().validation_size} validation labels for free."
    )
    print_accuracies(table[table["picker"].isin(MAIN_PICKERS) & (table["labels"] == sum(arguments.sizes))])
    if arguments.studies:
        print_accuracies(studied)
    print(f"rank correlation {interval(table['correlation'].dropna()):.2f}, longest run {table['seconds'].max():.0f} s")
    if "budgets" in arguments.studies:
        plot_budgets(studied, task.name, arguments.plot)


if __name__ == "__main__":
    main()
