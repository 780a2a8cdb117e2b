import argparse
import json
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, noisy_network
from matplotlib.figure import Figure
from matplotlib.image import imread
from scipy import stats

import adc_gym
from adc_gym.cli import options
from adc_gym.cli.main import make_parser
from adc_gym.errors import RunFailed, RunFailedWarning, import_extra
from adc_gym.experiments.executors import Failure
from adc_gym.experiments.folder import locked
from adc_gym.experiments.plots import plot_worst
from adc_gym.experiments.statistics import interval
from adc_gym.tasks.loading import load_task

QUICK = {"workers": 1, "updates": 20}


class Breaks:
    def act(self, observation):
        raise KeyError("oops")


def test_compare_writes_everything_and_the_model_gives_the_reported_score(adc, tmp_path):
    code, out, _ = adc(
        "compare --task digits --agents random,ucb --seeds 0,1 --budget 80 --updates 30 --out r --workers 1"
    )
    table = pd.read_csv("r/results.csv")
    assert code == 0
    assert {"task", "agent", "update", "picker", "seed", "labels", "spent"} <= {*table}
    assert (table[["worst", "mean", "seconds"]] >= 0).all(axis=None)
    assert table[["agent", "seed", "labels"]].values.tolist() == [[a, s, 80] for s in (0, 1) for a in ("random", "ucb")]
    assert f"{table[table.agent == 'ucb'].worst.mean():.3f}" in out
    assert "reveals the label" in out
    settings = json.loads((tmp_path / "r/settings.json").read_text())
    assert settings["runs"]["ucb-budget80-seed1"]["estimator"] == "empirical"
    assert "torch" in settings["versions"]
    assert min(imread(tmp_path / "r" / name).shape[1] for name in ("worst.png", "allocation.png")) > 500

    task, folder = load_task("digits"), "r/runs/ucb-budget80-seed1"
    collected = pd.read_csv(f"{folder}/collected.csv")
    assert collected.id.nunique() == 80
    assert (task.pool.labels[collected.id] == collected.source).all()
    predicted = adc_gym.load_model(folder).predict(task.test.inputs[task.test.ids]).astype(int)
    scores = pd.Series(predicted == task.test.sources).groupby(task.test.sources).mean()
    assert [scores.min(), scores.mean()] == pytest.approx(table[["worst", "mean"]].iloc[-1].tolist())


