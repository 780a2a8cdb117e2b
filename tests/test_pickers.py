import copy
import itertools
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, finish, make
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import chisquare, entropy
from torch import nn

import adc_gym
from adc_gym import InputError, pick
from adc_gym.learners.reading import candidates_of
from adc_gym.names import builtin_names

FOR_CLASSES = [name for name in builtin_names("picker") if name not in ("box-entropy", "mdn")]
every_picker = pytest.mark.parametrize("picker", FOR_CLASSES)


def arrays(rng, count, classes=4):
    samples = rng.dirichlet(np.ones(classes), (5, count))
    return {"probabilities": samples[0], "samples": samples, "features": rng.normal(size=(count, 6))}


@every_picker
@given(distinct=st.integers(2, 12), size=st.integers(2, 30), count=st.integers(0, 35), seed=st.integers(0, 99))
def test_picks_are_distinct_and_unlabelled_despite_duplicates(picker, distinct, size, count, seed):
    rng = np.random.default_rng(seed)
    repeated = {name: values.take(np.arange(size) % distinct, -2) for name, values in arrays(rng, distinct).items()}
    ids, labelled = np.array([f"item {i}" for i in range(size)]), rng.random(size) < 0.3
    picks = pick(picker, count, **repeated, ids=ids, labelled=ids[labelled], seed=seed).tolist()
    assert len(set(picks)) == len(picks) == min(count, (~labelled).sum())
    assert set(picks) <= set(ids[~labelled])
    assert pick(picker, count, **repeated, ids=ids, labelled=labelled, seed=seed).tolist() == picks


def test_uncertainty_pickers_follow_their_formulas(rng):
    given = arrays(rng, 200)
    ordered, samples = np.sort(given["probabilities"]), given["samples"]
    scores = {
        "least-confidence": -ordered[:, -1],
        "margin": ordered[:, -2] - ordered[:, -1],
        "entropy": entropy(ordered, axis=1),
        "dbal": entropy(samples.mean(0), axis=1),
        "bald": entropy(samples.mean(0), axis=1) - entropy(samples, axis=2).mean(0),
    }
    for picker, score in scores.items():
        assert pick(picker, 10, **given).tolist() == np.argsort(-score)[:10].tolist()


def test_badge_draws_as_brute_force_k_means_plus_plus_does(rng):
    given = arrays(rng, 5)
    errors = given["probabilities"] - np.eye(4)[given["probabilities"].argmax(1)]
    gradients = np.einsum("nc,nd->ncd", errors, given["features"]).reshape(5, -1)
    distances, first = cdist(gradients, gradients, "sqeuclidean"), np.linalg.norm(gradients, axis=1).argmax()
    chances = {}
    for rest in itertools.permutations(set(range(5)) - {first}, 3):
        order = (first, *rest)
        nearest = [distances[list(order[:done])].min(0) for done in (1, 2, 3)]
        chances[order] = np.prod([each[item] / each.sum() for each, item in zip(nearest, rest, strict=True)])
    seen = Counter(tuple(pick("badge", 4, **given, seed=seed)) for seed in range(2000))
    assert seen.keys() <= chances.keys()
    assert chisquare([seen[order] for order in chances], 2000 * np.array([*chances.values()])).pvalue > 0.01


