"""The figures of scripts/benchmarks/campaigns.py, from the statuses and test scores of finished campaigns."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adc_gym.campaign.outlook import Outlook
from adc_gym.experiments.statistics import interval

NEAR_WORST = 0.03
LEAST_GAIN = 0.02  # Of a source's test score over a campaign, for it to get a reachable target.
TARGET_SHARE = 0.75  # That target lies this far along the gain.
BEYOND_POOL = 0.05  # An unreachable target lies this far above the whole pool's score, or halfway to 1.
LEAST_SHORTFALL = 0.01

Row = dict[str, Any]


class Measured(NamedTuple):
    """On one data set. The lists are by seed. For regression there are only campaigns."""

    campaigns: list[dict[str, Any]]
    whole_pool: dict[str, float]
    environments: list[list[float]]
    rechecks: list[dict[str, float]]


def report(measured: dict[str, Measured]) -> str:
    with_classes = {name: each for name, each in measured.items() if each.whole_pool}

    def table(rows_of: Callable[[Measured], Iterator[Row]], **figures: tuple[str, Any]) -> str:
        """The line `all` is over the data sets with classes."""
        rows = pd.DataFrame([row | {"data": name} for name, each in measured.items() for row in rows_of(each)])
        if rows.empty:
            return "None"
        pooled = rows[rows["data"].isin(with_classes)].assign(data="all")
        return pd.concat([rows, pooled]).groupby("data", sort=False).agg(**figures).round(3).to_string()

    def of_scores(stage: int) -> str:
        return table(
            lambda each: scores(each, stage),
            intervals=("error", "size"),
            error=("error", "mean"),
            bias=("bias", "mean"),
            covered=("covered", "mean"),
            width=("width", "median"),
            worst_named=("worst_named", "mean"),
        )

    def of_intervals(values: pd.Series) -> str:
        return f"{interval(values):+.3f}"

    rechecks = {name: pd.DataFrame(each.rechecks).mean() for name, each in with_classes.items()}
    parts = {
        "Scores after the last batch": of_scores(-1),
        "Scores after the first batch": of_scores(0),
        "Forecasts after the first batch": table(
            forecasts,
            targets=("factor", "size"),
            factor=("factor", "median"),
            factor_of_more=("factor_of_more", "median"),
            covered=("covered", "mean"),
            open_ended=("open_ended", "mean"),
            called_out_of_reach=("out_of_reach", "mean"),
        ),
        "Targets above the whole pool, called out of reach": table(
            beyond_pool, targets=("first", "size"), first_batch=("first", "mean"), last_batch=("last", "mean")
        ),
        "Worst-source test score": table(
            beside_environment,
            campaign=("campaign", "mean"),
            environment=("environment", "mean"),
            difference=("difference", of_intervals),
        ),
        "A source's part of a batch, over an equal split": table(splits, least=("part", "min"), most=("part", "max")),
        "Share of the wrong labels found": pd.DataFrame(rechecks).T.round(3).to_string(),
    }
    return "\n\n".join(f"{title}\n{text}" for title, text in parts.items())


def scores(measured: Measured, stage: int) -> Iterator[Row]:
    """A row per source and campaign. For regression, differences are shares of the test score."""
    for campaign in measured.campaigns:
        status = campaign["stages"][stage]["status"]
        test = campaign["stages"][stage]["test"]
        worst = min(test.values()) if status["higher_is_better"] else max(test.values())
        is_named = abs(test[status["worst"]] - worst) <= NEAR_WORST * (1 if campaign["classes"] else worst)
        for source in status["sources"]:
            true = test[source["source"]]
            unit = 1 if campaign["classes"] else true
            yield {
                "error": abs(source["score"] - true) / unit,
                "bias": (source["score"] - true) / unit,
                "covered": source["low"] <= true <= source["high"],
                "width": (source["high"] - source["low"]) / unit,
                "worst_named": float(is_named) if source["source"] == status["worst"] else np.nan,
            }


def forecasts(measured: Measured) -> Iterator[Row]:
    """Against the labels that the source had when its test score first reached the target, between two batches.

    `factor` compares all the source's labels at that time, and `factor_of_more` only those after the first batch.
    """
    for campaign in measured.campaigns if measured.whole_pool else []:
        stages = campaign["stages"]
        for number, source in enumerate(stages[0]["status"]["sources"]):
            curve = np.array([stage["test"][source["source"]] for stage in stages])
            if curve[-1] - curve[0] < LEAST_GAIN:
                continue
            target = curve[0] + TARGET_SHARE * (curve[-1] - curve[0])
            labels = [stage["status"]["sources"][number]["labels"] for stage in stages]
            after = int(np.argmax(curve >= target))
            true = np.interp(target, curve[after - 1 : after + 1], labels[after - 1 : after + 1]) - labels[0]
            need = needs(campaign, 0, number, target)["labels_to_target"]
            estimate, low, high = (np.inf if need[end] is None else need[end] for end in ("estimate", "low", "high"))
            yield {
                "factor": factor(labels[0] + estimate, labels[0] + true),
                "factor_of_more": factor(max(estimate, 1), max(true, 1)),
                "covered": low <= true <= high,
                "open_ended": high == np.inf,
                "out_of_reach": estimate == np.inf,
            }


def beyond_pool(measured: Measured) -> Iterator[Row]:
    for campaign in measured.campaigns if measured.whole_pool else []:
        for number, source in enumerate(campaign["stages"][0]["status"]["sources"]):
            best = measured.whole_pool[source["source"]]
            if 1 - best >= LEAST_SHORTFALL:
                target = best + min(BEYOND_POOL, (1 - best) / 2)
                first, last = (needs(campaign, stage, number, target)["outlook"] for stage in (0, -1))
                yield {"first": first == "out of reach", "last": last == "out of reach"}


def beside_environment(measured: Measured) -> Iterator[Row]:
    for campaign, environment in zip(measured.campaigns, measured.environments, strict=False):
        worst = min(campaign["stages"][-1]["test"].values())
        yield {"campaign": worst, "environment": min(environment), "difference": worst - min(environment)}


def splits(measured: Measured) -> Iterator[Row]:
    for campaign in measured.campaigns:
        for stage in campaign["stages"]:
            counts = np.array(list(stage["counts"].values()))
            yield from ({"part": part} for part in counts / counts.mean())


def needs(campaign: dict[str, Any], stage: int, source: int, target: float) -> dict[str, Any]:
    """What the status would have said with that target, which changes nothing else in a campaign."""
    status = campaign["stages"][stage]["status"]
    agreements = status["agreement"]["sources"]
    return Outlook(status["sources"], agreements, target, True, campaign["classes"], picks=True).needs(source)


def factor(one: float, other: float) -> float:
    return max(one / other, other / one)
