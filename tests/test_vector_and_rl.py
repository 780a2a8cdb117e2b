import gymnasium as gym
import numpy as np
import pytest
from helpers import blobs, finish, make, observation
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

import adc_gym
from adc_gym import BatchedVecEnv, InputError, Sb3Agent
from adc_gym.agents.ppo import Ppo
from adc_gym.estimates.estimators import ESTIMATORS
from adc_gym.learners.rules import RULES

ID, SHORT = "adc_gym:AdaptiveCollect-v0", {"budget": 72, "device": "cpu"}  # Four steps.
SMALL = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "device": "cpu"}


def test_a_batch_of_one_is_the_single_environment():
    envs, env = gym.make_vec(ID, 1, **SHORT), make(**SHORT)
    pairs = [(envs.reset(seed=5)[:1], env.reset(seed=5)[:1])]
    pairs += [(envs.step([action])[:3], env.step(action)[:3]) for action in (1, 4, 4, 0)]
    for (batched, *batched_rest), (single, *rest) in pairs:
        assert all((batched[name][0] == single[name]).all() for name in single)
        assert [each[0] for each in batched_rest] == rest


@pytest.mark.parametrize(
    "settings", [{"update": rule} for rule in RULES] + [{"estimator": name} for name in ESTIMATORS], ids=str
)
def test_an_episode_does_not_feel_its_batch_mates_actions(settings):
    def first_episode(others):
        envs = gym.make_vec(ID, 3, **SHORT | settings)
        envs.reset(seed=0)
        steps = [envs.step([action, others, others]) for action in (1, 2, 2, 0)]
        assert all(step[0] in envs.observation_space for step in steps)
        return [(step[0]["loss"][0].tolist(), step[1][0]) for step in steps], steps[-1][0]["counts"]

    (first, counts), (second, other_counts) = first_episode(0), first_episode(3)
    assert first == second
    assert (counts[1, 0], other_counts[1, 3]) == (40, 40)


@pytest.mark.parametrize("settings", [SHORT, {"task": blobs(), "steps": 4, "updates": 4}], ids=["generated", "data"])
def test_the_step_after_the_end_resets(settings):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(ID, 2, **settings))
    first, _ = envs.reset(seed=[3, 4])
    steps = [envs.step(np.array([0, 1])) for _ in range(6)]
    assert envs.metadata["autoreset_mode"] == gym.vector.AutoresetMode.NEXT_STEP
    assert [step[2].tolist() for step in steps] == [[index == 3] * 2 for index in range(6)]
    assert steps[3][4]["episode"]["r"] == pytest.approx(sum(step[1] for step in steps[:4]))
    assert steps[4][1].tolist() == [0, 0]
    assert (steps[4][0]["counts"] == first["counts"]).all()
    assert (steps[4][0]["loss"] != first["loss"]).all()


@pytest.mark.parametrize("actions", [[0], [0, 5], [0, -1], [0.0, 1.0]])
def test_invalid_actions_are_refused(actions):
    envs = gym.make_vec(ID, 2)
    envs.reset()
    with pytest.raises(InputError, match="2 source indices from 0 to 4"):
        envs.step(actions)


def test_the_adapter_resets_in_the_last_step_and_keeps_the_end():
    envs = BatchedVecEnv(3, **SHORT)
    envs.seed(0)
    first = envs.reset()
    steps = [envs.step(np.array([0, 1, 2])) for _ in range(4)]
    seen, _, done, infos = steps[-1]
    assert done.all()
    assert (seen["counts"] == first["counts"]).all()
    assert infos[1]["terminal_observation"]["counts"].tolist() == [8, 40, 8, 8, 8]
    assert infos[1]["episode"]["r"] == pytest.approx(sum(step[1][1] for step in steps))
    envs.seed(0)
    assert (envs.reset()["loss"] == first["loss"]).all()


def subprocesses():
    return make_vec_env(ID, 1, env_kwargs=SHORT, vec_env_cls=SubprocVecEnv)


@pytest.mark.parametrize(
    "build",
    [
        lambda: PPO("MultiInputPolicy", gym.make(ID, **SHORT), **SMALL),
        lambda: PPO("MultiInputPolicy", VecNormalize(BatchedVecEnv(2, **SHORT)), **SMALL),
        lambda: PPO("MlpPolicy", gym.wrappers.FlattenObservation(gym.make(ID, **SHORT)), **SMALL),
        lambda: MaskablePPO("MultiInputPolicy", BatchedVecEnv(2, **SHORT), **SMALL),
        lambda: MaskablePPO("MultiInputPolicy", subprocesses(), **SMALL),
        lambda: DQN("MultiInputPolicy", gym.make(ID, **SHORT), buffer_size=99, learning_starts=4, device="cpu"),
    ],
    ids=["plain", "normalised", "flattened", "maskable", "subprocess", "dqn"],
)
def test_a_trained_model_becomes_an_agent_that_acts_as_it_does(build):
    model = build().learn(16)
    envs = model.get_env()
    envs.training = envs.norm_reward = False
    envs.seed(11)
    (expected, *_), _ = evaluate_policy(model, envs, envs.num_envs, return_episode_rewards=True)
    agent = Sb3Agent(model)
    result = adc_gym.run("generated", agent, seed=11, **SHORT)
    if envs.num_envs == 1:
        assert -result.extras["regret"] == pytest.approx(expected, abs=1e-5)
    else:
        seen = envs.reset()
        raw = envs.get_original_obs() if isinstance(envs, VecNormalize) else seen
        agent.reset(adc_gym.Context(5, 4, None, None))
        assert agent.act({name: each[0] for name, each in raw.items()}) == model.predict(seen, deterministic=True)[0][0]
    envs.close()
    with pytest.raises(InputError, match="knows 5 sources, not 3"):
        finish(blobs(), agent)


@pytest.mark.parametrize("num_sources", [2, 7, 200])
def test_the_shipped_policy_treats_any_number_of_sources_alike(num_sources, rng):
    loss, counts, order = rng.random(num_sources), rng.integers(1, 99, num_sources), rng.permutation(num_sources)

    def scores(order):
        agent = Ppo()
        agent.reset(None)
        return np.array([agent.scores(observation(loss[order] ** step, counts[order] + step)) for step in (1, 2)])

    assert scores(np.arange(num_sources))[:, order] == pytest.approx(scores(order), abs=1e-4)


def test_the_shipped_weights_are_trained():
    regrets = adc_gym.compare("generated", ["ppo", "epsilon-greedy"], seeds=range(10), workers=1).table
    means = regrets.groupby("agent")["regret"].mean()
    assert means["ppo"] < 0.9 * means["epsilon-greedy"]
