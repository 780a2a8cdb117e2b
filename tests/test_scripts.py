"""Every script has a short run here, in this process and on made-up data. No test reads a timing."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import write_images
from matplotlib.figure import Figure
from PIL import Image
from script_files import write_data_sets
from tiny_models import save_detector
from vqa_files import write_vqa

import adc_gym
from adc_gym.agents.ppo import Ppo
from adc_gym.cli.main import main as adc_main
from adc_gym.data.boxes.box import Box
from adc_gym.names import builtin_names, resolve

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))  # scripts/ is not installed.
box_sets = import_module("scripts.shared.box_sets")
commands = import_module("scripts.shared.commands")

ONE_SEED = "--seeds 1 --workers 1"
SCORE = r"[01]\.\d+"
USAGE = r"[\d.]+ s, [\d.]+ GB"


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_data_sets(root)
    return root


@pytest.fixture
def run(request, data_dir, tmp_path, monkeypatch, capsys):
    """Runs the script that the test is named after, in a scratch folder, and returns what it printed.

    Two things are cut for time: `adc` commands run in this process, and a result folder's own plots are not drawn.
    """
    folder, name = request.node.originalname.removeprefix("test_").split("_", 1)
    script = import_module(f"scripts.{folder}.{name}")
    save_figure = Figure.savefig

    def run_adc(line):
        assert adc_main(line.split()) == 0
        return commands.Usage(seconds=1, gigabytes=1, cpu_seconds=1)

    def save_scripts_figure(figure, path, **keywords):
        if Path(path).name in ("worst.png", "allocation.png"):
            Path(path).touch()
        else:
            save_figure(figure, path, **keywords)

    def call(line):
        with torch.random.fork_rng(devices=[]):
            script.main(line.split())
        return capsys.readouterr().out

    monkeypatch.setattr(commands, "run_adc", run_adc)
    monkeypatch.setattr(Figure, "savefig", save_scripts_figure)
    monkeypatch.setenv("ADC_DATA_DIR", str(data_dir))
    monkeypatch.chdir(tmp_path)
    return call


def results(folder):
    return pd.read_csv(f"adc-results/benchmarks/{folder}/results.csv")


def is_drawn(path):
    with Image.open(path) as image:
        return image.convert("L").getextrema()[0] < 50


def test_a_command_in_its_own_process_is_measured_or_stops_the_script():
    assert re.fullmatch(USAGE, str(commands.run_adc("--help")))
    with pytest.raises(SystemExit, match="adc_gym nonsense failed"):
        commands.run_adc("nonsense")


def test_manual_tutorial(run):
    write_images(Path("labelled/north"))
    assert "16 pictures are in photos, 4 in new-photos" in run("lay-out labelled")
    with pytest.raises(SystemExit, match="photos is there already"):
        run("lay-out labelled")
    files = sorted(Path("photos").glob("*/*"))
    truth = ["light" if np.asarray(Image.open(file)).mean() > 125 else "dark" for file in files]
    names = [f"north/{file.name}" for file in files]
    pd.DataFrame({"item_id": names, "label": ""}).to_csv("batch.csv", index=False)
    run("label batch.csv")
    assert pd.read_csv("batch.csv")["label"].tolist() == truth
    pd.DataFrame({"image": names, "prediction": ["neither"] * 4 + truth[4:]}).to_csv("predictions.csv", index=False)
    assert re.search(r"north +16 +0.75", run("check predictions.csv"))


def test_manual_reference(run):
    run("--out reference.md")
    page = Path("reference.md").read_text("utf-8")
    assert all(f"### `adc_gym.{name}`" in page for name in adc_gym.__all__)
    assert page == (ROOT / "docs/reference.md").read_text("utf-8"), "run python -m scripts.manual.reference"


def test_benchmarks_ablation(run):
    printed = run(f"noisy-digits --rules trusting,default --budget 6 --updates 4 {ONE_SEED}")
    assert re.search(rf"equal under trusting: worst {SCORE}, mean {SCORE}; labels \[2.0, 2.0, 2.0\]", printed)
    assert re.search(rf"optimistic under default: .*retrained_worst {SCORE}", printed)


def test_benchmarks_label_efficiency(run):
    line = "--sets covertype adult --scale 0.02 --seeds 1"
    printed = run(line)
    assert re.search(rf"covertype: rival {SCORE} with 48; ours .*ratio (about|at most|more than) [\d.]+", printed)
    assert re.search(rf"covertype: rival {SCORE}; learner {SCORE}; items [+-]{SCORE}", printed)
    assert re.search(rf"covertype, ambiguity: equal {SCORE}; default [+-]{SCORE}", printed)
    assert re.search(rf"adult, default: worst {SCORE}", printed)
    kept = Path("adc-results/benchmarks/label-efficiency/runs.csv").read_text()
    assert run(line) == printed
    assert Path("adc-results/benchmarks/label-efficiency/runs.csv").read_text() == kept


def test_benchmarks_evaluate_ppo(run):
    printed = run("--tasks 2 --tuning-tasks 1 --sources 3 --transfer --sets covertype --episodes 2 --tuning-episodes 1")
    assert re.search(r"3 sources: ppo [\d.]+ ± [\d.]+, UCB with C = [\d.]+ [\d.]+ ±", printed)
    assert re.search(rf"covertype, worst accuracy: equal {SCORE}, UCB .* ppo - equal [+-]{SCORE} ±", printed)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_benchmarks_detection(run, untrained_timm):
    methods = "equal/random,pool-box-entropy,default/diverse"
    printed = run(f"traffic --image-size 64 --budget 6 {ONE_SEED} --methods {methods} --updates 8")
    ours, theirs = re.search(r"ours and pycocotools: (\S+) (\S+)", printed).groups()
    assert float(ours) > 0
    assert float(ours) == pytest.approx(float(theirs), abs=0.01)
    assert "of 6 inside their 90% interval" in printed
    assert results("traffic/pool-box-entropy")["labels"].tolist() == [6]


def test_a_scene_is_the_kind_whose_objects_cover_most():
    person, dog, cup = (Box(name, 0, 0, side, side) for name, side in [("person", 1), ("dog", 0.4), ("cup", 0.3)])
    assert [box_sets.scene_of(boxes) for boxes in ([person, dog, cup], [dog, cup, cup], [person])] == [
        "animals",
        "indoor",
        "street",
    ]


def test_benchmarks_trained_detector(run, tmp_path):
    folder = save_detector(tmp_path / "detector", "Detr", ["cat", "person"])
    printed = run(f"--model {folder} --hide cat --image-size 64 --budget 4 --updates 2")
    assert len(re.findall(rf"worst source {SCORE}, mean {SCORE}; cat {SCORE}, the other classes {SCORE}", printed)) == 2


def test_benchmarks_headline_plot(run):
    rows = [
        {"task": "pacs", "method": method, "budget": budget, "seed": seed, "worst": budget / 300 + seed / 50}
        for method in ("default", "scikit-learn")
        for budget in (50, 100, 200)
        for seed in range(2)
    ]
    pd.DataFrame(rows).to_csv("runs.csv")
    run("--runs runs.csv --sets pacs")
    assert is_drawn("headline.png")


def test_benchmarks_pickers_in_sources(run):
    printed = run(f"--budget 6 --updates 3 --agents equal,optimistic {ONE_SEED}")
    tried = re.findall(rf"validation, ([\w-]+): {SCORE}", printed)
    assert set(tried) == set(builtin_names("picker")) - {"box-entropy", "mdn"}
    assert results("pickers/best")["picker"].item() in tried


def test_benchmarks_rivals(run, monkeypatch):
    monkeypatch.setattr("scripts.shared.curves.MULTIPLES_OF_BUDGET", {"optimistic": [0.5, 1], "equal": [1]})
    printed = run(f"digit-domains --rivals ucb --budget 6 --updates 3 {ONE_SEED}")
    assert re.search(rf"ucb {{'bound': [\d.]+}} under \S+: worst {SCORE}; ours leads by .* of its labels", printed)
    for name, grid in import_module("scripts.benchmarks.rivals").GRIDS.items():
        assert all(resolve("agent", name)(**constants) for constants in grid)


def test_benchmarks_train_ppo(run, monkeypatch):
    monkeypatch.setattr("scripts.benchmarks.train_ppo.CRITIC_ROUNDS", 1)
    monkeypatch.setattr("scripts.benchmarks.train_ppo.BUDGETS", [64])
    monkeypatch.setattr(adc_gym.GeneratedTask, "budget", 200)
    line = "--sets abalone --envs 2 --minibatches 2"
    assert re.search(r"\d+ steps in", run(f"{line} --rounds 1 --out first.safetensors"))
    run(f"{line} --rounds 2 --start first.safetensors")
    change = Ppo("ppo.safetensors").scorer.own.weight - Ppo("first.safetensors").scorer.own.weight
    assert 0 < change.abs().max() < 0.02
    assert adc_gym.run("generated", Ppo("ppo.safetensors"), budget=72).labels == 72


def test_paper_cifar10(run):
    run(f"--parts pool ours --budget 10 --updates 1 --rounds 1 {ONE_SEED}")
    run(f"--parts paper --budget 96 --updates 2 {ONE_SEED}")
    assert results("paper-cifar10-1/pool")["labels"].tolist() == [10] * 6
    assert set(results("paper-cifar10-1/ours")["agent"]) == {"equal", "optimistic"}
    assert results("paper-cifar10-2/paper")["update"].tolist() == ["paper-adam"] * 3


def test_paper_detection(run, untrained_timm):
    """The paper's schedule with small detectors: SSD300 takes seconds for each update."""
    run(f"traffic --light --image-size 64 --agents ucb --pool --budget 24 --updates 2 --test-images 6 {ONE_SEED}")
    assert results("paper-traffic/light/agents")["agent"].tolist() == ["ucb"]
    assert results("paper-traffic/light/pool")["labels"].tolist() == [24]


