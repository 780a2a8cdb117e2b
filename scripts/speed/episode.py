"""A Fashion-MNIST episode beside the plain PyTorch loop of plain_loop.py, timed in turns.

Both train the same model for the same 1,000 updates of 32.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

import adc_gym
from adc_gym.core.devices import bfloat16_is_faster
from adc_gym.data.locations import data_root
from scripts.speed import plain_loop

PLAIN_RULES = {"ucb": "ucb", "optimistic": "random"}  # What each of our agents is timed against.


def our_settings(agent: str, rounds: int) -> dict[str, object]:
    """The plain loop's budget and number of updates."""
    budget = rounds // plain_loop.BUY_EVERY * plain_loop.PURCHASE_SIZE
    if agent == "ucb":
        return {"protocol": "paper", "budget": budget, "steps": rounds}
    return {"budget": budget, "updates": rounds, "picker": "random", "augment": "auto-mirror"}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="default: $ADC_DATA_DIR")
    parser.add_argument("--agent", choices=PLAIN_RULES, default="ucb")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args(argv)

    root = data_root(arguments.data_dir)
    task = adc_gym.load_task("fashion-mnist", root)
    task = replace(task, model=plain_loop.make_cnn, paper={**task.paper, "model": plain_loop.make_cnn})
    settings = our_settings(arguments.agent, arguments.rounds)
    print(f"{torch.get_num_threads()} threads, bfloat16: {bfloat16_is_faster(torch.device('cpu'))}")
    ratios = []
    for seed in range(arguments.repeats):
        plain = plain_loop.run(root, PLAIN_RULES[arguments.agent], rounds=arguments.rounds, seed=seed)
        ours = adc_gym.run(task, arguments.agent, seed=seed, device="cpu", precision=arguments.precision, **settings)
        ratios.append(plain.seconds / ours.seconds)
        print(
            f"seed {seed}: plain loop {plain.seconds:.2f} s (worst {plain.worst:.3f}, {sum(plain.counts)} labels), "
            f"ours {ours.seconds:.2f} s (worst {ours.worst:.3f}, {ours.labels} labels, {ours.updates} updates)"
        )
    print(f"{np.median(ratios):.2f} times as fast (median; {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
