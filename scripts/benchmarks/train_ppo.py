"""Train the `ppo` agent on generated and linear tasks, and write its weights as safetensors.

Each round plays whole episodes on a few tasks, which differ in their sources and length, and then takes one pass of
PPO (Schulman et al., 2017) over them. Two things use the true losses, which the policy never sees: the critics read
them, and the policy's hidden layer also learns to predict them, a denser signal than the rewards.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym import GeneratedTask
from adc_gym.agents.ppo import WIDTH, SourceScorer
from adc_gym.core.loss_history import NUM_FEATURES, LossHistory
from adc_gym.core.randomness import draw_seed
from adc_gym.data.locations import data_root
from adc_gym.tasks.linear import LinearTask
from scripts.shared.internals import true_losses
from scripts.shared.linear_tasks import among_available
from scripts.shared.training_tasks import SETS, training_task

GENERATED_SOURCES = [5, 5, 5, 5, 5, 5, 3, 8, 20]
BUDGETS = [500, 800, 1200, 1600, 2400]
LINEAR_TASKS_PER_ROUND = 2
LINEAR_EPISODE_SHARE = 0.125  # A linear task's episodes, over the generated task's.
LINEAR_WEIGHT = 0.25  # That of each linear task in the loss, where the generated task has 1.
USUAL_SOURCES = 5  # A task with more gets fewer episodes.

NUM_HIDDEN_FEATURES = 3
CRITIC_WIDTH = 32
OUTPUT_SCALE = 3
CRITIC_ROUNDS = 3  # Before a policy from --start changes, the new critics learn from whole returns.
CLIP = 0.2
LARGEST_GRADIENT = 0.5
ENTROPY_WEIGHT = 0.003
PREDICTION_WEIGHT = 0.5
REPORTS = 10


class Discounts(NamedTuple):
    reward: float
    trace: float  # The lambda of generalised advantage estimation.


DISCOUNTS = {"generated": Discounts(0.985, 0.8), "linear": Discounts(0.95, 0.85)}
REGRET_UNIT = 0.05
STEPS_BEFORE_AVERAGE = 5


class Samples(NamedTuple):
    """A row per step of each episode. `features` has the policy's, and after them those that only critics read."""

    features: Tensor
    masks: Tensor
    actions: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    values: Tensor


