"""People work in the file that they were given, so one is replaced only if all that it says is in the campaign."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from adc_gym.campaign import recording
from adc_gym.campaign.io.ids import CHECK
from adc_gym.campaign.io.item_tables import SUGGESTION, THEIRS, with_ids
from adc_gym.campaign.io.read_labels import LABELLER_COLUMNS, LabelReader, read_answer_table
from adc_gym.campaign.io.resaved import same_cells
from adc_gym.campaign.items import fetch
from adc_gym.campaign.labels import column_labels
from adc_gym.campaign.store import Store
from adc_gym.data.cells import to_text
from adc_gym.data.images import SUFFIXES, is_image_cell
from adc_gym.data.tables import Table
from adc_gym.errors import InputError
from adc_gym.spreadsheet import MAX_CELL_CHARACTERS, has_additions, printable

OUR_ZIP = b"A batch from adc-gym"
_OUR_COLUMNS = {"item_id", "label", "state", "Unnamed: 0", CHECK, *LABELLER_COLUMNS}


def check_replaceable(store: Store, out: Path) -> None:
    if not out.exists() or _is_our_zip(out):
        return
    reader = LabelReader(store)
    try:
        answers = reader.read(out)
        is_recorded = bool(answers) and recording.are_recorded(store, answers)
        addition = "its answers to other questions" if reader.has_other_questions else None
        if is_recorded and out.suffix.lower() in (".csv", ".xlsx"):
            addition = _addition(store, out, [answer.item for answer in answers])
    except InputError as error:
        raise InputError(f"{out} exists and would be lost ({error}); choose another name") from error
    if not is_recorded:
        raise InputError(f"{out} exists and may hold labels that were never added; add it, or choose another name")
    if addition:
        raise InputError(f"{out} exists, and {addition} would be lost; choose another name")


def _is_our_zip(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == OUR_ZIP and all(name.lower().endswith(SUFFIXES) for name in archive.namelist())


def _addition(store: Store, path: Path, items: list[int]) -> str | None:
    """The first thing in a table that we did not write, other than labels. `items` are those of its rows."""
    if path.suffix.lower() == ".xlsx" and has_additions(path):
        return "the sheets, comments or formulas added to it"
    table = read_answer_table(path)
    has_id = to_text(table.frame["item_id"]).notna().to_numpy()
    if not has_id.all():
        return f"its row {table.frame.index[has_id.argmin()]}"
    reserved = [name for name in (CHECK, SUGGESTION) if name + THEIRS in table.frame]
    ours = with_ids(store, fetch(store, items, images=False), reserved)
    for name, column in table.frame.items():
        is_filled = to_text(column).notna().to_numpy()
        if name in ours and name != "item_id":
            is_edited = is_filled & ~_is_unchanged(column, ours[name], is_image=name == store.setup.image_column)
            if is_edited.any():
                return f"what was typed into row {column.index[is_edited.argmax()]}, column {name!r}"
        elif name == SUGGESTION:
            _check_suggestions(store, table)
        elif name not in _OUR_COLUMNS and is_filled.any():
            return f"its column {name!r}"
    return None


def _is_unchanged(column: pd.Series, written: pd.Series, *, is_image: bool) -> np.ndarray:
    is_same = (to_text(column).fillna("").array == to_text(written).fillna("").array).to_numpy(bool)
    if is_same.all():
        return is_same
    in_a_workbook = written.map(lambda text: printable(text)[:MAX_CELL_CHARACTERS])
    is_same = same_cells(column, written) | same_cells(column, in_a_workbook)
    if is_image:  # A batch has the whole path, which changes when the images move.
        return is_same | column.map(is_image_cell).to_numpy(bool)
    return is_same


def _check_suggestions(store: Store, table: Table) -> None:
    """Raises at a cell that is no label, and so is someone's note."""
    column_labels(table, SUGGESTION, store.setup.kind, store.setup.classes)
