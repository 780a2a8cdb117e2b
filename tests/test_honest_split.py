"""What a model is tested on is never sold to it, and nothing among its inputs gives the label away."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch.utils.data import Subset, TensorDataset

import adc_gym
from adc_gym import Campaign, InputError, task_from_arrays, task_from_dataset, task_from_table
from adc_gym.experiments import plots
from adc_gym.experiments.statistics import interval


def noise(size=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(size, 3)).round(4), columns=list("pqr"))
    return frame.assign(source=rng.choice(["a", "b"], size), label=rng.choice(["no", "yes"], size))


def on_both_sides(task, groups):
    return set(groups[task.pool.ids]) & set(groups[task.test.ids])


def remarks(task):
    return [note for note in task.notes if note.split(":")[0] not in ("Label", "Source", "Numeric", "Categorical")]


def test_copies_of_a_row_stay_on_one_side_and_random_labels_score_as_chance():
    frame = pd.concat([noise(200)] * 5, ignore_index=True).assign(row=range(1000))
    task = task_from_table(frame)
    assert not on_both_sides(task, np.arange(1000) % 200)
    assert len(task.test) == pytest.approx(200, abs=10)
    assert adc_gym.run(task, "equal", budget=400).mean < 0.68


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize("as_dataset", [False, True])
def test_copies_in_arrays_and_datasets_stay_on_one_side(rng, width, as_dataset):
    originals = rng.permutation(np.arange(1200) % 600)
    inputs = rng.normal(size=(600, width))[originals]
    sources = ["a"] * 1200
    if as_dataset:
        pairs = TensorDataset(torch.tensor(inputs), torch.tensor(originals % 2))
        task = task_from_dataset(Subset(pairs, range(1200)), sources)
    else:
        task = task_from_arrays(inputs, originals % 2, sources)
    assert not on_both_sides(task, originals)


def test_texts_that_differ_only_in_capitals_are_copies():
    texts = [f"the parcel with number {index} came" for index in range(100)]
    frame = pd.DataFrame({"text": texts + [text.upper() for text in texts], "label": ["a", "b"] * 100})
    assert not on_both_sides(task_from_table(frame, model="mlp"), np.arange(200) % 100)


def test_test_items_that_are_in_the_pool_are_not_sold(tmp_path):
    frame = noise()
    frame[:50].to_csv(tmp_path / "test.csv", index=False)
    assert task_from_table(frame, test_data=tmp_path / "test.csv").pool.ids.tolist() == [*range(50, 300)]
    arrays = (frame[list("pqr")].to_numpy(), frame["label"], frame["source"])
    assert task_from_arrays(*arrays, test=tuple(each[:50] for each in arrays)).pool.ids.min() == 50


@pytest.mark.parametrize("decimals", [4, 0])
def test_a_test_file_equal_to_the_pool_is_refused(decimals):
    frame = noise().round(decimals)
    with pytest.raises(InputError, match="every item on sale is among the test items"):
        task_from_table(frame, test_data=frame)


@pytest.mark.parametrize("num_values", [3, 8, 14])
def test_rows_of_few_values_coincide_without_being_copies(rng, num_values):
    codes = rng.integers(num_values, size=(1500, 3))
    frame = noise(1500).assign(p=codes[:, 0], q=codes[:, 1], r=codes[:, 2])
    frame = frame.assign(rate=frame["p"] * 0.7, price=frame["p"] ** 2, city=frame["p"].astype(str) + "x")
    assert remarks(task_from_table(frame)) == []
    assert len(task_from_table(frame[:1000], test_data=frame[1000:]).pool) == 1000
    assert task_from_arrays(np.eye(num_values)[codes].reshape(1500, -1), frame["label"], frame["source"]).notes == ()


def video_frames(rng, num_clips=30, length=8):
    """Smooth scenes that drift by a pixel, under sensor noise and flicker."""
    frames = []
    for _ in range(num_clips):
        scene = Image.fromarray(rng.integers(40, 216, (5, 5, 3), np.uint8)).resize((40, 40), Image.Resampling.BICUBIC)
        for step in range(length):
            view = np.asarray(scene)[4:36, step // 2 : step // 2 + 32]
            frames.append((view + rng.normal(rng.normal(0, 5), 4, view.shape)).clip(0, 255).astype(np.uint8))
    return np.stack(frames), np.arange(num_clips).repeat(length)


@pytest.mark.parametrize(("as_table", "num_clips"), [(False, 30), (True, 30), (False, 10), (False, 150)])
def test_the_frames_of_a_video_stay_on_one_side(rng, as_table, num_clips):
    frames, clips = video_frames(rng, num_clips)
    if as_table:
        task = task_from_table(pd.DataFrame({"image": map(Image.fromarray, frames), "label": clips % 2}))
    else:
        task = task_from_arrays(frames, clips % 2, ["a"] * len(clips))
    assert not on_both_sides(task, clips)
    assert len(task.test) < 0.3 * len(clips)


def test_images_that_only_look_alike_are_no_copies(rng):
    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8)
    assert task_from_arrays(images[:500], digits.target[:500], ["a"] * 500).notes == ()
    frames, cameras = video_frames(rng, num_clips=6, length=8)
    assert task_from_arrays(frames, np.arange(48) % 2, ["a"] * 48).notes == ()
    assert "copies" not in task_from_arrays(frames, cameras % 2, cameras // 2).describe()


def test_groups_stay_on_one_side_and_are_no_input(adc, rng):
    patients = rng.integers(40, size=300)
    frame = noise().assign(patient=[f"p{each}" for each in patients])
    task = task_from_table(frame, group_column="patient")
    assert not on_both_sides(task, patients)
    assert task.encoder.columns == ["p", "q", "r"]
    assert 50 <= len(task.test) <= 85
    marked = frame.assign(split=["test"] * 20 + ["train"] * 280)
    assert not on_both_sides(task_from_table(marked, group_column="patient"), patients)
    frame.to_csv("data.csv", index=False)
    assert "Group: patient" in adc("run --data data.csv --group-column patient --budget 20")[1]
    with pytest.raises(InputError, match="each source is a single group"):
        task_from_table(frame, group_column="source")


ROWS = np.arange(300)
COUNTERS = {
    "row": ROWS,
    "No.": ROWS[::-1] + 1000,
    "#": [f"{row}.0" for row in ROWS],
    "userid": np.r_[0, ROWS[:-1]],
    "by tens": 10 * ROWS,
    "filtered": np.sort(np.random.default_rng(0).permutation(900)[:300]),
    "shuffled": np.random.default_rng(0).permutation(300),
    "per source": ROWS % 150,
    "named": [f"Item {row}" for row in ROWS],
    "time": ROWS + 1,
    "order": 1_700_000_000 + ROWS,
    "invoice": 20_240_101 + ROWS,
}


def test_a_counter_is_no_input_whatever_its_name(tmp_path):
    frame = noise().sort_values("label").assign(**COUNTERS)
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert task_from_table(tmp_path / "data.csv").encoder.columns == ["p", "q", "r"]
    started = Campaign.init(tmp_path / "campaign", frame, budget=400, model="none").started
    assert started.notes[0].endswith("from p (numeric), q (numeric), r (numeric)")
    assert "row" in task_from_table(frame, columns={"row": "numeric"}).encoder.columns


def test_a_measurement_that_is_sorted_is_an_input(rng):
    sorted_columns = {f"up to {top}": np.sort(rng.integers(top, size=300)) for top in (80, 600, 3000, 10**6)}
    frame = noise().assign(**sorted_columns, hour=ROWS % 24, depth=ROWS / 4)
    assert len(task_from_table(frame).encoder.columns) == 9


def test_a_year_is_an_input_and_an_id_in_its_range_is_not():
    panel = noise().assign(built=1970 + ROWS % 50)
    assert "built" in task_from_table(panel).encoder.columns
    series = noise(90).assign(Year=1930 + ROWS[:90], ticket=2001 + ROWS[:90])
    assert task_from_table(series).encoder.columns == ["p", "q", "r", "Year"]


DAYS = pd.date_range("2023-11-05", periods=300)
TIMES = {
    "daily": 1_700_000_000 + 86_400 * ROWS,
    "at 50 Hz": 1_700_000_000_000 + 20 * ROWS,
    "in nanoseconds": DAYS.as_unit("ns").astype("int64"),
    "timestamp": 1_700_000_000 + ROWS,
    "as digits": DAYS.strftime("%Y%m%d").astype(int),
    "elapsedMs": 20 * ROWS,
    "sale_date": 45_292 + ROWS,
    "day": 1 + ROWS % 150,
}


@pytest.mark.parametrize("name", TIMES)
def test_evenly_spaced_times_are_inputs(name, tmp_path):
    column = name if " " not in name else "x"
    noise().assign(**{column: TIMES[name]}).to_csv(tmp_path / "data.csv", index=False)
    assert task_from_table(tmp_path / "data.csv").encoder.columns == ["p", "q", "r", column]


def test_a_time_that_follows_the_label_is_named():
    task = task_from_table(noise().sort_values("label").assign(seen=TIMES["daily"]))
    assert "Nearly giving the label away: 'seen'" in task.describe()


def test_a_restatement_of_the_label_is_left_out_and_a_near_one_named(tmp_path):
    frame = noise()
    is_yes = frame["label"] == "yes"
    frame = frame.assign(label_text=np.where(is_yes, "Agreed", "Refused"), code=2 * is_yes, paid=is_yes ^ (ROWS < 3))
    task = task_from_table(frame)
    assert task.encoder.columns == ["p", "q", "r", "paid"]
    assert "Left out for restating the label: 'label_text', 'code'" in task.describe()
    assert "Nearly giving the label away: 'paid'" in task.describe()
    frame.loc[100:, ["label", "label_text"]] = None
    started = Campaign.init(tmp_path / "campaign", frame, budget=400, model="none").started
    assert "restating the label: 'label_text', 'code'" in str(started)
    assert "label_text" not in started.notes[0]


def test_a_regression_label_in_other_units_is_left_out(rng):
    price = rng.lognormal(size=300)
    task = task_from_table(noise().assign(label=price, cents=100 * price, log_price=np.log(price)))
    assert task.encoder.columns == ["p", "q", "r"]


def test_a_source_with_few_test_items_cannot_set_the_headline():
    frame = noise().assign(label=lambda rows: np.where(rows["p"] + rows["q"] > 0, "yes", "no"))
    frame.loc[:4, ["source", "p", "q", "label"]] = ["rare", 3, 3, "no"]
    task = task_from_table(frame)
    result = adc_gym.run(task, "equal", budget=100)
    assert "Unmeasured, for having fewer than 10 test items: 'rare'" in task.describe()
    assert result.scores["rare"] is None
    assert result.worst == min(result.scores["a"], result.scores["b"]) > 0.7


def test_intervals_stay_in_the_range_of_the_metric():
    assert interval([0, 0.598]).within((0, 1), ".3f") == "0.299 [0.000, 1.000]"
    assert interval([0.5, 0.51]).within((0, 1), ".3f") == "0.505 ± 0.064"
    axes = plots.Figure().subplots()
    plots.draw_band(axes, pd.DataFrame({"x": [1, 1, 2, 2], "y": [0, 0.6] * 2}), "x", "x", "y", "agent", (0, 1))
    assert axes.get_ylim() == pytest.approx((-0.05, 1.05))