def test_paper_figure2(run, untrained_timm):
    printed = run(f"--task traffic --image-size 70 --budget 6 --starts 0.5 --updates 1 {ONE_SEED}")
    assert re.findall(rf"mdn from (\d+) labels: worst {SCORE}", printed) == ["3"]
    assert results("paper-traffic/small/mdn-3")["labels"].tolist() == [6]
    assert is_drawn("adc-results/benchmarks/paper-traffic/small/figure2.png")


def test_paper_table2(run, untrained_timm):
    printed = run(f"--task traffic --image-size 70 --budget 6 --updates 1 --retrain mdn {ONE_SEED}")
    assert re.findall(rf"(\w+), retrained: worst {SCORE}", printed) == ["equal", "ucb"]
    retrained = pd.read_csv("adc-results/benchmarks/paper-traffic/small/retrained-mdn.csv")
    assert retrained["labels"].tolist() == results("paper-traffic/small/equal")["labels"].tolist() * 2


def test_paper_figure1(run):
    printed = run(f"--budget 88 --updates 2 {ONE_SEED}")
    assert len(re.findall(rf": worst {SCORE}, mean {SCORE}", printed)) == 7
    assert is_drawn("figure1.png")


def test_paper_rambo_poster(run):
    line = f"mnist --sizes 20 5 --updates 2 --trainings 4 --studies budgets {ONE_SEED}"
    printed = run(line)
    assert re.search(rf"25 labels, random: {SCORE}, \+0.0000 over random", printed)
    assert re.search(rf"30 labels, rambo: {SCORE}", printed)
    assert is_drawn("rambo.png")
    assert run(line) == printed  # From the scores that it kept.
    variants = import_module("scripts.paper.rambo_poster").variants(["ablation", "lambda", "budgets"], extra=6)
    assert len({(name, count) for name, _, count in variants}) == (4 + 3) * 3 + 7


