"""A folder of labelled images as a table."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from adc_gym.data.cells import to_text
from adc_gym.data.images import list_images
from adc_gym.data.roles import Roles
from adc_gym.data.tables import SPLIT_NAMES, Table
from adc_gym.errors import InputError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # As Hugging Face's image folders have them.


def read_metadata(root: Path, roles: Roles, encoding: str | None, decimal: str | None) -> Table | None:
    """The folder's metadata files as one table, with `file_name` as `image`. None unless they hold labels."""
    folders = [root, *sorted(path for path in root.iterdir() if path.is_dir())]
    frames = []
    for path in (folder / name for folder in folders for name in _METADATA if (folder / name).is_file()):
        table = roles.read_table(path, others=["file_name"], encoding=encoding, decimal=decimal)
        if not {"file_name", roles.label} <= set(table.frame):
            continue
        prefix = "" if path.parent == root else f"{path.parent.name}/"
        frame = table.frame.drop(columns="file_name").assign(image=prefix + to_text(table.column("file_name")))
        frames.append(frame.set_axis(pd.Index(frame["image"]), axis=0))
    if not frames:
        return None
    frame = pd.concat(frames)
    first_folders = frame["image"].str.partition("/")[0]
    if roles.split not in frame and first_folders.str.lower().isin(SPLIT_NAMES).all():
        frame[roles.split] = first_folders
    return replace(table, frame=frame, name=str(root), folder=root)


def read_folder(root: Path) -> Table:
    """[source/]class/file, with a level of splits anywhere, as a table of those and `image`, indexed by path."""
    paths = pd.Series(list_images(root), dtype="string[pyarrow]")
    depths = paths.str.count("/")
    depth = int(depths.mode().iloc[-1])
    if (depths != depth).any():
        odd = paths[depths != depth].iloc[0]
        usual = paths[depths == depth].iloc[0]
        raise InputError(f"{root / odd} lies at another depth than most images, such as {usual}; move it")
    parts = paths.str.split("/", expand=True).iloc[:, :depth]
    split = next((level for level in parts if parts[level].str.lower().isin(SPLIT_NAMES).all()), None)
    others = [level for level in parts if level != split]
    if len(others) not in (1, 2):
        raise InputError(
            f"{root / paths[0]}: lay the folder out as class/file or source/class/file, "
            "or add a metadata.csv with the columns file_name and label"
        )
    names = dict(zip(reversed(others), ["label", "source"], strict=False)) | {split: "split"}
    frame = parts.rename(columns=names).assign(image=paths)
    return Table(frame.set_axis(pd.Index(paths), axis=0), str(root), root)
