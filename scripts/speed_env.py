"""Steps per second beside CartPole-v1, and the cost of a step as the collection grows. Timed in turns."""

import argparse
import time

import gymnasium as gym
import numpy as np

from adc_gym.agents.default import Default
from adc_gym.envs.env import AdaptiveCollectEnv


def single(name: str, steps: int) -> float:
    env = gym.make(name)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()
    start = time.perf_counter()
    env.reset(seed=0)
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.perf_counter() - start)


def batched(num_envs: int, steps: int) -> float:
    envs = gym.make_vec("AdaptiveCollect-v0", num_envs)
    actions = np.random.default_rng(0).integers(5, size=(steps, num_envs))
    start = time.perf_counter()
    envs.reset(seed=0)
    for each in actions:
        envs.step(each)
    return actions.size / (time.perf_counter() - start)


def step_timer(collected: int, data_dir: str | None):
    """A function that times 30 steps of the default method on Fashion-MNIST, from `collected` items on."""
    settings = {"budget": 50_000, "purchase_size": 8, "updates_per_step": 4, "estimator": "fresh", "reward": False}
    env, agent = AdaptiveCollectEnv("fashion-mnist", data_dir=data_dir, **settings), Default()
    observation, _ = env.reset(seed=0)
    agent.reset(None)
    for source in range(10):  # Fills the collection directly, without training.
        env.episodes.simulation.step(np.array([source]), np.array([collected // 10 - 8]), 0)

    def seconds(observation=observation) -> float:
        start = time.perf_counter()
        for _ in range(30):
            observation, *_ = env.step(agent.act(observation))
        return time.perf_counter() - start

    return seconds


def report(name: str, values: list[float]) -> None:
    print(f"{name}: {np.median(values):.3f} (median; {min(values):.3f} to {max(values):.3f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    data_dir = parser.parse_args().data_dir
    rates = np.array(
        [[single("CartPole-v1", 50_000), single("AdaptiveCollect-v0", 4900), batched(256, 984)] for _ in range(5)]
    )
    print("steps per second for CartPole, one env, 256 envs:", np.median(rates, 0).round())
    report("one env / CartPole", list(rates[:, 1] / rates[:, 0]))
    report("256 envs / CartPole", list(rates[:, 2] / rates[:, 0]))
    small, large = step_timer(3000, data_dir), step_timer(30_000, data_dir)
    report("step with 30,000 items / with 3,000", [large() / small() for _ in range(5)])


if __name__ == "__main__":
    main()
