"""Train the `ppo` agent on generated tasks with Stable-Baselines3, and write its weights as safetensors."""

import argparse
import time
from pathlib import Path

import safetensors.torch
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from adc_gym.agents.ppo import SourceScorer, source_features
from adc_gym.rl.vec_env import BatchedVecEnv


class Features(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=1)

    def forward(self, observation):
        return source_features(observation)


class Scorers(nn.Module):
    """In place of Stable-Baselines3's MLPs: the logits and the value, both symmetric in the sources."""

    latent_dim_pi = latent_dim_vf = 1

    def __init__(self):
        super().__init__()
        self.actor, self.critic = SourceScorer(), SourceScorer()

    def forward(self, features):
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features):
        return 3 * self.actor(features)

    def forward_critic(self, features):
        return 3 * self.critic(features).mean(1, keepdim=True)


class SymmetricPolicy(MultiInputActorCriticPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, features_extractor_class=Features, ortho_init=False, **kwargs)
        self.action_net = self.value_net = nn.Identity()

    def _build_mlp_extractor(self):
        self.mlp_extractor = Scorers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12_000_000)
    parser.add_argument("--gamma", type=float, default=0.98)
    parser.add_argument("--seed", type=int, default=1_000_000, help="far from the seeds of the evaluation")
    parser.add_argument("--out", type=Path, default=Path("ppo.safetensors"))
    arguments = parser.parse_args()
    start = time.perf_counter()
    model = PPO(
        SymmetricPolicy,
        VecNormalize(BatchedVecEnv(512, device="cpu"), norm_obs=False, gamma=arguments.gamma),
        learning_rate=lambda left: 3e-3 * left,
        n_steps=245,
        batch_size=2560,
        n_epochs=2,
        gamma=arguments.gamma,
        gae_lambda=0.85,
        seed=arguments.seed,
        device="cpu",
        stats_window_size=512,
        verbose=1,
    ).learn(arguments.steps, log_interval=10)
    safetensors.torch.save_file(model.policy.mlp_extractor.actor.state_dict(), arguments.out)
    print(f"{model.num_timesteps:,} steps in {time.perf_counter() - start:.0f} s on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
