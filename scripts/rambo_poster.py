"""RAMBO in the poster's protocol: k labels, then B more in one round, with free validation labels.

Within a seed, all variants share the first model and the utility samples.
"""

import itertools
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from benchmark_tasks import load, make_parser
from scipy.stats import spearmanr

from adc_gym.experiments.plots import draw_band, figure
from adc_gym.experiments.pool import configure_pool
from adc_gym.experiments.pool_run import PoolEpisode
from adc_gym.experiments.statistics import interval
from adc_gym.picking.candidates import apply_picker, get_picker
from adc_gym.rambo.samples import draw_subset
from adc_gym.rambo.selector import Rambo
from adc_gym.rambo.utility import Parts, UtilityModel

# k and B. The poster's caption gives B = 5,000 throughout, which does not fit its accuracies at k = 200.
SIZES = {"mnist": (200, 500), "fashion-mnist": (200, 500), "cifar10": (3500, 5000), "svhn": (3500, 5000)}
TRAINERS = {"plain": {"protocol": "paper", "augment": "none"}, "default": {}}
MAIN = {"rambo": Rambo(), "random": "random", "margin": "margin", "shortlist at random": Rambo(greedy=False)}
SWITCHES = ("bilevel", "transport", "ranknet")


def variants(studies, extra):
    """Pairs of a name and a number of labels, each with its picker."""
    chosen = {(name, extra): picker for name, picker in MAIN.items()}
    if "ablation" in studies:
        for states in list(itertools.product([True, False], repeat=3))[1:]:
            off = {name: False for name, state in zip(SWITCHES, states, strict=True) if not state}
            chosen[f"without {', '.join(off)}", extra] = Rambo(parts=Parts(**off))
    if "lambda" in studies:
        chosen |= {(f"lambda_OT {w}", extra): Rambo(parts=Parts(transport_weight=w)) for w in (0.01, 0.1, 10)}
    if "budgets" in studies:
        counts = [round(share * extra) for share in (0.4, 2)]
        chosen |= {(name, count): MAIN[name] for name in ("rambo", "random", "margin") for count in counts}
    return chosen


def rank_correlation(selector, samples, seed):
    """Spearman's, between the model and real retraining, on 12 new subsets of one size."""
    rng = np.random.default_rng([seed, 9])
    model = UtilityModel(samples, Parts(), rng)
    subsets = np.stack([draw_subset(selector.groups, round(0.6 * len(selector.groups)), rng) for _ in range(12)])
    predicted = model.score(subsets @ model.embed(selector.points), subsets.sum(1))
    return spearmanr(predicted, [selector.utility(subset) for subset in subsets]).statistic


def one_seed(task, keywords, studies, seed):
    torch.set_num_threads(1)
    initial, extra = SIZES[task.name]

    def new_episode(count):
        return PoolEpisode(*configure_pool(task, keywords | {"budget": initial + count}), initial, seed)

    start, first = time.perf_counter(), new_episode(extra)
    learner, take = first.fit(final=False), task.pool.take_inputs
    selector = first.selector(learner, Rambo().validation_size)
    samples, unlabelled, rows = selector.collect(Rambo().num_trainings), first.unlabelled(), []
    for (name, count), picker in variants(studies, extra).items():
        if isinstance(picker, Rambo):
            picks = selector.select(picker, take, unlabelled, count, samples)
        else:
            candidates = learner.candidates(take, unlabelled)
            picks = unlabelled[apply_picker(get_picker(picker), candidates, count, np.random.default_rng(seed))]
        episode = new_episode(count)
        episode.buy(picks, episode.left)
        scores = episode.fit(final=True).score(task.test, exact=True)
        rows.append({"picker": name, "labels": initial + count, "seed": seed, "accuracy": scores.mean()})
        rows[0].setdefault("seconds", time.perf_counter() - start)  # RAMBO is first, and bears the shared stages.
    rows[0]["correlation"] = rank_correlation(selector, samples, seed)
    return rows


def main() -> None:
    parser = make_parser(__doc__, num_seeds=10)
    parser.add_argument("task", choices=SIZES)
    parser.add_argument("--trainer", choices=TRAINERS, default="plain")
    parser.add_argument("--updates", type=int)
    parser.add_argument("--studies", nargs="*", choices=["ablation", "lambda", "budgets"], default=[])
    parser.add_argument("--study-seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("rambo.png"))
    arguments = parser.parse_args()
    task, keywords = (
        load(arguments.task, arguments.data_dir),
        TRAINERS[arguments.trainer] | {"updates": arguments.updates},
    )
    seeds = joblib.Parallel(-1)(
        joblib.delayed(one_seed)(task, keywords, arguments.studies * (seed < arguments.study_seeds), seed)
        for seed in range(arguments.seeds)
    )
    table = pd.DataFrame([row for rows in seeds for row in rows])
    control = table[table["picker"] == "random"].set_index(["labels", "seed"])["accuracy"]
    table["gain"] = table["accuracy"] - control[list(zip(table["labels"], table["seed"], strict=True))].to_numpy()
    studied = table[table["seed"] < arguments.study_seeds]
    print(
        f"{task.name}, {arguments.trainer} trainer. RAMBO reads {Rambo().validation_size} validation labels for free."
    )
    for shown in [table[table["picker"].isin(MAIN) & (table["labels"] == sum(SIZES[task.name]))]] + [studied] * bool(
        arguments.studies
    ):
        for (labels, name), runs in shown.groupby(["labels", "picker"], sort=False):
            print(
                f"{labels} labels, {name}: {interval(runs['accuracy']):.4f}, "
                f"gain {interval(runs['gain']):+.4f} ({len(runs)} seeds)"
            )
        print()
    print(f"rank correlation {interval(table['correlation'].dropna()):.2f}, longest run {table['seconds'].max():.0f} s")
    if "budgets" in arguments.studies:
        with figure(arguments.plot) as (axes,):
            for name in ("rambo", "margin", "random"):
                draw_band(axes, studied[studied["picker"] == name], "labels", "labels", "accuracy", name)
            axes.set(xlabel="labels", ylabel="mean test accuracy", title=task.name)
            axes.legend()


if __name__ == "__main__":
    main()
