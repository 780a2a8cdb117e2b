"""The campaign's file. docs/campaigns.md describes the tables."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from adc_gym.errors import InputError

FORMAT = 1
FILE = "campaign.db"
_WAIT_SECONDS = 900  # For another command to finish writing.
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


@dataclass(frozen=True)
class Setup:
    """What a campaign was started with.

    Attributes:
        budget: In millionths.
        model: As for `--model`; `none` if the user trains their own.
        reading: The options that its tables were read with, which later ones inherit.
        columns: The kind of each input column.
        encoder: As in a model's card.
    """

    kind: str
    classes: list[str]
    budget: int
    agent: str = "default"
    picker: str = "random"
    model: str | None = None
    updates: int | None = None
    seed: int = 0
    reading: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    encoder: dict[str, Any] = field(default_factory=dict)

    @property
    def image_column(self) -> str | None:
        return next((name for name, kind in self.columns.items() if kind == "image"), None)


class Store:
    """One transaction on a campaign."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder, self.execute, self.execute_many = folder, connection.execute, connection.executemany
        self.now = datetime.now(UTC).isoformat(timespec="seconds")

    def rows(self, query: str, *values: Any) -> list[Any]:
        return self.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        return (self.execute(query, values).fetchone() or [None])[0]

    def fact(self, name: str) -> Any:
        return json.loads(self.value("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: Any) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    @property
    def setup(self) -> Setup:
        return Setup(**self.fact("setup"))

    @setup.setter
    def setup(self, setup: Setup) -> None:
        self.set_fact("setup", asdict(setup))

    def record(
        self, action: str, note: str, changes: Iterable[tuple[int | None, str | None]] = ((None, None),)
    ) -> None:
        """Add to the history, once for each (item, label)."""
        rows = ((self.now, action, item, label, note) for item, label in changes)
        self.execute_many("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    @property
    def num_labels(self) -> int:
        return self.value("SELECT count(*) FROM states WHERE state = 'labelled'")

    @property
    def revision(self) -> int:
        """Grows with every change that calls for a new model."""
        changes = "'labelled', 'corrected', 'set aside', 'changed training'"
        return self.value(f"SELECT number FROM history WHERE action IN ({changes}) ORDER BY number DESC LIMIT 1") or 0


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
            connection.execute("PRAGMA cache_size = -200000")
            connection.execute("BEGIN IMMEDIATE" if write or create else "BEGIN")
            store = Store(folder, connection)
            _check_format(store, create)
            yield store
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(f"{file}: {error}; this step changed nothing") from error


def _check_format(store: Store, create: bool) -> None:
    found = store.value("PRAGMA user_version")
    if create and found:
        raise InputError(f"{store.folder} already holds a campaign; add data to it with adc campaign extend")
    if create:
        for statement in [*_SCHEMA.split(";"), f"PRAGMA user_version = {FORMAT}"]:
            store.execute(statement)
    elif not found:
        raise InputError(f"the campaign in {store.folder} was never completed; run adc campaign init again")
    elif found > FORMAT:
        raise InputError(f"the campaign in {store.folder} has format {found}; upgrade adc-gym to open it")
