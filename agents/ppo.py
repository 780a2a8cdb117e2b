"""A policy trained by PPO on the generated task (scripts/benchmarks/train_ppo.py). It needs no RL library to run."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from adc_gym.agents import Context, Observation, best

WEIGHTS = Path(__file__).with_name("ppo.safetensors")


NUM_FEATURES = 13


class Memory:
    """Turns each observation of N episodes, in order, into features of shape (N, K, 13).

    Each is of about unit size, whatever the number of sources and the scale of the loss. How a source's loss moves
    when others are trained on shows how strongly it pulls against them.
    """

    def __init__(self) -> None:
        self._before: tuple[np.ndarray, np.ndarray] | None = None

    def features(self, observation: Observation) -> np.ndarray:
        loss, counts = observation["loss"], observation["counts"]
        top, total = loss.max(1, keepdims=True), counts.sum(1, keepdims=True)
        scale = np.maximum(np.abs(top), 0.05)
        gap = np.minimum((top - loss) / scale, 2)
        if self._before is None:
            self._before = loss, counts
            self._gap, self._rise, self._chosen = gap, np.zeros_like(gap), np.zeros_like(gap)
        chosen = counts > self._before[1]
        change = np.tanh((loss - self._before[0]) / scale * np.sqrt(total) / 2)
        self._before = loss, counts
        self._gap = 0.85 * self._gap + 0.15 * gap
        self._rise = 0.9 * self._rise + 0.1 * np.abs(change) * ~chosen
        self._chosen = 0.9 * self._chosen + 0.1 * chosen
        features = [
            np.exp(-3 * gap),
            np.exp(-15 * gap),
            np.exp(-5 * self._gap),
            top.clip(0, 2),
            4 / np.sqrt(observation["support"] + 1),
            2 * counts / total,
            np.sqrt(counts / counts.max(1, keepdims=True)),
            np.minimum(8 / np.sqrt(total), 2),
            observation["remaining"],
            (1 + change) / 2,
            2 * self._rise,
            chosen,
            2 * self._chosen,
        ]
        return np.stack(np.broadcast_arrays(*features), 2, dtype=np.float32) * 2 - 1


class SourceScorer(nn.Module):
    """One number per source, from the same weights for each and a summary of all. Reordering sources reorders it."""

    def __init__(self, num_features: int = NUM_FEATURES, width: int = 32) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(num_features, width), nn.ReLU())
        self.own, self.shared = nn.Linear(width, width), nn.Linear(2 * width, width, bias=False)
        self.head, self.direct = nn.Linear(width, 1), nn.Linear(num_features, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        encoded = self.encode(features)
        summary = self.shared(torch.cat([encoded.mean(1), encoded.amax(1)], 1))
        return (self.head((self.own(encoded) + summary[:, None]).relu()) + self.direct(features))[..., 0]


class Ppo:
    """Takes the source with the highest score."""

    estimator = "empirical"

    def __init__(self, weights: str | Path = WEIGHTS) -> None:
        with torch.device("meta"):  # Random starting weights would draw from the global generator.
            self.scorer = SourceScorer()
        self.scorer.load_state_dict(safetensors.torch.load_file(weights), assign=True)

    def reset(self, context: Context) -> None:
        self._memory = Memory()

    def scores(self, observation: Observation) -> np.ndarray:
        features = self._memory.features({name: values[None] for name, values in observation.items()})
        with torch.no_grad():
            return self.scorer(torch.from_numpy(features))[0].numpy()

    def act(self, observation: Observation) -> int:
        return best(self.scores(observation), observation)


make = Ppo
