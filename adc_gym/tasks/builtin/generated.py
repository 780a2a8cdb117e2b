"""The default task: a new convex problem at each reset."""

from pathlib import Path

from adc_gym.tasks.generated import GeneratedTask


def make(data_dir: str | Path | None) -> GeneratedTask:
    return GeneratedTask()
