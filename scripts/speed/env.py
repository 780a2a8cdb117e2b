"""Steps per second beside CartPole-v1, and the cost of a step as the collection grows. Timed in turns."""

import argparse
import time

import gymnasium as gym
import numpy as np

from adc_gym.agents.optimistic import Optimistic
from scripts.shared.internals import buy_without_training

ENV_ID = "AdaptiveCollect-v0"
CARTPOLE_STEPS = 50_000
SINGLE_STEPS = 4900  # Twenty episodes.
BATCHED_STEPS = 984  # Four episodes and their resets.
NUM_ENVS = 256
COLLECTION_STEPS = 30
PURCHASE_SIZE = 8


def single_rate(env_id: str, num_steps: int) -> float:
    """Steps per second."""
    env = gym.make(env_id)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=num_steps).tolist()
    start = time.perf_counter()
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return num_steps / (time.perf_counter() - start)


def batched_rate(num_steps: int) -> float:
    """Steps per second, over all the episodes."""
    envs = gym.make_vec(ENV_ID, NUM_ENVS)
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=(num_steps, NUM_ENVS))
    start = time.perf_counter()
    envs.reset(seed=0)
    for batch in actions:
        envs.step(batch)
    return actions.size / (time.perf_counter() - start)


class FilledEpisode:
    """The default method on Fashion-MNIST, with `num_items` collected already."""

    def __init__(self, num_items: int, data_dir: str | None) -> None:
        settings = {
            "purchase_size": PURCHASE_SIZE,
            "updates_per_step": 4,
            "picker": "random",
            "estimator": "fresh",
            "reward": False,
        }
        self.env = gym.make(ENV_ID, task="fashion-mnist", data_dir=data_dir, budget=50_000, **settings).unwrapped
        self.observation, _ = self.env.reset(seed=0)
        self.agent = Optimistic()
        self.agent.reset(None)
        num_sources = self.env.action_space.n
        for source in range(num_sources):
            buy_without_training(self.env, source, num_items // num_sources - PURCHASE_SIZE)

    def seconds(self, num_steps: int) -> float:
        start = time.perf_counter()
        for _ in range(num_steps):
            self.observation, *_ = self.env.step(self.agent.act(self.observation))
        return time.perf_counter() - start


def report(name: str, ratios: np.ndarray) -> None:
    print(f"{name}: {np.median(ratios):.3f} (median; {ratios.min():.3f} to {ratios.max():.3f})")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="default: $ADC_DATA_DIR")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--share", type=float, default=1, help="of the usual number of steps")
    parser.add_argument("--items", type=int, nargs=2, default=[3000, 30_000], help="the two collections' sizes")
    arguments = parser.parse_args(argv)

    def shortened(num_steps: int) -> int:
        return max(round(arguments.share * num_steps), 1)

    cartpole = np.zeros(arguments.repeats)
    single = np.zeros(arguments.repeats)
    batched = np.zeros(arguments.repeats)
    for repeat in range(arguments.repeats):
        cartpole[repeat] = single_rate("CartPole-v1", shortened(CARTPOLE_STEPS))
        single[repeat] = single_rate(ENV_ID, shortened(SINGLE_STEPS))
        batched[repeat] = batched_rate(shortened(BATCHED_STEPS))
    medians = np.median([cartpole, single, batched], axis=1).round()
    print(f"steps per second for CartPole, one env, {NUM_ENVS} envs:", medians)
    report("one env / CartPole", single / cartpole)
    report(f"{NUM_ENVS} envs / CartPole", batched / cartpole)

    few, many = arguments.items
    small = FilledEpisode(few, arguments.data_dir)
    large = FilledEpisode(many, arguments.data_dir)
    num_steps = shortened(COLLECTION_STEPS)
    ratios = [large.seconds(num_steps) / small.seconds(num_steps) for _ in range(arguments.repeats)]
    report(f"step with {many:,} items / with {few:,}", np.array(ratios))


if __name__ == "__main__":
    main()