def test_paper_regret(run):
    printed = run("--rounds 120 --tasks 1")
    expected = adc_gym.run("generated", "epsilon-greedy", budget=1000, estimator="empirical").extras["regret"]
    assert re.search(rf"epsilon-greedy: exponent {SCORE} .*, R {expected:.1f}\n", printed)
    assert is_drawn("regret.png")


def test_paper_vqa(run, tmp_path):
    write_vqa(tmp_path)
    printed = run(f"--data-dir . --model model --image-size 16 --budget 6 --updates 3 {ONE_SEED}")
    assert re.search(r"Untrained: \[[\d. ]+\] and against capitalised answers: \[[\d. ]+\]", printed)
    assert results("vqa")["labels"].tolist() == [6]


def test_speed_campaign(run):
    printed = run("--sizes 200x2 --batch 20 --updates 2")
    assert re.search(rf"200 rows, 2 sources: init {USAGE}; next {USAGE}; add {USAGE}; status {USAGE}", printed)
    assert re.search(rf"; export {USAGE}; extend {USAGE}", printed)


def test_speed_start_up(run, monkeypatch):
    monkeypatch.setattr(commands, "run_python", lambda *_: commands.Usage(seconds=1, gigabytes=1, cpu_seconds=2))
    monkeypatch.setattr("compileall.compile_dir", lambda *_, **__: None)
    printed = run(f"{ROOT} --rows 100 --batch 4 --repeats 1")
    assert re.search(r"second next +1.0 +1.0 +1.0", printed) and "Importing pandas, torch alone: 2.00" in printed


