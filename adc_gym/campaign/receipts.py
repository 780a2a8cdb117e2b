"""What the methods of `Campaign` return."""

from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True, repr=False)
class Receipt:
    """What a call changed. Printing it gives the notes.

    Attributes:
        counts: For `add`, how many answers were `labelled`, `corrected`, `skipped`, `known`, `outdated` and `blank`,
            and how many `confirmed` a label or were `outvoted`.
        training_error: Why the model could not be trained. The labels are kept all the same.
    """

    notes: list[str]
    counts: dict[str, int] = field(default_factory=dict)
    training_error: str | None = None

    def __repr__(self) -> str:
        return "\n".join(self.notes)


@dataclass(frozen=True, repr=False)
class Batch:
    """Items that are out for labelling. Printing it says how many come from each source, and why.

    Attributes:
        number: The batch's number, counted from 1.
        items: A row per item, with an empty column `label`. Fill that in and give the table to `Campaign.add`.
        counts: The number of items from each source.
        reasons: Why each source got that many.
        notes: Remarks, such as the files that were written.
    """

    number: int
    items: pd.DataFrame
    counts: dict[str, int]
    reasons: dict[str, str]
    notes: list[str]

    def __repr__(self) -> str:
        width = max(map(len, self.counts), default=0)
        lines = [f"  {name:{width}} {count:5}  {self.reasons[name]}" for name, count in self.counts.items()]
        return "\n".join([f"Batch {self.number}: {len(self.items)} items", *lines, *self.notes])
