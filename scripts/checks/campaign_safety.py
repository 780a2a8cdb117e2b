"""Kills `add` and `next` at random moments, runs them at once, and starves them of disk. For Linux.

A third of the kills hit a campaign of format 1 while it is being migrated, and half of the others start from one.
After each trial the books are checked against what the labeller knows. Commands are forked from this process, so
that the moments fall in their work and not in importing torch. --small-disk names a folder on a nearly empty file
system of a few megabytes, such as a tmpfs, which is then filled.
"""

import argparse
import contextlib
import io
import itertools
import multiprocessing
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

from adc_gym import Campaign
from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.store import Store, transaction
from adc_gym.cli.main import main as adc_main

POOL_SIZE = 12_000
BATCH_SIZE = 300
TRAIN_EVERY = 11
PAIRS = [("add", "add"), ("add", "next"), ("next", "next")]
FREE_BYTES = range(0, 400_000, 20_000)
REFUSED = 2  # An exit code.
START = Path("start")
OLD_START = Path("start-in-format-1")
BACK_TO_FORMAT_1 = """
DROP TABLE tests; DROP TABLE rechecks; DROP TABLE answers; PRAGMA user_version = 1;
UPDATE facts SET value = json_remove(value, '$.metric', '$.target', '$.label_offset') WHERE name = 'setup';
VACUUM
"""
BATCH_FILE = Path("batch.csv")
OPTIONS = {"add": ["answers.csv"], "next": ["--count", str(BATCH_SIZE), "--out", str(BATCH_FILE)]}
AS_USUAL = contextlib.nullcontext()


def launch(command: str, folder: Path, within: contextlib.AbstractContextManager = AS_USUAL) -> multiprocessing.Process:
    def run() -> None:
        with within, contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            sys.exit(adc_main(["campaign", command, str(folder), *OPTIONS[command]]))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def exit_code(process: multiprocessing.Process) -> int:
    process.join()
    return process.exitcode


@contextlib.contextmanager
def during_migration(at_each_step: Callable[[], object]) -> Iterator[None]:
    """Call a function at each step that SQLite takes in a migration, which is too short to hit by the clock.

    The cache is made tiny, so that changes reach the file before the commit, as those of a large campaign do.
    """
    connect = sqlite3.connect
    migrate = Store.migrate
    connections = []

    def remembered(*arguments: object, **keywords: object) -> sqlite3.Connection:
        connections.append(connect(*arguments, **keywords))
        return connections[-1]

    def watched(store: Store, database: str) -> None:
        if database == "main":
            connections[-1].execute("PRAGMA cache_size = 1")
            connections[-1].set_progress_handler(lambda: at_each_step() and None, 1)
        migrate(store, database)
        connections[-1].set_progress_handler(None, 1)

    with mock.patch.object(sqlite3, "connect", remembered), mock.patch.object(Store, "migrate", watched):
        yield


def kill_at(step: int) -> Callable[[], None]:
    steps = itertools.count()

    def at_each_step() -> None:
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    return at_each_step


def answered(items: pd.DataFrame) -> pd.DataFrame:
    return items.assign(label=np.where(items["x"].astype(float) > 0, "high", "low"))


def by_id(labels: pd.DataFrame) -> dict[str, str]:
    return dict(zip(labels["item_id"], labels["label"], strict=True))


def fresh_copy(folder: Path = Path("trial"), start: Path = START) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    BATCH_FILE.unlink(missing_ok=True)
    return shutil.copytree(start, folder)


