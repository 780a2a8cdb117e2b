"""What a campaign would say of a run's model: each source's score and interval, without the test labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from adc_gym.core.pool_view import PoolView
from adc_gym.core.prediction_log import Predictions
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.core.source_index import is_probe
from adc_gym.envs.episode import Episodes
from adc_gym.estimates.current import can_estimate, current_scores
from adc_gym.estimates.evidence import Evidence, PoolSample, sample_rows
from adc_gym.learners.reading import candidates_of

_COLUMNS = ("estimate", "low", "high")


def estimated_scores(episodes: Episodes) -> dict[str, float]:
    """The columns `estimate:SOURCE`, `low:SOURCE` and `high:SOURCE`, for the sources that there is evidence about.

    There are none where the classes are the sources, since the pool's sources are then hidden like its labels.
    """
    learner = episodes.learner
    pool = learner.recipe.pool
    if pool is None or pool.sources is None or not can_estimate(learner.objective):
        return {}
    names = episodes.task.source_names
    with PrivateRandomness(0, learner.device).active():
        scores = current_scores(learner.objective, _evidence(episodes, pool, pool.sources), len(names))
    return {
        f"{column}:{name}": value
        for name, score in zip(names, scores, strict=True)
        if score is not None
        for column, value in zip(_COLUMNS, (score.score, score.low, score.high), strict=True)
        if value is not None
    }


def estimates_text(runs: pd.DataFrame, names: Sequence[str], style: str) -> str:
    """A table of those columns' means over seeds, by agent. Empty if there are none."""

    def cell(own: pd.DataFrame, name: str) -> str:
        score, low, high = own.reindex(columns=[f"{column}:{name}" for column in _COLUMNS]).mean()
        return "" if pd.isna(low) else f"{score:{style}} ({low:{style}} to {high:{style}})"

    cells = {agent: [cell(own, name) for name in names] for agent, own in runs.groupby("agent", sort=False)}
    shown = {agent: column for agent, column in cells.items() if any(column)}
    if not shown:
        return ""
    return f"Estimated without the test labels (90% interval)\n{pd.DataFrame(shown, index=list(names)).to_string()}"


def _evidence(episodes: Episodes, pool: PoolView, pool_sources: np.ndarray) -> Evidence:
    """Items go by their positions in the collection, as in the log."""
    learner = episodes.learner
    collection = learner.collection
    index = collection.index
    sources, places = index.newest(np.arange(len(index.counts)), index.counts)
    positions = index.starts[sources] + places
    ids = np.array(collection.ids)[np.argsort(collection.sources, kind="stable")]
    position_of = dict(zip(ids.tolist(), positions.tolist(), strict=True))

    rows = sample_rows(pool_sources, np.random.default_rng(0), learner.objective.kind)
    items = np.array([position_of.get(id, -1) for id in pool.ids[rows].tolist()])
    sample = PoolSample(items, pool_sources[rows], candidates_of(learner, pool.take_inputs, rows).outputs())

    left_out = None
    if (outputs := learner.leave_one_out()) is not None:
        trained = ~(is_probe(places) & index.hold_out_probes)
        labels = collection.take(torch.from_numpy(positions[trained]).to(learner.device))[1]
        random = episodes.are_random(places[trained])
        left_out = Predictions(len(collection), positions[trained], sources[trained], outputs, labels, random)
    log = episodes.evidence.log.batches
    return Evidence(len(collection), sample, log, left_out=left_out, is_cross_validated=learner.cross_validates)