def test_speed_env(run):
    printed = run("--repeats 1 --share 0.002 --items 90 180")
    names = re.findall(r"(.*): [\d.]+ \(median", printed)
    assert names == ["one env / CartPole", "256 envs / CartPole", "step with 180 items / with 90"]


@pytest.mark.parametrize("agent", ["ucb", "optimistic"])
def test_speed_episode(run, agent):
    printed = run(f"--agent {agent} --rounds 44 --repeats 1")
    assert re.search(r"plain loop .* 88 labels\), ours .* 88 labels, \d+ updates", printed)


def test_speed_vector_env(run):
    printed = run("--sets covertype --envs 2 --repeats 1")
    assert re.search(r"covertype: [\d,]+ against [\d,]+ steps per second, [\d.]+ times", printed)


def test_speed_gpu(run, monkeypatch):
    """The CUDA tests would all be skipped, so their process is not started."""
    started = []

    def start(command, **options):
        started.append(command[1:])
        return subprocess.CompletedProcess(command, returncode=len(started) - 1)

    monkeypatch.setattr("scripts.speed.gpu.subprocess", SimpleNamespace(run=start))
    monkeypatch.setattr("scripts.speed.gpu.SMALL_RUN", {"budget": 48, "updates": 2, "steps": 2})
    printed = run("--device cpu --seeds 1 --rounds 44")
    assert started == [["-m", "pytest", "-q", "-m", "cuda"]]
    assert re.findall(r"capture=(\w+): a seed repeats", printed) == ["False", "True"]
    assert len(re.findall(rf"worst {SCORE}, [\d.]+ times as fast", printed)) == 3
    assert len(re.findall(r"\(auto: [CG]PU\): [\d.]+ s on cpu", printed)) == 5
    with pytest.raises(SystemExit, match="failed: tests"):
        run("--device cpu --parts tests")


def test_speed_loading(run, monkeypatch):
    """The Python steps stay in this process, which has the miniature encoder."""
    loading = import_module("scripts.speed.loading")
    monkeypatch.setitem(loading.WAYS, "python", loading.python_steps)
    monkeypatch.setattr(loading, "two_sizes", lambda largest: [largest])
    printed = run("--rows 100 --columns 3 --images 100 --budget 20 --copies 0.1")
    steps = re.findall(rf"(\d+ \w+), (.*): {USAGE}", printed)
    assert steps[:2] == [("100 rows", "adc run"), ("3 columns", "adc run")]
    assert [size for size, _ in steps[2:]] == ["100 images"] * 8


