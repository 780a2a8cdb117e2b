"""Reading a network: predictions, features and dropout samples."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from adc_gym.core.state import Stateful
from adc_gym.errors import InputError
from adc_gym.learners.base import Predictor
from adc_gym.learners.neural.runner import Runner
from adc_gym.tasks.metrics import as_logits
from adc_gym.tasks.objectives import Objective

NUM_SAMPLES = 20


class NetworkPredictor(Stateful, Predictor):
    """Leaves the network's modes and buffers as they were."""

    STATE: ClassVar[tuple[str, ...]] = ("network",)

    def __init__(self, network: nn.Module, objective: Objective, runner: Runner) -> None:
        self.network: Any = network
        self.objective = objective
        self.runner = runner
        self.device = runner.device

    def predict(self, inputs: Tensor) -> Tensor:
        with self.runner.scoring(self.network):
            return self.objective.predict(self.network, self.runner.convert(inputs))

    def outputs(self, inputs: Tensor, labels: Tensor, *, exact: bool = False) -> Tensor:
        runner = replace(self.runner, bfloat16=False) if exact else self.runner
        with runner.scoring(self.network):
            return self.objective.outputs(self.network, runner.convert(inputs), labels)

    def features(self, inputs: Tensor) -> Tensor:
        return self.predict_with_features(inputs)[1]

    def predict_with_features(self, inputs: Tensor) -> tuple[Tensor | None, Tensor]:
        """The features are the network's `embed_items`, else the input of its last `nn.Linear`, else the outputs."""
        if hasattr(self.network, "embed_items"):
            with self.runner.scoring(self.network):
                return None, self.network.embed_items(self.runner.convert(inputs)).float()
        seen: list[Tensor] = []
        linear = [layer for layer in self.network.modules() if isinstance(layer, nn.Linear)]
        hooks = [layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])) for layer in linear]
        try:
            outputs = self.predict(inputs)
        finally:
            for hook in hooks:
                hook.remove()
        features = seen[-1] if seen else outputs
        if seen and len(inputs) == 1:  # A lone item went in twice.
            features = features.reshape(2, -1)[:1]
        return outputs, features.reshape(len(inputs), -1).float()

    def predict_with_uncertainties(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if not hasattr(self.network, "detect_with_uncertainties"):
            return super().predict_with_uncertainties(inputs)
        with self.runner.scoring(self.network):
            return self.network.detect_with_uncertainties(self.runner.convert(inputs))

    def samples(self, inputs: Tensor) -> Tensor:
        """Dropout is on and everything else, batch norm included, stays in evaluation mode."""
        dropouts = _dropouts(self.network)
        if not dropouts:
            raise InputError("this picker samples dropout masks, but the model has no dropout layer; add one")
        # The layers before the first dropout give the same for every mask, so they run once.
        layers = list(self.network) if type(self.network) is nn.Sequential else [self.network]
        first = next(place for place, layer in enumerate(layers) if _dropouts(layer))
        fixed = nn.Sequential(*layers[:first])
        random = nn.Sequential(*layers[first:])
        with self.runner.scoring(self.network):
            try:
                for layer in dropouts:
                    layer.training = True
                hidden = fixed(self.runner.convert(inputs))
                samples = [self.objective.predict(random, hidden.clone()) for _ in range(NUM_SAMPLES)]
            finally:
                for layer in dropouts:
                    layer.training = False
        return torch.stack([as_logits(sample) for sample in samples])

    def module(self, weights: str | None = None) -> nn.Module:
        return self.network


def _dropouts(model: nn.Module) -> list[nn.Module]:
    """The modules that drop units in training mode. A transformer layer in evaluation mode skips its own."""
    modules = list(model.modules())
    plain = [each for each in modules if isinstance(each, nn.modules.dropout._DropoutNd) and each.p > 0]
    inbuilt = [each for each in modules if isinstance(each, nn.MultiheadAttention | nn.RNNBase) and each.dropout > 0]
    fused = [each for each in modules if isinstance(each, nn.TransformerEncoderLayer) and each.dropout.p > 0]
    return [*plain, *inbuilt, *fused]
