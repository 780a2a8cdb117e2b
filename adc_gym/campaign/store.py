"""The campaign's file, and all the SQL that reads or writes it. docs/campaigns.md describes the tables."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.rows import (
    AnswerRow,
    HistoryRow,
    ItemRow,
    LabelRow,
    PartRow,
    PendingBatch,
    ScoreRow,
    SourceRow,
    StateRow,
    StateTotal,
)
from adc_gym.errors import InputError

FORMAT = 2
FILE = "campaign.db"
_WAIT_SECONDS = 900  # For another command to finish writing.
_CACHE_KIBIBYTES = 200_000
_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sources (number INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, price INTEGER NOT NULL,
    size INTEGER NOT NULL);
CREATE TABLE parts (number INTEGER PRIMARY KEY, columns TEXT NOT NULL, folders TEXT NOT NULL, digests TEXT NOT NULL);
CREATE TABLE items (number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, source INTEGER NOT NULL, part INTEGER NOT NULL,
    digest INTEGER NOT NULL, cells TEXT NOT NULL, parsed TEXT NOT NULL, image BLOB);
CREATE INDEX items_by_source ON items (source);
CREATE TABLE batches (number INTEGER PRIMARY KEY, time TEXT NOT NULL);
CREATE TABLE states (item INTEGER PRIMARY KEY, source INTEGER NOT NULL, state TEXT NOT NULL, price INTEGER NOT NULL,
    batch INTEGER, random INTEGER NOT NULL, label TEXT, unused INTEGER NOT NULL,
    CHECK ((state = 'labelled') = (label IS NOT NULL)));
CREATE TABLE scores (item INTEGER PRIMARY KEY, seen INTEGER NOT NULL, origin TEXT NOT NULL, outputs BLOB NOT NULL);
CREATE TABLE losses (item INTEGER PRIMARY KEY, seen INTEGER NOT NULL, loss REAL NOT NULL);
CREATE TABLE history (number INTEGER PRIMARY KEY, time TEXT NOT NULL, action TEXT NOT NULL, item INTEGER, label TEXT,
    note TEXT NOT NULL);
CREATE INDEX history_by_item ON history (item);
CREATE TABLE model (name TEXT PRIMARY KEY, content BLOB NOT NULL)
"""
# From format 1 to format 2. Format 1 kept every answer in the history, but not who gave it.
_MIGRATION = """
CREATE TABLE {database}.tests (item INTEGER PRIMARY KEY, label TEXT);
CREATE TABLE {database}.rechecks (item INTEGER NOT NULL, batch INTEGER NOT NULL, state TEXT NOT NULL,
    PRIMARY KEY (item, batch));
CREATE TABLE {database}.answers (number INTEGER PRIMARY KEY, item INTEGER NOT NULL, labeller TEXT, label TEXT NOT NULL,
    correction INTEGER NOT NULL, recheck INTEGER);
CREATE INDEX {database}.answers_by_item ON answers (item);
INSERT INTO answers SELECT NULL, item, NULL, label, action = 'corrected', NULL FROM history
    WHERE action IN ('labelled', 'corrected') ORDER BY number
"""
_FOR_SALE = "number NOT IN (SELECT item FROM tests)"
_OUT = (
    "(SELECT item, batch FROM states WHERE state = 'pending' "
    "UNION ALL SELECT item, batch FROM rechecks WHERE state = 'pending')"
)


