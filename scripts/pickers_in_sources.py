"""On digit domains with 1,000 labels: the default agent with its best picker, and the `rambo` agent.

The picker is chosen on a validation split at seeds 100 and 101.
"""

from benchmark_tasks import load, make_parser

import adc_gym
from adc_gym.names import builtin_names


def main() -> None:
    arguments = make_parser(__doc__).parse_args()
    out, settings = arguments.out / "pickers", {"budget": 1000, "updates": 1000}
    validation, scores = load("digit-domains", arguments.data_dir, validation=True), {}
    for picker in builtin_names("picker"):
        runs = adc_gym.compare(validation, ["default"], seeds=[100, 101], picker=picker, out=out / picker, **settings)
        scores[picker] = runs.table["worst"].mean()
        print(f"validation, {picker}: {scores[picker]:.3f}", flush=True)
    best = max(scores, key=scores.get)
    task, settings = load("digit-domains", arguments.data_dir), settings | {"seeds": range(arguments.seeds)}
    print(best, adc_gym.compare(task, ["default"], picker=best, out=out / "best", **settings), flush=True)
    print(adc_gym.compare(task, ["equal", "ucb", "default", "rambo"], out=out / "agents", **settings))


if __name__ == "__main__":
    main()
