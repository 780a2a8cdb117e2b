"""Running a query, and taking its result in one of a few shapes."""

import sqlite3
from datetime import UTC, datetime
from typing import Any

import pandas as pd


class Queries:
    def __init__(self, connection: sqlite3.Connection) -> None:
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
