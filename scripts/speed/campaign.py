"""Seconds and peak memory of each `adc campaign` command, on made-up tables of 17 columns."""

import argparse
import contextlib
import tempfile

import numpy as np

from scripts.shared import commands
from scripts.shared.arguments import table_sizes
from scripts.shared.made_up_pool import fill_in, make_pool


def measure(batch_size: int, updates: int | None) -> dict[str, commands.Usage]:
    """On pool.csv and more.csv in the current folder. `next` and `add` are those of the second batch."""
    init = f"campaign init c --data pool.csv --classes low,high --budget {5 * batch_size}"
    if updates:
        init += f" --updates {updates}"
    usage = {"init": commands.run_adc(init)}
    for _ in range(2):
        usage["next"] = commands.run_adc(f"campaign next c --count {batch_size} --out batch.csv")
        fill_in("batch.csv")
        usage["add"] = commands.run_adc("campaign add c batch.csv")
    usage["status"] = commands.run_adc("campaign status c --html report.html")
    usage["export"] = commands.run_adc("campaign export c --labels labels.csv --model model")
    usage["extend"] = commands.run_adc("campaign extend c --data more.csv")
    return usage


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=table_sizes, default="10000x2,10000x200,1000000x10", help="ROWSxSOURCES,...")
    parser.add_argument("--batch", type=int, default=1000, help="items in a batch")
    parser.add_argument("--updates", type=int, help="in each training")
    arguments = parser.parse_args(argv)

    rng = np.random.default_rng(0)
    for num_rows, num_sources in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            make_pool(num_rows, num_sources, rng).to_csv("pool.csv", index=False)
            make_pool(arguments.batch, num_sources, rng).to_csv("more.csv", index=False)
            usage = measure(arguments.batch, arguments.updates)
        shown = "; ".join(f"{command} {used}" for command, used in usage.items())
        print(f"{num_rows:,} rows, {num_sources} sources: {shown}")


if __name__ == "__main__":
    main()
