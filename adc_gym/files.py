"""Writing a file so that it appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adc_gym.errors import InputError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A file to write, which takes the name `path` only if the block succeeds."""
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    partial = path.with_name(f".{os.getpid()}.{path.name[-100:]}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)
