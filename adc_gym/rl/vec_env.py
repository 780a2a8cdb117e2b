"""The batched environment as a Stable-Baselines3 `VecEnv`."""

from typing import Any

import gymnasium
import numpy as np

from adc_gym.envs.vector_env import BatchedEnv
from adc_gym.errors import import_extra
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.linear import LinearTask

_VecEnv: Any = import_extra("stable_baselines3.common.vec_env", "rl").VecEnv


class BatchedVecEnv(_VecEnv):
    """`num_envs` episodes of a generated or linear task. As Stable-Baselines3 expects, the last step also resets.

    Its info then holds `terminal_observation`, and `episode` with the return `r` and the length `l`.

    Args:
        **keywords: The environment's settings.
    """

    def __init__(self, num_envs: int = 256, task: GeneratedTask | LinearTask | None = None, **keywords: Any) -> None:
        self.env = BatchedEnv(num_envs, task or GeneratedTask(), **keywords)
        super().__init__(num_envs, self.env.single_observation_space, self.env.single_action_space)

    def reset(self) -> dict[str, np.ndarray]:
        observation, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._returns = np.zeros(self.num_envs)
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observation, rewards, ended, _, _ = self.env.step(self._actions)
        self._returns += rewards
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if ended[0]:
            for index, info in enumerate(infos):
                info["terminal_observation"] = {name: values[index] for name, values in observation.items()}
                info["TimeLimit.truncated"] = False
                info["episode"] = {"r": self._returns[index], "l": self.env.episodes.steps_done}
            observation = self.reset()
        return observation, rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Any:
        return self.env.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """The episodes are one object, so this sets it for all."""
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """For methods that give a row per episode, such as `action_masks`."""
        rows = getattr(self.env, method_name)(*args, **kwargs)
        return [rows[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: Any = None) -> list[bool]:
        """The `episode` info is what the Monitor wrapper gives, so its readers may rely on it."""
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]
