"""A trained Stable-Baselines3 model as an agent."""

import copy
import inspect
from typing import Any

import numpy as np
from gymnasium import spaces

from adc_gym.agents import Context, Observation, candidates
from adc_gym.errors import InputError


class Sb3Agent:
    """Plays a model's policy deterministically. It keeps the policy as it is now, and not its environment.

    Masks, recurrent state, `FlattenObservation` and the model's `VecNormalize` are taken care of.

    Args:
        model: A PPO, MaskablePPO, DQN or other model, or its policy.
        estimator: The estimator that it was trained with.
    """

    def __init__(self, model: Any, estimator: str = "empirical") -> None:
        policy = getattr(model, "policy", model)
        # After training, a policy holds its last distribution with a graph that cannot be copied.
        policy.predict(copy.deepcopy(policy.observation_space).sample(), deterministic=True)
        self.policy, self.estimator = copy.deepcopy(policy), estimator
        # A VecNormalize cannot be copied or sent to a worker once it has lost its env, so its numbers are kept.
        normaliser: Any = getattr(model, "_vec_normalize_env", None)
        self._statistics = copy.deepcopy(normaliser.obs_rms) if normaliser and normaliser.norm_obs else None
        self._clip, self._epsilon = getattr(normaliser, "clip_obs", 0), getattr(normaliser, "epsilon", 0)
        self._takes_masks = "action_masks" in inspect.signature(policy.predict).parameters

    def reset(self, context: Context) -> None:
        if context.num_sources != self.policy.action_space.n:
            raise InputError(f"this policy knows {self.policy.action_space.n} sources, not {context.num_sources}")
        self._state = None

    def act(self, observation: Observation) -> int:
        seen: Any = dict(observation)
        if not isinstance(self.policy.observation_space, spaces.Dict):
            seen = np.concatenate([observation[name] for name in sorted(observation)])
        if isinstance(self._statistics, dict):
            seen |= {name: self._normalised(seen[name], each) for name, each in self._statistics.items()}
        elif self._statistics is not None:
            seen = self._normalised(seen, self._statistics)
        masks = np.isin(np.arange(len(observation["counts"])), candidates(observation))
        options = {"action_masks": masks} if self._takes_masks else {}
        action, self._state = self.policy.predict(seen, state=self._state, deterministic=True, **options)
        return int(action)

    def _normalised(self, values: np.ndarray, statistics: Any) -> np.ndarray:
        scaled = (values - statistics.mean) / np.sqrt(statistics.var + self._epsilon)
        return scaled.clip(-self._clip, self._clip).astype(np.float32)
