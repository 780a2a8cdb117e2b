"""Worst-source score against labels."""

import argparse

import pandas as pd

import adc_gym
from adc_gym.tasks.task import Task
from scripts.shared.arguments import run_options

BUDGET = 1000
UPDATES = 1000
MULTIPLES_OF_BUDGET = {"optimistic": [1 / 8, 1 / 4, 1 / 2, 1, 2], "equal": [1 / 4, 1 / 2, 1, 2]}


def label_curves(task: Task, arguments: argparse.Namespace) -> pd.DataFrame:
    """A row per complete run, at multiples of --budget."""
    options = run_options(arguments) | {"budget": None}
    out = arguments.out / f"{task.name}-{arguments.updates}"
    rows = []
    for agent, multiples in MULTIPLES_OF_BUDGET.items():
        budgets = [round(multiple * arguments.budget) for multiple in multiples]
        comparison = adc_gym.compare(task, [agent], budgets=budgets, out=out, **options)
        rows += [result.row() for result in comparison.asked]
    return pd.DataFrame(rows)
