"""The paper's Table 2: a new detector, trained in the ordinary way on the images that each agent collected.

By default the agents collect with the default detector, and `light` is trained on their images.
"""

from dataclasses import replace

import pandas as pd

from adc_gym.experiments.result import Result, worst_and_mean
from adc_gym.tasks.task import Task
from scripts.shared.paper_detection import Study, study_parser, summary, train_on_sample

AGENTS = ["equal", "ucb"]  # The paper calls the first one uniform.


def retrain(study: Study, task: Task, result: Result) -> dict[str, object]:
    """A row of the table. The new detector sees nothing of the pool but the images of one run."""
    was_collected = task.item_names[task.pool.ids].isin(result.collected["id"])
    collected = replace(task, pool=task.pool.subset(was_collected))
    settings = {"protocol": study.protocol, "updates": study.arguments.updates}
    episode, learner = train_on_sample(collected, len(collected.pool), result.seed, **settings)
    worst, mean = worst_and_mean(episode.test_scores(learner), task.metric)
    return {"agent": result.agent, "seed": result.seed, "labels": len(episode.bought), "worst": worst, "mean": mean}


def main(argv: list[str] | None = None) -> None:
    parser = study_parser(__doc__)
    parser.add_argument("--retrain", help="the new detector; default: light, or ssd300_vgg16 with --full")
    arguments = parser.parse_args(argv)
    study = Study(arguments)
    model = arguments.retrain or ("ssd300_vgg16" if arguments.full else "light")
    task = study.task(model)

    rows = []
    for agent in AGENTS:
        results = study.run_agent(agent)
        print(summary(f"{agent}, collecting", [each.worst for each in results], [each.mean for each in results]))
        for result in results:
            rows.append(retrain(study, task, result))
            table = pd.DataFrame(rows)
            table.to_csv(study.out / f"retrained-{model.replace('/', '-')}.csv", index=False)
        own = table[table["agent"] == agent]
        print(summary(f"{agent}, retrained", own["worst"], own["mean"]), flush=True)


if __name__ == "__main__":
    main()
