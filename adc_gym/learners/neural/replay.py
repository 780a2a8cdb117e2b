"""Capturing a function as a CUDA graph, so that its many small kernels cost one launch from then on."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from adc_gym.errors import InputError
from adc_gym.learners.neural.trace import Trace

EAGER_CALLS = 3  # The first sets libraries and lazy layers up, and the other two are compared.


class Replay:
    """Calls a function plainly a few times, then captures it if its traces allow, and replays the graph after that.

    It must be given the same function each time, under the same `PrivateRandomness`. A copy starts afresh, since a
    graph holds the addresses of the original's tensors.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._num_calls = 0
        self._trace: Trace | None = None
        self._stream: torch.cuda.Stream | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self._device,)

    def __call__(self, function: Callable[[], None]) -> None:
        if self._graph is not None:
            self._graph.replay()
        elif self._num_calls >= EAGER_CALLS:
            function()
        else:
            with self._on_capture_stream():
                self._rehearse(function)

    def _rehearse(self, function: Callable[[], None]) -> None:
        self._num_calls += 1
        if self._num_calls == 1:
            function()
            return
        earlier = self._trace
        with Trace(self._device) as self._trace:
            function()
        if earlier is None:
            return
        if obstacle := self._trace.obstacle_to_replay(earlier):
            logging.getLogger(__name__).warning("This model's update is not captured, since it %s", obstacle)
        else:
            self._graph = _capture(function)

    @contextmanager
    def _on_capture_stream(self) -> Iterator[None]:
        """The caller's own, if it is not the default stream, which cannot capture.

        Graphs captured on one stream share its cuBLAS workspace, so they must never replay at the same time.
        """
        current = torch.cuda.current_stream(self._device)
        if self._stream is None:
            is_default = current == torch.cuda.default_stream(self._device)
            self._stream = torch.cuda.Stream(self._device) if is_default else current
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)


def _capture(function: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """It runs no kernel. `torch.cuda.graph` would also wait for every other run and empty the allocator's cache."""
    graph = torch.cuda.CUDAGraph()
    try:
        with _without_garbage_collection():
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                function()
            finally:
                graph.capture_end()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"this model's update cannot be captured ({cause}); run it without capture") from error
    return graph


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Collecting an earlier run's graph would call CUDA in the middle of the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
