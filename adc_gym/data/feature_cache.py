"""Features on disk, in one SQLite file per model, keyed by a digest of each item's content."""

import hashlib
import re
import sqlite3
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from adc_gym.data.locations import cache_root

FORMAT = 1  # Raise it when the tables change, or the features that a model's name stands for.
_WAIT_SECONDS = 120  # For another process's transaction.
_KEYS_PER_QUERY = 500
_STORED = np.dtype("<f4")
_TABLES = (
    "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE IF NOT EXISTS model (identity TEXT PRIMARY KEY, width INTEGER NOT NULL)",
)


class FeatureCacheWarning(RuntimeWarning):
    """The cache cannot be read or written, so features are computed without it."""


class FeatureCache:
    """One model's features. The first vector stored under a key is the one that every process gets.

    Each call is one transaction on a connection of its own, so a kill loses that call at most and the
    object can cross processes. A vector that fails its checksum counts as absent. A file that cannot be
    used gives one `FeatureCacheWarning`; what can still be read from it is used.

    Args:
        name: The model, for the file's name.
        identity: All that the features depend on, besides the key.
    """

    def __init__(self, name: str, identity: str, dtype: np.dtype = _STORED) -> None:
        digest = hashlib.sha256(f"{FORMAT} {identity}".encode()).hexdigest()
        readable = re.sub(r"[^A-Za-z0-9.@-]+", "_", Path(name).name)
        self.path = cache_root() / f"{readable[:60]}-{digest[:16]}.sqlite"
        self._identity = identity
        self._dtype = dtype
        self._warned = False

    def width(self) -> int | None:
        """The number of features per item, if the cache knows the model."""
        with self._tolerating_failure(), self._transaction() as connection:
            for (width,) in connection.execute("SELECT width FROM model"):
                return width
        return None

    def set_width(self, width: int) -> None:
        with self._tolerating_failure(), self._transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO model VALUES (?, ?)", (self._identity, width))

    def get(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """The vectors of those keys that are stored."""
        with self._tolerating_failure(), self._transaction() as connection:
            return _select(connection, keys, self._dtype)
        return {}

    def add(self, vectors: dict[bytes, np.ndarray]) -> dict[bytes, np.ndarray]:
        """Store the vectors whose keys are new, and return what now stands under each of the keys."""
        with self._tolerating_failure():
            with self._transaction() as connection:
                connection.execute("BEGIN IMMEDIATE")
                earlier = _select(connection, list(vectors), self._dtype)
                for key, vector in vectors.items():
                    if key not in earlier:
                        blob = vector.astype(self._dtype).tobytes()
                        row = (key, blob, zlib.crc32(key + blob))
                        connection.execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", row)
            return vectors | earlier
        return vectors

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as connection, connection:
            for table in _TABLES:
                connection.execute(table)
            yield connection

    def _warn(self, error: Exception) -> None:
        if self._warned:
            return
        self._warned = True
        is_damaged = type(error) is sqlite3.DatabaseError  # Its subclasses are about access, locks and space.
        remedy = "delete that file" if is_damaged else "set ADC_CACHE_DIR to a folder that can be written"
        message = f"cannot use the feature cache {self.path} ({error}), so features are not kept; {remedy}"
        warnings.warn(message, FeatureCacheWarning, stacklevel=2)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._warn(error)


def _select(connection: sqlite3.Connection, keys: Sequence[bytes], dtype: np.dtype) -> dict[bytes, np.ndarray]:
    found = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        part = keys[start : start + _KEYS_PER_QUERY]
        marks = ",".join("?" * len(part))
        query = f"SELECT key, vector, checksum FROM features WHERE key IN ({marks})"
        for key, blob, checksum in connection.execute(query, part):
            if isinstance(blob, bytes) and zlib.crc32(key + blob) == checksum:
                found[key] = np.frombuffer(blob, dtype)
    return found
