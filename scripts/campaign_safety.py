"""Kills `add` and `next` at random moments, runs them at once, and starves them of disk. For Linux.

After each trial the books are checked against what the labeller knows. Commands are forked from this process, so
that the moments fall in their work and not in importing torch. --small-disk names a folder on a nearly empty file
system of a few megabytes, such as a tmpfs, which is then filled.
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from adc_gym import Campaign
from adc_gym.cli.main import main as adc

SIZE, BATCH = 12_000, 300
FORK = multiprocessing.get_context("fork")


def launch(line: str) -> multiprocessing.Process:
    def run() -> None:
        with open(os.devnull, "w") as silence, contextlib.redirect_stdout(silence), contextlib.redirect_stderr(silence):
            sys.exit(adc(["campaign", *line.split()]))

    process = FORK.Process(target=run)
    process.start()
    return process


def finish(line: str) -> int:
    (process := launch(line)).join()
    return process.exitcode


def check(folder: str, before: dict[str, str], offered: dict[str, str]) -> bool:
    """Whether the offered labels are in. It must be all of them or none."""
    campaign = Campaign(folder)
    labels, status, history = campaign.labels(), campaign.status(), campaign.history()
    held = dict(zip(labels["item_id"], labels["label"], strict=True))
    assert held in (before, before | offered)
    assert status.spent == len(held) == (history["action"] == "labelled").sum()
    issued = history["item_id"][history["action"] == "issued"]
    assert issued.is_unique and len(issued) == status.spent + status.pending and len(issued) % BATCH == 0
    with contextlib.closing(sqlite3.connect(f"{folder}/campaign.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return held != before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--small-disk", type=Path)
    arguments, rng, seen = parser.parse_args(), np.random.default_rng(0), Counter()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        pool = pd.DataFrame({"source": rng.choice(list("abc"), SIZE), "x": rng.normal(size=SIZE)})
        campaign, known = Campaign.init("start", pool, classes=["low", "high"], budget=SIZE, updates=20), []
        for _ in range(2):
            items = campaign.next(BATCH).items
            answers = items.assign(label=np.where(items["x"].astype(float) > 0, "high", "low"))
            known.append(dict(zip(answers["item_id"], answers["label"], strict=True)))
            if len(known) == 1:
                campaign.add(answers)
        answers.to_csv("answers.csv")
        lines = {"add": "add {} answers.csv", "next": f"next {{}} --count {BATCH} --out batch.csv"}

        def copy(folder: str) -> str:
            shutil.rmtree(folder, ignore_errors=True)
            Path("batch.csv").unlink(missing_ok=True)
            return shutil.copytree("start", folder)

        def recover(folder: str) -> None:
            assert finish(lines["add"].format(folder)) == 0 and check(folder, *known)

        for name, line in lines.items():
            copy("c")
            start = time.perf_counter()
            assert finish(line.format("c")) == 0
            seconds, kills = time.perf_counter() - start, 0
            while kills < arguments.kills // 2:
                process = launch(line.format(copy("c")))
                process.join(rng.uniform(0, seconds))
                process.kill()
                process.join()
                kills += (killed := process.exitcode < 0)
                writing = Path("c/campaign.db-journal").exists()
                done = check("c", *known) or Campaign("c").status().pending > BATCH
                assert not Path("batch.csv").exists() or (done and len(pd.read_csv("batch.csv")) == BATCH)
                seen[
                    f"{name} killed {'while writing' if writing else 'after its commit' if done else 'before writing'}"
                ] += killed
                recover("c")
        for pair in [("add", "add"), ("add", "next"), ("next", "next")] * 5:
            copy("c")
            for process in [launch(lines[name].format("c")) for name in pair]:
                process.join()
                assert process.exitcode == 0
            assert check("c", *known) == ("add" in pair)
            seen["two at once"] += 1
        for room in range(0, 400_000, 20_000) if arguments.small_disk else ():
            for name, line in lines.items():
                folder, filler = copy(str(arguments.small_disk / "c")), arguments.small_disk / "filler"
                filler.write_bytes(bytes(shutil.disk_usage(folder).free - room))
                code = finish(line.format(folder))
                filler.unlink()
                assert check(folder, *known) == (name == "add" and code != 2)
                seen[f"{name} on a full disk, exit code {code}"] += 1
                recover(folder)
    print(*(f"{count:4} {what}" for what, count in sorted(seen.items())), sep="\n")


if __name__ == "__main__":
    main()