def test_coreset_agrees_with_plain_farthest_first(rng):
    features = rng.normal(size=(3000, 5)) + 1000
    chosen = [0, 1, 2]
    for _ in range(120):
        chosen.append(cdist(features, features[chosen]).min(1).argmax())
    assert pick("coreset", 120, features=features, labelled=[0, 1, 2]).tolist() == chosen[3:]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_badge_and_coreset_stay_small_on_a_large_pool():
    """Gradients would take 6 GB, and all distances 1.6 GB."""
    code = """
import numpy as np, adc_gym
peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
rng, pick = np.random.default_rng(0), adc_gym.pick
features, probabilities = rng.random((20_000, 768), np.float32), rng.dirichlet(np.ones(100), 20_000)
before = peak()
pick('badge', 100, features=features, probabilities=probabilities)
pick('coreset', 100, features=features, labelled=range(1000))
print(peak() - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 300_000


@pytest.mark.parametrize(
    ("picker", "given", "message"),
    [
        ("margin", {"features": np.eye(3)}, "needs probabilities="),
        ("margin", {"probabilities": 5 * np.eye(3)}, "softmax"),
        ("margin", {"probabilities": np.full((3, 2), np.nan)}, "finite"),
        ("margin", {"probabilities": np.eye(3), "features": np.eye(4)}, "one row per item"),
        ("margin", {"probabilities": np.eye(3), "labelled": [7]}, "7.* is not among"),
        ("margin", {"probabilities": np.eye(3), "ids": "aab"}, "same id"),
        ("margin", {"probabilities": np.eye(3), "labelled": [0, 1, 1]}, "as booleans"),
        ("bald", {"samples": np.stack([np.eye(3)] * 4)}, "nothing random"),
        (lambda candidates, count, rng: [0, 0], {"features": np.eye(3)}, "2 distinct indices"),
    ],
)
def test_bad_arrays_are_refused(picker, given, message):
    with pytest.raises(InputError, match=message):
        pick(picker, 2, **given | ({"ids": list(given["ids"])} if "ids" in given else {}))


@every_picker
def test_inside_a_source_no_item_is_bought_twice_and_hidden_labels_do_not_matter(picker):
    def bought(task):
        env = finish(task, "equal", picker=picker, budget=70, purchase_size=4, updates=20, reward=True)
        return env.episodes.simulation.collection

    task = blobs((11, 60, 60))
    collection = bought(task)
    assert len(set(collection.ids)) == 70
    assert task.pool.sources[collection.ids].tolist() == collection.sources
    hidden = ~np.isin(task.pool.ids, collection.ids)
    assert bought(replace(task, pool=replace(task.pool, labels=task.pool.labels ^ hidden))).ids == collection.ids


@pytest.mark.parametrize("estimator", ["fresh", "empirical", "held-out"])
def test_a_picker_does_not_bias_the_estimate(estimator):
    """With frozen weights, the estimate must be what the same probes give when nothing is picked."""
    frozen = adc_gym.UpdateRule(lipschitz=1e12)

    def episode(picker):
        task = blobs((200, 200), model=lambda: nn.Linear(4, 2))
        settings = {"budget": 200, "purchase_size": 8, "updates": 1, "estimator": estimator, "update": frozen}
        env = finish(task, "equal", picker=picker, **settings)
        return env.episodes.observe()["loss"][0], env.episodes.simulation.collection.ids

    (unsure, ids), (sure, other_ids) = (
        episode("margin"),
        episode(lambda c, n, _: c.probabilities().amax(1).topk(n).indices),
    )
    assert len(set(ids) - set(other_ids)) > 80
    assert unsure == pytest.approx(sure, rel=1e-4)


def test_dropout_sampling_freezes_batch_norm_and_restores_modes():
    learner = finish(blobs(), "equal", update="paper-adam", updates=5).episodes.learner
    before = (copy.deepcopy(learner.network.state_dict()), [module.training for module in learner.network.modules()])
    candidates = candidates_of(learner, blobs().pool.take_inputs, np.arange(30))
    plain, samples = candidates.probabilities(), candidates.samples()
    assert samples.std(0).min() > 0
    assert samples.mean(0) == pytest.approx(plain, abs=0.1)
    assert candidates.features().shape == (30, 16)
    torch.testing.assert_close(candidates.probabilities(), plain)
    torch.testing.assert_close(learner.network.state_dict(), before[0], rtol=0, atol=0)
    assert [module.training for module in learner.network.modules()] == before[1]


def test_pickers_that_cannot_work_say_why(rng):
    with pytest.raises(InputError, match="no dropout layer"):
        finish(blobs(model=lambda: nn.Linear(4, 2)), "equal", picker="bald")
    with pytest.raises(InputError, match="for regression use coreset"):
        finish(adc_gym.task_from_arrays(rng.random((99, 2)), rng.random(99), [0] * 99), "equal", picker="margin")
    with pytest.raises(InputError, match="needs a task on data"):
        make(picker="margin")


def test_the_pool_command_runs_every_picker_from_the_same_start(adc, tmp_path):
    pickers = [*FOR_CLASSES, "rambo"]
    options = "--initial 20 --rounds 2 --budget 51 --updates 8 --seeds 0 --workers 1 --model mlp --out r"
    code, out, error = adc("pool --task digits --pickers", ",".join(pickers), options)
    assert code == 0, error
    table = pd.read_csv("r/results.csv")
    assert table["picker"].tolist() == pickers
    assert table[["labels", "spent", "updates"]].drop_duplicates().values.tolist() == [[51, 51, 8]]
    assert f"rambo also read {table['free_labels'].max():.0f} validation labels, free of charge" in out
    collected = [pd.read_csv(file) for file in tmp_path.glob("r/runs/*/collected.csv")]
    assert len({frozenset(each.id[:20]) for each in collected}) == 1
    assert len({frozenset(each.id) for each in collected}) == len(pickers)
    labels = adc_gym.load_task("digits").pool.labels
    assert all(each.id.is_unique and (labels[each.id] == each.source).all() for each in collected)


@pytest.mark.parametrize("picker", ["margin", "rambo"])
def test_a_pool_obeys_prices_and_may_run_dry(picker):
    def result(task, budget):
        return adc_gym.pool(task, [picker], initial=6, rounds=2, budget=budget, updates=4, seeds=[0]).results[0]

    priced = result(blobs(prices={"a": 9, "b": 0.5}), 90)
    assert 89 <= priced.spent == np.dot([*priced.counts.values()], [9, 0.5, 1]) <= 90
    dry = result(blobs((5, 5, 5)), 99)
    assert dry.labels + dry.extras.get("free_labels", 0) == 15


def test_a_transformers_dropout_is_sampled_too():
    def network():
        layer = nn.TransformerEncoderLayer(2, 2, 8, batch_first=True)
        return nn.Sequential(nn.Unflatten(1, (2, 2)), layer, nn.Flatten(), nn.Linear(4, 2))

    learner = finish(blobs(model=network), "equal", updates=2).episodes.learner
    assert candidates_of(learner, blobs().pool.take_inputs, np.arange(30)).samples().std(0).max() > 1e-4
