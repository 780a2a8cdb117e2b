"""The state of a run that is under way, so that one that is killed can go on."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from adc_gym.core.state import Unstorable
from adc_gym.core.storage import from_bytes, to_bytes
from adc_gym.files import write_atomically

LEAST_SECONDS_APART = 30.0
_WORK_PER_SAVE = 20  # A large state is saved less often, so that saving takes at most a twentieth of the time.


class Checkpoint:
    """A file that holds the state of one run.

    Args:
        identity: A digest of all that decides the run. A file with another one is passed over.
    """

    def __init__(self, file: Path, identity: str) -> None:
        self._file = file
        self._identity = identity
        self._due: float | None = None

    def load(self) -> Mapping[str, Any] | None:
        """None if there is nothing to go on from. Starting again gives the same result."""
        try:
            state = from_bytes(self._file.read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None
        return state if state.get("identity") == self._identity else None

    def save_if_due(self, get_state: Callable[[], dict[str, Any]]) -> None:
        start = time.monotonic()
        if self._due is None:
            self._due = start + LEAST_SECONDS_APART
        if start < self._due:
            return
        try:
            content = to_bytes(get_state() | {"identity": self._identity})
        except Unstorable as error:
            logging.getLogger(__name__).warning("This run keeps no checkpoint, since %s", error)
            self._due = float("inf")
            return
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._file, content)
        end = time.monotonic()
        self._due = end + max(LEAST_SECONDS_APART, _WORK_PER_SAVE * (end - start))
