"""Seeded traces of each kind of task, pool run and campaign, through the public interface alone.

`python tests/traces.py NAME ...` records those named again. Do that only for a change that is meant to alter them.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from box_files import write_cameras
from torchvision.models import detection, resnet18
from vqa_files import write_vqa

import adc_gym
from adc_gym.agents.rambo import RamboAgent
from adc_gym.rambo.utility import Parts
from adc_gym.tasks.models import image_model

RECORDED = Path(__file__).parent / "fixtures/traces.json"
CLASSES = list("abcde")
SHORT = {"budget": 90, "updates": 40}
PLAIN = {"device": "cpu", "precision": "float32"}
STABLE_PARTS = Parts(bilevel=False)  # The hypergradient turns a difference in rounding into other picks.
TRACES = {}


def trace(name, function, *arguments, **keywords):
    TRACES[name] = lambda folder: function(folder, *arguments, **keywords)


def table(size=600, *, noisy=False):
    """Five classes and a number to predict. Later sources are harder, or with `noisy` the first is half random."""
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=size)
    sources = np.arange(size) % 3
    inputs = 4 * np.eye(5)[codes] + rng.normal(size=(size, 5)) * (0.5 + 0.5 * sources[:, None])
    if noisy:
        codes = np.where((sources == 0) & (rng.random(size) < 0.5), rng.integers(5, size=size), codes)
    frame = pd.DataFrame(inputs.round(4), columns=list("vwxyz"))
    return frame.assign(source=sources, label=np.array(CLASSES)[codes], amount=inputs @ np.arange(5))


def classes(folder):
    return adc_gym.task_from_table(table().drop(columns="amount"), model="mlp")


def priced(folder):
    return adc_gym.task_from_table(table().drop(columns="amount"), model="mlp", prices={"1": 2.5, "2": 0.5})


def noisy(folder):
    return adc_gym.task_from_table(table(3000, noisy=True).drop(columns="amount"), model="mlp")


def numbers(folder):
    return adc_gym.task_from_table(table().drop(columns="label"), label_column="amount", model="mlp")


def texts(folder):
    frame = table(300)
    text = [f"note {row} is all about {label * 3}" for row, label in enumerate(frame["label"])]
    return adc_gym.task_from_table(frame[["source", "label"]].assign(text=text), model="mlp")


def generated(folder):
    return "generated"


def digits(folder):
    return replace(adc_gym.load_task("digits"), model=image_model("shallow-cnn", (1, 8, 8), 10))


def small_ssd(num_classes):
    backbone = torch.nn.Sequential(*list(resnet18().children())[:5])
    backbone.out_channels = [64]
    anchors = detection.anchor_utils.DefaultBoxGenerator([[2]])
    return detection.ssd.SSD(backbone, anchors, (64, 64), num_classes)


def boxes(folder):
    write_cameras(folder / "cameras")
    return adc_gym.task_from_boxes(folder / "cameras", image_size=64, model=small_ssd)


def questions(folder):
    write_vqa(folder)
    return adc_gym.load_task("vqa", folder, model=str(folder / "model"), image_size=16)


def steps(folder, task, **settings):
    """Every observation and reward under fixed actions."""
    env = gym.make("AdaptiveCollect-v0", task=task(folder), **PLAIN | {"picker": "random"} | settings).unwrapped
    seen = [gym.spaces.flatten(env.observation_space, env.reset(seed=1)[0]).tolist()]
    for step in range(env.settings.steps):
        observation, reward, *_ = env.step(step * step % env.num_sources)
        seen.append([*gym.spaces.flatten(env.observation_space, observation).tolist(), reward])
    return {"steps": seen[:: max(len(seen) // 6, 1)], "scores": env.test_scores().tolist()}


def batched(folder):
    envs = gym.make_vec("AdaptiveCollect-v0", num_envs=3, budget=100, device="cpu")
    observation, _ = envs.reset(seed=1)
    rewards = []
    for _ in range(10):
        observation, reward, *_ = envs.step(observation["loss"].argmax(1))
        rewards.append(reward.tolist())
    return {"rewards": rewards, "counts": observation["counts"].tolist()}


def summary(result):
    return {
        "items": " ".join(map(str, result.collected.get("id", [])[-100:])),
        "counts": result.counts,
        "scores": result.scores,
        "curve": [point["mean"] for point in result.curve],
        "extras": {name: result.extras[name] for name in ("regret", "retrained_mean") if name in result.extras},
    }


def played(folder, task, agent, **settings):
    return summary(adc_gym.run(task(folder), agent, seed=1, **PLAIN | {"picker": "random"} | settings))


def pooled(folder, task, picker, **settings):
    return summary(adc_gym.pool(task(folder), [picker], seeds=[1], rounds=2, **PLAIN | settings).results[0])


class Optimist:
    """It keeps no state, so a campaign's trace is that of the estimates alone."""

    def act(self, observation):
        return int((observation["loss"] + 0.3 * (observation["support"] + 1e-6) ** -0.5).argmax())


