"""The closed-form head and scikit-learn estimators, inside the environment and once saved."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import finish, make
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import adc_gym
from adc_gym import InputError, task_from_arrays
from adc_gym.data.layout import Layout
from adc_gym.data.tokens import CharacterTokens
from adc_gym.learners.head import covariances, ridge
from adc_gym.learners.head.calibration import floored
from adc_gym.learners.head.head import Head
from adc_gym.learners.head.kernels import Kernel
from adc_gym.learners.head.neighbours import largest
from adc_gym.learners.head.products import inner_products, weighted_sums
from adc_gym.learners.head.views import Preprocessor

QUICK = {"budget": 80, "purchase_size": 10}


def rings(count=900, **options):
    """Inside or outside a circle, beside two columns of noise. No line can tell them apart."""
    inputs = np.random.default_rng(0).normal(size=(count, 4))
    labels = (np.hypot(inputs[:, 0], inputs[:, 1]) > 1.2).astype(int)
    return task_from_arrays(inputs, labels, np.arange(count) % 3, **options)


def lines(**options):
    inputs = np.random.default_rng(0).normal(size=(600, 3))
    return task_from_arrays(inputs, 100 + inputs @ [1.0, 2.0, 0.0], np.arange(600) % 2, **options)


def clusters(num_classes, rng, width=32):
    """Embeddings around a centre per class."""
    centres = rng.normal(size=(num_classes, width))
    labels = rng.integers(num_classes, size=600)
    inputs = centres[labels] + 0.9 * rng.normal(size=(600, width))
    return torch.tensor(inputs).float(), torch.tensor(labels), torch.tensor(centres).float()


def test_the_default_learns_what_a_linear_model_cannot():
    assert finish(rings(), "default", budget=150, purchase_size=10).test_scores().min() > 0.88
    assert finish(rings(model=LogisticRegression()), "default", **QUICK).test_scores().max() < 0.8


def test_labels_without_noise_are_fitted_closely():
    assert finish(lines(), "default", **QUICK).test_scores().max() < 0.4  # A constant gives 2.2.


@pytest.mark.parametrize("most_centres", [100, 12], ids=["exact", "Nystroem"])
def test_leave_one_out_is_what_fitting_without_the_item_gives(most_centres, monkeypatch, rng):
    inputs = torch.tensor(rng.normal(size=(30, 2))).float()
    targets = inputs[:, :1].sin()
    _, views = Preprocessor.fit(Layout(num_table=2), inputs, torch.zeros(30, dtype=torch.int64))
    kernel = Kernel.initial(2, 1)
    generator = torch.Generator().manual_seed(0)
    others = torch.arange(1, 30)
    expected = ridge.fit_ridge(kernel, views.take(others), targets[others], generator).model(views.take(slice(1)))
    monkeypatch.setattr(ridge, "MAX_CENTRES", most_centres)
    held_out = ridge.fit_ridge(kernel, views, targets, generator).leave_one_out[0]
    assert float(held_out) == pytest.approx(float(expected), abs=1e-3 if most_centres > 30 else 0.1)


def test_the_fast_arithmetic_agrees_with_the_plain(rng):
    left, right = torch.tensor(rng.normal(size=(2, 130, 100))).float()
    scores = torch.tensor(rng.normal(size=(5, 203))).float()
    scores[0, -1] = 9  # Beyond the last whole group.
    torch.testing.assert_close(inner_products(left, right), left @ right.T, atol=1e-4, rtol=0)
    torch.testing.assert_close(inner_products(left.bfloat16(), right.bfloat16()), left @ right.T, atol=0.3, rtol=0)
    for count in (3, 100):
        torch.testing.assert_close(weighted_sums(left, right[:count].T), left @ right[:count].T, atol=1e-4, rtol=0)
    torch.testing.assert_close(largest(scores, 6), tuple(scores.topk(6)))
    torch.testing.assert_close(floored(scores), torch.nn.functional.softplus(scores, beta=20) + 0.01)


@pytest.mark.parametrize("most_centres", [1000, 50], ids=["exact", "Nystroem"])
def test_joined_ridges_give_the_outputs_of_each(most_centres, monkeypatch, rng):
    monkeypatch.setattr(ridge, "MAX_CENTRES", most_centres)
    inputs, labels, _ = clusters(3, rng)
    _, views = Preprocessor.fit(Layout(num_embedding=32), inputs, labels % 2)
    parts = [torch.arange(0, 400), torch.arange(300, 600)]
    generator = torch.Generator().manual_seed(0)
    models = [ridge.fit_ridge(Kernel.initial(0, 2), views.take(rows), inputs[rows, :2], generator)[0] for rows in parts]
    expected = torch.cat([model(views) for model in models], dim=1)
    torch.testing.assert_close(ridge.join_ridges(models, parts, views)(views), expected, atol=1e-3, rtol=0)


def test_looking_items_up_and_bfloat16_change_no_answer(rng):
    inputs, labels, _ = clusters(6, rng, width=100)
    head = Head(Layout(num_embedding=100), 6, inputs, labels % 2, 0)
    head.fit(inputs[:300], labels[:300], thorough=False)
    computed = Head.from_export(*head.export()).predict(inputs).exp()
    torch.testing.assert_close(head.predict(inputs).exp(), computed)
    torch.testing.assert_close(head.predict(inputs, bfloat16=True).exp(), computed, atol=0.01, rtol=0)
    varying = inputs[:128].clone().requires_grad_()
    head.predict(varying)[:, 0].sum().backward()
    assert varying.grad.abs().sum(1).min() > 0


def test_remembered_character_tokens_are_those_of_a_first_reading():
    texts = np.array(["one text", "another", "", "a third one"], object)
    tokens = CharacterTokens(texts)
    for ids in ([1, 0], [3, 1, 2, 3], [0], []):
        rows = np.array(ids, int)
        assert np.array_equal(tokens[rows], CharacterTokens(texts)[np.arange(4)][rows])


def test_picks_are_made_ahead_between_fits_and_new_items_are_scored_by_the_model_that_picked_them():
    counts = []
    picked = []

    def lowest(candidates, count, rng):
        rows = candidates.features()[:, 0].argsort()[:count]
        counts.append(count)
        picked.extend(candidates.features()[rows].tolist())
        return rows

    task = rings(model=LogisticRegression())
    settings = {"budget": 200, "purchase_size": 2, "picker": lowest}
    episodes = finish(task, "equal", estimator="pool", **settings).episodes
    collection = episodes.learner.collection
    assert len(set(collection.ids)) == 200
    assert len(counts) < 60
    assert sum(counts) < 240
    assert all(row in picked for row in collection.inputs[6:].tolist())

    batches = episodes.evidence.log.batches
    assert sum(len(batch.items) for batch in batches) == 200 - 6
    inputs, _ = collection.take(torch.from_numpy(batches[-2].items))
    known = slice(batches[-2].model_labels)
    earlier = LogisticRegression().fit(collection.inputs[known], collection.labels[known])
    assert batches[-2].outputs.exp().numpy() == pytest.approx(earlier.predict_proba(inputs), abs=1e-3)


def test_names_are_free_labels_until_bought_labels_contradict_them(rng):
    inputs, labels, centres = clusters(6, rng)

    def accuracy(names, num_labels):
        head = Head(Layout(num_embedding=32), 6, inputs, None, 0, names)
        head.fit(inputs[:num_labels], labels[:num_labels])
        return (head.predict(inputs[100:]).argmax(1) == labels[100:]).float().mean()

    assert accuracy(centres, 0) > 0.95
    assert accuracy(centres, 3) > accuracy(None, 3) + 0.3
    assert accuracy(centres.roll(1, 0), 60) > 0.95


def test_one_class_and_copies_of_one_item_break_no_solve():
    inputs = torch.ones(200, 3)
    head = Head(Layout(num_table=3), 2, inputs, None, 0)
    for count in (1, 20, 100, 200):
        head.fit(inputs[:count], torch.zeros(count, dtype=torch.int64))
    assert head.predict(inputs[:1]).argmax() == 0


@pytest.mark.parametrize(
    ("make_task", "model"),
    [(rings, None), (lines, None), (rings, "sklearn.tree:DecisionTreeClassifier"), (lines, "test_head:trees")],
)
def test_a_saved_model_predicts_the_same_and_holds_no_pickle(make_task, model, tmp_path):
    task = make_task(model=model)
    result = adc_gym.run(task, out=tmp_path, **QUICK)
    (folder,) = tmp_path.glob("runs/*")
    inputs = task.test.take_inputs(np.arange(50)).numpy()
    loaded = adc_gym.load_model(folder, model=model)
    assert loaded.predict(inputs).tolist() == result.model.predict(inputs).tolist()
    assert {file.suffix for file in folder.glob("model.*")} == {".json", ".safetensors"}


def trees():
    return ExtraTreesRegressor(5)


def test_an_estimator_without_probabilities_works_and_one_of_the_wrong_kind_is_refused():
    inputs = np.random.default_rng(0).normal(size=(300, 2))
    task = task_from_arrays(inputs, inputs[:, 0] > 0, np.arange(300) % 2, model=LinearSVC())
    assert finish(task, "default", **QUICK).test_scores().min() > 0.9
    with pytest.raises(InputError, match="LinearSVC"):
        finish(lines(model=LinearSVC()), "default", **QUICK)


def test_a_copy_in_mid_episode_goes_on_like_the_original():
    env = make(rings(), **QUICK)
    env.reset(seed=0)
    env.step(0)
    twin = copy.deepcopy(env)
    assert [env.step(source)[1] for source in (1, 2, 0, 1)] == [twin.step(source)[1] for source in (1, 2, 0, 1)]


def test_hidden_labels_and_test_items_change_no_decision():
    task = rings()
    ids = finish(task, "default", **QUICK).episodes.simulation.collection.ids
    is_hidden = ~np.isin(np.arange(900), ids)
    changed = replace(task, pool=replace(task.pool, labels=task.pool.labels ^ is_hidden), test=lines().test)
    assert finish(changed, "default", **QUICK).episodes.simulation.collection.ids == ids


def uneven_sources(rng):
    """Five classes. The last source's are the hardest to tell apart."""
    sources = np.arange(3000) % 3
    labels = rng.integers(5, size=3000)
    inputs = np.eye(5)[labels] * np.array([6, 6, 2])[sources, None] + rng.normal(size=(3000, 5))
    return np.column_stack([inputs, 5 * np.eye(3)[sources]]), labels, sources


