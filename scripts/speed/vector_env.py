"""Steps per second of `gym.make_vec` on real features, beside `SyncVectorEnv` over the same linear task.

Both play whole episodes with random actions, the reset included. They are timed in turns, in CPU time.
"""

import argparse
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from adc_gym.data.locations import data_root
from adc_gym.tasks.linear import LinearTask
from scripts.shared.linear_tasks import suite_task
from scripts.shared.suite import SUITE


def steps_per_second(task: LinearTask, num_envs: int, mode: str) -> float:
    envs = gym.make_vec("AdaptiveCollect-v0", num_envs, vectorization_mode=mode, task=task, device="cpu")
    rng = np.random.default_rng(0)
    num_steps = 0
    start = time.process_time()
    envs.reset(seed=0)
    ended = np.zeros(num_envs, bool)
    while not ended.all():
        _, _, ended, _, _ = envs.step(rng.integers(task.num_sources, size=num_envs))
        num_steps += num_envs
    return num_steps / (time.process_time() - start)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="default: $ADC_DATA_DIR")
    parser.add_argument("--sets", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--sync-envs", type=int, help="fewer for SyncVectorEnv, to save time; default: --envs")
    parser.add_argument("--sources", type=int, help="in an episode; default: all")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args(argv)

    for name in arguments.sets:
        task = suite_task(name, data_root(arguments.data_dir), num_sources=arguments.sources)
        batched = np.zeros(arguments.repeats)
        in_turn = np.zeros(arguments.repeats)
        for repeat in range(arguments.repeats):
            batched[repeat] = steps_per_second(task, arguments.envs, "vector_entry_point")
            in_turn[repeat] = steps_per_second(task, arguments.sync_envs or arguments.envs, "sync")
        ratios = batched / in_turn
        print(
            f"{name}: {np.median(batched):,.0f} against {np.median(in_turn):,.0f} steps per second, "
            f"{np.median(ratios):.1f} times (median; {ratios.min():.1f} to {ratios.max():.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
