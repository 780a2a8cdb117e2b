import os
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import adc_gym
from adc_gym.errors import RunFailedWarning

SETTINGS = {"seeds": [0, 1], "budget": 60, "updates": 20, "device": "cpu"}
COMMAND = "compare --task digits --agents equal,default --seeds 0,1 --budget 60 --updates 20 --device cpu --out r"


@pytest.fixture(scope="module")
def expected():
    return adc_gym.compare("digits", ["equal", "default"], workers=1, **SETTINGS)


def assert_same_runs(folder, expected):
    table = pd.read_csv(folder / "results.csv").drop(columns="seconds")
    pd.testing.assert_frame_equal(table, expected.table.drop(columns="seconds"), check_dtype=False)
    for result in expected.results:
        stored = adc_gym.load_model(folder / f"runs/{result.agent}-budget60-seed{result.seed}").module.state_dict()
        assert all(stored[name].equal(weights) for name, weights in result.model.module.state_dict().items())


def test_workers_give_the_same_results_and_survive_a_run_that_kills_its_process(expected):
    class Dies:
        def act(self, observation):
            os._exit(1)

    with pytest.warns(RunFailedWarning, match="dies.*terminated"):
        spread = adc_gym.compare("digits", ["equal", Dies, "default"], workers=2, **SETTINGS | {"seeds": [0]})
    assert len(spread.failures) == 1
    assert [replace(each, seconds=0) for each in spread.results] == [
        replace(each, seconds=0) for each in expected.results[:2]
    ]


def test_a_killed_sweep_resumes_to_the_same_results(adc, tmp_path, expected):
    """The process dies while it saves its third run, after the model and before the record."""
    code = f"""
import os, pathlib, sys
from adc_gym.cli.main import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda path, to: os._exit(9) if to.match("*seed1/run.json") else replace(path, to)
main("{COMMAND} --workers 1".split())"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 9
    kept = pd.read_csv("r/results.csv")["seconds"].tolist()
    code, out, _ = adc(COMMAND, "--workers 1")
    assert (code, len(kept)) == (0, 2)
    assert "2 of 4 runs are in r already" in out
    assert pd.read_csv("r/results.csv")["seconds"].tolist()[:2] == kept
    assert_same_runs(tmp_path / "r", expected)


def test_a_ray_cluster_gives_the_same_results(tmp_path, expected):
    """A real cluster on loopback, in a process of its own, which a second process joins by its address."""
    # Ray asks cloud metadata services where it is, even with usage statistics off, unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("cluster_name: test\n")
    private = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    code = f"""
import subprocess, sys, ray
cluster = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8)
address = cluster.address_info["gcs_address"]
assert address.startswith("127.0.0.1:"), address
status = subprocess.call([sys.executable, "-m", "adc_gym", *"{COMMAND}".split(), "--ray", address])
ray.shutdown()
sys.exit(status)"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | private, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert_same_runs(tmp_path / "r", expected)
