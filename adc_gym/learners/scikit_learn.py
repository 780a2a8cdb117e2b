"""Any scikit-learn estimator as a learner."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.pipeline import Pipeline
from torch import Tensor

from adc_gym.errors import InputError
from adc_gym.learners.refitting import RefittingLearner
from adc_gym.tasks.metrics import as_logits
from adc_gym.tasks.multi_label import MultiLabel, class_shares, rarity_offsets

_LEAST_PROBABILITY = 1e-6
_SEED_RANGE = 2**32
_NUM_FOLDS = 10
_MOST_CROSS_VALIDATED = 500


class EstimatorLearner(RefittingLearner):
    """A fitted estimator can only be stored by pickling it. So its state is its training set, and loading fits again.

    While the first few labels are too few for the estimator, it answers with their class shares or their mean.
    """

    def fit(self, inputs: Tensor, labels: Tensor, sources: Tensor) -> None:
        self._inputs = inputs
        self._labels = labels
        self._fit()

    def learn(self, chosen: np.ndarray, num_updates: int) -> None:
        super().learn(chosen, num_updates)
        if self.is_finished and self._problem:
            raise InputError(self._problem)

    def predict(self, inputs: Tensor) -> Tensor:
        rows = _as_rows(inputs)
        if isinstance(self.objective, MultiLabel):
            return self._logits_of_each_class(rows).to(self.device)
        outputs = self._logits(rows) if self.objective.classes else self._numbers(rows)
        return outputs.to(self.device)

    def features(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(_as_rows(inputs)).nan_to_num().to(self.device)

    @property
    def cross_validates(self) -> bool:
        return True

    def leave_one_out(self) -> Tensor | None:
        """By cross-validation, while the labels are so few that a model of half of them would be far weaker."""
        if self.num_fitted != len(self.collection) or not _NUM_FOLDS <= len(self._labels) <= _MOST_CROSS_VALIDATED:
            return None
        order = self._labels.reshape(len(self._labels), -1)[:, 0].argsort(stable=True)  # Folds share out each class.
        folds = [order[start::_NUM_FOLDS] for start in range(_NUM_FOLDS)]
        outputs = []
        for rows in folds:
            others = order[~torch.isin(order, rows)].sort().values
            without = copy.copy(self)
            without._inputs = self._inputs[others]
            without._labels = self._labels[others]
            without._fit()
            outputs.append(without.predict(self._inputs[rows]))
        return torch.cat(outputs).cpu()[torch.cat(folds).argsort()]

    def state_dict(self) -> dict[str, Any]:
        return {"_inputs": self._inputs, "_labels": self._labels, "seed": self.seed} | self.progress()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._inputs = state["_inputs"]
        self._labels = state["_labels"]
        self.seed = state["seed"]
        self.load_progress(state)
        self._fit()

    def _fit(self) -> None:
        self._problem = ""
        self._estimator: Any = None
        estimator = self._new_estimator()
        labels = self._labels
        if isinstance(self.objective, MultiLabel):
            labels = labels[:, self._varying_classes()].long()
            estimator = _for_several_classes(estimator)
        if self.objective.classes and len(labels.unique()) < 2:
            return
        rows = _as_rows(self._inputs)
        try:
            with warnings.catch_warnings():
                # They would come at every fit, and few labels often have more classes than scikit-learn expects.
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                estimator.fit(rows, labels.numpy())
            estimator.predict(rows[:1])
        except ValueError as error:
            self._problem = f"{type(estimator).__name__} cannot learn from {len(rows)} labels: {error}"
        else:
            self._estimator = estimator

    def _new_estimator(self) -> Any:
        estimator = clone(self.recipe.model.source)
        if is_regressor(estimator) if self.objective.classes else is_classifier(estimator):
            raise InputError(f"{type(estimator).__name__} is not for {self.objective.kind}; see --kind")
        parameters = estimator.get_params()
        unseeded = [name for name in parameters if name.endswith("random_state") and parameters[name] is None]
        return estimator.set_params(**dict.fromkeys(unseeded, self.seed % _SEED_RANGE))

    def _numbers(self, rows: np.ndarray) -> Tensor:
        if self._estimator is None:
            return self._labels.mean(0).expand(len(rows), *self._labels.shape[1:])
        return torch.from_numpy(np.asarray(self._estimator.predict(rows), np.float32))

    def _logits(self, rows: np.ndarray) -> Tensor:
        counts = self._labels.bincount(minlength=len(self.objective.classes))
        probabilities = (counts / counts.sum()).repeat(len(rows), 1)
        if self._estimator is not None:
            probabilities[:, self._estimator.classes_] = _probabilities(self._estimator, rows)
        if not getattr(self._estimator, "class_weight", None):  # One that has its own has made up for them already.
            probabilities *= self.objective.metric.class_weights(counts.clamp(min=1))
        return probabilities.clamp(min=_LEAST_PROBABILITY).log()

    def _varying_classes(self) -> Tensor:
        """Most estimators refuse a class that all of the items have, or none."""
        return self._labels.amin(0) < self._labels.amax(0)

    def _logits_of_each_class(self, rows: np.ndarray) -> Tensor:
        probabilities = class_shares(self._labels).repeat(len(rows), 1)
        if self._estimator is not None:
            probabilities[:, self._varying_classes()] = _probabilities_of_each_class(self._estimator, rows)
        logits = probabilities.logit(_LEAST_PROBABILITY)
        if getattr(self.recipe.model.source, "class_weight", None):
            return logits
        return logits + rarity_offsets(self._labels, self.objective.metric) * self._varying_classes()


def _probabilities(estimator: Any, rows: np.ndarray) -> Tensor:
    """Of the classes that the estimator has seen."""
    if hasattr(estimator, "predict_proba"):
        return torch.from_numpy(estimator.predict_proba(rows)).float()
    if hasattr(estimator, "decision_function"):
        return as_logits(torch.from_numpy(estimator.decision_function(rows)).float()).softmax(1)
    return torch.from_numpy(estimator.predict(rows)[:, None] == estimator.classes_).float()


def _for_several_classes(estimator: Any) -> Any:
    """A clone for each class, unless the estimator sees to that itself."""
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    return estimator if isinstance(last, MultiOutputClassifier | ClassifierChain) else MultiOutputClassifier(estimator)


def _probabilities_of_each_class(estimator: Any, rows: np.ndarray) -> Tensor:
    if isinstance(estimator, MultiOutputClassifier):
        return torch.stack([_probabilities(each, rows)[:, 1] for each in estimator.estimators_], 1)
    answers = estimator.predict_proba(rows) if hasattr(estimator, "predict_proba") else estimator.predict(rows)
    if isinstance(answers, list):
        answers = np.column_stack([no_and_yes[:, 1] for no_and_yes in answers])
    return torch.from_numpy(answers).float()


def _as_rows(inputs: Tensor) -> np.ndarray:
    """Images stored as bytes become floats in [0, 1]."""
    rows = inputs.flatten(1).float().cpu().numpy()
    return rows / 255 if inputs.dtype == torch.uint8 and inputs.ndim > 2 else rows
