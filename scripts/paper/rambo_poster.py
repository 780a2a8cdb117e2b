"""RAMBO in the poster's protocol: k labels, then B more in one round, with free validation labels.

Within a seed, all variants share the first model and the utility samples. Each seed's scores are kept under --out, and
a second run with the same settings adds only what is missing.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch

from adc_gym import Rambo
from adc_gym.data.vision import data_root
from adc_gym.experiments.plots import draw_band, figure
from adc_gym.experiments.statistics import interval
from adc_gym.rambo.utility import Parts
from adc_gym.tasks.task import Task
from scripts.shared.arguments import make_parser
from scripts.shared.datasets import TUNING_SEEDS, for_tuning, load, plain
from scripts.shared.internals import SharedRound
from scripts.shared.suite import SUITE

# k and B. The poster's caption gives B = 5,000 throughout, which does not fit its accuracies at k = 200.
POSTER_SIZES = {"mnist": (200, 500), "fashion-mnist": (200, 500), "cifar10": (3500, 5000), "svhn": (3500, 5000)}
EMBEDDED_SIZES = {"pacs": (100, 200), "clinc150": (300, 300), "masakhanews": (100, 200)}
TABLE_SIZES = {"covertype": (200, 300)}
SIZES = POSTER_SIZES | EMBEDDED_SIZES | TABLE_SIZES
TRAINERS = {"plain": {"protocol": "paper", "augment": "none"}, "default": {}}

SHORTLIST = "shortlist at random"
MAIN_PICKERS = {"rambo": Rambo(), "random": "random", "margin": "margin", SHORTLIST: Rambo(greedy=False)}
CONTROLS = ("random", SHORTLIST)
SWITCHES = ("bilevel", "transport", "ranknet")
BY_WEIGHT = {f"lambda_OT {weight}": Rambo(parts=Parts(transport_weight=weight)) for weight in (0.1, 10, 100)}
MULTIPLES_OF_B = (0.5, 2)

Variant = tuple[str, str | Rambo, int]  # Its name, its picker and the labels that it adds.


def variants(studies: list[str], extra: int) -> list[Variant]:
    """The studies `lambda` and `budgets` together give the grid of the poster's Figure 4."""
    pickers = MAIN_PICKERS | (BY_WEIGHT if "lambda" in studies else {})
    counts = [extra]
    if "budgets" in studies:
        counts += [round(multiple * extra) for multiple in MULTIPLES_OF_B]
    chosen = [(name, picker, count) for count in counts for name, picker in pickers.items()]
    if "ablation" in studies:
        for states in itertools.product([True, False], repeat=len(SWITCHES)):
            off = {name: False for name, state in zip(SWITCHES, states, strict=True) if not state}
            if off:
                chosen.append((f"without {', '.join(off)}", Rambo(parts=Parts(**off)), extra))
    return chosen


def task_and_settings(arguments: argparse.Namespace) -> tuple[Task, dict[str, Any]]:
    """The poster's sets train a CNN, and the others the default closed-form head."""
    name = arguments.task
    if name in POSTER_SIZES:
        return plain(load(name, arguments.data_dir)), TRAINERS[arguments.trainer] | {"updates": arguments.updates}
    root = data_root(arguments.data_dir)
    return SUITE[name].task_on_embeddings(root) if name in EMBEDDED_SIZES else SUITE[name].task(root), {}


