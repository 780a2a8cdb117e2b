"""What stood between a Stable-Baselines3 model and the environment while it trained.

A model that has its environment is judged by that environment's wrappers. A saved model has none, so it is judged by
what the file keeps: its spaces and its last observations.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.errors import InputError
from adc_gym.tasks.generated import GeneratedTask

# They change neither observations nor actions, or `Sb3Agent` does what they do.
_KNOWN = {
    "BatchedVecEnv",
    "DummyVecEnv",
    "SubprocVecEnv",
    "VecCheckNan",
    "VecMonitor",
    "VecNormalize",
    "VecVideoRecorder",
    "Autoreset",
    "ClipReward",
    "FlattenObservation",
    "HumanRendering",
    "Monitor",
    "NormalizeReward",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
    "TransformReward",
}
_OWN_AGENT = "write an agent whose act() does the same, or train with VecNormalize and FlattenObservation alone"
_TRUST = "pass trust_wrappers=True"
_LOAD_NORMALISER = "load both with PPO.load(path, env=VecNormalize.load(statistics_path, envs))"


@dataclass(frozen=True)
class Normaliser:
    """The numbers of a `VecNormalize`, which itself cannot be copied once it has lost its environment.

    Attributes:
        key: The part of the observation, or None for a flattened one.
    """

    key: str | None
    mean: np.ndarray
    spread: np.ndarray
    clip: float

    def __call__(self, observation: Any) -> Any:
        values = observation if self.key is None else observation[self.key]
        scaled = ((values - self.mean) / self.spread).clip(-self.clip, self.clip).astype(np.float32)
        return scaled if self.key is None else {**observation, self.key: scaled}


def normalisers_of(model: Any) -> tuple[Normaliser, ...]:
    """In the order in which they apply."""
    found = []
    for layer in reversed(_vec_normalize_layers(model)):
        if layer.norm_obs:
            by_key = layer.obs_rms if isinstance(layer.obs_rms, dict) else {None: layer.obs_rms}
            for key, statistics in by_key.items():
                spread = np.sqrt(statistics.var + layer.epsilon)
                found.append(Normaliser(key, statistics.mean.copy(), spread, layer.clip_obs))
    return tuple(found)


def require_known_wrappers(model: Any) -> None:
    """Refuse a model that would be shown other observations, or be taken to mean other actions, than in training."""
    if not hasattr(model, "policy"):
        raise InputError(
            f"a policy alone does not show whether it was trained under VecNormalize; give the model, or {_TRUST}"
        )
    unknown = [name for name in _wrapper_names(model) if name not in _KNOWN]
    if unknown:
        raise InputError(
            f"Sb3Agent cannot repeat the wrapper {unknown[0]}; {_OWN_AGENT}. "
            f"If it changes neither observations nor actions, {_TRUST}"
        )
    space = require_our_spaces(model.policy)
    if not model.num_timesteps:
        return
    if _vec_normalize_layers(model):
        _require_trained_statistics(model)
    elif _had_vec_normalize(model, space):
        raise InputError(
            f"this model was trained under VecNormalize, which its file does not hold; {_LOAD_NORMALISER}. "
            f"If only rewards were normalised, {_TRUST}"
        )
    if normalisers_of(model):
        return
    if model._last_obs is not None and not _could_be_raw(_by_key(model._last_obs, space)):
        raise InputError(
            f"this model was trained on changed observations. If VecNormalize changed them, {_LOAD_NORMALISER}; "
            f"if another wrapper did, such as TransformObservation, {_OWN_AGENT}"
        )


def require_our_spaces(policy: Any) -> spaces.Dict:
    """Returns the environment's observation space, which the policy's must match as it is or flattened."""
    actions = policy.action_space
    if not isinstance(actions, spaces.Discrete) or actions.start:
        raise InputError(f"this model's actions are {actions}, not sources, so a wrapper changed them; {_OWN_AGENT}")
    ours = _observation_space(int(actions.n))
    theirs = policy.observation_space
    if isinstance(theirs, spaces.Dict):
        matches = set(theirs.keys()) == set(ours.keys()) and all(_alike(theirs[key], ours[key]) for key in ours)
    else:
        matches = _alike(theirs, spaces.flatten_space(ours))
    if not matches:
        raise InputError(
            f"this model's observation space is not that of {actions.n} sources, so a wrapper such as VecFrameStack, "
            f"NormalizeObservation or FilterObservation changed it; {_OWN_AGENT}"
        )
    return ours


def _observation_space(num_sources: int) -> spaces.Dict:
    space = AdaptiveCollectEnv(GeneratedTask(num_sources), budget=16 * num_sources, device="cpu").observation_space
    assert isinstance(space, spaces.Dict)
    return space


def _alike(theirs: Any, ours: Any) -> bool:
    """The upper bounds depend on the task, so they are not compared."""
    return isinstance(theirs, spaces.Box) and np.array_equal(theirs.low == 0, ours.low == 0)


def _layers(model: Any) -> Iterator[Any]:
    """The vector wrappers from the outside in, and last the vector environment."""
    layer = getattr(model, "env", None)
    while layer is not None:
        yield layer
        layer = vars(layer).get("venv")


def _vec_normalize_layers(model: Any) -> list[Any]:
    return [layer for layer in _layers(model) if any(base.__name__ == "VecNormalize" for base in type(layer).__mro__)]


def _wrapper_names(model: Any) -> Iterator[str]:
    for layer in _layers(model):
        name = type(layer).__name__
        yield name
        if name == "DummyVecEnv":
            for env in layer.envs:
                while isinstance(env, gymnasium.Wrapper):
                    if not isinstance(env, gymnasium.RewardWrapper):
                        yield type(env).__name__
                    env = env.env
        elif name == "SubprocVecEnv" and not layer.closed:
            # The workers can tell their wrappers only as text, such as <Monitor<OrderEnforcing<AdaptiveCollectEnv...
            for text in layer.env_method("__str__"):
                *wrappers, _ = re.findall(r"<(\w+)(?=[< ])", text)
                yield from wrappers


def _require_trained_statistics(model: Any) -> None:
    """A model forgets its last observation when it is given another environment, whose statistics may be new."""
    if model._last_obs is not None:
        return
    for layer in _vec_normalize_layers(model):
        if layer.norm_obs:
            statistics = next(iter(layer.obs_rms.values())) if isinstance(layer.obs_rms, dict) else layer.obs_rms
            if statistics.count < layer.num_envs + 1:  # It has seen a reset at most.
                raise InputError(
                    f"this VecNormalize is new, not the one that the model trained under; {_LOAD_NORMALISER}"
                )


def _had_vec_normalize(model: Any, space: spaces.Dict) -> bool:
    if model._last_original_obs is None:
        return False
    if not hasattr(model, "replay_buffer"):
        return True  # An on-policy model keeps an original observation only under VecNormalize.
    if model._last_obs is None:
        return False
    # An off-policy model always keeps one: of the last step under VecNormalize, else of the step before.
    last = _by_key(model._last_obs, space)
    original = _by_key(model._last_original_obs, space)
    return np.array_equal(last["remaining"], original["remaining"])


def _by_key(batch: Any, space: spaces.Dict) -> dict[str, np.ndarray]:
    if isinstance(batch, dict):
        return batch
    ends = np.cumsum([spaces.flatdim(part) for part in space.values()])
    return dict(zip(space.keys(), np.split(batch, ends[:-1], axis=1), strict=True))


def _could_be_raw(observation: dict[str, np.ndarray]) -> bool:
    counts = np.concatenate([observation["counts"], observation["support"]], axis=1)
    flags = np.concatenate([observation["available"], observation["buying"]], axis=1)
    shares = np.concatenate([observation["spent"], observation["remaining"]], axis=1)
    whole_numbers = (observation["counts"] % 1 == 0).all() and (counts >= 0).all()
    return bool(whole_numbers and np.isin(flags, [0, 1]).all() and ((shares >= 0) & (shares <= 1)).all())
