"""What has become of each item: its state and label, its answers, and the batches that handed it out."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from adc_gym.campaign.store.queries import Queries
from adc_gym.campaign.store.rows import AnswerRow, LabelRow, PendingBatch, StateRow, StateTotal

_OUT = (
    "(SELECT item, batch FROM states WHERE state = 'pending' "
    "UNION ALL SELECT item, batch FROM rechecks WHERE state = 'pending')"
)


class LabelTables(Queries):
    # States and labels

    @property
    def num_labels(self) -> int:
        return self._value("SELECT count(*) FROM states WHERE state = 'labelled'")

    @property
    def num_distinct_labels(self) -> int:
        return self._value("SELECT count(DISTINCT label) FROM states WHERE NOT unused")

    def state_of(self, item: int) -> StateRow:
        """An item that was never issued or answered is `unlabelled`, and a test item is `test`."""
        query = (
            "SELECT item, 'test', label FROM tests WHERE item = :item "
            "UNION ALL SELECT item, state, label FROM states WHERE item = :item"
        )
        row = self._execute(query, {"item": item}).fetchone()
        return StateRow(item, "unlabelled", None) if row is None else StateRow(*row)

    def labelled_states(self) -> pd.DataFrame:
        """Without those set aside, and with the fields of `StateRow` as columns."""
        query = "SELECT item, state, label FROM states WHERE state = 'labelled' AND NOT unused"
        return self._frame(StateRow._fields, query)

    def all_states(self) -> pd.DataFrame:
        """The same for every item. A released one is `unlabelled` again, and only labels to train on are given."""
        query = (
            "SELECT number, CASE WHEN number IN (SELECT item FROM tests) THEN 'test' WHEN unused THEN 'set aside' "
            "WHEN state != 'released' THEN state ELSE 'unlabelled' END, iif(unused, NULL, label) "
            "FROM items LEFT JOIN states ON item = number"
        )
        return self._frame(StateRow._fields, query)

    def state_totals(self) -> list[StateTotal]:
        query = "SELECT state, source, count(*), sum(price) FROM states GROUP BY state, source"
        return [StateTotal(*row) for row in self._rows(query)]

    def items_in_state(self, state: str) -> list[int]:
        return self._column("SELECT item FROM states WHERE state = ?", state)

    def random_items(self) -> list[int]:
        """Those that were drawn at random, and not by a picker."""
        return self._column("SELECT item FROM states WHERE random")

    def fair_items(self) -> list[int]:
        """Those that were not picked for being hard: the random ones, the user's own, and the first batch."""
        return self._column("SELECT item FROM states WHERE random OR batch IS NULL OR batch = 1")

    def taken_items(self) -> list[int]:
        """Those that no batch may have: labelled, pending or skipped."""
        return self._column("SELECT item FROM states WHERE state != 'released'")

    def is_in_use(self, id: str) -> bool:
        """Whether the item is pending, or labelled and not set aside."""
        query = (
            "SELECT 1 FROM items JOIN states ON item = number "
            "WHERE id = ? AND state IN ('pending', 'labelled') AND NOT unused"
        )
        return bool(self._value(query, id))

    def training_labels(self) -> list[LabelRow]:
        """Source by source, without those set aside."""
        query = "SELECT item, label FROM states WHERE state = 'labelled' AND NOT unused ORDER BY source, item"
        return list(map(LabelRow._make, self._execute(query)))

    def set_answer(self, item: int, state: str, label: str | None, *, random: bool) -> None:
        """An item that has a state already keeps its price, its batch and whether it was drawn at `random`."""
        self._execute(
            "INSERT INTO states SELECT items.number, source, :state, price, NULL, :random, :label, 0 "
            "FROM items JOIN sources ON sources.number = source WHERE items.number = :item "
            "ON CONFLICT DO UPDATE SET state = :state, label = :label, unused = 0",
            {"item": item, "label": label, "state": state, "random": random},
        )

    def set_aside(self, item: int) -> bool:
        """Returns whether the item was labelled and in use until now."""
        query = "UPDATE states SET unused = 1 WHERE item = ? AND state = 'labelled' AND NOT unused"
        return self._execute(query, [item]).rowcount > 0

    def mark_unbatched_as_random(self, *, after_item: int) -> None:
        self._execute("UPDATE states SET random = 1 WHERE batch IS NULL AND item > ?", [after_item])

    # Answers. An item's label is made from them.

    def insert_answer(self, answer: AnswerRow) -> None:
        self._execute("INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?)", answer)

    def name_labeller(self, item: int, label: str, labeller: str) -> None:
        """For an answer that was recorded in format 1."""
        query = "UPDATE answers SET labeller = ? WHERE item = ? AND label = ? AND labeller IS NULL"
        self._execute(query, (labeller, item, label))

    def labellers(self) -> list[str]:
        return self._column("SELECT DISTINCT labeller FROM answers WHERE labeller != ''")

    def answers_to(self, item: int) -> list[AnswerRow]:
        """Oldest first."""
        query = "SELECT item, labeller, label, correction, recheck FROM answers WHERE item = ? ORDER BY number"
        return [AnswerRow(*row) for row in self._rows(query, item)]

    def answers(self) -> list[tuple[int, AnswerRow]]:
        """To the items that are trained on, each with its source. By item, and then oldest first."""
        query = (
            "SELECT source, item, labeller, answers.label, correction, recheck FROM answers JOIN states USING (item) "
            "WHERE NOT unused ORDER BY item, number"
        )
        return [(source, AnswerRow(*row)) for source, *row in self._execute(query)]

    # Re-checks: labelled items that are handed out again. Each is `pending`, `answered` or `released`.

    def insert_rechecks(self, items: Iterable[int], batch: int) -> None:
        self._execute_many("INSERT INTO rechecks VALUES (?, ?, 'pending')", [(item, batch) for item in items])

    def rechecks(self, state: str) -> dict[int, int]:
        """The items whose re-check is in that state, each with its batch."""
        return dict(self._rows("SELECT item, batch FROM rechecks WHERE state = ? ORDER BY batch", state))

    def close_rechecks(self, items: Iterable[int], state: str) -> None:
        query = "UPDATE rechecks SET state = ? WHERE item = ? AND state = 'pending'"
        self._execute_many(query, [(state, item) for item in items])

    # Batches

    def latest_batch(self, item: int) -> int:
        """The last one that handed the item out, or 0."""
        query = (
            "SELECT max(batch) FROM (SELECT batch FROM states WHERE item = :item "
            "UNION ALL SELECT batch FROM rechecks WHERE item = :item)"
        )
        return self._execute(query, {"item": item}).fetchone()[0] or 0

    @property
    def num_batches(self) -> int:
        return self._value("SELECT count(*) FROM batches")

    def insert_batch(self, items: Iterable[int], random: Iterable[bool]) -> int:
        """Make the items pending, at today's prices. Returns the batch's number."""
        batch = self._execute("INSERT INTO batches VALUES (NULL, ?)", [self._now]).lastrowid or 0
        self._execute_many(
            "REPLACE INTO states SELECT items.number, source, 'pending', price, ?, ?, NULL, 0 "
            "FROM items JOIN sources ON sources.number = source WHERE items.number = ?",
            [(batch, drawn, item) for item, drawn in zip(items, random, strict=True)],
        )
        return batch

    def pending_items(self, batch: int | None) -> list[int]:
        """Of one batch, or of all, re-checks included."""
        return self._column(f"SELECT item FROM {_OUT} WHERE batch = coalesce(?, batch) ORDER BY item", batch)

    def pending_batches(self) -> list[PendingBatch]:
        query = f"SELECT number, time, count(*) FROM batches JOIN {_OUT} ON batch = number GROUP BY number"
        return [PendingBatch(*row) for row in self._rows(query)]

    def pending_amounts(self, num_sources: int) -> list[np.ndarray]:
        """For each batch with items still out, oldest first, how many they are in each source."""
        query = "SELECT batch, source, count(*) FROM states WHERE state = 'pending' GROUP BY 1, 2 ORDER BY 1"
        amounts: dict[int, np.ndarray] = {}
        for batch, source, count in self._rows(query):
            amounts.setdefault(batch, np.zeros(num_sources, np.int64))[source] = count
        return list(amounts.values())

    def release_items(self, items: Sequence[int]) -> None:
        query = "UPDATE states SET state = 'released' WHERE item = ? AND state = 'pending'"
        self._execute_many(query, [(item,) for item in items])
        self.close_rechecks(items, "released")
