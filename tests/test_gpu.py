"""The GPU's paths. Each test with the `gpu` fixture runs on a stand-in, and under `-m cuda` on a real one."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
import traces
from helpers import blobs, finish, make, noisy_network
from simulated_gpu import simulated_gpu
from torch import nn

import adc_gym
from adc_gym import Campaign, InputError
from adc_gym.core.devices import CPU, bfloat16_is_faster
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.errors import RunFailedWarning
from adc_gym.experiments import checkpoint
from adc_gym.learners.neural.replay import EAGER_CALLS
from adc_gym.learners.neural.trace import Trace
from adc_gym.learners.neural.update import Update

SHORT = {"budget": 30, "steps": 3, "updates": 8}
TINY = {"budget": 18, "steps": 2, "updates": 2}


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request, monkeypatch):
    if request.param == "real":
        yield
    else:
        with simulated_gpu(monkeypatch):
            yield


@pytest.fixture
def plain_updates(monkeypatch):
    """Gets an entry whenever an update's Python runs."""
    calls = []
    run = Update.run
    monkeypatch.setattr(Update, "run", lambda update: calls.append(run(update)))
    return calls


def head(folder):
    return adc_gym.task_from_table(traces.table(150).drop(columns="amount"))


def head_on_numbers(folder):
    return adc_gym.task_from_table(traces.table(150).drop(columns="label"), label_column="amount")


def with_encoder(folder):
    table = traces.table(90)[["source", "label"]]
    return adc_gym.task_from_table(table.assign(text=[f"the cat and the dog saw {row} birds" for row in range(90)]))


def own_network(folder):
    return blobs()


def wide_network(folder):
    return blobs(model=lambda: nn.Sequential(nn.Linear(4, 100_000), nn.Linear(100_000, 2)))


def without_time(result):
    return replace(result, seconds=0)


def test_the_stand_in_refuses_what_a_gpu_refuses(gpu):
    there = torch.ones(3, device="cuda")
    here = torch.ones(3)
    assert (there[torch.tensor([0])] * here[0]).is_cuda and there.cpu().is_cpu
    for mistake in (
        lambda: there + here,
        there.numpy,
        lambda: here[there.long()],
        lambda: nn.Linear(3, 1)(there),
        lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        (traces.generated, {}, "cpu"),
        (head, {}, "cpu"),
        (traces.classes, {}, "cpu"),
        (own_network, {}, "cpu"),
        (own_network, {"batch_size": 2**17}, "cuda"),
        (wide_network, {}, "cuda"),
        (traces.digits, {}, "cuda"),
        (with_encoder, {}, "cuda"),
        (traces.generated, {"device": "cuda"}, "cuda"),
        (traces.digits, {"device": "cpu"}, "cpu"),
    ],
)
def test_auto_gives_the_gpu_only_work_that_repays_it(gpu, task, settings, expected, tmp_path):
    assert AdaptiveCollectEnv(task(tmp_path), **settings).settings.device.type == expected


def test_auto_follows_the_number_of_episodes_and_reaches_comparisons(gpu, tmp_path):
    few, many = (gym.make_vec("AdaptiveCollect-v0", count, budget=48) for count in (256, 1024))
    assert few.episodes.settings.device == CPU
    many.reset(seed=0)
    assert many.step(np.zeros(1024, int))[1].shape == (1024,) and many.episodes.learner.last.is_cuda
    on_auto, on_cpu = (adc_gym.run(budget=48, device=device) for device in (None, "cpu"))
    assert without_time(on_auto) == without_time(on_cpu)


def test_only_a_large_network_trains_in_bfloat16_on_a_gpu(gpu, monkeypatch):
    cuda = torch.device("cuda")
    for is_native in (True, False):
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation, answer=is_native: answer)
            assert [bfloat16_is_faster(cuda, size) for size in (200_000, 11_000_000)] == [False, is_native]


