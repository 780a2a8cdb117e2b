"""The helpers that scripts borrow from inside adc_gym. When one moves, only this file changes."""

from adc_gym.agents.ppo import NUM_FEATURES, WEIGHTS, Memory, SourceScorer
from adc_gym.cli.main import main as adc_main
from adc_gym.data.vision import data_root
from adc_gym.experiments.findings import spending_to_reach, verdict
from adc_gym.experiments.plots import draw_allocation, draw_band, figure
from adc_gym.experiments.result import Result
from adc_gym.experiments.statistics import interval
from adc_gym.learning.devices import bfloat16_is_faster
from adc_gym.learning.rules import RULES
from adc_gym.names import builtin_names, resolve
from adc_gym.rambo.utility import Parts
from adc_gym.tasks.detection.scores import mean_average_precision
from adc_gym.tasks.task import Task

__all__ = [
    "NUM_FEATURES",
    "RULES",
    "WEIGHTS",
    "Memory",
    "Parts",
    "Result",
    "SourceScorer",
    "Task",
    "adc_main",
    "bfloat16_is_faster",
    "builtin_names",
    "data_root",
    "draw_allocation",
    "draw_band",
    "figure",
    "interval",
    "mean_average_precision",
    "resolve",
    "spending_to_reach",
    "verdict",
]
