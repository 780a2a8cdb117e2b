"""A stand-in for a GPU. Tensors stay in the CPU's memory, but say that they are on `cuda:0` and keep its rules.

It finds tensors on the wrong device. It says nothing about kernels, streams or speed.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from adc_gym.learners.neural.trace import Trace

CPU = torch.device("cpu")
GPU = torch.device("cuda:0")
_FOLLOW_THE_FIRST = {
    "__deepcopy__",
    "copy_",
    "expand_as",
    "view_as",
    "reshape_as",
    "_has_compatible_shallow_copy_type",
    "__set__",
}
_INDEXING = {"__getitem__", "__setitem__"}


def _tensors(values):
    if isinstance(values, Tensor):
        return [values]
    if isinstance(values, dict):
        values = list(values.values())
    return [tensor for each in values for tensor in _tensors(each)] if isinstance(values, list | tuple) else []


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _mark(values):
    for tensor in _tensors(values):
        tensor.untyped_storage().on_gpu = True
    return values


def _is_gpu(device):
    return isinstance(device, int) or str(device).startswith("cuda")


def _require_one_device(name, tensors):
    """A number on the CPU may join in."""
    if any(map(_on_gpu, tensors)) and any(each.ndim and not _on_gpu(each) for each in tensors):
        raise RuntimeError(f"{name} got tensors on both cuda:0 and cpu")


class _Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, args, kwargs)
        tensors = _tensors([args, kwargs])
        on_gpu = any(map(_on_gpu, tensors))
        if name in ("numpy", "__array__") and on_gpu:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _INDEXING:
            self._check_indexing(name, *args)
        if name in _INDEXING | _FOLLOW_THE_FIRST:
            on_gpu = _on_gpu(args[0])
        else:
            _require_one_device(name, tensors)
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            on_gpu = _is_gpu(kwargs["device"])
            kwargs["device"] = CPU
            if name == "as_tensor":
                return self._moved("to", [function(*args, **kwargs), GPU if on_gpu else CPU], {})
        if kwargs.get("generator") is not None and _is_gpu(kwargs["generator"].device) != on_gpu:
            raise RuntimeError(f"{name} got a generator of another device")
        result = function(*args, **kwargs)
        return _mark(result) if on_gpu and name != "__set__" else result

    def _attribute(self, getter, tensor):
        answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
        if not _on_gpu(tensor):
            return getter(tensor)
        name = getter.__self__.__name__
        return answers[name] if name in answers else _mark(getter(tensor))

    def _moved(self, name, args, kwargs):
        tensor, *rest = args
        was_on_gpu = _on_gpu(tensor)
        given = [*rest, kwargs.pop("device", None)]
        to_gpu = {"cpu": False, "cuda": True}.get(name, was_on_gpu)
        for each in given:
            if isinstance(each, Tensor):
                to_gpu = _on_gpu(each)
                kwargs["dtype"] = each.dtype
            elif isinstance(each, torch.dtype):
                kwargs["dtype"] = each
            elif isinstance(each, str | torch.device):
                to_gpu = _is_gpu(each)
        kwargs["copy"] = kwargs.get("copy") or to_gpu != was_on_gpu
        moved = tensor.to(**kwargs)
        return _mark(moved) if to_gpu else moved

    def _check_indexing(self, name, tensor, index, value=None):
        if not _on_gpu(tensor) and any(each.ndim and _on_gpu(each) for each in _tensors(index)):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, list) or getattr(part, "ndim", 0) for part in parts):
            _require_one_device(name, _tensors([tensor, value]))


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = GPU if _is_gpu(device) else CPU

    @property
    def device(self):
        return self._device

    def __reduce__(self):
        return _restored_generator, (self._device, self.get_state().numpy())


def _restored_generator(device, state):
    return _Generator(device).set_state(torch.from_numpy(state))


class _DefaultGenerator:
    def __init__(self):
        self.state = _Generator(GPU)

    def graphsafe_get_state(self):
        return self.state

    def graphsafe_set_state(self, state):
        self.state = state


class _Stream:
    def __init__(self, device=GPU):
        self.device = device

    def wait_stream(self, other):
        pass


class TapedGraph(TorchDispatchMode):
    """Behaves as a CUDA graph does: capturing changes nothing, and a replay runs none of the captured Python, but only
    its operations, with the same numbers on the same memory."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def capture_begin(self, capture_error_mode):
        self.tape = []
        self._before = {}
        self._random_state = torch.get_rng_state()
        self.__enter__()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for tensor in _tensors([args, kwargs]):
            storage = tensor.untyped_storage()
            self._before.setdefault(storage.data_ptr(), (storage, storage.clone()))
        given = _aliases([args, kwargs or {}])
        result = operation(*args, **kwargs or {})
        self.tape.append((operation, given, _aliases(_tensors(result))))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.set_rng_state(self._random_state)
        for storage, saved in self._before.values():
            storage.copy_(saved)

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, given, outputs in self.tape:
                args, kwargs = _aliases(given)
                for kept, new in zip(outputs, _tensors(operation(*args, **kwargs)), strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)


def _aliases(values):
    """The same memory, under a shape that later operations cannot change."""
    return tree_map_only(Tensor, Tensor.detach, values)


@contextmanager
def simulated_gpu(monkeypatch):
    default = _DefaultGenerator()
    streams = [_Stream()]

    class on_stream:
        def __init__(self, stream):
            self._stream = stream

        def __enter__(self):
            streams.append(self._stream)

        def __exit__(self, *error):
            streams.pop()

    cuda = SimpleNamespace(
        is_available=lambda: True,
        is_bf16_supported=lambda **_: False,
        device=lambda device: nullcontext(),
        current_device=lambda: 0,
        default_generators=(default,),
        get_rng_state=lambda device=GPU: default.state.get_state(),
        set_rng_state=lambda state, device=GPU: default.state.set_state(state),
        Stream=_Stream,
        stream=on_stream,
        current_stream=lambda device=GPU: streams[-1],
        default_stream=lambda device=GPU: streams[0],
        CUDAGraph=TapedGraph,
    )
    with monkeypatch.context() as patch:
        for name, stand_in in vars(cuda).items():
            patch.setattr(torch.cuda, name, stand_in)
        # torch's optimisers would ask the driver.
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        patch.setattr(torch, "Generator", _Generator)
        # Below the stand-in, where a trace looks, every tensor is on the CPU.
        patch.setattr("adc_gym.learners.neural.replay.Trace", lambda device: Trace(CPU))
        with _Placement():
            yield
