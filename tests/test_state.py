"""A copy of an environment, and a run that resumes from its checkpoint, go on exactly like the original."""

import copy
import pickle
import random
import subprocess
import sys
from collections import deque
from dataclasses import replace
from enum import Enum

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
import traces
from box_files import write_cameras
from helpers import blobs, finish, make

import adc_gym
from adc_gym.core.state import Unstorable, load_object, save_object
from adc_gym.core.storage import from_bytes, to_bytes
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.errors import RunFailed
from adc_gym.experiments import checkpoint
from adc_gym.names import builtin_names

SHORT = {"budget": 90, "steps": 12, "updates": 24}


def thawing(folder):
    write_cameras(folder / "cameras")
    return adc_gym.task_from_boxes(folder / "cameras", image_size=64)


class NearestMean(adc_gym.Learner):
    def learn(self, chosen, num_updates):
        inputs, labels, _ = self.collection.training_items()
        self.means = torch.stack([inputs[labels == each].mean(0) for each in range(len(self.objective.classes))])

    def predict(self, inputs):
        return -torch.cdist(inputs, self.means).nan_to_num(1e6)


def own_learner(folder):
    return adc_gym.task_from_table(traces.table().drop(columns="amount"), model=NearestMean)


CASES = {
    "generated": (traces.generated, {"budget": 120}),
    "generated, muon": (traces.generated, {"budget": 120, "update": "group-dro", "estimator": "held-out"}),
    "classes": (traces.classes, SHORT | {"picker": "margin", "update": "smoothed-ogd", "subset_size": 3}),
    "noisy": (traces.noisy, {"budget": 600, "updates": 200, "purchase_size": 30, "estimator": "fresh"}),
    "numbers": (traces.numbers, SHORT | {"estimator": "fresh"}),
    "digits": (traces.digits, SHORT),
    "boxes": (thawing, {"budget": 10, "steps": 4, "updates": 4, "batch_size": 2, "thaw_at": 0.25}),
    "questions": (traces.questions, {"budget": 18, "steps": 4, "updates": 4}),
    "own learner": (own_learner, SHORT | {"picker": "coreset"}),
}
every_case = pytest.mark.parametrize(("task", "settings"), CASES.values(), ids=CASES)
pytestmark = pytest.mark.usefixtures("untrained_timm")


def rest_of(env):
    seen = []
    while not env.unwrapped.episodes.done:
        observation, reward, *_ = env.step(env.unwrapped.episodes.steps_done % 2)
        seen.append([reward, *gym.spaces.flatten(env.observation_space, observation)])
    return seen, env.unwrapped.test_scores().tolist(), [each.tolist() for each in env.unwrapped.model().parameters()]


