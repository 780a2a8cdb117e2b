"""Train the `ppo` agent on generated tasks with Stable-Baselines3, and write its weights as safetensors."""

import argparse
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize
from torch import nn

import adc_gym
from adc_gym.agents.ppo import NUM_FEATURES, Memory, SourceScorer
from scripts.shared.internals import true_losses

NUM_CRITIC_FEATURES = NUM_FEATURES + 2
EPISODE_STEPS = 245
MINIBATCHES = 49  # Per rollout.
LEARNING_RATE = 3e-3
OUTPUT_SCALE = 3


class WithMemory(VecEnvWrapper):
    """Observes the agent's features, and after them two that only the critic reads.

    Those are each source's true distance from the optimum and the error of its estimate. Without them the value of a
    state is mostly hidden, and the gradients are far noisier.
    """

    def __init__(self, envs):
        super().__init__(envs, Box(-np.inf, np.inf, (envs.action_space.n, NUM_CRITIC_FEATURES), np.float32))

    def reset(self):
        self.memory = Memory()
        return self.observe(self.venv.reset())

    def step_wait(self):
        observation, rewards, ended, infos = self.venv.step_wait()
        if ended[0]:
            self.memory = Memory()
            infos = [{"episode": info["episode"]} for info in infos]
        return self.observe(observation), rewards, ended, infos

    def observe(self, observation):
        losses, optima = true_losses(self.venv)
        hidden = np.stack([losses - optima[:, None], losses - observation["loss"]], axis=2)
        squashed = 2 * np.tanh(8 * hidden)
        return np.concatenate([self.memory.features(observation), squashed], axis=2, dtype=np.float32)


class Features(BaseFeaturesExtractor):
    """Leaves the sources' axis as it is."""

    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=1)

    def forward(self, observation):
        return observation


class Scorers(nn.Module):
    """In place of Stable-Baselines3's MLPs: the logits and the value, both symmetric in the sources."""

    latent_dim_pi = 1
    latent_dim_vf = 1

    def __init__(self):
        super().__init__()
        self.actor = SourceScorer()
        self.critic = SourceScorer(NUM_CRITIC_FEATURES)

    def forward(self, features):
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features):
        return OUTPUT_SCALE * self.actor(features[..., :NUM_FEATURES])

    def forward_critic(self, features):
        return OUTPUT_SCALE * self.critic(features).mean(1, keepdim=True)


class SymmetricPolicy(ActorCriticPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, features_extractor_class=Features, ortho_init=False, **kwargs)
        self.action_net = nn.Identity()
        self.value_net = nn.Identity()

    def _build_mlp_extractor(self):
        self.mlp_extractor = Scorers()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000_000)
    parser.add_argument("--envs", type=int, default=512, help="episodes at once")
    parser.add_argument("--gamma", type=float, default=0.99)
    parser.add_argument("--seed", type=int, default=1_000_000, help="far from the seeds of the evaluation")
    parser.add_argument("--out", type=Path, default=Path("ppo.safetensors"))
    arguments = parser.parse_args(argv)

    start = time.perf_counter()
    envs = WithMemory(adc_gym.BatchedVecEnv(arguments.envs, device="cpu"))
    model = PPO(
        SymmetricPolicy,
        VecNormalize(envs, norm_obs=False, gamma=arguments.gamma),
        learning_rate=lambda left: LEARNING_RATE * left,
        n_steps=EPISODE_STEPS,
        batch_size=arguments.envs * EPISODE_STEPS // MINIBATCHES,
        n_epochs=2,
        gamma=arguments.gamma,
        gae_lambda=0.8,
        seed=arguments.seed,
        device="cpu",
        stats_window_size=arguments.envs,
        verbose=1,
    )
    model.learn(arguments.steps, log_interval=10)
    safetensors.torch.save_file(model.policy.mlp_extractor.actor.state_dict(), arguments.out)
    print(f"{model.num_timesteps:,} steps in {time.perf_counter() - start:.0f} s on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
