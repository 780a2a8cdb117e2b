"""Everything that needs a GPU to be known: the CUDA tests, whether a seed repeats, and the speed of the GPU's paths.

A part that fails does not stop the others, and the exit code says whether all passed.
"""

import argparse
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

import adc_gym
from adc_gym.core.devices import choose_device
from adc_gym.data.locations import data_root
from adc_gym.experiments.comparison import Comparison
from adc_gym.tasks.task import Task
from scripts.speed import plain_loop

ROOT = Path(__file__).parents[2]
PARTS = ("tests", "repeat", "comparison", "auto")
TEST_SECONDS = 120
TARGET = 5
WARM_UP_ROUNDS = 44  # Enough for a first purchase from each of the ten classes.
SMALL_RUN = {"budget": 400, "updates": 200}
TABLE_SHAPE = (2000, 20)
WAYS = {
    "sharing the device": {},
    "captured, one at a time": {"capture": True, "workers": 1},
    "captured, sharing the device": {"capture": True},
}


def timed(work: Callable[[], object]) -> float:
    """All the work here ends by reading its result, so nothing is left on the GPU."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_tests(arguments: argparse.Namespace) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
    return subprocess.run(command, cwd=ROOT, timeout=TEST_SECONDS, check=False).returncode == 0


def check_repeats(arguments: argparse.Namespace) -> bool:
    """The default method and CNN, with dropout and augmentation."""
    settings = {"device": arguments.device, **SMALL_RUN}
    all_repeat = True
    for capture in (False, True):
        first, second = (adc_gym.run("digits", capture=capture, **settings) for _ in range(2))
        weights = zip(first.model.module.parameters(), second.model.module.parameters(), strict=True)
        repeats = first.collected == second.collected and all(one.equal(other) for one, other in weights)
        print(f"capture={capture}: a seed {'repeats' if repeats else 'DOES NOT repeat'} (worst {first.worst:.3f})")
        all_repeat &= repeats
    return all_repeat


def compare(task: Task, rounds: int, num_seeds: int, **options: object) -> Comparison:
    """With the plain loop's budget and number of updates."""
    budget = rounds // plain_loop.BUY_EVERY * plain_loop.PURCHASE_SIZE
    settings = {"budget": budget, "updates": rounds, "picker": "random", "augment": "auto-mirror"}
    return adc_gym.compare(task, ["optimistic"], seeds=range(num_seeds), **settings | options)


def time_comparison(arguments: argparse.Namespace) -> bool:
    """Our time is that of the whole call, with learning curves and test scores. The loop's is that of its training."""
    root = data_root(arguments.data_dir)
    task = replace(adc_gym.load_task("fashion-mnist", root), model=plain_loop.make_cnn)
    device = arguments.device
    in_this_process = {"workers": 1} if device == "cpu" else {}
    plain = partial(plain_loop.run, root, "random", device=device)
    plain(rounds=WARM_UP_ROUNDS, seed=0)
    compare(task, WARM_UP_ROUNDS, 1, device=device)

    outcomes = [plain(rounds=arguments.rounds, seed=seed) for seed in range(arguments.seeds)]
    plain_seconds = sum(each.seconds for each in outcomes)
    plain_worst = np.mean([each.worst for each in outcomes])
    print(f"plain loop, {arguments.seeds} seeds: {plain_seconds:.1f} s, worst {plain_worst:.3f}")
    for name, options in WAYS.items():
        start = time.perf_counter()
        comparison = compare(task, arguments.rounds, arguments.seeds, device=device, **options | in_this_process)
        seconds = time.perf_counter() - start
        if comparison.failures:
            return False
        worst = np.mean([result.worst for result in comparison.asked])
        ratio = plain_seconds / seconds
        print(f"{name}: {seconds:.1f} s, worst {worst:.3f}, {ratio:.2f} times as fast (the aim is {TARGET})")
    return True


def play_batch(num_episodes: int, budget: int, device: str) -> None:
    envs = gym.make_vec("AdaptiveCollect-v0", num_episodes, budget=budget, device=device)
    envs.reset(seed=0)
    while not envs.step(np.zeros(num_episodes, int))[2][0]:
        pass


def time_auto(arguments: argparse.Namespace) -> bool:
    """Work on each side of the limits by which `auto` chooses."""
    inputs = np.random.default_rng(0).normal(size=TABLE_SHAPE)
    table = adc_gym.task_from_arrays(inputs, inputs[:, 0] > 0, inputs[:, 1] > 0, model="mlp")
    budget = SMALL_RUN["budget"]
    play = partial(adc_gym.run, **SMALL_RUN)
    works = {
        "one generated episode (auto: CPU)": partial(play_batch, 1, budget),
        "256 generated episodes (auto: CPU)": partial(play_batch, 256, budget),
        "1,024 generated episodes (auto: GPU)": partial(play_batch, 1024, budget),
        "an MLP on a small table (auto: CPU)": partial(play, table),
        "the CNN on digits (auto: GPU)": partial(play, "digits"),
    }
    for name, work in works.items():
        work(device=arguments.device)  # A GPU loads each kernel when it is first used.
        on_cpu, on_device = (timed(partial(work, device=device)) for device in ("cpu", arguments.device))
        print(f"{name}: {on_cpu:.2f} s on cpu, {on_device:.2f} s on {arguments.device}")
    return True


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="default: $ADC_DATA_DIR")
    parser.add_argument("--device", default="cuda", help="cpu only tries the script out")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=1000)
    arguments = parser.parse_args(argv)
    try:
        device = choose_device(arguments.device)
    except adc_gym.InputError as error:
        parser.error(str(error))
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'the CPU'}")

    checks = dict(zip(PARTS, [run_tests, check_repeats, time_comparison, time_auto], strict=True))
    failed = []
    for part in arguments.parts:
        print(f"\n{part}", flush=True)
        try:
            passed = checks[part](arguments)
        except Exception:  # The other parts still have something to tell.
            traceback.print_exc()
            passed = False
        if not passed:
            failed.append(part)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
