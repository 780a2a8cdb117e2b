"""The default method against scikit-learn, against an equal split, and part by part. No setting is changed per set.

Every figure comes from complete runs. Each is added to runs.csv in --out, and is not run again.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean

from adc_gym.data.locations import data_root
from adc_gym.experiments.findings import spending_to_reach, verdict
from adc_gym.experiments.statistics import interval
from adc_gym.tasks.task import Task
from scripts.shared.arguments import RESULTS, make_parser, names
from scripts.shared.datasets import load
from scripts.shared.internals import final_scores
from scripts.shared.suite import FAULTS, SUITE, SuiteSet, with_fault

PARTS = ("ratios", "contributions", "unhelpable", "others")
USUAL_SHARES = (1 / 4, 1 / 2)  # Of the budget. More are run until the rival's score lies between two of them.
LEAST_SHARE = 1 / 16
MOST_SHARE = 2
METHODS: dict[str, dict[str, Any]] = {
    "equal": {"agent": "equal"},
    "equal, our picks": {"agent": "equal", "picker": "diverse"},
    "default": {"agent": "default"},
}
EASY_SOURCES = {"pacs": "photo", "covertype": "rawah"}
OTHER_BUDGETS = {
    "numerals": 1000,
    "digit-domains": 1000,
    "fashion-mnist": 2000,
    "fashion-mnist-500": 500,
    "noisy-digits": 1000,
    "mnist": 2000,
    "adult": 2000,
    "abalone": 1670,
    "sentences": 1200,
}


class Runs:
    """The runs so far, kept in a file."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.root = data_root(arguments.data_dir)
        self.scale = arguments.scale
        self._seeds = range(arguments.seeds)
        self._updates = arguments.updates
        self._file = Path(arguments.out, "runs.csv")
        self._file.parent.mkdir(parents=True, exist_ok=True)

    def of_rival(self, each: SuiteSet) -> pd.DataFrame:
        if set(self._kept(each.name, "scikit-learn")["seed"]) != set(self._seeds):
            curve = each.rival.curve(each.path(self.root), round(self.scale * each.budget), each.metric, self._seeds)
            self._keep(curve.assign(task=each.name, method="scikit-learn"))
        return self._kept(each.name, "scikit-learn")

    def of(self, name: str, task: Task, method: str, budget: float, ignored: int | None = None) -> pd.DataFrame:
        """A row per seed. The source `ignored` does not count towards the worst."""
        budget = round(self.scale * budget)
        for seed in self._seeds:
            if self._kept(name, method).query(f"budget == {budget} and seed == {seed}").empty:
                scores = final_scores(task, seed=seed, budget=budget, updates=self._updates, **METHODS[method])
                counted = scores if ignored is None else np.delete(scores, ignored)
                worst = task.metric.sign * np.nanmin(task.metric.sign * counted)
                row = {"seed": seed, "budget": budget, "worst": worst, "mean": np.nanmean(scores)}
                self._keep(pd.DataFrame([row]).assign(task=name, method=method))
        return self._kept(name, method).query(f"budget == {budget}").set_index("seed")

    def _kept(self, name: str, method: str) -> pd.DataFrame:
        if not self._file.exists():
            return pd.DataFrame(columns=["seed", "budget"])
        rows = pd.read_csv(self._file).drop_duplicates(["task", "method", "budget", "seed"])
        return rows[(rows["task"] == name) & (rows["method"] == method) & rows["seed"].isin(self._seeds)]

    def _keep(self, rows: pd.DataFrame) -> None:
        rows.to_csv(self._file, mode="a", header=not self._file.exists(), index=False)


def label_ratio(runs: Runs, each: SuiteSet, name: str, task: Task) -> float:
    """Our labels for the rival's last worst-source score, over the rival's. Past the shares run, it is the bound."""
    rival = runs.of_rival(each)
    budget = rival["budget"].max()
    theirs = rival[rival["budget"] == budget]["worst"]
    shares = list(USUAL_SHARES)
    while True:
        curve = pd.concat([runs.of(name, task, "default", share * each.budget) for share in shares])
        bound, labels = spending_to_reach(curve.assign(spent=curve["budget"]), theirs.mean(), task.metric.sign)
        if bound == "at most" and min(shares) > LEAST_SHARE:
            shares.append(min(shares) / 2)
        elif bound == "more than" and max(shares) < MOST_SHARE:
            shares.append(max(shares) * 2)
        else:
            break
    ours = "; ".join(f"{interval(own['worst']):.3f} with {count}" for count, own in curve.groupby("budget"))
    print(f"{name}: rival {interval(theirs):.3f} with {budget}; ours {ours}; ratio {bound} {labels / budget:.2f}")
    return labels / budget


