"""The tables, and the way from format 1 to format 2. docs/campaigns.md describes them."""

from adc_gym.campaign.store.queries import Queries

FORMAT = 2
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


class Schema(Queries):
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
