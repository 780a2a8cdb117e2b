"""`AdaptiveCollect-v0`."""

from pathlib import Path
from typing import Any, SupportsIndex

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

from adc_gym.core.observation import Observation, observation_space, one_of
from adc_gym.envs.episode import Episodes
from adc_gym.envs.settings import configure
from adc_gym.errors import InputError, require_choice
from adc_gym.tasks.loading import load_task
from adc_gym.tasks.task import AnyTask


class AdaptiveCollectEnv(gymnasium.Env[Observation, SupportsIndex]):
    """Spend a labelling budget over K sources so that the model does well on the worst of them.

    Action:
        A source index. If the step buys, a batch comes from that source. Then the model trains.
        An exhausted source is legal: it buys nothing and uses the step.

    Observation, all float32:
        `loss` (K,): the estimator's loss; 0 without support, 1e6 for a diverged model.
        `counts` (K,): labels bought.
        `support` (K,): items behind each loss.
        `spent` (K,): share of the budget spent.
        `available` (K,): 1 if the source has an item that the budget left can pay for.
        `buying` (1,): 1 if the coming step can buy.
        `remaining` (1,): share of the steps left.

    Reward:
        On the generated task, the optimum less the worst true loss, so the return is minus the minimax
        regret. On data, the gain in the worst score on a reward split that is neither sold nor tested on.
        On a linear task, the fall of the worst loss on such a split.

    Start and end:
        `reset` builds a new model and buys one charged batch from each source. The episode terminates
        after `settings.steps` steps and is never truncated. A copy made by `copy.deepcopy` or pickle at any step
        goes on exactly like the original.

    Args:
        task: A built-in name, `module:attribute` or a task.
        data_dir: Where named data sets are kept.
        render_mode: None or `rgb_array`.
        **keywords: The settings listed in docs/environment.md, such as `budget` and `device`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        task: str | AnyTask = "generated",
        *,
        data_dir: str | Path | None = None,
        render_mode: str | None = None,
        **keywords: Any,
    ) -> None:
        if render_mode is not None:
            require_choice("render mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self.task, self.settings = configure(load_task(task, data_dir, device=keywords.get("device")), **keywords)
        self.episodes = Episodes(self.task, self.settings)
        self.num_sources = len(self.task.source_names)
        self.action_space = spaces.Discrete(self.num_sources)
        self.observation_space = observation_space(self.episodes.ledger)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.episodes.reset(self.np_random)
        return self.observe(), {}

    def step(self, action: SupportsIndex) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        try:
            source = action.__index__()
        except (AttributeError, TypeError):
            source = -1
        if not 0 <= source < self.num_sources:
            raise InputError(f"the action must be a source index from 0 to {self.num_sources - 1}, not {action!r}")
        reward = self.episodes.step(np.array([source]))
        return self.observe(), float(reward[0]), self.episodes.done, False, {}

    def action_masks(self) -> np.ndarray:
        """Which sources have items left."""
        return self.episodes.in_stock()[0]

    def test_scores(self) -> np.ndarray:
        """Each source's test score now; NaN if it has no test items. For reports, not for agents."""
        return self.episodes.simulation.test_scores()[0]

    def model(self, weights: str | None = None) -> nn.Module:
        """The model with its `last` or `average` weights; by default those that the update rule reports."""
        weights = weights or self.settings.update.weights
        require_choice("weights", weights, ["last", "average"])
        return self.episodes.learner.module(weights)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from adc_gym.envs.render import draw_frame  # Most runs never need the drawing library.

        return draw_frame(self.task.source_names, self.observe())

    def observe(self) -> Observation:
        """The latest observation again."""
        return one_of(self.episodes.observe())