def test_speed_pickers(run):
    printed = run("--sizes 140 --large 40")
    assert "badge, 2 of 40 x 100 x 768" in printed
    assert len(re.findall(r"140 items, [\w-]+: [\d.]+ ms against", printed)) == 6


def test_speed_sources(run):
    printed = run("--sizes 100x2 --agents ucb --budget 10 --updates 2")
    assert "100 rows, 2 sources" in printed
    for row in ("task_from_table", "run, ucb", "run, margin picker", "pool, badge", "run, generated task", "adc run"):
        assert re.search(rf"^{row} +\d", printed, re.MULTILINE)


def test_checks_box_exports(run):
    """supervision and Datumaro are no dependencies, so tests/test_box_tools.py holds what they need."""
    assert run("--readers pycocotools") == "pycocotools, coco: 18 images and 24 boxes agree\n"


def test_checks_campaign_labeller(run):
    printed = run(f"--budget 12 --batches 2 --updates 2 {ONE_SEED}")
    assert re.search(rf"Campaign\n +worst +mean +labels\nmean +{SCORE} +{SCORE} +1[012]\.0", printed)
    assert re.search(r"Environment\n.*retrained_worst", printed)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_checks_campaign_safety(run):
    """Without --small-disk, which needs a file system of its own."""
    printed = run("--kills 3 --races 1 --items 1200")
    assert re.fullmatch(
        r" +1 add killed .*\n +1 killed in the migration.*\n +1 next killed .*\n +3 two at once\n", printed
    )


def test_checks_label_studio_round_trip(run, monkeypatch):
    """Only the offline half: Label Studio and the browser do not run, so `Studio` and `open_studio` go untested.

    The script makes its campaigns and batches, and checks the exports that the real program once gave for them.
    """

    class RecordedStudio:
        def label_batch(self, kind, tasks_file, config_file, images):
            export = (ROOT / f"tests/fixtures/label-studio-{kind}.json").read_bytes()
            sent = {task["data"]["item_id"] for task in json.loads(tasks_file.read_bytes())}
            assert sent == {task["data"]["item_id"] for task in json.loads(export)}
            assert config_file.read_text().startswith("<View>")
            assert images.exists() == (kind == "detection")
            return export

    def open_studio(program, document_root, screenshots):
        return contextlib.nullcontext(RecordedStudio())

    monkeypatch.setattr("scripts.checks.label_studio_round_trip.open_studio", open_studio)
    printed = run("label-studio --keep kept")
    assert re.findall(r"(\w+): (\d) items out", printed) == [
        ("detection", "5"),
        ("classification", "2"),
        ("regression", "2"),
    ]
    assert "south/turned café.jpg: 1 boxes" in printed
    assert len(list(Path("kept").glob("*.json"))) == 3


def test_speed_step(run):
    assert re.search(r"[\d.]+ times as fast", run("--items 500 --budget 100 --repeats 1"))


def test_speed_encoding(run, tiny_encoders, monkeypatch):
    monkeypatch.setattr("scripts.shared.sklearn_rival.ENGLISH_ENCODER", tiny_encoders[0])
    words = ["good", "bad", "very", "film", "red", "fox"]
    texts = [" ".join(each) for each in itertools.permutations(words, 4)]
    pd.DataFrame({"text": texts, "label": ["yes", "no"] * 180}).to_parquet("clinc150.parquet")
    assert re.search(r"cosine (1.0000|0.99)", run("--data-dir . --images 0 --texts 200"))


def test_benchmarks_campaigns(run):
    printed = run("covertype --budget 60 --seeds 1")
    assert re.search(rf"Scores after the last batch\n.*\ndata *\ncovertype +3 +{SCORE}", printed)
    assert re.search(rf"Worst-source test score\n.*\ndata *\ncovertype +{SCORE} +{SCORE}", printed)
    assert re.search(rf"wrong labels found\n +re-check.*\ncovertype +{SCORE}", printed)
