"""The closed-form head: a learner for tables, embeddings and n-grams that chooses its own settings."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.data.layout import Layout
from adc_gym.learners.head.chunks import chunks
from adc_gym.learners.head.classifier import Classifier, Pool, fit_classifier
from adc_gym.learners.head.ensemble import Ensemble
from adc_gym.learners.head.kernels import Kernel
from adc_gym.learners.head.logistic import Logistic
from adc_gym.learners.head.neighbours import NeighbourGraph
from adc_gym.learners.head.prototypes import Prototypes, prototypes_from_names
from adc_gym.learners.head.regressor import Regressor, fit_regressor, standardise
from adc_gym.learners.head.ridge import KernelRidge
from adc_gym.learners.head.row_index import RowIndex
from adc_gym.learners.head.sources import SourceClassifier
from adc_gym.learners.head.storage import flatten, unflatten
from adc_gym.learners.head.tables import QuantileTransform
from adc_gym.learners.head.tokens import TfIdf
from adc_gym.learners.head.trees import Forest
from adc_gym.learners.head.tuning import tune
from adc_gym.learners.head.views import Preprocessor, Views

FULL_TUNING_STEPS = 50
MIN_TUNING_STEPS = 10
BRIEF_TUNING_SHARE = 0.3
POOL_SAMPLE_SIZE = 8000
PREDICTION_CHUNK_SIZE = 1024
STORED_RECORDS = (
    Classifier,
    Ensemble,
    Forest,
    Kernel,
    KernelRidge,
    Layout,
    Logistic,
    NeighbourGraph,
    Preprocessor,
    Prototypes,
    QuantileTransform,
    Regressor,
    RowIndex,
    SourceClassifier,
    TfIdf,
    Views,
)


class Head:
    """Blends kernel ridge, extra trees, class names and self-training by their leave-one-out predictions.

    All tensors are on the CPU, and inputs are float32 of shape (n, the layout's width). Before any label it
    answers from the class names, or else evenly, or with zero.

    Args:
        layout: How an input divides.
        num_classes: Zero for regression.
        pool_inputs: An unlabelled sample of the pool, in random order. With embeddings the cost grows with its square.
        pool_sources: Their sources, or None where those would reveal the labels.
        seed: The same seed and the same sequence of fits give the same model.
        name_features: The embeddings of the class names, shape (classes, num_embedding).
        balanced: Whether the likeliest class should serve each source's balanced accuracy.
        bfloat16: Whether self-training may read the pool in that precision.
    """

    def __init__(
        self,
        layout: Layout,
        num_classes: int,
        pool_inputs: Tensor,
        pool_sources: Tensor | None,
        seed: int,
        name_features: Tensor | None = None,
        balanced: bool = False,
        bfloat16: bool = False,
    ) -> None:
        if not len(pool_inputs):
            raise ValueError("the pool is empty; give the head some unlabelled inputs")
        if name_features is not None and name_features.shape != (num_classes, layout.num_embedding):
            expected = (num_classes, layout.num_embedding)
            raise ValueError(f"name_features need the shape {expected}, not {tuple(name_features.shape)}")
        if pool_sources is None:
            pool_sources = torch.zeros(len(pool_inputs))
        sources = pool_sources.unique(return_inverse=True)[1]
        self._num_classes = num_classes
        self._balanced = balanced
        self._seed = seed
        self._preprocess, self._pool_views = Preprocessor.fit(layout, pool_inputs, sources)
        self._pool_index = RowIndex.of(pool_inputs)
        sample = self._pool_views.take(slice(POOL_SAMPLE_SIZE))
        self._pool: Pool | None = Pool(sample.in_bfloat16() if bfloat16 else sample, sources[:POOL_SAMPLE_SIZE])
        self._names = None
        if name_features is not None:
            self._names = prototypes_from_names(name_features, sample.smoothed)
        self._kernel = Kernel.initial(layout.num_table, int(sources.max()) + 1)
        self._model: Classifier | Regressor | None = None
        self._leave_one_out = torch.zeros(0, max(num_classes, 1))

    def fit(self, inputs: Tensor, labels: Tensor, *, thorough: bool = True) -> None:
        """Learns from all the labels so far. Tuning starts from the last fit's settings.

        Args:
            inputs: The labelled items.
            labels: Class indices of shape (n,), or numbers of shape (n,) or (n, outputs).
            thorough: Whether to add the costly parts: self-training on the pool, logistic regression and boosting.
                A fit that only steers the collection can go without.
        """
        if self._pool is None:
            raise RuntimeError("an exported head only predicts; make a new Head to learn from more labels")
        if not len(inputs):
            return
        views = self._views(inputs)
        if self._num_classes:
            targets = F.one_hot(labels.long(), self._num_classes).float()
            self._tune(views, targets - 1 / self._num_classes, thorough)
            self._model, self._leave_one_out = fit_classifier(
                self._kernel,
                views,
                targets,
                self._pool,
                names=self._names,
                balanced=self._balanced,
                thorough=thorough,
                seed=self._seed,
            )
        else:
            numbers = labels.float().reshape(len(inputs), -1)
            self._tune(views, standardise(numbers)[0], thorough)
            self._model, self._leave_one_out = fit_regressor(
                self._kernel, views, numbers, thorough=thorough, seed=self._seed
            )

    def predict(self, inputs: Tensor, *, bfloat16: bool = False) -> Tensor:
        """Calibrated log-probabilities of shape (n, classes), or numbers of shape (n, outputs).

        With `bfloat16`, the kernel of the embeddings is computed in that precision.
        """
        parts = chunks(inputs.shape[0], PREDICTION_CHUNK_SIZE)
        return torch.cat([self._answer(self._views(inputs[rows]), bfloat16) for rows in parts])

    def predict_with_features(self, inputs: Tensor, *, bfloat16: bool = False) -> tuple[Tensor, Tensor]:
        """Both from one look at the inputs."""
        views = self._views(inputs)
        return self._answer(views, bfloat16), self._kernel.features(views)

    def leave_one_out(self) -> Tensor:
        """What `predict` would say of each training item without its label. Settings and blend saw all labels."""
        return self._leave_one_out

    def features(self, inputs: Tensor) -> Tensor:
        """Vectors for a picker, shape (n, d). They change with each fit."""
        return self._kernel.features(self._views(inputs))

    def export(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Everything that predicting needs, as tensors and JSON. It holds the labelled inputs and pool embeddings."""
        tensors: dict[str, Tensor] = {}
        parts = {
            "num_classes": self._num_classes,
            "preprocess": self._preprocess,
            "names": self._names,
            "kernel": self._kernel,
            "model": self._model,
            "leave_one_out": self._leave_one_out,
        }
        return tensors, {name: flatten(part, tensors, name) for name, part in parts.items()}

    @classmethod
    def from_export(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> Self:
        """A head that does everything but fit."""
        parts = {name: unflatten(part, tensors, STORED_RECORDS) for name, part in description.items()}
        head = cls.__new__(cls)
        head._num_classes = parts["num_classes"]
        head._preprocess = parts["preprocess"]
        head._names = parts["names"]
        head._kernel = parts["kernel"]
        head._model = parts["model"]
        head._leave_one_out = parts["leave_one_out"]
        head._pool = None
        return head

    def go_on_from(self, exported: Self) -> None:
        """Take over the latest fit of a head that was built on the same pool with the same seed."""
        self._kernel = exported._kernel
        self._model = exported._model
        self._leave_one_out = exported._leave_one_out

    def _views(self, inputs: Tensor) -> Views:
        """Those of the pool's own items are looked up."""
        if self._pool is not None and not inputs.requires_grad and not torch.compiler.is_exporting():
            rows, is_known = self._pool_index.find(inputs)
            if is_known.all():
                return self._pool_views.take(rows)
        return self._preprocess(inputs)

    def _tune(self, views: Views, targets: Tensor, thorough: bool) -> None:
        """Takes more steps the larger the share of new labels.

        Without a table there are only a few settings. A fit that only steers then tunes them briefly, and only when the
        number of labels has passed a power of two.
        """
        new_share = 1 - len(self._leave_one_out) / len(targets)
        num_steps = max(MIN_TUNING_STEPS, math.ceil(FULL_TUNING_STEPS * new_share))
        quantiles = self._preprocess.quantiles
        if not thorough and not quantiles:
            if len(targets).bit_length() == len(self._leave_one_out).bit_length():
                return
            num_steps = math.ceil(BRIEF_TUNING_SHARE * num_steps)
        is_numeric = quantiles.is_numeric if quantiles else torch.zeros(0, dtype=torch.bool)
        self._kernel = tune(
            self._kernel,
            views,
            targets,
            is_numeric,
            num_steps,
            torch.Generator().manual_seed(self._seed + len(targets)),
        )

    def _answer(self, views: Views, bfloat16: bool) -> Tensor:
        if self._model is not None:
            return self._model.predict(views.in_bfloat16() if bfloat16 else views)
        if self._names is not None:
            return (views.smoothed @ self._names.T).log_softmax(1)
        zeros = torch.zeros(len(views.table), max(self._num_classes, 1))
        return zeros.log_softmax(1) if self._num_classes else zeros
