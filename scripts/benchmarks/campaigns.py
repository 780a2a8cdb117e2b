"""Scripted campaigns of five batches: how true their scores, forecasts and re-checks are.

Each campaign is played once and kept as a JSON file in --out, so a second call only adds what is missing.
The comparison of re-checks needs `pip install cleanlab`.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict

from adc_gym import Campaign, task_from_table
from adc_gym.data.locations import data_root
from adc_gym.tasks.task import Task
from scripts.shared import campaign_figures, internals
from scripts.shared.arguments import RESULTS, make_parser
from scripts.shared.sklearn_rival import SCORERS
from scripts.shared.suite import SUITE, SuiteSet

# The budget, and the most pool items per source.
SIZES = {
    "pacs": (800, 1000),
    "clinc150": (1600, 800),
    "covertype": (2400, 2500),
    "bank_marketing": (1600, 1000),
    "california_housing": (1600, 2500),
}
SPENT_AFTER_BATCH = np.linspace(1 / 4, 1, 5)
WRONG_SHARE = 0.05
NUM_FOLDS = 5


@dataclass
class Benchmark:
    """Items go by their rows in the data set's file."""

    suite_set: SuiteSet
    root: Path
    budget: int
    most_per_source: int

    @cached_property
    def frame(self) -> pd.DataFrame:
        frame = pd.read_parquet(self.suite_set.path(self.root))
        return frame if self.is_regression else frame.astype({"label": str})

    @property
    def is_regression(self) -> bool:
        return self.suite_set.metric == "rmse"

    @cached_property
    def pool(self) -> pd.DataFrame:
        shuffled = self.frame[self.frame["split"] == "train"].sample(frac=1, random_state=0)
        return shuffled.groupby("source").head(self.most_per_source).drop(columns="split")

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.frame[self.frame["split"] == "test"].drop(columns="split")

    @cached_property
    def task(self) -> Task:
        return task_from_table(self.pool, test_data=self.test, metric=self.suite_set.metric)

    def start(self, folder: str, labels: pd.Series | None, seed: int) -> Campaign:
        pool = self.pool.assign(label=labels).reset_index(names="row")
        kind = {"kind": "regression"} if self.is_regression else {"classes": sorted(set(self.frame["label"]))}
        return Campaign.init(
            folder, pool, budget=self.budget, id_column="row", metric=self.suite_set.metric, seed=seed, **kind
        )

    def campaign(self, seed: int) -> dict[str, Any]:
        """The status and the test scores after each batch, and the items bought."""
        stages = []
        with tempfile.TemporaryDirectory() as folder:
            campaign = self.start(folder, None, seed)
            for count in np.diff((self.budget * SPENT_AFTER_BATCH).round(), prepend=0):
                batch = campaign.next(int(count))
                labels = self.frame["label"][batch.items["item_id"].astype(int)]
                if error := campaign.add(batch.items.assign(label=labels.to_numpy())).training_error:
                    raise RuntimeError(error)
                predictions = campaign.model().predict(self.test)
                tested = self.test.assign(prediction=predictions if self.is_regression else predictions.astype(str))
                scorer = SCORERS[self.suite_set.metric]
                scores = {name: scorer(own["label"], own["prediction"]) for name, own in tested.groupby("source")}
                stages.append({"status": asdict(campaign.status()), "test": scores, "counts": batch.counts})
            bought = campaign.labels()["item_id"].astype(int).tolist()
        num_classes = 0 if self.is_regression else self.frame["label"].nunique()
        return {"stages": stages, "bought": bought, "classes": num_classes}

    def environment(self, seed: int) -> list[float]:
        return internals.final_scores(self.task, "default", seed, budget=self.budget).tolist()

    def whole_pool(self) -> dict[str, float]:
        return dict(zip(self.task.source_names, internals.whole_pool_scores(self.task).tolist(), strict=True))

    def recheck(self, bought: list[int], seed: int) -> dict[str, float]:
        """Give some of a campaign's items another class at random. Each list is as long as they are many."""
        rng = np.random.default_rng(seed)
        classes = np.unique(self.frame["label"])
        codes = classes.searchsorted(self.frame["label"][bought])
        wrong = rng.choice(len(bought), max(round(WRONG_SHARE * len(bought)), 1), replace=False)
        codes[wrong] = (codes[wrong] + rng.integers(1, len(classes), len(wrong))) % len(classes)
        with tempfile.TemporaryDirectory() as folder:
            campaign = self.start(folder, pd.Series(classes[codes], bought), seed)
            ours = campaign.next(recheck=len(wrong)).items["item_id"].astype(int)
            left_out = internals.left_out_probabilities(campaign).loc[[str(row) for row in bought]].to_numpy()
        lists = {"re-check": pd.Index(bought).get_indexer(ours)}
        if find_spec("cleanlab"):
            lists["cleanlab"] = by_cleanlab(codes, self._rivals_probabilities(bought, codes, len(classes), seed))
            lists["cleanlab on our model"] = by_cleanlab(codes, left_out)
        return {name: np.isin(rows[: len(wrong)], wrong).mean() for name, rows in lists.items()}

    @cached_property
    def _rivals_features(self) -> np.ndarray:
        return self.suite_set.rival.features(self.frame, self.suite_set.path(self.root))

    def _rivals_probabilities(self, bought: list[int], codes: np.ndarray, num_classes: int, seed: int) -> np.ndarray:
        folds = KFold(NUM_FOLDS, shuffle=True, random_state=seed)
        model = self.suite_set.rival.make_model()
        probabilities = np.zeros((len(codes), num_classes))
        probabilities[:, np.unique(codes)] = cross_val_predict(
            model, self._rivals_features[bought], codes, cv=folds, method="predict_proba"
        )
        return probabilities


def by_cleanlab(codes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """All rows: those that it flags and then the rest, each by its score of the label's quality."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    is_flagged = find_label_issues(codes, probabilities, n_jobs=1)
    return np.lexsort([get_label_quality_scores(codes, probabilities), ~is_flagged])


def kept(file: Path, compute: Callable[[], Any]) -> Any:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(compute()))
    return json.loads(file.read_text())


def measure(name: str, arguments: argparse.Namespace) -> campaign_figures.Measured:
    budget, most_per_source = SIZES[name]
    benchmark = Benchmark(SUITE[name], data_root(arguments.data_dir), arguments.budget or budget, most_per_source)
    out = arguments.out / f"{name}-{benchmark.budget}"
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    campaigns = [kept(out / f"campaign-{seed}.json", partial(benchmark.campaign, seed)) for seed in seeds]
    if benchmark.is_regression:
        return campaign_figures.Measured(campaigns, {}, [], [])
    return campaign_figures.Measured(
        campaigns,
        kept(out / "whole-pool.json", benchmark.whole_pool),
        [
            kept(out / f"environment-{seed}.json", partial(benchmark.environment, seed))
            for seed in seeds[: arguments.environment_seeds]
        ],
        [
            kept(out / f"recheck-{seed}.json", partial(benchmark.recheck, campaigns[seeds.index(seed)]["bought"], seed))
            for seed in seeds[: arguments.recheck_seeds]
        ],
    )


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=10, out=RESULTS / "campaigns")
    parser.add_argument("names", nargs="+", choices=SIZES)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--budget", type=int, help="labels in a campaign")
    parser.add_argument("--environment-seeds", type=int, help="of those seeds; default: all")
    parser.add_argument("--recheck-seeds", type=int, help="of those seeds; default: all")
    arguments = parser.parse_args(argv)
    print(campaign_figures.report({name: measure(name, arguments) for name in arguments.names}))


if __name__ == "__main__":
    main()
