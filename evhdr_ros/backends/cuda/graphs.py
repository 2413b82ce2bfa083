"""Pinned memory, CUDA events and CUDA graphs. On a CPU, each has a synchronous equivalent."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def allocate_pinned(device: torch.device, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Return uninitialized host memory that `device` can copy to and from asynchronously."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


class CudaEvent:
    """A `torch.cuda.Event` on a CUDA device, and a no-op on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self._event = torch.cuda.Event() if device.type == "cuda" else None

    def record(self) -> None:
        """Mark the end of the work that is enqueued on the current stream."""
        if self._event is not None:
            self._event.record()

    def synchronize(self) -> None:
        """Block until the work before the last `record` is complete."""
        if self._event is not None:
            self._event.synchronize()


def capture_graphs(device: torch.device, *functions: Callable[[], None]) -> list[Callable[[], None]]:
    """Capture each of `functions` as a CUDA graph, and return the replay functions. On a CPU, return `functions`.

    On CUDA this runs the functions. The caller must keep alive every tensor that they use. The graphs share a memory
    pool, so a tensor that one of them allocates is valid only while they are replayed in order.
    """
    if device.type != "cuda":
        return list(functions)
    capture_stream, memory_pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    capture_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(capture_stream):
        for function in (functions[0], *functions):  # warm-up: the libraries select and load their kernels
            function()
    torch.cuda.synchronize()
    graphs = [torch.cuda.CUDAGraph() for _ in functions]
    for function, graph in zip(functions, graphs, strict=True):
        with torch.cuda.graph(graph, memory_pool, capture_stream, capture_error_mode="thread_local"):
            function()
    return [graph.replay for graph in graphs]
