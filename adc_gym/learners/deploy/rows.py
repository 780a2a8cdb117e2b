"""A table's encoder as a torch module, so that a model can take a row's own numbers."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adc_gym.data.cells import to_days, to_known_codes, to_numbers
from adc_gym.data.encoders import TableEncoder
from adc_gym.data.tables import Table

_LARGE_OFFSET = 2**12  # In spreads. Beyond it, float32 keeps too few of the digits that vary.
_MISSING_SHARE = 0.05


class RowEncoder(nn.Module):
    """From `raw_numbers` to what `TableEncoder.encode` gives."""

    def __init__(self, encoder: TableEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, rows: Tensor) -> Tensor:
        numbers = self.encoder.numbers.values()
        values = rows[:, : len(numbers)].double()
        mean = torch.tensor([each["mean"] for each in numbers], dtype=torch.float64)
        spread = torch.tensor([each["spread"] for each in numbers], dtype=torch.float64)
        scores = ((values - mean) / spread).clamp(-20, 20).float()
        parts = [torch.where(values.isnan(), 0, scores)]
        parts += [values[:, i, None].isnan().float() for i, each in enumerate(numbers) if each["flag"]]
        for i, names in enumerate(self.encoder.categories.values(), len(numbers)):
            parts.append((rows[:, i, None] == torch.arange(len(names))).float())
        return torch.cat(parts, 1)


def raw_numbers(encoder: TableEncoder, table: Table) -> np.ndarray:
    columns = [
        (to_numbers if each["kind"] == "numeric" else to_days)(table, name, each["form"])[0]
        for name, each in encoder.numbers.items()
    ]
    columns += [to_known_codes(table.column(name), known) for name, known in encoder.categories.items()]
    return np.column_stack(columns).astype(np.float32)


def describe(encoder):
    return ""


def made_up(encoder: TableEncoder, count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame({name: rng.normal(each["mean"], each["spread"], count) for name, each in encoder.numbers.items()} | {name: rng.choice(known, count) for name, known in encoder.categories.items()})
