"""A saved model as one ONNX file, checked against the model itself in ONNX Runtime."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.data.image_backbones import ImageBackbone
from adc_gym.errors import InputError
from adc_gym.files import write_atomically
from adc_gym.learners.deploy.inputs import RawInput, raw_input

if TYPE_CHECKING:
    from adc_gym.learners.saved import TrainedModel

OPSET = 18
# The mean difference that is allowed, in a probability or as a share of the predictions' spread.
_TOLERANCE = 0.01
_TOLERANCE_IN_BFLOAT16 = 0.05  # The file computes in float32, and so differs by the backbone's own rounding.
_FLOAT32_ROUNDING = 1e-6
_NUM_TRACED = 3  # torch would take a batch of one for the only size.
_ERRORS_ONLY = 3


@dataclass(frozen=True, repr=False)
class OnnxExport:
    """What was written, and its largest difference from the model on the items that were checked."""

    path: Path
    input: str
    output: str
    num_checked: int
    difference: float

    def __repr__(self) -> str:
        return (
            f"Wrote {self.path}\nInput: {self.input}\nOutput: {self.output}\n"
            f"In ONNX Runtime it differs from the model by at most {self.difference:.1g} on {self.num_checked} items"
        )


def export_onnx(model: "TrainedModel", path: Path, data: Any, encoding: str | None) -> OnnxExport:
    """`model` must be on the CPU. Nothing is written unless the check passes."""
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} must end in .onnx")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if model.input_form.parts or model.input_form.kept:
        raise InputError("this model takes several inputs or sparse ones, which cannot be exported; use load_model")
    raw = raw_input(model.encoder, data, encoding)
    output = "probabilities" if model.classes else "prediction"
    expected = model.predict_proba(raw.data) if model.classes else model.predict(raw.data)
    try:
        with _quiet():
            content = _convert(model, raw, output)
            found = _run(content, raw)
    except Exception as error:  # A user's own code runs here, and the exporter's errors share no base class.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(f"this model cannot be exported to ONNX ({cause}); use adc predict or load_model") from error
    differences = _differences(model, found, expected)
    write_atomically(path, content)
    example = raw.batches[0]
    shape = ", ".join(raw.free_axes.get(axis, str(size)) for axis, size in enumerate(example.shape))
    classes = f" of {', '.join(map(str, model.classes))}" if model.classes else ""
    return OnnxExport(
        path,
        input=f"{raw.name}, {example.dtype} of shape ({shape}): {raw.description}",
        output=output + classes,
        num_checked=len(differences),
        difference=float(differences.max()),
    )


class _WholeModel(nn.Module):
    def __init__(self, model: "TrainedModel", encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = model.predictor.module()  # Only so that its weights count as this module's.
        self._model = model

    def forward(self, inputs: Tensor) -> Tensor:
        model = self._model
        outputs = model.predictor.predict(self.encoder(inputs))
        return model.to_probabilities(outputs) if model.classes else model.to_numbers(outputs)


def _convert(model: "TrainedModel", raw: RawInput, output: str) -> bytes:
    example = torch.from_numpy(raw.batches[0][:1].repeat(_NUM_TRACED, 0))
    with torch.no_grad():
        axes = dict.fromkeys(raw.free_axes, torch.export.Dim.DYNAMIC)
        traced = torch.export.export(_WholeModel(model, raw.encoder).eval(), (example,), dynamic_shapes=[axes])
    program = torch.onnx.export(
        traced, input_names=[raw.name], output_names=[output], opset_version=OPSET, dynamo=True, verbose=False
    )
    assert program is not None
    proto = program.model_proto
    for axis, name in raw.free_axes.items():
        proto.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    for name, value in {"classes": model.classes, **raw.metadata}.items():
        proto.metadata_props.add(key=name, value=json.dumps(value))
    return proto.SerializeToString()


def _run(content: bytes, raw: RawInput) -> np.ndarray:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = _ERRORS_ONLY
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {raw.name: batch})[0] for batch in raw.batches])


def _differences(model: "TrainedModel", found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each item's largest. One alone may be large, where rounding takes it down another branch of a tree."""
    backbone = getattr(model.encoder, "backbone", None)
    is_rounded = backbone and ImageBackbone(backbone, "cpu").dtype != torch.float32
    allowed = _TOLERANCE_IN_BFLOAT16 if is_rounded else _TOLERANCE
    if not model.classes:
        allowed = allowed * expected.std() + _FLOAT32_ROUNDING * np.abs(expected).max()
    if found.shape != expected.shape:
        raise InputError(f"the ONNX model gives the shape {found.shape}, not {expected.shape}; nothing was written")
    differences = np.abs(found - expected).reshape(len(found), -1).max(1)
    if not differences.mean() <= allowed:
        raise InputError(
            f"the ONNX model differs from this one by {differences.mean():.2g} on average; nothing was written. "
            "Use adc predict or load_model"
        )
    return differences


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own workings, and prints whole graphs when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