def campaign(folder, truth, *, size=40, is_noisy=False, **options):
    frame = table(1200, noisy=is_noisy)
    answers = frame[truth]
    options = {"agent": "traces:Optimist", "picker": "random", "model": "mlp", "updates": 60} | options
    pool = frame.drop(columns=["label", "amount"]).assign(key=frame.index)
    running = adc_gym.Campaign.init(folder / "campaign", pool, id_column="key", budget=999, device="cpu", **options)
    rounds = []
    for _ in range(3):
        items = running.next(size).items
        running.add(items.assign(label=answers[items["item_id"].astype(int)].to_numpy()))
        sources = [[each[name] for name in ("labels", "score", "low", "noise")] for each in running.status().sources]
        rounds.append({"items": " ".join(items["item_id"][:40]), "sources": sources})
    return {"rounds": rounds, "outputs": running.model().outputs(pool[:2]).tolist()}


for rule in ("ogd", "smoothed-ogd", "paper-adam", "mixed", "default", "group-dro"):
    trace(f"generated, {rule}", steps, generated, budget=120, update=rule)
    trace(f"classes, {rule}", steps, classes, update=rule, **SHORT)
for estimator in ("fresh", "held-out"):
    trace(f"generated, {estimator}", steps, generated, budget=120, estimator=estimator)
    trace(f"numbers, {estimator}", steps, numbers, estimator=estimator, **SHORT)
for agent in ("equal", "random", "ucb", "epsilon-greedy", "greedy", "thompson", "discounted-ucb", "ppo"):
    trace(f"generated, agent {agent}", played, generated, agent, budget=200)
    trace(f"classes, agent {agent}", played, classes, agent, **SHORT)
for picker in ("random", "margin", "badge", "bald"):
    trace(f"pool, {picker}", pooled, classes, picker, **SHORT)
trace("generated, agent rambo", played, generated, RamboAgent(STABLE_PARTS), budget=200)
trace("classes, agent rambo", played, classes, RamboAgent(STABLE_PARTS), **SHORT)
trace("generated, batched", batched)
trace("classes, a subset", steps, classes, subset_size=5, refresh_every=2, **SHORT)
trace("classes, a picker", played, classes, "thompson", picker="margin", retrain=True, **SHORT)
trace("prices", played, priced, "learning-curve", **SHORT)
trace("noisy labels", played, noisy, "thompson", budget=600, updates=300, purchase_size=10)
trace("texts", steps, texts, budget=60, updates=20)
trace("digits", steps, digits, budget=80, steps=6, updates=12, augment="none", estimator="fresh")
trace("digits, paper", played, digits, "ucb", protocol="paper", budget=80, updates=30)
trace("boxes", steps, boxes, budget=8, steps=2, updates=2, batch_size=2, purchase_size=2)
trace("questions", steps, questions, budget=24, steps=3, updates=6)
trace("pool, prices", pooled, priced, "coreset", **SHORT)
trace("pool, rambo", pooled, classes, adc_gym.Rambo(parts=STABLE_PARTS, num_trainings=8, validation_size=50), **SHORT)
trace("campaign", campaign, "label", classes=CLASSES)
trace("campaign, a picker", campaign, "label", classes=CLASSES, picker="margin", prices={"1": 2})
trace("campaign, numbers", campaign, "amount", kind="regression")
trace("campaign, noisy labels", campaign, "label", classes=CLASSES, size=200, is_noisy=True, updates=200)


def main(names):
    torch.set_num_threads(1)
    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    for name in names or TRACES:
        with tempfile.TemporaryDirectory() as folder:
            text = json.dumps(TRACES[name](Path(folder)))
        recorded[name] = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
    lines = [f"{json.dumps(name)}: {json.dumps(recorded[name])}" for name in TRACES]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
