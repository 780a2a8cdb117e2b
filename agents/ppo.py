"""A policy trained by PPO on generated and linear tasks (scripts/benchmarks/train_ppo.py). It needs no RL library."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from adc_gym.agents import Context, Observation, best
from adc_gym.core.loss_history import NUM_FEATURES, LossHistory

WEIGHTS = Path(__file__).with_name("ppo.safetensors")
WIDTH = 48


class SourceScorer(nn.Module):
    """One number per source, from the same weights for each and a summary of all. Reordering sources reorders it."""

    def __init__(self, num_features: int = NUM_FEATURES, width: int = WIDTH) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(num_features, width), nn.ReLU())
        self.own = nn.Linear(width, width)
        self.shared = nn.Linear(2 * width, width, bias=False)
        self.head = nn.Linear(width, 1)
        self.direct = nn.Linear(num_features, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """From the shape (N, K, features) to (N, K)."""
        return self.read(self.hidden(features), features)

    def hidden(self, features: Tensor) -> Tensor:
        encoded = self.encode(features)
        summary = self.shared(torch.cat([encoded.mean(1), encoded.amax(1)], 1))
        return (self.own(encoded) + summary[:, None]).relu()

    def read(self, hidden: Tensor, features: Tensor) -> Tensor:
        return (self.head(hidden) + self.direct(features))[..., 0]


class Ppo:
    """Takes the source with the highest score.

    Args:
        weights: A file from the training script. One that knows fewer features is given the first of them.
    """

    estimator = "empirical"

    def __init__(self, weights: str | Path = WEIGHTS) -> None:
        state = safetensors.torch.load_file(weights)
        width, self._num_features = state["encode.0.weight"].shape
        with torch.device("meta"):  # Random starting weights would draw from the global generator.
            self.scorer = SourceScorer(self._num_features, width)
        self.scorer.load_state_dict(state, assign=True)

    def reset(self, context: Context | None) -> None:
        self._history = LossHistory()

    def batch_scores(self, observations: Observation) -> np.ndarray:
        """For the next observations of N episodes, shape (N, K)."""
        features = self._history.features(observations)[..., : self._num_features]
        with torch.no_grad():
            return self.scorer(torch.from_numpy(features)).numpy()

    def scores(self, observation: Observation) -> np.ndarray:
        return self.batch_scores({name: values[None] for name, values in observation.items()})[0]

    def act(self, observation: Observation) -> int:
        return best(self.scores(observation), observation)


make = Ppo
