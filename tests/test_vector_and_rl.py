import gymnasium as gym
import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import blobs, finish, make, observation
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

import adc_gym
from adc_gym import BatchedVecEnv, InputError, Sb3Agent
from adc_gym.agents.ppo import Ppo, SourceScorer
from adc_gym.agents.ucb import Ucb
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


def plain():
    return gym.make(ID, **SHORT)


def flattened():
    return gym.wrappers.FlattenObservation(plain())


def vectorised(make_env=plain):
    return DummyVecEnv([make_env])


def with_scaled_counts():
    env = plain()
    return gym.wrappers.TransformObservation(
        env, lambda seen: seen | {"counts": seen["counts"] / 100}, env.observation_space
    )


def trained(env, algorithm=PPO):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    options = {"buffer_size": 99, "learning_starts": 4, "device": "cpu"} if algorithm is DQN else SMALL
    return algorithm(policy, env, seed=0, **options).learn(6)


def reloaded(model, folder, env=None):
    model.save(folder / "model")
    return type(model).load(folder / "model", env, device="cpu")


def purchases(agent):
    return [adc_gym.run("generated", agent, seed=seed, **SHORT).counts for seed in range(3)]


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize("make_env", [plain, flattened])
def test_a_loaded_model_without_wrappers_plays_as_before(algorithm, make_env, tmp_path):
    model = trained(make_env(), algorithm)
    expected = purchases(Sb3Agent(model))
    assert purchases(Sb3Agent(reloaded(model, tmp_path))) == expected
    assert purchases(Sb3Agent(reloaded(model, tmp_path, make_env()))) == expected


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize(("make_env", "keys"), [(plain, None), (plain, ["loss"]), (flattened, None)])
def test_a_loaded_model_needs_its_own_normaliser(algorithm, make_env, keys, tmp_path):
    envs = VecNormalize(vectorised(make_env), norm_obs_keys=keys)
    model = trained(envs, algorithm)
    with pytest.raises(InputError, match=r"VecNormalize\.load"):
        Sb3Agent(reloaded(model, tmp_path))
    with pytest.raises(InputError, match="VecNormalize is new"):
        Sb3Agent(reloaded(model, tmp_path, VecNormalize(vectorised(make_env))))
    envs.save(tmp_path / "statistics")
    whole = reloaded(model, tmp_path, VecNormalize.load(tmp_path / "statistics", vectorised(make_env)))
    assert purchases(Sb3Agent(whole)) == purchases(Sb3Agent(model))


def test_a_plain_environment_does_not_stand_in_for_the_normaliser(tmp_path):
    model = trained(VecNormalize(vectorised()))
    with pytest.raises(InputError, match="trained under VecNormalize"):
        Sb3Agent(reloaded(model, tmp_path, plain()))


@pytest.mark.parametrize(
    ("name", "make_env"),
    [
        ("VecFrameStack", lambda: VecFrameStack(vectorised(), 2)),
        ("NormalizeObservation", lambda: gym.wrappers.NormalizeObservation(flattened())),
        ("FilterObservation", lambda: gym.wrappers.FilterObservation(plain(), ["loss"])),
        ("TransformObservation", with_scaled_counts),
    ],
)
def test_other_observation_wrappers_are_refused_before_and_after_saving(name, make_env, tmp_path):
    model = trained(make_env())
    with pytest.raises(InputError, match=f"the wrapper {name}; write an agent"):
        Sb3Agent(model)
    with pytest.raises(InputError, match=f"{name}.*write an agent"):
        Sb3Agent(reloaded(model, tmp_path))


def test_action_wrappers_are_refused(tmp_path):
    swapped = gym.wrappers.TransformAction(plain(), lambda action: 4 - action, gym.spaces.Discrete(5))
    with pytest.raises(InputError, match="the wrapper TransformAction"):
        Sb3Agent(trained(swapped))
    continuous = gym.wrappers.TransformAction(plain(), np.argmax, gym.spaces.Box(-1, 1, (5,)))
    with pytest.raises(InputError, match="not sources"):
        Sb3Agent(reloaded(trained(continuous), tmp_path))


def test_wrappers_are_found_in_other_processes():
    envs = make_vec_env(ID, 1, env_kwargs=SHORT, wrapper_class=gym.Wrapper, vec_env_cls=SubprocVecEnv)
    model = PPO("MultiInputPolicy", envs, **SMALL)
    try:
        with pytest.raises(InputError, match="the wrapper Wrapper"):
            Sb3Agent(model)
    finally:
        envs.close()


def test_what_cannot_be_checked_needs_the_users_word():
    model = trained(gym.Wrapper(plain()))
    for given in (model, model.policy):
        with pytest.raises(InputError, match="trust_wrappers=True"):
            Sb3Agent(given)
        assert purchases(Sb3Agent(given, trust_wrappers=True)) == purchases(Sb3Agent(trained(plain())))


@pytest.mark.parametrize(
    "build",
    [
        lambda: trained(VecNormalize(VecMonitor(VecNormalize(vectorised(flattened), clip_obs=1)))),
        lambda: trained(gym.wrappers.TransformReward(plain(), float)),
        lambda: RecurrentPPO("MultiInputLstmPolicy", VecNormalize(vectorised()), seed=0, **SMALL).learn(8),
    ],
    ids=["normalised twice", "reward wrapper", "recurrent"],
)
def test_the_agent_takes_the_models_actions_through_an_episode(build):
    model = build()
    envs = model.get_env()
    layer = envs
    while hasattr(layer, "venv"):
        layer.training = False
        layer = layer.venv
    agent = Sb3Agent(model)
    agent.reset(adc_gym.Context(5, 4, None, None))
    env = plain()
    raw, _ = env.reset(seed=3)
    envs.seed(3)
    seen = envs.reset()
    state = None
    for _ in range(4):
        actions, state = model.predict(seen, state, deterministic=True)
        assert agent.act(raw) == actions[0]
        seen, *_ = envs.step(actions)
        raw, *_ = env.step(actions[0])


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


def test_weights_trained_on_the_first_thirteen_features_still_play(tmp_path):
    weights = {name: torch.zeros_like(value) for name, value in SourceScorer(13, 32).state_dict().items()}
    weights["direct.weight"][0, 0] = 1  # The first feature falls with the gap to the worst loss.
    safetensors.torch.save_file(weights, tmp_path / "greedy.safetensors")
    ours = adc_gym.run("generated", Ppo(tmp_path / "greedy.safetensors"), budget=200)
    assert ours.counts == adc_gym.run("generated", Ucb(bound=0), budget=200).counts