def one_seed(task: Task, settings: dict[str, Any], arguments: argparse.Namespace, seed: int) -> pd.DataFrame:
    """A row per variant."""
    torch.set_num_threads(1)
    initial, extra = arguments.sizes
    run = [arguments.task, initial, extra, arguments.trainer, arguments.updates, arguments.trainings, seed]
    path = arguments.out / "rambo" / f"{'-'.join(map(str, run))}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    done = {(row["picker"], row["labels"]) for row in rows}
    wanted = variants(arguments.studies, extra)
    missing = [(name, picker, count) for name, picker, count in wanted if (name, initial + count) not in done]
    if missing:
        rambo = Rambo(num_trainings=arguments.trainings)
        shared = SharedRound(task, settings, rambo, initial=initial, extra=extra, seed=seed)
    for name, picker, count in missing:
        row = {"picker": name, "labels": initial + count, "accuracy": shared.score(picker, count)}
        rows.append(row | {"seed": seed, "free_labels": shared.num_free_labels})
        pd.DataFrame(rows).to_csv(path, index=False)
    keys = [(name, initial + count) for name, _, count in wanted]
    return pd.DataFrame(rows).set_index(["picker", "labels"]).loc[keys].reset_index()


def with_gains(table: pd.DataFrame) -> pd.DataFrame:
    """Adds a column per control: each run's lead over it at the same seed and number of labels."""
    table = table.set_index(["labels", "seed"])
    for control in CONTROLS:
        own = table.loc[table["picker"] == control, "accuracy"]
        table[control] = table["accuracy"].to_numpy() - own.loc[table.index].to_numpy()
    return table.reset_index()


def print_accuracies(table: pd.DataFrame) -> None:
    for (labels, name), runs in table.groupby(["labels", "picker"], sort=False):
        gains = ", ".join(f"{interval(runs[control]):+.4f} over {control}" for control in CONTROLS)
        print(f"{labels} labels, {name}: {interval(runs['accuracy']):.4f}, {gains} ({len(runs)} seeds)")


def plot_budgets(table: pd.DataFrame, title: str, path: Path) -> None:
    """The pickers on the left, as in the poster's Figure 3, and the weights on the right, as in its Figure 4."""
    by_weight = table.replace({"picker": {"rambo": f"lambda_OT {Parts().transport_weight:g}"}})
    panels = [
        (table[table["picker"].isin(MAIN_PICKERS)], "accuracy", "mean test accuracy"),
        (by_weight[by_weight["picker"].str.startswith("lambda_OT")], SHORTLIST, f"gain over the {SHORTLIST}"),
    ]
    with figure(path, columns=2, size=(5.0, 3.8)) as all_axes:
        for axes, (runs, column, description) in zip(all_axes, panels, strict=True):
            for name, own in runs.groupby("picker"):
                draw_band(axes, own, along="labels", x="labels", y=column, label=name)
            axes.set(xlabel="labels", ylabel=description, title=title)
            axes.legend()


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=10)
    parser.add_argument("task", choices=SIZES)
    parser.add_argument("--trainer", choices=TRAINERS, default="plain", help="for the poster's sets")
    parser.add_argument("--updates", type=int)
    parser.add_argument("--sizes", type=int, nargs=2, metavar=("k", "B"), help="default: the poster's")
    parser.add_argument("--trainings", type=int, default=Rambo().num_trainings, help="utility samples")
    parser.add_argument("--studies", nargs="*", choices=["ablation", "lambda", "budgets"], default=[])
    parser.add_argument("--tuning", action="store_true", help="seeds from 100, scored on a part of the pool")
    parser.add_argument("--plot", type=Path, default=Path("rambo.png"))
    arguments = parser.parse_args(argv)
    arguments.sizes = arguments.sizes or SIZES[arguments.task]

    task, settings = task_and_settings(arguments)
    first_seed = 0
    if arguments.tuning:
        task = for_tuning(task)
        first_seed = TUNING_SEEDS[0]
        arguments.out /= "tuning"
    seeds = range(first_seed, first_seed + arguments.seeds)
    jobs = [joblib.delayed(one_seed)(task, settings, arguments, seed) for seed in seeds]
    table = with_gains(pd.concat(joblib.Parallel(arguments.workers or -1)(jobs)))

    print(f"{arguments.task}. RAMBO reads {table['free_labels'].max()} validation labels for free.")
    print_accuracies(table)
    if "budgets" in arguments.studies:
        plot_budgets(table, arguments.task, arguments.plot)


if __name__ == "__main__":
    main()
