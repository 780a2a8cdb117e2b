"""Seconds and peak memory of each `adc campaign` command, on made-up tables of 17 columns."""

import argparse
import contextlib
import tempfile

import numpy as np
import pandas as pd
from speed_loading import timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="10000x2,10000x200,1000000x10", help="ROWSxSOURCES,...")
    rng = np.random.default_rng(0)
    for size in parser.parse_args().sizes.split(","):
        rows, sources = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            pool = pd.DataFrame(rng.normal(size=(rows, 12)).round(4)).add_prefix("x")
            pool = pool.assign(**{f"kind{i}": rng.choice(list("abcdefgh"), rows) for i in range(4)})
            pool.assign(source=rng.integers(sources, size=rows)).to_csv("pool.csv", index=False)
            results = {"init": timed("campaign init c --data pool.csv --classes low,high --budget 5000")}
            for _ in range(2):
                results["next"] = timed("campaign next c --count 1000 --out batch.csv")
                batch = pd.read_csv("batch.csv")
                batch.assign(label=np.where(batch["x0"] > 0, "high", "low")).to_csv("batch.csv")
                results["add"] = timed("campaign add c batch.csv")
            results["status"] = timed("campaign status c --html report.html")
        print(f"{rows:,} rows, {sources} sources:", "; ".join(f"{name} {text}" for name, text in results.items()))


if __name__ == "__main__":
    main()