class Store:
    """One transaction on a campaign. Items and sources go by their numbers, labels are JSON, money is in millionths."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._now = datetime.now(UTC).isoformat(timespec="seconds")
        self._execute = connection.execute
        self._execute_many = connection.executemany

    def _rows(self, query: str, *values: Any) -> list[Any]:
        return self._execute(query, values).fetchall()

    def _frame(self, columns: tuple[str, ...], query: str, *values: Any) -> pd.DataFrame:
        """For results as long as the pool, where a named tuple per row would be slow."""
        return pd.DataFrame(self._rows(query, *values), columns=columns, dtype=object)

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self._execute(query, values)]

    def _value(self, query: str, *values: Any) -> Any:
        row = self._execute(query, values).fetchone()
        return None if row is None else row[0]

    # Format

    def stored_format(self) -> int:
        """0 until the tables have been created."""
        return self._value("PRAGMA user_version")

    def create_tables(self) -> None:
        for statement in _SCHEMA.split(";"):
            self._execute(statement)
        self.migrate("main")

    def migrate(self, database: str) -> None:
        """From format 1. In the database `main` that changes the file, and in `temp` it lasts for this transaction."""
        for statement in _MIGRATION.format(database=database).split(";"):
            self._execute(statement)
        self._execute(f"PRAGMA {database}.user_version = {FORMAT}")

    # Facts

    def fact(self, name: str) -> Any:
        text = self._value("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(text) if text else None

    def set_fact(self, name: str, value: Any) -> None:
        self._execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    @property
    def setup(self) -> Setup:
        return Setup(**self.fact("setup"))

    @setup.setter
    def setup(self, setup: Setup) -> None:
        self.set_fact("setup", asdict(setup))

    # Sources

    @property
    def num_sources(self) -> int:
        return self._value("SELECT count(*) FROM sources")

    def sources(self) -> list[SourceRow]:
        """In the order of their numbers, which start at 0."""
        return [SourceRow(*row) for row in self._rows("SELECT name, price, size FROM sources ORDER BY number")]

    def source_names(self) -> list[str]:
        return self._column("SELECT name FROM sources ORDER BY number")

    def insert_source(self, number: int, name: str, price: int) -> None:
        self._execute("INSERT INTO sources VALUES (?, ?, ?, 0)", (number, name, price))

    def set_price(self, name: str, price: int) -> bool:
        """Returns whether there is such a source."""
        return self._execute("UPDATE sources SET price = ? WHERE name = ?", (price, name)).rowcount > 0

    def update_source_sizes(self) -> None:
        """Test items do not count."""
        size = f"SELECT count(*) FROM items WHERE source = sources.number AND items.{_FOR_SALE}"
        self._execute(f"UPDATE sources SET size = ({size})")

    # Parts

    @property
    def num_parts(self) -> int:
        return self._value("SELECT count(*) FROM parts")

    def part(self, number: int) -> PartRow:
        query = "SELECT columns, folders, digests FROM parts WHERE number = ?"
        names, folders, digests = self._execute(query, [number]).fetchone()
        columns, parsed_columns = json.loads(names)
        return PartRow(number, columns, parsed_columns, json.loads(folders), json.loads(digests))

    def parts(self) -> list[PartRow]:
        return [self.part(number) for number in self._column("SELECT number FROM parts ORDER BY number")]

    def insert_part(self, part: PartRow) -> None:
        names = json.dumps([part.columns, part.parsed_columns])
        row = (part.number, names, json.dumps(part.folders), json.dumps(part.digests))
        self._execute("INSERT INTO parts VALUES (?, ?, ?, ?)", row)

    def set_part_folders(self, number: int, folders: list[str]) -> None:
        self._execute("UPDATE parts SET folders = ? WHERE number = ?", (json.dumps(folders), number))

    # Items

    @property
    def num_items(self) -> int:
        """Test items included."""
        return self._value("SELECT max(number) FROM items") or 0

    def insert_items(self, items: Iterable[ItemRow]) -> None:
        """They are numbered in this order; a campaign's first item is number 1."""
        self._execute_many("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", items)

    def items(self, numbers: Iterable[int], *, images: bool) -> pd.DataFrame:
        """In the order asked for, with the fields of `ItemRow` as columns. Without `images`, every `image` is None."""
        query = (
            "SELECT items.id, source, part, digest, cells, parsed, iif(?, image, NULL) "
            "FROM json_each(?) AS asked CROSS JOIN items ON number = asked.value"
        )
        asked = json.dumps([int(number) for number in numbers])
        return self._frame(ItemRow._fields, query, images, asked)

    def item_number(self, id: str) -> int | None:
        return self._value("SELECT number FROM items WHERE id = ?", id)

    def digest_of(self, item: int) -> int:
        return self._value("SELECT digest FROM items WHERE number = ?", item)

    def item_ids(self) -> list[str]:
        return self._column("SELECT id FROM items")

    def ids_and_numbers(self) -> list[tuple[str, int]]:
        return self._rows("SELECT id, number FROM items")

    def digests_by_id(self) -> dict[str, int]:
        return dict(self._execute("SELECT id, digest FROM items"))

    def ids_and_numbers_of(self, source: int) -> list[tuple[str, int]]:
        return self._rows("SELECT id, number FROM items WHERE source = ?", source)

    def items_of_source(self, source: int) -> np.ndarray:
        """Without its test items."""
        # For a large pool one string is much faster than a row per item.
        numbers = self._value(f"SELECT group_concat(number) FROM items WHERE source = ? AND {_FOR_SALE}", source)
        return np.fromstring(numbers or "", int, sep=",")

    def first_items(self, count: int) -> list[int]:
        """That many of each source, or all that it has, but no test item and none that was skipped or set aside.

        Numbers are shuffled, so they are a fair sample.
        """
        query = (
            f"SELECT number FROM items WHERE source = ? AND {_FOR_SALE} "
            "AND number NOT IN (SELECT item FROM states WHERE state = 'skipped' OR unused) ORDER BY number LIMIT ?"
        )
        return [item for source in range(self.num_sources) for item in self._column(query, source, count)]

    # Test items. They have no state, so they are never trained on or charged.

    def test_labels(self) -> list[LabelRow]:
        """Source by source, without those set aside."""
        query = (
            "SELECT item, label FROM tests JOIN items ON item = number WHERE label IS NOT NULL ORDER BY source, item"
        )
        return list(map(LabelRow._make, self._execute(query)))

    def set_test_label(self, item: int, label: str | None) -> None:
        """None sets the item aside."""
        self._execute("REPLACE INTO tests VALUES (?, ?)", (item, label))

    # States and labels

    @property
    def num_labels(self) -> int:
        return self._value("SELECT count(*) FROM states WHERE state = 'labelled'")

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

    def outputs_to_suggest(self) -> dict[int, bytes]:
        """The model's outputs for the pending items that do not measure it."""
        query = "SELECT item, outputs FROM scores JOIN states USING (item) WHERE state = 'pending' AND NOT random"
        return dict(self._execute(query))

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

    def pending_amounts(self) -> list[np.ndarray]:
        """For each batch with items still out, oldest first, how many they are in each source."""
        query = "SELECT batch, source, count(*) FROM states WHERE state = 'pending' GROUP BY 1, 2 ORDER BY 1"
        num_sources = self.num_sources
        amounts: dict[int, np.ndarray] = {}
        for batch, source, count in self._rows(query):
            amounts.setdefault(batch, np.zeros(num_sources, np.int64))[source] = count
        return list(amounts.values())

    def release_items(self, items: Sequence[int]) -> None:
        query = "UPDATE states SET state = 'released' WHERE item = ? AND state = 'pending'"
        self._execute_many(query, [(item,) for item in items])
        self.close_rechecks(items, "released")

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

    # History

    def record(self, action: str, note: str, *, item: int | None = None, label: str | None = None) -> None:
        self._execute("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)", (self._now, action, item, label, note))

    def record_each(self, action: str, note: str, items: Iterable[int]) -> None:
        rows = ((self._now, action, item, note) for item in items)
        self._execute_many("INSERT INTO history VALUES (NULL, ?, ?, ?, NULL, ?)", rows)

    def history(self) -> list[HistoryRow]:
        """Oldest first."""
        query = (
            "SELECT time, action, id, label, note FROM history LEFT JOIN items ON item = items.number "
            "ORDER BY history.number"
        )
        return list(map(HistoryRow._make, self._execute(query)))

    @property
    def revision(self) -> int:
        """Grows with every change that calls for a new model."""
        query = (
            "SELECT number FROM history "
            "WHERE action IN ('labelled', 'corrected', 'set aside', 'changed training', 'added test items') "
            "ORDER BY number DESC LIMIT 1"
        )
        return self._value(query) or 0

    # Model

    def model_files(self) -> dict[str, bytes]:
        return dict(self._execute("SELECT name, content FROM model"))

    def set_model_files(self, files: Mapping[str, bytes]) -> None:
        self._execute_many("REPLACE INTO model VALUES (?, ?)", files.items())