class Trials:
    """Every trial starts from a campaign with one batch in and one out, whose answers are in answers.csv.

    Each kind of trial yields a line per trial that says what happened.
    """

    def __init__(self, pool_size: int) -> None:
        self.rng = np.random.default_rng(0)
        pool = pd.DataFrame({"source": self.rng.choice(list("abc"), pool_size), "x": self.rng.normal(size=pool_size)})
        campaign = Campaign.init(START, pool, classes=["low", "high"], budget=pool_size, model="linear", updates=20)
        first = answered(campaign.next(BATCH_SIZE).items)
        campaign.add(first)
        second = answered(campaign.next(BATCH_SIZE).items)
        second.to_csv("answers.csv")
        self.recoveries = itertools.count()
        self.before = by_id(first)
        self.after = self.before | by_id(second)
        with contextlib.closing(sqlite3.connect(fresh_copy(OLD_START) / "campaign.db")) as connection:
            connection.executescript(BACK_TO_FORMAT_1)

    def check_books(self, folder: Path) -> bool:
        """Returns whether the answers are in. It must be all of them or none."""
        campaign = Campaign(folder)
        held = by_id(campaign.labels())
        assert held in (self.before, self.after)
        with transaction(folder) as store:
            counts = Accounts.of(store).counts
            assert len(store.answers()) == len(held)
        history = campaign.history()
        assert counts["labelled"].sum() == len(held)
        assert len(held) == (history["action"] == "labelled").sum()
        issued = history["item_id"][history["action"] == "issued"]
        assert issued.is_unique
        assert len(issued) == len(held) + counts["pending"].sum()
        assert len(issued) % BATCH_SIZE == 0
        with contextlib.closing(sqlite3.connect(folder / "campaign.db")) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return held == self.after

    def recover(self, folder: Path) -> None:
        """Training is most of the cost, so only some recoveries include it."""
        trains = next(self.recoveries) % TRAIN_EVERY == 0
        assert Campaign(folder).add("answers.csv", train=trains).training_error is None
        assert self.check_books(folder)
        assert not trains or Campaign(folder).status().spent == len(self.after)

    def migration_kills(self, count: int) -> Iterator[str]:
        steps = itertools.count()
        with during_migration(steps.__next__), transaction(fresh_copy(start=OLD_START), write=True):
            num_steps = next(steps)
        for command in itertools.islice(itertools.cycle(OPTIONS), count):
            folder = fresh_copy(start=OLD_START)
            killing = during_migration(kill_at(self.rng.integers(num_steps)))
            assert exit_code(launch(command, folder, killing)) == -signal.SIGKILL
            was_changed = (folder / "campaign.db").read_bytes() != (OLD_START / "campaign.db").read_bytes()
            assert not self.check_books(folder)
            assert (folder / "campaign.db").read_bytes() == (OLD_START / "campaign.db").read_bytes()
            self.recover(folder)
            yield "killed in the migration" + (", with the file half changed" if was_changed else "")

    def kills(self, command: str, count: int) -> Iterator[str]:
        folder = fresh_copy()
        start = time.perf_counter()
        assert exit_code(launch(command, folder)) == 0
        seconds = time.perf_counter() - start
        num_killed = 0
        while num_killed < count:
            process = launch(command, fresh_copy(start=[START, OLD_START][num_killed % 2]))
            process.join(self.rng.uniform(0, seconds))
            process.kill()
            killed = exit_code(process) < 0
            was_writing = (folder / "campaign.db-journal").exists()
            committed = self.check_books(folder) or (Campaign(folder).history()["note"] == "batch 3").any()
            if BATCH_FILE.exists():
                assert committed
                assert len(pd.read_csv(BATCH_FILE)) == BATCH_SIZE
            self.recover(folder)
            if not killed:
                continue
            num_killed += 1
            if was_writing:
                yield f"{command} killed while writing"
            elif committed:
                yield f"{command} killed after its commit"
            else:
                yield f"{command} killed before writing"

    def races(self, repeats: int) -> Iterator[str]:
        for pair in PAIRS * repeats:
            folder = fresh_copy()
            processes = [launch(command, folder) for command in pair]
            assert [exit_code(process) for process in processes] == [0, 0]
            assert self.check_books(folder) == ("add" in pair)
            yield "two at once"

    def full_disks(self, command: str, disk: Path) -> Iterator[str]:
        filler = disk / "filler"
        for free_bytes in FREE_BYTES:
            folder = fresh_copy(disk / "trial")
            filler.write_bytes(bytes(shutil.disk_usage(folder).free - free_bytes))
            code = exit_code(launch(command, folder))
            filler.unlink()
            assert self.check_books(folder) == (command == "add" and code != REFUSED)
            self.recover(folder)
            yield f"{command} on a full disk, exit code {code}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--races", type=int, default=5, help="of each pair of commands")
    parser.add_argument("--items", type=int, default=POOL_SIZE, help=f"in the pool; at least {4 * BATCH_SIZE}")
    parser.add_argument("--small-disk", type=lambda text: Path(text).absolute())
    arguments = parser.parse_args(argv)

    torch.set_num_threads(1)  # A forked child would wait for threads that it does not have.
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        trials = Trials(arguments.items)
        for command in OPTIONS:
            outcomes.update(trials.kills(command, arguments.kills // 3))
        outcomes.update(trials.migration_kills(arguments.kills // 3))
        outcomes.update(trials.races(arguments.races))
        if arguments.small_disk:
            for command in OPTIONS:
                outcomes.update(trials.full_disks(command, arguments.small_disk))
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:4} {outcome}")


if __name__ == "__main__":
    main()
