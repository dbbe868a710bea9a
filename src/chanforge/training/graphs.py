"""Training steps as CUDA graphs. A small network's step is mostly the launching of kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

# Steps run as they are before the capture, so that lazy state and workspaces exist.
_WARM_UP = 3


class ReplayedStep:
    """Calls `step` with a learning rate a few times, and from then on replays its kernels.

    `step` must launch the same kernels on the same tensors each time, draw random numbers from
    `generator` alone, and never move data between the host and the GPU.
    """

    def __init__(self, step: Callable[[Tensor], None], generator: torch.Generator) -> None:
        self._step, self._device, self._calls = step, generator.device, 0
        self._rate = torch.zeros((), device=self._device)
        self._stream = torch.cuda.Stream(self._device)
        self._graph = torch.cuda.CUDAGraph()
        self._graph.register_generator_state(generator)

    def __call__(self, rate: float) -> None:
        self._rate.fill_(rate)
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _WARM_UP:
                self._warm_up()
                return
            if self._calls == _WARM_UP + 1:
                with torch.cuda.graph(self._graph, None, self._stream, "thread_local"):
                    self._step(self._rate)
            self._graph.replay()

    def _warm_up(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(self._rate)
        torch.cuda.current_stream().wait_stream(self._stream)
