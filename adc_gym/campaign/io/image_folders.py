"""Where a campaign's images are, also after it or they have moved."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from adc_gym.campaign.store import Store
from adc_gym.errors import InputError


def places(store: Store, folder: Path) -> str:
    """The way from the campaign, in case both move, and the whole path, in case only the campaign does."""
    whole, campaign = folder.resolve(), store.folder.resolve()
    relative = os.path.relpath(whole, campaign) if whole.anchor == campaign.anchor else whole
    return json.dumps([Path(relative).as_posix(), str(whole)])


def digests(folder: Path, paths: Sequence[str]) -> str:
    """Of a few images, by which the folder is recognised: cameras all name their frames alike."""
    return json.dumps({path: _digest(folder / path) for path in paths[:: len(paths) // 5 + 1]})


def _digest(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _holds(folder: Path, recorded: str) -> bool:
    return any(_digest(folder / path) == digest for path, digest in json.loads(recorded).items())


def find(store: Store, part: int) -> Path:
    """The folder that a part's image paths start from."""
    ((stored, recorded),) = store.rows("SELECT folders, digests FROM parts WHERE number = ?", part)
    for place in json.loads(stored):
        if recorded == "{}" or _holds(folder := store.folder / place, recorded):
            return (store.folder / place).resolve()
    raise InputError(f"the images that were in {folder} are gone; say where with adc campaign set --images FOLDER")


def relocate(store: Store, folder: Path) -> None:
    parts = [part for part, recorded in store.rows("SELECT number, digests FROM parts") if _holds(folder, recorded)]
    if not parts:
        raise InputError(f"{folder} does not hold this campaign's images, at the paths that they had")
    store.execute_many(
        "UPDATE parts SET folders = ? WHERE number = ?", [(places(store, folder), part) for part in parts]
    )
