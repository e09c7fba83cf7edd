"""CUDA graphs for an encoder whose inputs all have one shape."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch


class Graphs:
    """Records `function` for batches of 1, 2, 4 and so on. Off a GPU it just calls it.

    A launch from Python waits for the interpreter, which the worker's jobs keep busy. A graph
    makes hundreds of launches into one.
    """

    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor], example: torch.Tensor):
        """`example` is the largest batch, and is kept as the graphs' input."""
        self._function, self._input = function, example
        self._recorded: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}
        if example.is_cuda:
            pool = torch.cuda.graph_pool_handle()
            for size in self._sizes:  # the largest first, so that the others fit in its memory
                function(example[:size])  # kernels are compiled and chosen on first use
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                    self._recorded[size] = graph, function(example[:size])

    @property
    def _sizes(self) -> list[int]:
        return [len(self._input) >> halvings for halvings in range(len(self._input).bit_length())]

    def batches(self, count: int) -> Iterator[slice]:
        """Cuts so many inputs into batches of the recorded sizes."""
        start = 0
        for size in self._sizes:
            while count - start >= size:
                yield slice(start, start := start + size)

    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        """The next call overwrites what this one gives."""
        if not self._recorded:
            return self._function(batch.to(self._input.dtype))
        graph, output = self._recorded[len(batch)]
        self._input[: len(batch)] = batch
        graph.replay()
        return output
