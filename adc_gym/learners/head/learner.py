"""The closed-form head as a learner: what it is told about the inputs, the pool and the metric."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.devices import CPU, bfloat16_is_faster
from adc_gym.data.layout import Layout
from adc_gym.data.table_encoder import TableEncoder
from adc_gym.learners.head.head import PREDICTION_CHUNK_SIZE, Head
from adc_gym.learners.head.label_sets import fit_link, linked_logits
from adc_gym.learners.head.products import scatter_matrix
from adc_gym.learners.refitting import RefittingLearner
from adc_gym.tasks.multi_label import MultiLabel, rarity_offsets
from adc_gym.tasks.objectives import absolute_error

_MOST_POOL_ITEMS = 20_000
_MOST_POOL_VALUES = 2**25
_ITEMS_FOR_SHARES = 2000
_ROWS_AT_ONCE = 256
_WIDEST_IN_FULL_CHUNKS = 4096
_LEAST_EMBEDDING = 256  # Columns. Wider tables that are strongly correlated are taken for an encoder's features...
_WIDEST_TABLE = 1024  # ...and any above this, since a table's kernel costs the square of its width.
_LARGEST_SCORE = 20  # In standard deviations, so that one wild value cannot swamp a distance.


class HeadLearner(RefittingLearner):
    """It computes on the CPU, whatever the device. Before any label it answers from the names of the classes."""

    starts_without_labels = True
    has_a_final_fit = True
    _layout: Layout
    _link: Tensor | None = None  # From means to logits, for multi-label data.

    def prepare(self) -> None:
        pool = self.recipe.pool
        assert pool is not None, "only a loaded model has no pool, and that is never prepared"
        num_items = min(_MOST_POOL_ITEMS, max(_MOST_POOL_VALUES // pool.take_inputs(np.arange(1)).numel(), 1))
        items = np.random.default_rng(self.seed).permutation(len(pool))[:num_items]
        rows = pool.take_inputs(items).flatten(1).float().cpu()
        self._plan_inputs(rows)
        rows = self._rows(rows)
        metric = self.objective.metric
        self._balances = metric.balance == 1 and metric.focus is None
        self._head = Head(
            self._layout,
            0 if self._is_multi_label else len(self.objective.classes),
            rows,
            None if pool.sources is None else torch.from_numpy(pool.sources[items]),
            self.seed % 2**62,
            None if self._is_multi_label else self._name_features(),
            self._balances,
            self._has_bfloat16,
        )
        self._sample = rows[:_ITEMS_FOR_SHARES].clone()
        self._offsets = torch.zeros(())
        self._features: list[Tensor] = []

    def fit(self, inputs: Tensor, labels: Tensor, sources: Tensor) -> None:
        self._head.fit(self._rows(inputs), labels, thorough=self.is_finished)
        self._features = []
        metric = self.objective.metric
        if self._is_multi_label:
            self._link = fit_link(self._head.leave_one_out(), labels)
            self._offsets = rarity_offsets(labels, metric)
        elif metric.balance and not self._balances:
            shares = self._head.predict(self._sample).exp().mean(0)
            self._offsets = metric.class_weights(shares).log()
        if self.objective.loss is absolute_error:  # The head fits means, and the best answer is the median.
            self._offsets = (labels.reshape(len(labels), -1) - self._head.leave_one_out()).median(0).values

    def predict(self, inputs: Tensor) -> Tensor:
        return self._predict(inputs, self._may_round)

    def outputs(self, inputs: Tensor, labels: Tensor, *, exact: bool = False) -> Tensor:
        return self._predict(inputs, self._may_round and not exact)

    def features(self, inputs: Tensor) -> Tensor:
        return self._head.features(self._rows(inputs)).to(self.device)

    def predict_with_features(self, inputs: Tensor) -> tuple[Tensor | None, Tensor]:
        if not self.objective.classes:  # No picker asks for numbers.
            return None, self.features(inputs)
        outputs, features = self._head.predict_with_features(self._rows(inputs), bfloat16=self._may_round)
        return self._finished(outputs).to(self.device), features.to(self.device)

    def chunk_size(self, item_shape: torch.Size) -> int:
        """More than a network takes, since the head divides its work further and each call has a fixed cost."""
        if item_shape.numel() > _WIDEST_IN_FULL_CHUNKS:
            return super().chunk_size(item_shape)
        return PREDICTION_CHUNK_SIZE

    def leave_one_out(self) -> Tensor | None:
        return self._finished(self._head.leave_one_out()) if self.num_fitted == len(self.collection) else None

    def recent_features(self) -> Tensor:
        """Those of all collected items, which stay the same from one fit to the next."""
        if not self.num_fitted:
            return torch.zeros(0)
        new = self.collection.inputs[sum(map(len, self._features)) :]
        if len(new):
            self._features.append(self.features(new))
        return torch.cat(self._features)

    def state_dict(self) -> dict[str, Any]:
        return {**self.model_state(), **self.progress(), "features": self._features}

    def model_state(self) -> Mapping[str, Any]:
        tensors, description = self._head.export()
        inputs = {"mean": self._mean, "spread": self._spread, "limit": self._limit}
        return {"tensors": tensors, "description": description, "offsets": self._offsets, "link": self._link} | inputs

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        exported = Head.from_export(state["tensors"], state["description"])
        if hasattr(self, "_head"):
            self._head.go_on_from(exported)
        else:
            self._head = exported
        self._offsets = state["offsets"]
        self._link = state.get("link")
        self._mean = state["mean"]
        self._spread = state["spread"]
        self._limit = state["limit"]
        self.load_progress(state)
        self._features = [each.to(self.device) for each in state.get("features", [])]

    @property
    def _is_multi_label(self) -> bool:
        return isinstance(self.objective, MultiLabel)

    @property
    def _has_bfloat16(self) -> bool:
        return self.recipe.allow_bfloat16 and bfloat16_is_faster(CPU)

    @property
    def _may_round(self) -> bool:
        """A fit that only steers the collection may answer in bfloat16. The finished model never does."""
        return self._has_bfloat16 and not self.is_finished

    def _predict(self, inputs: Tensor, bfloat16: bool) -> Tensor:
        return self._finished(self._head.predict(self._rows(inputs), bfloat16=bfloat16)).to(self.device)

    def _finished(self, outputs: Tensor) -> Tensor:
        """From the head's own outputs to those that serve the metric."""
        if self._link is not None:
            outputs = linked_logits(outputs, self._link)
        elif self._is_multi_label:
            outputs = outputs.expand(-1, len(self.objective.classes))
        return outputs + self._offsets

    def _plan_inputs(self, rows: Tensor) -> None:
        """Decide how an input divides, and how to scale one that no encoder has scaled."""
        encoder = self.recipe.model.encoder
        width = rows.shape[1]
        self._mean = torch.zeros(())
        self._spread = torch.ones(())
        self._limit = torch.inf
        if isinstance(encoder, TableEncoder):
            self._layout = encoder.layout
        elif getattr(encoder, "backbone", None):
            self._layout = Layout(num_embedding=width)
        else:
            self._layout = Layout(num_table=width)
            self._mean = _column_means(rows, lambda block: block).float()
            spread = _column_means(rows, lambda block: (block - self._mean).square()).sqrt().float()
            self._spread = spread.where(spread > 0, 1)
            self._limit = _LARGEST_SCORE
        if self._layout.num_table == width and _are_embeddings(self._rows(rows[:_ITEMS_FOR_SHARES])):
            self._layout = Layout(num_embedding=width)

    def _rows(self, inputs: Tensor) -> Tensor:
        rows = (inputs.flatten(1).float().cpu() - self._mean).div_(self._spread)
        return rows.nan_to_num_(0).clamp_(-self._limit, self._limit)

    def _name_features(self) -> Tensor | None:
        model = self.recipe.model
        if not model.classes or not getattr(model.encoder, "backbone", None):
            return None
        features = model.encoder.name_features(model.classes, str(self.device))
        return None if features is None else torch.from_numpy(features)


def _column_means(rows: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Of a function's known values, in float64. It takes a block of rows at a time, so that they stay in the cache."""
    totals = torch.zeros(rows.shape[1], dtype=torch.float64)
    counts = torch.zeros_like(totals)
    for block in rows.split(_ROWS_AT_ONCE):
        totals += function(block.double()).nansum(0)
        counts += len(block) - block.isnan().sum(0)
    return (totals / counts).nan_to_num()


def _are_embeddings(rows: Tensor) -> bool:
    """An encoder's features are dense, and spread over far fewer directions than they have columns."""
    num_items, width = rows.shape
    if width < _LEAST_EMBEDDING or width > _WIDEST_TABLE:
        return width > _WIDEST_TABLE
    centred = rows - rows.mean(0)
    covariance = scatter_matrix(centred)
    num_directions = covariance.trace().square() / covariance.square().sum()
    if_independent = 1 / (1 / width + 1 / num_items)
    return bool((rows == 0).float().mean() < 0.5 and num_directions < if_independent / 2)
