import gymnasium as gym
import numpy as np
from PIL import Image
from torch import nn

from adc_gym.agents import make_agent
from adc_gym.data.split import Split
from adc_gym.experiments.loop import play
from adc_gym.tasks.objectives import Classification
from adc_gym.tasks.task import Task


def make(task="generated", **settings):
    return gym.make("AdaptiveCollect-v0", task=task, **{"device": "cpu"} | settings).unwrapped


def noisy_network():
    return nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 2))


def blobs(sizes=(60, 60, 60), **changes):
    """Two classes in four dimensions. Later sources are harder."""
    rng = np.random.default_rng(0)

    def split(counts):
        sources = np.repeat(np.arange(len(counts)), counts)
        labels = rng.integers(2, size=len(sources))
        inputs = rng.normal(size=(len(sources), 4)) + (2 * labels[:, None] - 1) * 1.5 / (1 + 2 * sources[:, None])
        return Split(inputs, labels, np.arange(len(sources)), sources)

    fields = {
        "name": "blobs",
        "source_names": tuple("abcdefgh"[: len(sizes)]),
        "pool": split(sizes),
        "test": split([40] * len(sizes)),
        "objective": Classification(classes=("no", "yes")),
        "model": noisy_network,
        "budget": 60,
    }
    return Task(**fields | changes)


def trace(env, seed, actions=None):
    """Yields everything that an episode returns, flattened, step by step."""
    observation, _ = env.reset(seed=seed)
    yield gym.spaces.flatten(env.observation_space, observation).tolist()
    for step in range(env.settings.steps):
        action = step * step % env.num_sources if actions is None else actions(step)
        observation, reward, *_ = env.step(action)
        assert observation in env.observation_space
        yield [*gym.spaces.flatten(env.observation_space, observation).tolist(), reward]


def finish(task, agent, seed=0, **settings):
    """The environment after the agent has played it to the end."""
    agent = make_agent(agent)
    env = make(task, **{"reward": False, "estimator": getattr(agent, "estimator", None)} | settings)
    for _ in play(env, agent, seed):
        pass
    return env


def observation(loss, counts, support=None, available=None, buying=1):
    counts = np.array(counts, np.float32)
    return {
        "loss": np.array(loss, np.float32),
        "counts": counts,
        "support": counts if support is None else np.array(support, np.float32),
        "spent": counts / 1000,
        "available": np.ones(len(counts), np.float32) if available is None else np.array(available, np.float32),
        "buying": np.array([buying], np.float32),
        "remaining": np.array([0.5], np.float32),
    }


def write_images(root, count=10, seed=0):
    """class/file folders of dark and light noise."""
    rng = np.random.default_rng(seed)
    for label, low in [("dark", 0), ("light", 150)]:
        (root / label).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(rng.integers(low, low + 100, (12, 12, 3), np.uint8)).save(root / label / f"{index}.png")