@pytest.mark.parametrize("device", ["mps", "meta", "xpu:0"])
def test_a_device_that_cannot_train_is_refused_before_any_work(device, adc, tmp_path):
    refusal = f"cannot use device '{device}': training needs cpu, cuda"
    for start in (
        lambda: make(device=device),
        lambda: adc_gym.compare("mnist", device=device),
        lambda: Campaign.init(tmp_path / "c", "missing.csv", budget=9, device=device),
        lambda: Campaign(tmp_path / "c", device=device),
    ):
        with pytest.raises(InputError, match=refusal):
            start()
    assert refusal in adc(f"run --data missing.csv --device {device}")[2]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (traces.generated, {"budget": 64, "update": "group-dro", "estimator": "held-out"}),
        (head, TINY),
        (head_on_numbers, TINY),
        (with_encoder, TINY),
        (traces.numbers, TINY | {"retrain": True}),
        (traces.digits, SHORT | {"batch_size": 4}),
        (own_network, TINY | {"picker": "bald"}),
        (own_network, TINY | {"picker": "badge", "update": "group-dro"}),
        (own_network, TINY | {"picker": "coreset", "update": "smoothed-ogd"}),
    ],
)
def test_a_run_and_its_saved_model_work_on_a_gpu_and_repeat(gpu, task, settings, tmp_path):
    task = task(tmp_path)
    first, second = (adc_gym.run(task, device="cuda", **settings) for _ in range(2))
    assert np.isfinite(first.worst) and without_time(first) == without_time(second)
    weights = [each.model.module.state_dict() for each in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_model_from_a_gpu_predicts_on_either_device(gpu, tmp_path):
    for task, data in [(head, traces.table(9)), (traces.classes, traces.table(9))]:
        out = tmp_path / task.__name__
        adc_gym.run(task(tmp_path), device="cuda", out=out, **TINY)
        there, here = (adc_gym.load_model(next(out.glob("runs/*")), device=device) for device in ("cuda", "cpu"))
        np.testing.assert_allclose(there.predict_proba(data), here.predict_proba(data), atol=1e-4)


def test_a_run_on_a_gpu_resumes_from_its_checkpoint(gpu, tmp_path, monkeypatch):
    settings = {"device": "cuda", "capture": True, "budget": 36, "steps": 6, "updates": 12}
    straight = adc_gym.run(blobs(), **settings)
    step = AdaptiveCollectEnv.step
    steps = []

    def failing_once(env, action):
        steps.append(env.episodes.steps_done)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return step(env, action)

    monkeypatch.setattr(checkpoint, "LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)
    monkeypatch.setattr(AdaptiveCollectEnv, "step", failing_once)
    monkeypatch.setattr("adc_gym.experiments.plots.save_plots", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        adc_gym.run(blobs(), out=tmp_path, **settings)
    assert without_time(adc_gym.run(blobs(), out=tmp_path, **settings)) == without_time(straight)
    assert steps == [0, 1, 2, 3, 3, 4, 5]


@pytest.mark.parametrize("options", [{}, {"model": "mlp", "picker": "bald"}], ids=["head", "mlp"])
def test_a_campaign_works_on_a_gpu(gpu, options, tmp_path):
    table = traces.table(150).drop(columns="amount").rename(columns={"label": "truth"})
    fixed = {"classes": traces.CLASSES, "budget": 60, "updates": 4, "columns": {"truth": "ignore"}}
    campaign = Campaign.init(tmp_path / "c", table, device="cuda", **fixed | options)
    for _ in range(2):
        items = campaign.next(15).items
        campaign.add(items.assign(label=items["truth"]))
    assert campaign.status().spent == 30 and campaign.model().predictor.device.type == "cuda"


@pytest.mark.parametrize(
    ("task", "rule"),
    [
        (traces.digits, "default"),
        (own_network, "mixed"),
        (own_network, "ogd"),
        (own_network, "group-dro"),
        (traces.numbers, "default"),
    ],
)
def test_replaying_the_update_gives_the_weights_of_the_plain_one(gpu, task, rule, plain_updates, tmp_path):
    settings = SHORT | {"device": "cuda", "update": rule, "batch_size": 4, "estimator": "none", "picker": "random"}
    task = task(tmp_path)
    replayed = finish(task, "equal", capture=True, **settings)
    assert len(plain_updates) == EAGER_CALLS + 1  # The last was the capture.
    plain = finish(task, "equal", **settings)
    for weights in ("last", "average"):
        torch.testing.assert_close(replayed.model(weights).state_dict(), plain.model(weights).state_dict())


def test_a_copy_of_a_captured_episode_has_a_graph_of_its_own(gpu):
    env = make(blobs(), device="cuda", capture=True, budget=30, steps=2, updates=12)
    env.reset(seed=0)
    env.step(0)
    twin = copy.deepcopy(env)
    twin.step(1)
    env.step(1)
    torch.testing.assert_close(twin.model().state_dict(), env.model().state_dict())


class Thaws(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4).requires_grad_(False)
        self.head = nn.Linear(4, 2)

    def thaw(self):
        self.body.requires_grad_(True)

    def forward(self, inputs):
        return self.head(self.body(inputs))


def test_thawing_captures_again(gpu, plain_updates):
    settings = SHORT | {"device": "cuda", "updates": 12, "thaw_at": 0.5}
    replayed = finish(blobs(model=Thaws), "equal", capture=True, **settings)
    assert len(plain_updates) == 2 * (EAGER_CALLS + 1)
    plain = finish(blobs(model=Thaws), "equal", **settings)
    torch.testing.assert_close(replayed.model().state_dict(), plain.model().state_dict())


class Awkward(nn.Linear):
    def __init__(self, habit):
        super().__init__(4, 2)
        self.habit = habit
        self.calls = 0
        self.level = torch.zeros(())

    def forward(self, inputs):
        outputs = super().forward(inputs)
        self.calls += self.training
        if self.habit == "number":
            return outputs / float(inputs.std() + 1)
        if self.habit == "mask":
            return outputs + inputs[inputs > 0].sum()
        if self.habit == "counter":
            return outputs * (1 + self.calls)
        if self.training:
            self.level = 0.9 * self.level.to(inputs) + inputs.mean()
        return outputs + self.level


@pytest.mark.parametrize(
    ("habit", "reason"),
    [("number", "reads a value back"), ("mask", "reads a value back"), ("counter", "changes"), ("moves", "changes")],
)
def test_a_model_that_a_graph_would_get_wrong_trains_plainly(gpu, habit, reason, plain_updates, caplog):
    finish(blobs(model=lambda: Awkward(habit)), "equal", device="cuda", capture=True, **SHORT)
    assert len(plain_updates) == SHORT["updates"]
    assert caplog.text.count(f"is not captured, since it {reason}") == 1


def test_a_trace_notices_a_tensor_on_another_device():
    there = torch.ones(2, device="meta")
    with Trace(there.device) as trace:
        there * torch.rand(())
    assert trace.obstacle == "uses a tensor on the CPU, in aten::rand"


def test_capture_is_off_unless_asked_for_and_means_nothing_on_the_cpu(gpu, plain_updates):
    finish(blobs(), "equal", device="cuda", **SHORT)
    finish(blobs(), "equal", device="cpu", capture=True, **SHORT)
    assert len(plain_updates) == 2 * SHORT["updates"]
    with pytest.raises(InputError, match="capture must be True or False"):
        make(capture="no")


def test_runs_that_share_a_gpu_take_turns_and_give_what_each_gives_alone(gpu, monkeypatch):
    settings = {"seeds": range(3), "device": "cuda", "capture": True, "budget": 30, "updates": 10, "steps": 2}
    agents = ["default", "pool-margin"]
    alone = adc_gym.compare(blobs(), agents, workers=1, **settings)
    turns = []
    step = AdaptiveCollectEnv.step

    def watched(env, action):
        turns.append(torch.cuda.current_stream())
        return step(env, action)

    monkeypatch.setattr(AdaptiveCollectEnv, "step", watched)
    shared = adc_gym.compare(blobs(), agents, **settings)
    assert list(map(without_time, shared.asked)) == list(map(without_time, alone.asked))
    assert len(set(turns)) == 3 and turns[:3] == turns[3:]


def test_a_run_that_finds_no_room_beside_others_goes_again_alone_and_a_failure_loses_no_other(gpu):
    class Greedy:
        attempts = 0

        def act(self, observation):
            Greedy.attempts += 1
            if Greedy.attempts == 1:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return 0

    class TooLarge:
        def act(self, observation):
            raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.warns(RunFailedWarning, match="out of memory"):
        comparison = adc_gym.compare(blobs(), [Greedy, TooLarge, "equal"], seeds=[0], device="cuda", **TINY)
    assert [result.agent for result in comparison.asked] == ["Greedy", "equal"] and len(comparison.failures) == 1


def test_an_episode_leaves_the_gpus_generator_and_flags_as_they_were(gpu, monkeypatch):
    seen = []

    def model():
        seen.append((torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark))
        return noisy_network()

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = torch.cuda.get_rng_state()
    finish(blobs(model=model), "equal", device="cuda", **TINY)
    assert seen == [(True, False)]
    assert torch.backends.cudnn.benchmark and not torch.backends.cudnn.deterministic
    assert torch.cuda.get_rng_state().equal(before)