@every_case
def test_a_copy_in_mid_episode_goes_on_like_the_original(task, settings, tmp_path):
    env = gym.make("AdaptiveCollect-v0", task=task(tmp_path), device="cpu", **settings)
    env.reset(seed=0)
    for step in range(env.unwrapped.settings.steps // 2):
        env.step(step % 2)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    assert [rest_of(each) for each in copies] == [rest_of(env)] * 2


def test_a_copy_of_batched_episodes_goes_on_like_the_original():
    envs = gym.make_vec("AdaptiveCollect-v0", 3, budget=80, device="cpu")
    envs.reset(seed=0)
    envs.step([0, 1, 2])
    copies = [copy.deepcopy(envs), pickle.loads(pickle.dumps(envs)), envs]
    first, second, original = ([each.step([1, 1, 4])[0]["loss"].tolist() for _ in range(9)] for each in copies)
    assert first == second == original


def interrupted_and_straight(task, agent, settings, folder, monkeypatch):
    """Also gives the step that the second attempt began with, and the one at which the first was interrupted."""
    straight = adc_gym.run(task, agent, device="cpu", **settings)
    last_step = straight.curve[-1]["step"] * 3 // 4
    steps, step = [], AdaptiveCollectEnv.step

    def failing_once(env, action):
        steps.append(env.episodes.steps_done)
        if len(steps) == last_step + 1:
            raise KeyboardInterrupt
        return step(env, action)

    monkeypatch.setattr(checkpoint, "LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)
    monkeypatch.setattr(AdaptiveCollectEnv, "step", failing_once)
    with pytest.raises(KeyboardInterrupt):
        adc_gym.run(task, agent, device="cpu", out=folder, **settings)
    resumed = adc_gym.run(task, agent, device="cpu", out=folder, **settings)
    assert replace(resumed, seconds=0) == replace(straight, seconds=0)
    torch.testing.assert_close(resumed.model.module.state_dict(), straight.model.module.state_dict(), rtol=0, atol=0)
    assert not list(folder.rglob("checkpoint*"))
    return steps[last_step + 1], last_step


@every_case
def test_every_kind_of_task_resumes_to_the_same_result(task, settings, tmp_path, monkeypatch):
    began, interrupted = interrupted_and_straight(task(tmp_path), "thompson", settings, tmp_path / "r", monkeypatch)
    assert began == interrupted


@pytest.mark.parametrize("agent", builtin_names("agent"))
def test_every_agent_resumes_to_the_same_result(agent, tmp_path, monkeypatch):
    began, interrupted = interrupted_and_straight(blobs(), agent, {"budget": 90, "updates": 30}, tmp_path, monkeypatch)
    assert began == interrupted


class KeepsATable:
    def act(self, observation):
        self.seen = pd.concat([getattr(self, "seen", None), pd.Series(observation["loss"])])
        return len(self.seen) // 5 % 5


def test_an_agent_whose_state_cannot_be_stored_starts_again(tmp_path, monkeypatch):
    assert interrupted_and_straight("generated", KeepsATable, {"budget": 120}, tmp_path, monkeypatch)[0] == 0


def test_a_killed_command_resumes_and_other_settings_pass_its_checkpoint_over(adc, tmp_path, monkeypatch):
    command = "run --task digits --agent thompson --budget 80 --updates 30 --device cpu --out"
    code = f"""
import os, torch
from adc_gym.cli.main import main
from adc_gym.errors import RunFailed
from adc_gym.experiments import checkpoint
torch.set_num_threads(1)
checkpoint.LEAST_SECONDS_APART, write = 0, checkpoint.write_atomically
checkpoint.write_atomically = lambda *given: write(*given) or os._exit(9)
main("{command} killed".split())"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 9
    (file,) = tmp_path.glob("killed/runs/*/checkpoint.safetensors")
    content, found, load = file.read_bytes(), [], checkpoint.Checkpoint.load
    monkeypatch.setattr(checkpoint.Checkpoint, "load", lambda self: found.append(load(self)) or found[-1])
    assert adc(command, "killed")[0] == adc(command, "straight")[0] == 0
    tables = [pd.read_csv(f"{name}/results.csv").drop(columns="seconds") for name in ("killed", "straight")]
    pd.testing.assert_frame_equal(*tables)

    file.with_name("run.json").unlink()
    file.write_bytes(content)
    assert adc(command, "killed --learning-rate 0.1")[0] == 0
    assert [state is not None for state in found] == [True, False, False]


class Holder:
    def __init__(self):
        self.rng, self.recent, self.layer = np.random.default_rng(0), deque(maxlen=2), torch.nn.Linear(2, 2)


def test_attributes_come_back_as_they_were():
    saved, new = Holder(), Holder()
    saved.recent.extend([1, 2, 3])
    saved.more = {(1, "a"): [np.float32(0.1), {4}, None, 2**80, float("inf")], 2: np.eye(2, dtype=bool)[::-1]}
    saved.rng.random()
    load_object(new, from_bytes(to_bytes(save_object(saved))))
    assert repr(new.more) == repr(saved.more) and repr(new.recent) == "deque([2, 3], maxlen=2)"
    assert new.rng.random() == saved.rng.random() and new.layer.weight.equal(saved.layer.weight)
    saved.child = Holder()
    with pytest.raises(Unstorable, match="Holder"):
        load_object(new, save_object(saved))


def test_a_new_learner_is_two_methods(tmp_path):
    result = adc_gym.run(own_learner(tmp_path), "ucb", budget=120, picker="margin", out=tmp_path)
    assert result.worst > 0.8
    rows = traces.table()
    model = adc_gym.load_model(next(tmp_path.glob("runs/*")), NearestMean)
    assert (model.predict(rows) == rows["label"]).mean() > 0.9
    assert adc_gym.pool(own_learner(tmp_path), ["badge"], budget=120, seeds=[0]).results[0].worst > 0.8


Phase = Enum("Phase", ["explore", "exploit"])


class Counting(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.calls = 0
        self.register_buffer("running", torch.zeros(2), persistent=False)


class Awkward:
    def __init__(self):
        self.phase, self.draws, self.layer, self.mode = Phase.explore, random.Random(0), Counting(), self.first
        self.best = self.latest = torch.zeros(2)
        self.tables = [{}] * 2

    def first(self): ...

    def second(self): ...


def test_shared_values_generators_and_counters_come_back_as_they_were():
    saved, new = Awkward(), Awkward()
    saved.phase, saved.best, saved.tables, saved.layer.calls = Phase.exploit, torch.ones(2), [{1: 2}, {}], 7
    saved.draws.random()
    saved.layer.running += 3
    load_object(new, from_bytes(to_bytes(save_object(saved))))
    assert (new.phase, Phase.explore.name, new.tables) == (Phase.exploit, "explore", [{1: 2}, {}])
    assert [new.best[0], new.latest[0], new.layer.calls, new.layer.running[0]] == [1, 0, 7, 3]
    assert new.draws.random() == saved.draws.random()
    saved.mode = saved.second
    with pytest.raises(Unstorable, match="second"):
        load_object(Awkward(), save_object(saved))


class NearestItem(adc_gym.Learner):
    def learn(self, chosen, num_updates):
        self.inputs, self.labels, _ = self.collection.training_items()

    def predict(self, inputs):
        nearest = self.labels[torch.cdist(inputs, self.inputs).argmin(1)]
        return 9.0 * torch.nn.functional.one_hot(nearest, 2) if self.objective.classes else nearest


@pytest.mark.parametrize("estimator", ["fresh", "held-out"])
def test_a_learner_is_never_judged_on_what_it_has_learnt_or_in_the_labels_units(estimator, rng):
    inputs, noise, sources = rng.normal(size=(600, 3)), rng.normal(size=600), np.arange(600) % 2

    def task(labels):
        return adc_gym.task_from_arrays(inputs, labels, sources, model=NearestItem)

    first, _ = make(task(noise > 0), estimator=estimator, purchase_size=40, budget=400).reset(seed=0)
    assert ((first["loss"] > 0.2) | (first["support"] == 0)).all()
    small, large = (
        finish(task(scale * (inputs[:, 0] + 3 * noise * sources)), "equal", estimator=estimator).observe()["loss"]
        for scale in (1, 1000)
    )
    assert small == pytest.approx(large, rel=1e-3) and small[0] < small[1]


def test_a_learner_that_cannot_be_loaded_again_is_refused_at_the_start():
    class KeepsAnObject(NearestItem):
        def learn(self, chosen, num_updates):
            super().learn(chosen, num_updates)
            self.helper = Holder()

    with pytest.raises(RunFailed, match=r"Holder.*define state_dict"):
        adc_gym.run(adc_gym.task_from_arrays(np.eye(20), np.arange(20) % 2, [0] * 20, model=KeepsAnObject))
