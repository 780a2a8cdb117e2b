"""The encoders of tables as torch modules, so that a model can take a row's own numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adc_gym.data.cells import to_days, to_known_codes, to_numbers
from adc_gym.data.scaling import LARGEST_SCORE
from adc_gym.data.table_encoder import TableEncoder
from adc_gym.data.tables import Table
from adc_gym.data.vectors import to_vectors

_LARGE_OFFSET = 2**12  # In spreads. Beyond it, float32 keeps too few of the digits that vary.
_MISSING_SHARE = 0.05
_SECONDS_PER_DAY = 86_400


class Scale(nn.Module):
    """`scaling.scaled` for all columns at once, in float32. NaN stays NaN."""

    def __init__(self, scales: Sequence[Mapping[str, Any]]) -> None:
        super().__init__()
        limits = _doubles([scale.get("limits", [-np.inf, np.inf]) for scale in scales])
        self.low = nn.Buffer(limits[:, 0].clone())
        self.high = nn.Buffer(limits[:, 1].clone())
        self.mean = nn.Buffer(_doubles([scale["mean"] for scale in scales]))
        self.spread = nn.Buffer(_doubles([scale["spread"] for scale in scales]))
        self.ranked = {column: scale for column, scale in enumerate(scales) if "knots" in scale}
        owners = torch.tensor([*range(len(scales)), *self.ranked]).sort(stable=True)
        self.owners = nn.Buffer(owners.values)
        self.order = nn.Buffer(owners.indices)

    def forward(self, rows: Tensor) -> Tensor:
        values = rows.double()
        limited = values.maximum(self.low).minimum(self.high)
        parts = [((limited - self.mean) / self.spread).float().clamp(-LARGEST_SCORE, LARGEST_SCORE)]
        for column, scale in self.ranked.items():
            knots = np.array(scale["knots"])
            shares = ((values[:, column, None] - _doubles(knots[:-1])) / _doubles(np.diff(knots))).float().clamp(0, 1)
            parts.append(scale["scores"][0] + shares @ _doubles(np.diff(scale["scores"]))[:, None].float())
        return torch.where(rows[:, self.owners].isnan(), torch.nan, torch.cat(parts, 1)[:, self.order])


def _doubles(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values).tolist(), dtype=torch.float64)


class RowEncoder(nn.Module):
    """From `raw_numbers` to what `TableEncoder.encode` gives."""

    def __init__(self, encoder: TableEncoder) -> None:
        super().__init__()
        numbers = list(encoder.numbers.values())
        places = [
            {"mean": mean, "spread": spread}
            for scale in encoder.vectors.values()
            for mean, spread in zip(scale["mean"], scale["spread"], strict=True)
        ]
        self.num_numbers = len(numbers)
        self.num_places = len(places)
        self.numbers = Scale(numbers) if numbers else None
        self.lists = Scale(places) if places else None
        self.flagged = [column for column, each in enumerate(numbers) if each["flag"]]
        sizes = [len(names) for names in encoder.categories.values()]
        self.owners = [column for column, size in enumerate(sizes, len(numbers)) for _ in range(size)]
        self.codes = [code for size in sizes for code in range(size)]

    def forward(self, rows: Tensor) -> Tensor:
        parts = []
        if self.numbers:
            parts.append(self.numbers(rows[:, : self.num_numbers]).nan_to_num(0))
        if self.flagged:
            parts.append(rows[:, torch.tensor(self.flagged)].isnan().float())
        if self.owners:
            parts.append((rows[:, torch.tensor(self.owners)].float() == torch.tensor(self.codes).float()).float())
        if self.lists:
            parts.append(self.lists(rows[:, -self.num_places :]).nan_to_num(0))
        return torch.cat(parts, 1)


def raw_numbers(encoder: TableEncoder, table: Table) -> np.ndarray:
    """The table as `describe` says. It is float32, unless a column such as a time stamp needs more digits."""
    columns = [
        (to_numbers if each["kind"] == "numeric" else to_days)(table, name, each["form"])[0]
        for name, each in encoder.numbers.items()
    ]
    columns += [to_known_codes(table.column(name), known) for name, known in encoder.categories.items()]
    columns += [to_vectors(table, name, len(scale["mean"])) for name, scale in encoder.vectors.items()]
    needs_digits = any(abs(each["mean"]) > _LARGE_OFFSET * each["spread"] for each in encoder.numbers.values())
    return np.column_stack(columns).astype(np.float64 if needs_digits else np.float32)


def describe(encoder: TableEncoder) -> str:
    """What each place of a row holds."""
    places = [
        name if each["kind"] == "numeric" else f"{name} (days since 1970)" for name, each in encoder.numbers.items()
    ]
    places += [f"{name} (its place in the file's list of categories)" for name in encoder.categories]
    places += [f"{name} ({len(scale['mean'])} numbers)" for name, scale in encoder.vectors.items()]
    return ", ".join(places) + "; NaN where a value is missing"


def made_up(encoder: TableEncoder, count: int) -> pd.DataFrame:
    """Rows that are spread like those of the pool, with some cells missing."""
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {}
    for name, each in encoder.numbers.items():
        values = rng.normal(each["mean"], each["spread"], count)
        is_date = each["kind"] == "date"
        columns[name] = pd.to_datetime((values * _SECONDS_PER_DAY).round(), unit="s") if is_date else values
    for name, known in encoder.categories.items():
        columns[name] = rng.choice(np.array([*known, ""], object), count)
    frame = pd.DataFrame(columns, index=range(count))
    frame = frame.mask(rng.random(frame.shape) < _MISSING_SHARE)
    for name, scale in encoder.vectors.items():
        frame[name] = list(rng.normal(scale["mean"], scale["spread"], (count, len(scale["mean"]))))
    return frame
