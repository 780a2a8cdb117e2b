"""An output folder. Each run is saved as it ends, and the folder only ever holds one experiment."""

import hashlib
import json
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from adc_gym.errors import InputError
from adc_gym.experiments.checkpoint import Checkpoint
from adc_gym.experiments.fingerprint import describe_own_code
from adc_gym.experiments.result import Result
from adc_gym.files import write_atomically
from adc_gym.learners.saved import ModelFiles
from adc_gym.spreadsheet import to_csv

FORMAT = 1
_CHECKPOINT = "checkpoint.safetensors"
_PACKAGES = ["adc-gym", "gymnasium", "numpy", "torch", "torchvision"]


def run_name(name: str, budget: float, seed: int) -> str:
    """A folder name that is safe everywhere, and distinct for distinct names."""
    safe = re.sub(r"[^a-z0-9-]+", "_", name.lower())[:60]
    if safe != name:
        safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{safe}-budget{budget:.12g}-seed{seed}"


class Folder:
    """Claims `path` for an experiment, or checks that it holds the same one.

    Args:
        experiment: What all runs share, and under `runs` each run's own settings by name. Runs may be
            added to a folder; anything else must match.
    """

    def __init__(self, path: str | Path, experiment: Mapping[str, Any]) -> None:
        self.path = Path(path).expanduser()
        versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
        versions["adc-gym code"] = describe_own_code()  # The version number does not change with every commit.
        record = json.loads(json.dumps({"format": FORMAT, "versions": versions, **experiment}))
        file = self.path / "settings.json"
        if file.exists():
            record["runs"] = self._earlier_runs(self._read(file), record) | record["runs"]
        elif self.path.exists() and any(not each.name.startswith(".") for each in self.path.iterdir()):
            raise InputError(f"{self.path} is not empty and holds no adc-gym results; choose a new folder")
        write_atomically(file, json.dumps(record, indent=1).encode())
        self.run_names: list[str] = list(record["runs"])
        self._record = record

    def run_path(self, name: str) -> Path:
        return self.path / "runs" / name

    def checkpoint(self, name: str, threads: int) -> Checkpoint:
        decisive = self._record | {"runs": self._record["runs"][name], "threads": threads}
        identity = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
        return Checkpoint(self.run_path(name) / _CHECKPOINT, identity)

    def load(self, name: str) -> Result | None:
        file = self.run_path(name) / "run.json"
        return Result(**self._read(file)) if file.exists() else None

    def save(self, name: str, result: Result, files: ModelFiles) -> None:
        if result.collected:
            files = files | {"collected.csv": to_csv(pd.DataFrame(result.collected))}
        # run.json comes last: it marks the run as finished.
        self._write(name, files | {"run.json": json.dumps(result.to_json()).encode()})
        for outdated in ("error.txt", _CHECKPOINT):
            (self.run_path(name) / outdated).unlink(missing_ok=True)

    def save_failure(self, name: str, traceback: str) -> None:
        self._write(name, {"error.txt": traceback.encode()})

    def _earlier_runs(self, stored: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
        """The finished runs that `record` lacks. Raises if they belong to another experiment.

        Only finished runs bind the folder, so a command that failed can be corrected and run again.
        """
        runs = {
            name: each for name, each in stored.get("runs", {}).items() if (self.run_path(name) / "run.json").exists()
        }
        if runs or "format" not in stored:
            # A name stands for one setting at every seed, since the report averages over them.
            theirs = _without_seeds(runs)
            ours = _without_seeds(record["runs"])
            wanted = {name: ours.get(name, settings) for name, settings in theirs.items()}
            difference = _difference(stored | {"runs": theirs}, record | {"runs": wanted})
            if difference:
                raise InputError(f"{self.path} holds runs with other settings ({difference}); choose a new folder")
        return {name: each for name, each in runs.items() if name not in record["runs"]}

    def _write(self, name: str, files: ModelFiles) -> None:
        self.run_path(name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            write_atomically(self.run_path(name) / file, content)

    def _read(self, file: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is damaged or not ours: {error}") from error


@contextmanager
def locked(path: str | Path) -> Iterator[None]:
    """Keeps a second command out of the folder. The lock goes with the process, however that ends."""
    folder = Path(path).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another command is writing to {folder}; wait for it, or choose a new folder") from error
    with held:
        yield


def _without_seeds(runs: Mapping[str, Any]) -> dict[str, Any]:
    return {name.rpartition("-seed")[0]: settings for name, settings in runs.items()}


def _difference(stored: Any, wanted: Any, where: str = "") -> str:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        differences = (_difference(stored.get(key), wanted.get(key), key) for key in wanted | stored)
        return next(filter(None, differences), "")
    return "" if stored == wanted else f"{where} was {stored!r}, now {wanted!r}"
