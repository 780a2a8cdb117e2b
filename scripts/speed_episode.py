"""A Fashion-MNIST episode beside a plain PyTorch loop, timed in turns.

The yardstick is a script that takes `DATA_DIR --select ucb|random`, prints JSON with `seconds`, and
defines `three_layer_cnn()`. Our episode trains that same model for the same 1,000 updates of 32.
"""

import argparse
import json
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import torch

import adc_gym
from adc_gym.core.devices import bfloat16_is_faster
from adc_gym.tasks.loading import load_task

# Our agent: the yardstick's rule that it is timed against, and our settings.
PAIRS = {"ucb": ("ucb", {"protocol": "paper"}), "default": ("random", {"updates": 1000})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick")
    parser.add_argument("data_dir")
    parser.add_argument("--agent", choices=PAIRS, default="ucb")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    model = runpy.run_path(arguments.yardstick)["three_layer_cnn"]
    task = load_task("fashion-mnist", arguments.data_dir)
    task = replace(task, model=model, paper={**task.paper, "model": model})
    select, settings = PAIRS[arguments.agent]
    print(f"{torch.get_num_threads()} threads, bfloat16: {bfloat16_is_faster(torch.device('cpu'))}")
    ratios = []
    for seed in range(arguments.repeats):
        command = [sys.executable, arguments.yardstick, arguments.data_dir, "--select", select, "--seed", str(seed)]
        theirs = json.loads(subprocess.check_output(command))
        ours = adc_gym.run(task, arguments.agent, seed=seed, device="cpu", precision=arguments.precision, **settings)
        ratios.append(theirs["seconds"] / ours.seconds)
        print(
            f"seed {seed}: yardstick {theirs['seconds']:.2f} s (worst {theirs['worst']:.3f}), "
            f"ours {ours.seconds:.2f} s (worst {ours.worst:.3f}, {ours.updates} updates)"
        )
    print(f"{np.median(ratios):.2f} times as fast (median; {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
