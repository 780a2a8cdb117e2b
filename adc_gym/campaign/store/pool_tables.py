"""The pool: its sources, the files that it came from, and its items."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from adc_gym.campaign.store.queries import Queries
from adc_gym.campaign.store.rows import ItemRow, LabelRow, PartRow, SourceRow

_FOR_SALE = "number NOT IN (SELECT item FROM tests)"


class PoolTables(Queries):
    # Sources

    @property
    def num_sources(self) -> int:
        return self._value("SELECT count(*) FROM sources")

    def sources(self) -> list[SourceRow]:
        """In the order of their numbers, which start at 0."""
        return [SourceRow(*row) for row in self._rows("SELECT name, price, size FROM sources ORDER BY number")]

    def source_names(self) -> list[str]:
        return self._column("SELECT name FROM sources ORDER BY number")

    def insert_source(self, number: int, name: str, price: int) -> None:
        self._execute("INSERT INTO sources VALUES (?, ?, ?, 0)", (number, name, price))

    def set_price(self, name: str, price: int) -> bool:
        """Returns whether there is such a source."""
        return self._execute("UPDATE sources SET price = ? WHERE name = ?", (price, name)).rowcount > 0

    def update_source_sizes(self) -> None:
        """Test items do not count."""
        size = f"SELECT count(*) FROM items WHERE source = sources.number AND items.{_FOR_SALE}"
        self._execute(f"UPDATE sources SET size = ({size})")

    # Parts

    @property
    def num_parts(self) -> int:
        return self._value("SELECT count(*) FROM parts")

    def part(self, number: int) -> PartRow:
        query = "SELECT columns, folders, digests FROM parts WHERE number = ?"
        names, folders, digests = self._execute(query, [number]).fetchone()
        columns, parsed_columns = json.loads(names)
        return PartRow(number, columns, parsed_columns, json.loads(folders), json.loads(digests))

    def parts(self) -> list[PartRow]:
        return [self.part(number) for number in self._column("SELECT number FROM parts ORDER BY number")]

    def insert_part(self, part: PartRow) -> None:
        names = json.dumps([part.columns, part.parsed_columns])
        row = (part.number, names, json.dumps(part.folders), json.dumps(part.digests))
        self._execute("INSERT INTO parts VALUES (?, ?, ?, ?)", row)

    def set_part_folders(self, number: int, folders: list[str]) -> None:
        self._execute("UPDATE parts SET folders = ? WHERE number = ?", (json.dumps(folders), number))

    # Items

    @property
    def num_items(self) -> int:
        """Test items included."""
        return self._value("SELECT max(number) FROM items") or 0

    def insert_items(self, items: Iterable[ItemRow]) -> None:
        """They are numbered in this order; a campaign's first item is number 1."""
        self._execute_many("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", items)

    def items(self, numbers: Iterable[int], *, images: bool) -> pd.DataFrame:
        """In the order asked for, with the fields of `ItemRow` as columns. Without `images`, every `image` is None."""
        query = (
            "SELECT items.id, source, part, digest, cells, parsed, iif(?, image, NULL) "
            "FROM json_each(?) AS asked CROSS JOIN items ON number = asked.value"
        )
        return self._frame(ItemRow._fields, query, images, _json_list(numbers))

    def sources_of(self, numbers: Iterable[int]) -> np.ndarray:
        query = "SELECT source FROM json_each(?) AS asked CROSS JOIN items ON number = asked.value"
        return np.array(self._column(query, _json_list(numbers)), np.int64)

    def item_number(self, id: str) -> int | None:
        return self._value("SELECT number FROM items WHERE id = ?", id)

    def digest_of(self, item: int) -> int:
        return self._value("SELECT digest FROM items WHERE number = ?", item)

    def item_ids(self) -> list[str]:
        return self._column("SELECT id FROM items")

    def ids_and_numbers(self) -> list[tuple[str, int]]:
        return self._rows("SELECT id, number FROM items")

    def digests_by_id(self, ids: Sequence[str]) -> dict[str, int]:
        """Of those that are items."""
        query = "SELECT items.id, digest FROM json_each(?) AS asked CROSS JOIN items ON items.id = asked.value"
        return dict(self._rows(query, json.dumps(ids))) if self.num_items else {}

    def cells_in_column(self, name: str) -> pd.Series:
        """Every item's, by its number: parsed if the column is, and None if the item's table lacked the column."""
        cases = []
        for part in self.parts():
            field, names = ("parsed", part.parsed_columns) if name in part.parsed_columns else ("cells", part.columns)
            if name in names:
                cases.append(f"WHEN {part.number} THEN json_extract({field}, '$.{names.index(name)}')")
        rows = self._frame(("number", "cell"), f"SELECT number, CASE part {' '.join(cases)} END FROM items")
        return rows.set_index("number")["cell"]

    def items_of_source(self, source: int) -> np.ndarray:
        """Without its test items."""
        # For a large pool one string is much faster than a row per item.
        numbers = self._value(f"SELECT group_concat(number) FROM items WHERE source = ? AND {_FOR_SALE}", source)
        return np.fromstring(numbers or "", int, sep=",")

    def first_items(self, count: int) -> list[int]:
        """That many of each source, or all that it has, but no test item and none that was skipped or set aside.

        Numbers are shuffled, so they are a fair sample.
        """
        query = (
            f"SELECT number FROM items WHERE source = ? AND {_FOR_SALE} "
            "AND number NOT IN (SELECT item FROM states WHERE state = 'skipped' OR unused) ORDER BY number LIMIT ?"
        )
        return [item for source in range(self.num_sources) for item in self._column(query, source, count)]

    # Test items. They have no state, so they are never trained on or charged.

    def test_items(self) -> list[int]:
        """Those set aside included."""
        return self._column("SELECT item FROM tests")

    def test_labels(self) -> list[LabelRow]:
        """Source by source, without those set aside."""
        query = (
            "SELECT item, label FROM tests JOIN items ON item = number WHERE label IS NOT NULL ORDER BY source, item"
        )
        return list(map(LabelRow._make, self._execute(query)))

    def set_test_label(self, item: int, label: str | None) -> None:
        """None sets the item aside."""
        self._execute("REPLACE INTO tests VALUES (?, ?)", (item, label))


def _json_list(numbers: Iterable[int]) -> str:
    """A query takes a limited number of values, but a list of any length."""
    return json.dumps([int(number) for number in numbers])
