"""Where a campaign's images are, also after it or they have moved."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from adc_gym.campaign.store import Store
from adc_gym.campaign.store.rows import PartRow
from adc_gym.errors import InputError

_NUM_DIGESTS = 5


def places(store: Store, folder: Path) -> list[str]:
    """The way from the campaign, in case both move, and the whole path, in case only the campaign does."""
    whole = folder.resolve()
    campaign = store.folder.resolve()
    relative = os.path.relpath(whole, campaign) if whole.anchor == campaign.anchor else whole
    return [Path(relative).as_posix(), str(whole)]


def digests(folder: Path, paths: Sequence[str]) -> dict[str, str | None]:
    """Of a few images, by which the folder is recognised: cameras all name their frames alike."""
    step = len(paths) // _NUM_DIGESTS + 1
    return {path: _digest(folder / path) for path in paths[::step]}


def _digest(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _holds(folder: Path, part: PartRow) -> bool:
    return any(_digest(folder / path) == digest for path, digest in part.digests.items())


def find(store: Store, part_number: int) -> Path:
    """The folder that a part's image paths start from."""
    part = store.part(part_number)
    for place in part.folders:
        folder = store.folder / place
        if not part.digests or _holds(folder, part):
            return folder.resolve()
    raise InputError(f"the images that were in {folder} are gone; say where with adc campaign set --images FOLDER")


def relocate(store: Store, folder: Path) -> None:
    parts = [part for part in store.parts() if _holds(folder, part)]
    if not parts:
        raise InputError(f"{folder} does not hold this campaign's images, at the paths that they had")
    for part in parts:
        store.set_part_folders(part.number, places(store, folder))
