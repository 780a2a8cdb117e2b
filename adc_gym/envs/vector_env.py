"""Many episodes at once, for `gym.make_vec`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from adc_gym.core.observation import Observation, one_of
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.envs.episode import Episodes
from adc_gym.errors import InputError, require_count
from adc_gym.learners.placement import device_for_batch
from adc_gym.tasks.loading import load_task
from adc_gym.tasks.task import AnyTask


def make_vector_env(
    num_envs: int = 1, task: str | AnyTask = "generated", *, data_dir: str | Path | None = None, **keywords: Any
) -> VectorEnv:
    """Batched for generated and linear tasks. On others, Gymnasium steps the episodes in turn, sharing the data."""
    require_count("num_envs", num_envs)
    loaded = load_task(task, data_dir, device=keywords.get("device"))
    if loaded.is_batched:
        return BatchedEnv(num_envs, loaded, **keywords)
    return SyncVectorEnv([partial(AdaptiveCollectEnv, loaded, **keywords)] * num_envs)


class BatchedEnv(VectorEnv):
    """`num_envs` episodes of a generated or linear task, whose models all train in one set of tensor operations.

    The episodes end together. The step after the end ignores its actions, resets, and gives a reward of 0.
    One generator serves them all, so an episode depends on the seed and on `num_envs`.
    """

    metadata = AdaptiveCollectEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int, task: AnyTask, **keywords: Any) -> None:
        keywords["device"] = device_for_batch(keywords.get("device"), num_envs)
        single = AdaptiveCollectEnv(task, **keywords)
        if not single.task.is_batched:
            raise InputError("this task is not batched; pass adc_gym.linear_task(task), or use SB3's make_vec_env")
        self.num_envs = num_envs
        self.render_mode = single.render_mode
        self.num_sources = single.num_sources
        self.episodes = Episodes(single.task, single.settings, num_envs)
        self.single_action_space = single.action_space
        self.single_observation_space = single.observation_space
        self.action_space = spaces.MultiDiscrete(np.full(num_envs, self.num_sources))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._ended = False

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if not np.all((options or {}).get("reset_mask", True)):
            raise InputError("these episodes run in step, so they can only be reset together")
        if isinstance(seed, Sequence):
            seed = None if None in seed else int(np.random.SeedSequence(list(seed)).generate_state(1, np.uint64)[0])
        super().reset(seed=seed)
        self.episodes.reset(self.np_random)
        self._ended = False
        return self.episodes.observe(), {}

    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._ended:
            observation, _ = self.reset()
            rewards = np.zeros(self.num_envs)
        else:
            rewards = self.episodes.step(self._checked(actions))
            observation = self.episodes.observe()
            self._ended = self.episodes.done
        return observation, rewards, np.full(self.num_envs, self._ended), np.zeros(self.num_envs, bool), {}

    def action_masks(self) -> np.ndarray:
        return self.episodes.in_stock()

    def test_scores(self) -> np.ndarray:
        """Each source's test score now, shape (num_envs, K). For reports, not for agents."""
        return self.episodes.simulation.test_scores()

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from adc_gym.envs.render import draw_frame

        observations = self.episodes.observe()
        names = self.episodes.task.source_names
        return tuple(draw_frame(names, one_of(observations, episode)) for episode in range(self.num_envs))

    def _checked(self, actions: Any) -> np.ndarray:
        sources = np.asarray(actions)
        fits = sources.shape == (self.num_envs,) and sources.dtype.kind in "iu"
        if not fits or sources.min() < 0 or sources.max() >= self.num_sources:
            raise InputError(f"give {self.num_envs} source indices from 0 to {self.num_sources - 1}, not {actions!r}")
        return sources.astype(np.int64)
