"""On digit domains with 1,000 labels: the `optimistic` agent with its best picker, and the `rambo` agent.

The picker is chosen on a validation split at seeds 100 and 101.
"""

import adc_gym
from adc_gym.names import builtin_names
from scripts.shared.arguments import add_run_size, make_parser, names, run_options
from scripts.shared.datasets import TUNING_SEEDS, load, plain

DETECTION_PICKERS = {"box-entropy", "mdn"}  # They read boxes, and a classifier has none.


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--agents", type=names, default="equal,ucb,optimistic,rambo")
    add_run_size(parser, budget=1000, updates=1000)
    arguments = parser.parse_args(argv)
    out = arguments.out / "pickers"
    options = run_options(arguments)

    validation = plain(load("digit-domains", arguments.data_dir, validation=True))
    tuning = options | {"seeds": TUNING_SEEDS}
    scores = {}
    for picker in builtin_names("picker"):
        if picker not in DETECTION_PICKERS:
            comparison = adc_gym.compare(validation, ["optimistic"], picker=picker, out=out / picker, **tuning)
            scores[picker] = comparison.table["worst"].mean()
            print(f"validation, {picker}: {scores[picker]:.3f}", flush=True)

    best = max(scores, key=scores.get)
    task = plain(load("digit-domains", arguments.data_dir))
    print(best, adc_gym.compare(task, ["optimistic"], picker=best, out=out / "best", **options), flush=True)
    print(adc_gym.compare(task, arguments.agents, out=out / "agents", **options))


if __name__ == "__main__":
    main()