def ratios(runs: Runs, sets: list[SuiteSet]) -> None:
    by_default = {each.name: label_ratio(runs, each, each.name, each.task(runs.root)) for each in sets}
    on_their_features = dict(by_default)
    if "pacs" in by_default:
        task = SUITE["pacs"].task_on_rivals_features(runs.root)
        on_their_features["pacs"] = label_ratio(runs, SUITE["pacs"], "pacs, rival's features", task)
    print(f"Geometric mean: {gmean(list(by_default.values())):.2f}")
    print(f"On the rival's features: {gmean(list(on_their_features.values())):.2f}")


def contributions(runs: Runs, sets: list[SuiteSet]) -> None:
    """At half the budget and on the rival's features, each step adds one thing."""
    for each in sets:
        task = each.task_on_rivals_features(runs.root)
        name = "pacs, rival's features" if each.name == "pacs" else each.name
        worst = [runs.of(name, task, method, each.budget / 2)["worst"] for method in METHODS]
        rival = runs.of_rival(each).query(f"budget == {round(runs.scale * each.budget / 2)}")["worst"]
        items = difference(worst[1], worst[0], task)
        sources = difference(worst[2], worst[1], task)
        print(f"{name}: rival {rival.mean():.3f}; learner {interval(worst[0]):.3f}; items {items}; sources {sources}")


def unhelpable(runs: Runs, sets: list[SuiteSet]) -> None:
    """An ambiguous source is the worst whatever is bought, so there the worst of the others counts."""
    for each in sets:
        if each.name not in EASY_SOURCES:
            continue
        clean = each.task_on_rivals_features(runs.root)
        source = clean.source_names.index(EASY_SOURCES[each.name])
        for fault in FAULTS:
            name = f"{each.name}, {fault}"
            task = with_fault(clean, source, fault)
            ignored = source if fault == "ambiguity" else None
            equal = runs.of(name, task, "equal, our picks", each.budget / 2, ignored)["worst"]
            ours = runs.of(name, task, "default", each.budget / 2, ignored)["worst"]
            print(f"{name}: equal {equal.mean():.3f}; default {difference(ours, equal, task)}")


def others(runs: Runs, set_names: list[str], methods: list[str]) -> None:
    for name in set_names:
        task = load(name.removesuffix("-500"), runs.root)
        for method in methods:
            rows = runs.of(name, task, method, OTHER_BUDGETS[name])
            print(f"{name}, {method}: worst {interval(rows['worst']):.3f}, mean {rows['mean'].mean():.3f}")


def difference(after: pd.Series, before: pd.Series, task: Task) -> str:
    gap = interval(after - before)
    return f"{gap:+.3f} ({verdict(gap, task.metric.sign)})"


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=4, out=RESULTS / "label-efficiency")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", choices=[*SUITE, *OTHER_BUDGETS], default=[*SUITE, *OTHER_BUDGETS])
    parser.add_argument("--methods", type=names, default="equal,default", help="for the part `others`")
    parser.add_argument("--scale", type=float, default=1, help="a factor on every budget, for a quick look")
    parser.add_argument("--updates", type=int, help="gradient steps in a run, for a quick look")
    arguments = parser.parse_args(argv)
    runs = Runs(arguments)
    suite = [SUITE[name] for name in arguments.sets if name in SUITE]
    for part in [ratios, contributions, unhelpable]:
        if part.__name__ in arguments.parts and suite:
            part(runs, suite)
    if "others" in arguments.parts:
        others(runs, [name for name in arguments.sets if name in OTHER_BUDGETS], arguments.methods)


if __name__ == "__main__":
    main()