@contextmanager
def transaction(folder: Path, *, write: bool = False, create: bool = False) -> Iterator[Store]:
    """All of it happens or none. Writers take turns from the start, so none acts on what another is changing."""
    file = folder / FILE
    if create:
        folder.mkdir(parents=True, exist_ok=True)
    elif not file.is_file():
        raise InputError(f"there is no campaign in {folder}; start one with adc campaign init")
    try:
        with closing(sqlite3.connect(file, _WAIT_SECONDS, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
            connection.execute("BEGIN IMMEDIATE" if write or create else "BEGIN")
            store = Store(folder, connection)
            _check_format(store, create)
            if store.stored_format() < FORMAT:  # Only a command that changes the campaign changes its file.
                store.migrate("main" if write else "temp")
            yield store
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(f"{file}: {error}; this step changed nothing") from error


def _check_format(store: Store, create: bool) -> None:
    found = store.stored_format()
    if create and found:
        raise InputError(f"{store.folder} already holds a campaign; add data to it with adc campaign extend")
    if create:
        store.create_tables()
    elif not found:
        raise InputError(f"the campaign in {store.folder} was never completed; run adc campaign init again")
    elif found > FORMAT:
        raise InputError(f"the campaign in {store.folder} has format {found}; upgrade adc-gym to open it")
