"""The model, and what earlier models said about the items that went out."""

from collections.abc import Iterable, Mapping

from adc_gym.campaign.store.queries import Queries
from adc_gym.campaign.store.rows import ScoreRow


class ModelTables(Queries):
    # Scores. `seen` is the number of labels that the scoring model had.

    def set_outputs(self, item: int, seen: int, origin: str, outputs: bytes) -> None:
        self._execute("REPLACE INTO scores VALUES (?, ?, ?, ?)", (item, seen, origin, outputs))

    def delete_outputs(self, items: Iterable[int]) -> None:
        self._execute_many("DELETE FROM scores WHERE item = ?", [(item,) for item in items])

    def set_losses(self, losses: Mapping[int, float], seen: int) -> None:
        rows = [(item, seen, loss) for item, loss in losses.items()]
        self._execute_many("REPLACE INTO losses VALUES (?, ?, ?)", rows)

    def labelled_outputs(self) -> list[ScoreRow]:
        """By `seen`, source and item, without those set aside. Every `loss` is 0."""
        return self._labelled_scores("origin, outputs, 0.0 FROM scores")

    def labelled_losses(self) -> list[ScoreRow]:
        """The same for the user's own losses. All `outputs` are empty."""
        return self._labelled_scores("'yours', x'', loss FROM losses")

    def _labelled_scores(self, selection: str) -> list[ScoreRow]:
        query = (
            f"SELECT item, source, seen, random, label, {selection} JOIN states USING (item) "
            "WHERE state = 'labelled' AND NOT unused ORDER BY seen, source, item"
        )
        return list(map(ScoreRow._make, self._execute(query)))

    def num_scored_labels(self) -> int:
        """Labelled items with outputs, other than from the halves of the first labels."""
        query = "SELECT count(*) FROM scores JOIN states USING (item) WHERE state = 'labelled' AND origin != 'halves'"
        return self._value(query)

    def outputs_to_suggest(self) -> dict[int, bytes]:
        """The model's outputs for the pending items that do not measure it."""
        query = "SELECT item, outputs FROM scores JOIN states USING (item) WHERE state = 'pending' AND NOT random"
        return dict(self._execute(query))

    # Model

    def model_files(self) -> dict[str, bytes]:
        return dict(self._execute("SELECT name, content FROM model"))

    def set_model_files(self, files: Mapping[str, bytes]) -> None:
        self._execute_many("REPLACE INTO model VALUES (?, ?)", files.items())
