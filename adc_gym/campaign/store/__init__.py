"""The campaign's file. All the SQL that reads or writes it is in this package."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.store.label_tables import LabelTables
from adc_gym.campaign.store.model_tables import ModelTables
from adc_gym.campaign.store.pool_tables import PoolTables
from adc_gym.campaign.store.rows import HistoryRow
from adc_gym.campaign.store.schema import FORMAT, Schema
from adc_gym.errors import InputError

FILE = "campaign.db"
_WAIT_SECONDS = 900  # For another command to finish writing.
_CACHE_KIBIBYTES = 200_000


class Store(Schema, PoolTables, LabelTables, ModelTables):
    """One transaction on a campaign. Items and sources go by their numbers, labels are JSON, money is in millionths.

    Attributes:
        prepared_plan: In a transaction that writes, what the one before left with `keep_plan`.
    """

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self.folder = folder
        self.prepared_plan: dict[str, Any] | None = None

    # Facts

    def fact(self, name: str) -> Any:
        text = self._value("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(text) if text else None

    def set_fact(self, name: str, value: Any) -> None:
        self._execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def keep_plan(self, plan: dict[str, Any]) -> None:
        self.set_fact("prepared plan", plan)

    def take_plan(self) -> None:
        """Any change may outdate a prepared plan, so every writer takes it out of the file."""
        self.prepared_plan = self.fact("prepared plan")
        self._execute("DELETE FROM facts WHERE name = 'prepared plan'")

    @property
    def setup(self) -> Setup:
        return Setup(**self.fact("setup"))

    @setup.setter
    def setup(self, setup: Setup) -> None:
        self.set_fact("setup", asdict(setup))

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
            if write:
                store.take_plan()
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
