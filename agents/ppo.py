"""A policy trained by PPO on the generated task (scripts/train_ppo.py). It needs no RL library to run."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from adc_gym.agents import Observation, best

WEIGHTS = Path(__file__).with_name("ppo.safetensors")


def source_features(observation: Mapping[str, Tensor]) -> Tensor:
    """Shape (batch, K, 8), each of about unit size whatever the number of sources."""
    loss, counts = observation["loss"], observation["counts"]
    top, total = loss.amax(1, keepdim=True), counts.sum(1, keepdim=True)
    gap = (top - loss) / top.abs().clamp(min=0.05)
    features = [
        (-3 * gap).exp(),
        (-15 * gap).exp(),
        top.clamp(0, 2),
        4 * (observation["support"] + 1).rsqrt(),
        2 * counts / total,
        (counts / counts.amax(1, keepdim=True)).sqrt(),
        (8 * total.rsqrt()).clamp(max=2),
        observation["remaining"],
    ]
    return torch.stack(torch.broadcast_tensors(*features), 2) * 2 - 1


class SourceScorer(nn.Module):
    """One number per source, from the same weights for each and a summary of all. Reordering sources reorders it."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(8, width), nn.ReLU())
        self.own, self.shared = nn.Linear(width, width), nn.Linear(2 * width, width, bias=False)
        self.head, self.direct = nn.Linear(width, 1), nn.Linear(8, 1, bias=False)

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

    @torch.no_grad()
    def act(self, observation: Observation) -> int:
        features = source_features({name: torch.from_numpy(values)[None] for name, values in observation.items()})
        return best(self.scorer(features)[0].numpy(), observation)


make = Ppo
