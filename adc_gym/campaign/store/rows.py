"""The records that the store reads and writes."""

from typing import NamedTuple


class SourceRow(NamedTuple):
    name: str
    price: int
    size: int


class PartRow(NamedTuple):
    """One table or folder that items came from.

    Attributes:
        columns: The names of its items' `cells`.
        parsed_columns: The names of its items' `parsed` cells.
        folders: Where its image paths may start from.
        digests: Of a few of its images, by path.
    """

    number: int
    columns: list[str]
    parsed_columns: list[str]
    folders: list[str]
    digests: dict[str, str | None]


class ItemRow(NamedTuple):
    """`cells` and `parsed` are JSON objects, keyed by the number of the column."""

    id: str
    source: int
    part: int
    digest: int
    cells: str
    parsed: str
    image: bytes | None


class StateRow(NamedTuple):
    item: int
    state: str
    label: str | None


class LabelRow(NamedTuple):
    item: int
    label: str


class AnswerRow(NamedTuple):
    """One answer to an item.

    Attributes:
        labeller: Empty if the file named nobody, and None if the answer was recorded in format 1.
        correction: Whether it overrules the other answers.
        recheck: The batch that asked for it, if the item had a label by then.
    """

    item: int
    labeller: str | None
    label: str
    correction: bool
    recheck: int | None


class StateTotal(NamedTuple):
    state: str
    source: int
    num_items: int
    cost: int


class PendingBatch(NamedTuple):
    number: int
    time: str
    num_items: int


class ScoreRow(NamedTuple):
    """A labelled item with either the `outputs` or the `loss` of a model that had `seen` labels."""

    item: int
    source: int
    seen: int
    random: int
    label: str
    origin: str
    outputs: bytes
    loss: float


class HistoryRow(NamedTuple):
    time: str
    action: str
    item_id: str | None
    label: str | None
    note: str