def test_the_pool_estimate_follows_the_test_error_and_the_budget_follows_it(rng):
    env = finish(task_from_arrays(*uneven_sources(rng)), "default", budget=240, purchase_size=10)
    assert env.observe()["loss"] == pytest.approx(1 - env.test_scores(), abs=0.12)
    counts = env.episodes.ledger.counts[0]
    assert counts[2] > 2 * counts[:2].max()


@pytest.mark.parametrize("fault", ["random labels", "consistent mistakes"])
def test_a_source_that_labels_cannot_help_does_not_swallow_the_budget(fault, rng):
    inputs, labels, sources = uneven_sources(rng)
    wrong = rng.integers(5, size=3000) if fault == "random labels" else (labels + 1) % 5
    labels = np.where((sources == 0) & (rng.random(3000) < 0.4), wrong, labels)
    env = finish(task_from_arrays(inputs, labels, sources), "default", budget=240, purchase_size=10)
    counts = env.episodes.ledger.counts[0]
    assert counts[0] <= 140
    assert counts[2] >= 60


def test_a_comparison_shows_what_a_user_would_do_otherwise():
    table = adc_gym.compare(rings(), seeds=[0], budget=30, workers=1).table
    assert dict(zip(table["agent"], table["picker"], strict=True)) == {
        "equal": "random",
        "pool-margin": "margin",
        "default": "diverse",
    }


def test_very_wide_rows_get_the_same_answers_without_their_covariance(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(30, 60, generator=generator) * torch.tensor([20.0] * 3 + [1.0] * 57)
    right = torch.randn(60, 2, generator=generator)

    def answers():
        basis = covariances.principal_directions(rows, 3)
        return basis @ basis.T, covariances.solve_covariance(rows, torch.tensor(0.2), right)

    plain = answers()
    monkeypatch.setattr(covariances, "MOST_COLUMNS", 59)
    torch.testing.assert_close(answers(), plain, atol=2e-3, rtol=0)
