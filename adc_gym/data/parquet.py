"""A Parquet file, or a folder of shards, as a table."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from adc_gym.data.tables import SPLIT_NAMES, Table, check_size, listed
from adc_gym.errors import InputError

MAX_PARQUET_BYTES = 8 * 2**30  # Uncompressed.


def read_parquet(path: Path) -> Table:
    """One file, or all the files in a folder, end to end."""
    shards = _shards(path) if path.is_dir() else [path]
    if not shards:
        raise InputError(f"{path} holds no Parquet files")
    footers = [pyarrow.parquet.read_metadata(shard) for shard in shards]
    check_size(str(path), sum(footer.num_rows for footer in footers), footers[0].num_columns)
    groups = [footer.row_group(group) for footer in footers for group in range(footer.num_row_groups)]
    if sum(group.total_byte_size for group in groups) > MAX_PARQUET_BYTES:
        raise InputError(f"{path} is over the limit of 8 GB uncompressed; sample it, or store images as paths")
    parts = [_read_shard(shard, path) for shard in shards]
    for shard, part in zip(shards, parts, strict=True):
        if odd := sorted(set(part.column_names) ^ set(parts[0].column_names)):
            raise InputError(f"{shard} and {shards[0]} differ in the columns {listed(odd)}; give one table's files")
    table = parts[0] if len(parts) == 1 else pa.concat_tables(parts, promote_options="permissive")
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    frame.index += 1
    return Table(frame, str(path), path if path.is_dir() else path.parent, class_names=_class_names(parts[0].schema))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """By column, the names that Hugging Face keeps for numbered classes, or for lists of them."""
    hugging_face = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = hugging_face.get("info", {}).get("features", {})
    specs = {column: spec.get("feature", spec) for column, spec in features.items() if isinstance(spec, dict)}
    return {column: spec["names"] for column, spec in specs.items() if "names" in spec}


def _shards(root: Path) -> list[Path]:
    """The Parquet files in a folder and below it. Spark's and other hidden files are passed over."""
    shards = []
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        shards += [Path(folder, name) for name in files if name.lower().endswith(".parquet") and name[0] not in "._"]
    return sorted(shards)


def _read_shard(shard: Path, root: Path) -> pa.Table:
    """With the columns that its path holds: `region=north/` as Spark writes it, or a split as in `test-0.parquet`."""
    with pyarrow.parquet.ParquetFile(shard) as file:
        table = file.read()
    place = shard.relative_to(root)
    values = {name: unquote(value) for name, _, value in (part.partition("=") for part in place.parent.parts) if value}
    splits = [SPLIT_NAMES[word] for word in re.split(r"[\W_]+", str(place).lower()) if word in SPLIT_NAMES]
    if splits:
        values.setdefault("split", splits[-1])
    for name, value in values.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return table
