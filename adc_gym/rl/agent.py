"""A trained Stable-Baselines3 model as an agent."""

import copy
import inspect
from typing import Any

import numpy as np
from gymnasium import spaces

from adc_gym.agents import Context, Observation, candidates
from adc_gym.errors import InputError
from adc_gym.rl.wrappers import normalisers_of, require_known_wrappers, require_our_spaces


class Sb3Agent:
    """Plays a model's policy deterministically. It keeps the policy as it is now, and not its environment.

    Masks, recurrent state, `FlattenObservation` and the model's `VecNormalize` are taken care of. A model with other
    wrappers, or loaded without its `VecNormalize`, is refused.

    Args:
        model: A PPO, MaskablePPO, DQN or other model; with `trust_wrappers`, also a policy alone.
        estimator: The estimator that it was trained with.
        trust_wrappers: Your word that no missing or unknown wrapper changed observations or actions.
    """

    def __init__(self, model: Any, estimator: str = "empirical", *, trust_wrappers: bool = False) -> None:
        policy = getattr(model, "policy", model)
        if trust_wrappers:
            require_our_spaces(policy)
        else:
            require_known_wrappers(model)
        # After training, a policy holds its last distribution with a graph that cannot be copied.
        policy.predict(copy.deepcopy(policy.observation_space).sample(), deterministic=True)
        self.policy = copy.deepcopy(policy)
        self.estimator = estimator
        self._normalisers = normalisers_of(model)
        self._takes_masks = "action_masks" in inspect.signature(policy.predict).parameters
        self._recurrent_state: tuple[np.ndarray, ...] | None = None

    def reset(self, context: Context) -> None:
        if context.num_sources != self.policy.action_space.n:
            raise InputError(f"this policy knows {self.policy.action_space.n} sources, not {context.num_sources}")
        self._recurrent_state = None

    def act(self, observation: Observation) -> int:
        seen: Any = dict(observation)
        if not isinstance(self.policy.observation_space, spaces.Dict):
            seen = np.concatenate([observation[name] for name in sorted(observation)])
        for normalise in self._normalisers:
            seen = normalise(seen)
        masks = np.isin(np.arange(len(observation["counts"])), candidates(observation))
        options = {"action_masks": masks} if self._takes_masks else {}
        action, self._recurrent_state = self.policy.predict(seen, self._recurrent_state, deterministic=True, **options)
        return int(action)