class Networks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor = SourceScorer()
        self.predictor = nn.Linear(WIDTH, 1)
        self.critics = nn.ModuleDict(
            {kind: SourceScorer(NUM_FEATURES + NUM_HIDDEN_FEATURES, CRITIC_WIDTH) for kind in DISCOUNTS}
        )

    @property
    def actor_learns(self) -> bool:
        return self.actor.head.weight.requires_grad

    def policy(self, features: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log probabilities, and the hidden layer."""
        seen = features[..., :NUM_FEATURES].contiguous()
        hidden = self.actor.hidden(seen)
        return (OUTPUT_SCALE * self.actor.read(hidden, seen) + masks).log_softmax(1), hidden

    def value(self, features: Tensor, kind: str) -> Tensor:
        """The discounted mean of the rewards to come."""
        return self.critics[kind](features).mean(1)


def scaled_rewards(rewards: np.ndarray, step: int, kind: str) -> np.ndarray:
    """Of about the same size at every step. A linear task's is the gain of an average, to which step t adds 1/t."""
    if kind == "generated":
        return rewards / REGRET_UNIT
    return rewards * (step + STEPS_BEFORE_AVERAGE) / REGRET_UNIT


def hidden_features(envs: gym.vector.VectorEnv, observations: dict, rewards: np.ndarray) -> np.ndarray:
    """Each source's true distance from the level, the error of its estimate, and the last reward."""
    losses, level = true_losses(envs)
    distances = 8 * (losses - level[:, None])
    errors = 8 * (losses - observations["loss"])
    hidden = np.stack(np.broadcast_arrays(distances, errors, rewards[:, None] / 2), 2, dtype=np.float32)
    return 2 * np.tanh(hidden)


@torch.no_grad()
def play(networks: Networks, envs: gym.vector.VectorEnv, kind: str, seed: int) -> tuple[Samples, float]:
    """One episode in each environment. Also returns their mean return."""
    history = LossHistory()
    observations, _ = envs.reset(seed=seed)
    rewards = np.zeros(envs.num_envs)
    total = 0.0
    steps = []
    for step in range(envs.episodes.settings.steps):
        parts = [history.features(observations), hidden_features(envs, observations, rewards)]
        features = torch.from_numpy(np.concatenate(parts, 2))
        masks = torch.from_numpy(among_available(np.zeros_like(observations["loss"]), observations))
        log_probabilities, _ = networks.policy(features, masks)
        actions = torch.multinomial(log_probabilities.exp(), 1)
        observations, rewards, *_ = envs.step(actions[:, 0].numpy())
        total += rewards.mean()
        rewards = scaled_rewards(rewards, step, kind)
        taken = log_probabilities.gather(1, actions)[:, 0]
        value = networks.value(features, kind)
        steps.append((features, masks, actions, taken, torch.from_numpy(rewards).float(), value))
    *columns, all_rewards, values = (torch.stack(column) for column in zip(*steps, strict=True))
    if kind == "linear":
        all_rewards /= all_rewards.std()
    discounts = DISCOUNTS[kind] if networks.actor_learns else DISCOUNTS[kind]._replace(trace=1)
    advantages = estimate_advantages(all_rewards, values, discounts)
    targets = values + advantages
    advantages = (advantages - advantages.mean(1, keepdim=True)) / advantages.std()
    return Samples(*(column.flatten(0, 1) for column in [*columns, advantages, targets])), total


def estimate_advantages(rewards: Tensor, values: Tensor, discounts: Discounts) -> Tensor:
    """Generalised advantage estimation over whole episodes, shape (steps, N)."""
    next_values = F.pad(values[1:], (0, 0, 0, 1))
    advantages = (1 - discounts.reward) * rewards + discounts.reward * next_values - values
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += discounts.reward * discounts.trace * advantages[step + 1]
    return advantages


def ppo_loss(networks: Networks, samples: Samples, kind: str) -> Tensor:
    log_probabilities, hidden = networks.policy(samples.features, samples.masks)
    ratios = (log_probabilities.gather(1, samples.actions)[:, 0] - samples.log_probabilities).exp()
    gain = torch.minimum(ratios * samples.advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * samples.advantages).mean()
    entropy = -(log_probabilities.exp() * log_probabilities.nan_to_num(neginf=0)).sum(1).mean()
    prediction_error = F.mse_loss(networks.predictor(hidden)[..., 0], samples.features[..., NUM_FEATURES])
    value_error = F.mse_loss(networks.value(samples.features, kind), samples.values)
    return value_error + PREDICTION_WEIGHT * prediction_error - gain - ENTROPY_WEIGHT * entropy


def update(
    networks: Networks, optimiser: torch.optim.Optimizer, played: list[tuple[str, Samples]], num_minibatches: int
) -> None:
    """Every minibatch holds a part of each task."""
    orders = [torch.randperm(len(samples.actions)).tensor_split(num_minibatches) for _, samples in played]
    for parts in zip(*orders, strict=True):
        optimiser.zero_grad()
        for (kind, samples), rows in zip(played, parts, strict=True):
            loss = ppo_loss(networks, Samples(*(column.index_select(0, rows) for column in samples)), kind)
            (loss * (LINEAR_WEIGHT if kind == "linear" else 1)).backward()
        nn.utils.clip_grad_norm_(networks.actor.parameters(), LARGEST_GRADIENT)
        optimiser.step()


def draw_envs(
    linear_tasks: list[LinearTask], num_envs: int, rng: np.random.Generator
) -> list[tuple[str, gym.vector.VectorEnv]]:
    """Those of one round."""
    tasks = [("generated", GeneratedTask(int(rng.choice(GENERATED_SOURCES))), num_envs)]
    for index in rng.integers(len(linear_tasks), size=LINEAR_TASKS_PER_ROUND):
        task = linear_tasks[index]
        num_sources = int(rng.integers(task.num_sources // 2 + 1, task.num_sources + 1))
        task = replace(task, num_sources=num_sources, budget=int(rng.choice(BUDGETS)))
        tasks.append(("linear", task, num_envs * LINEAR_EPISODE_SHARE))
    envs = []
    for kind, task, wanted in tasks:
        count = max(round(wanted * min(USUAL_SOURCES / task.num_sources, 1)), 2)
        envs.append((kind, gym.make_vec("AdaptiveCollect-v0", count, task=task, device="cpu")))
    return envs


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="default: $ADC_DATA_DIR")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--minibatches", type=int, default=24, help="in a round")
    parser.add_argument("--learning-rate", type=float, default=3e-3, help="it falls to 0")
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--envs", type=int, default=256, help="generated episodes in a round")
    parser.add_argument("--seed", type=int, default=1_000_000)
    parser.add_argument("--out", type=Path, default=Path("ppo.safetensors"))
    arguments = parser.parse_args(argv)

    linear_tasks = [training_task(name, data_root(arguments.data_dir)) for name in arguments.sets]
    rng = np.random.default_rng(arguments.seed)
    torch.manual_seed(arguments.seed)
    networks = Networks()
    if arguments.start:
        networks.actor.load_state_dict(safetensors.torch.load_file(arguments.start))
    optimiser = torch.optim.Adam(networks.parameters(), arguments.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, arguments.rounds)
    start = time.process_time()
    num_steps = 0
    regrets = []
    for done in range(1, arguments.rounds + 1):
        networks.actor.requires_grad_(not arguments.start or done > CRITIC_ROUNDS)
        played = []
        for kind, envs in draw_envs(linear_tasks, arguments.envs, rng):
            samples, mean_return = play(networks, envs, kind, draw_seed(rng))
            played.append((kind, samples))
            num_steps += len(samples.actions)
            if kind == "generated" and envs.num_sources == USUAL_SOURCES:
                regrets.append(-mean_return)
        update(networks, optimiser, played, arguments.minibatches)
        schedule.step()
        if regrets and done % max(arguments.rounds // REPORTS, 1) == 0:
            print(f"round {done}: regret {np.mean(regrets):.2f} on {USUAL_SOURCES} sources", flush=True)
            regrets = []
    safetensors.torch.save_file(networks.actor.state_dict(), arguments.out)
    print(f"{num_steps:,} steps in {time.process_time() - start:.0f} s of CPU time")


if __name__ == "__main__":
    main()