def test_a_users_agent_plugs_in_by_module_and_attribute(adc, tmp_path):
    (tmp_path / "my_agent.py").write_text("class Last:\n    def act(self, observation):\n        return 4\n")
    assert adc("run --agent my_agent:Last --budget 100 --out r")[0] == 0
    row = pd.read_csv("r/results.csv").iloc[0]
    assert (row["agent"], row["labels:source 4"]) == ("my_agent:Last", 68)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --agent nope", "unknown agent"),
        ("run --task nope", "unknown task"),
        ("run --budget 2", "too small"),
        ("run --seed -1", "seed must be"),
        ("compare --seeds a,b", "--seeds"),
        ("compare --agents ,", "nothing to run"),
        ("compare --agents ucb,ucb", "share a name"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_mistake_gives_one_line_and_no_folder(adc, tmp_path, words, message):
    code, _, error = adc(words)
    assert (code, error.count("\n")) == (2, 1)
    assert message in error
    assert not list(tmp_path.iterdir())


def test_seeds_may_be_given_as_ranges():
    assert make_parser().parse_args(["compare", "--seeds", "0-2, 7"]).seeds == [0, 1, 2, 7]
    for text in ("3-1", f"0-{10**30}"):
        with pytest.raises(argparse.ArgumentTypeError, match="must rise"):
            options.seeds(text)


def test_one_failed_run_loses_no_other(tmp_path):
    with pytest.warns(RunFailedWarning, match="KeyError: 'oops' .test_compare.py"):
        comparison = adc_gym.compare(blobs(), [Breaks, "ucb"], seeds=[0], out=tmp_path, **QUICK)
    assert comparison.table["agent"].tolist() == pd.read_csv(tmp_path / "results.csv")["agent"].tolist() == ["ucb"]
    assert "oops" in next(tmp_path.glob("runs/*/error.txt")).read_text()
    with pytest.raises(RunFailed, match="oops"):
        adc_gym.run(blobs(), Breaks)


@pytest.mark.parametrize("choose", [lambda: np.random.default_rng().choice(1, p=[np.nan]), lambda: random.choice([])])
def test_a_failure_is_placed_in_the_users_code_and_not_in_the_library_that_it_called(choose):
    with pytest.raises((ValueError, IndexError)) as caught:
        choose()
    assert "(test_compare.py, line" in Failure.of("run", caught.value).message


def test_a_folder_is_never_mixed_with_other_settings_or_data(tmp_path):
    first = adc_gym.run(blobs(), "ucb", out=tmp_path, **QUICK)
    relabelled = replace(blobs(), pool=replace(blobs().pool, labels=1 - blobs().pool.labels))
    for task, agent, changes in [(blobs(), "equal", {"update": "ogd"}), (relabelled, "ucb", {})]:
        with pytest.raises(adc_gym.InputError, match="other settings"):
            adc_gym.run(task, agent, out=tmp_path, **QUICK | changes)
    assert adc_gym.run(blobs(), "ucb", out=tmp_path, **QUICK) == first
    with pytest.raises(adc_gym.InputError, match="not empty"):
        adc_gym.run(blobs(), "ucb", out=tmp_path / "runs", **QUICK)


def test_a_model_from_a_users_factory_needs_that_factory(tmp_path):
    result = adc_gym.run(blobs(), "equal", out=tmp_path, **QUICK)
    folder, inputs = next(tmp_path.glob("runs/*")), blobs().test.inputs
    with pytest.raises(adc_gym.InputError, match="model="):
        adc_gym.load_model(folder)
    assert (adc_gym.load_model(folder, noisy_network).predict(inputs) == result.model.predict(inputs)).all()


def test_names_stay_text_in_tables_and_plots(tmp_path):
    task = blobs(source_names=("=1+1", r"$\bad$", "-3"), name="@task")
    adc_gym.run(task, "equal", out=tmp_path, **QUICK)
    assert {*pd.read_csv(next(tmp_path.glob("runs/*/collected.csv"))).source} == {"'=1+1", r"$\bad$", "-3"}
    assert pd.read_csv(tmp_path / "results.csv")["task"][0] == "'@task"


def test_the_regret_has_a_paired_difference_too():
    comparison = adc_gym.compare("generated", ["equal", "ucb"], seeds=range(8), workers=1)
    regret = comparison.table.groupby("agent")["regret"].mean()
    assert re.search(rf"regret {regret['ucb'] - regret['equal']:+.3f} ± [\d.]+ \(better\)", str(comparison))


def test_a_curve_has_one_point_at_each_spending(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: drawn.append(figure.axes[0].lines[0].get_xydata()))
    comparison = adc_gym.compare("generated", ["equal"], seeds=[0], budget=80, steps=20, workers=1)
    plot_worst(comparison, tmp_path / "worst.png")
    assert (np.diff(drawn[0][:, 0]) > 0).all()
    assert drawn[0][-1].tolist() == [80, comparison.results[0].worst]


@pytest.mark.parametrize("data", ["people.csv", Path("photos")])
def test_data_in_place_of_a_task_is_told_where_it_goes(data):
    with pytest.raises(adc_gym.InputError, match="task_from_table"):
        adc_gym.run(data)


def test_intervals_are_students():
    values = [0.5, 0.62, 0.58, 0.71]
    low, high = stats.t.interval(0.95, 3, np.mean(values), stats.sem(values))
    assert interval(values) == pytest.approx(((low + high) / 2, (high - low) / 2))
    assert f"{interval([0.5]):.2f}" == "0.50"


def test_editors_and_notebooks_can_find_the_public_names():
    source = Path(adc_gym.__file__).read_text("utf-8")
    for_editors = re.findall(r"from adc_gym\.(\S+) import (\w+) as", source)
    assert {name: module for module, name in for_editors} == adc_gym._EXPORTS
    assert set(adc_gym.__all__) <= set(dir(adc_gym))


def test_a_command_that_is_terminated_cleans_up_as_after_an_interrupt():
    code = (
        "import signal, sys, adc_gym.__main__, adc_gym.cli.main as m;"
        "m.make_parser = lambda: signal.raise_signal(signal.SIGTERM);"
        "sys.exit(adc_gym.__main__.program())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "adc: interrupted; what had finished is saved\n")


def test_importing_and_help_do_not_import_torch():
    code = "import sys, adc_gym.cli.main as m; m.make_parser().format_help(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class Fixed:
    def __init__(self, sources):
        self._sources = sources

    def act(self, observation):
        return self._sources[0]


def test_a_changed_agent_is_noticed_and_a_failed_one_may_be_corrected(tmp_path):
    with pytest.raises(RunFailed):
        adc_gym.run("generated", Fixed([9]), budget=50, out=tmp_path, update="mixed")
    adc_gym.run("generated", Fixed([0]), budget=50, out=tmp_path)
    with pytest.raises(adc_gym.InputError, match="agent was"):
        adc_gym.run("generated", Fixed([1]), budget=50, out=tmp_path)
    with pytest.raises(adc_gym.InputError, match="agent was"):
        adc_gym.run("generated", Fixed([1]), seed=1, budget=50, out=tmp_path)


FAVOURITE = 0


class ReadsAConstant:
    def act(self, observation):
        return FAVOURITE


def test_a_changed_constant_beside_an_agent_is_noticed(tmp_path, monkeypatch):
    adc_gym.run("generated", ReadsAConstant, budget=50, out=tmp_path)
    monkeypatch.setitem(globals(), "FAVOURITE", 3)
    with pytest.raises(adc_gym.InputError, match="agent was"):
        adc_gym.run("generated", ReadsAConstant, budget=50, out=tmp_path)


def test_a_second_command_is_kept_out_of_a_folder_in_use(tmp_path):
    with locked(tmp_path), pytest.raises(adc_gym.InputError, match="another command"):
        adc_gym.run(budget=50, out=tmp_path)


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(adc_gym.InputError, match=r"extra \[vqa\], so run: pip install 'peft>=[\d.]+'$"):
        import_extra("peft", "vqa")


def test_runs_of_other_code_with_the_same_version_are_never_mixed_in(tmp_path, monkeypatch):
    adc_gym.run(budget=50, out=tmp_path)
    monkeypatch.setattr("adc_gym.experiments.folder.describe_own_code", lambda: "newer")
    with pytest.raises(adc_gym.InputError, match="adc-gym code was"):
        adc_gym.run(budget=50, out=tmp_path)


def test_a_source_whose_score_is_undefined_is_unmeasured():
    def recall(outputs, labels):
        return (outputs.argmax(1) == 1)[labels == 1].double().mean()

    pool = blobs().pool
    labels = np.where(pool.sources == 0, 0, pool.labels)
    result = adc_gym.run(adc_gym.task_from_arrays(pool.inputs, labels, pool.sources, score=recall), "equal", **QUICK)
    assert result.scores["0"] is None and not result.diverged
    assert result.worst == min(result.scores["1"], result.scores["2"])
    with pytest.raises(RunFailed, match="undefined on the test items of every source"):
        adc_gym.run(adc_gym.task_from_arrays(pool.inputs, labels, pool.sources, score=lambda *_: np.nan), **QUICK)
