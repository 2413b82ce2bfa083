"""The voxelizer for a grid on a GPU. It uploads the events, which are far smaller than the grid."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evhdr_ros.backends.cuda.graphs import CudaEvent, allocate_pinned, capture_graphs
from evhdr_ros.events import Events
from evhdr_ros.events.voxel_grid import (
    BLOCKED_FLAG,
    COUNT_MASK,
    OUTSIDE_PIXEL_COUNT,
    SensorRegion,
    Voxelizer,
    WindowLayout,
    compute_contributions,
    get_reflection_indices,
)

# A CUDA graph uploads a fixed number of events, so there is one graph for each of these sizes.
UPLOAD_SIZES = [multiple << 15 for multiple in (1, 2, 4, 6, 8, 12, 16, 24, 32)]
UPLOAD_CAPACITY = UPLOAD_SIZES[-1]
MAX_THREADS = 4  # one core's memory bandwidth is the bottleneck
MAX_CHUNK_SIZE = 1 << 16  # events; the unit of work that is distributed to the threads


class Chunk(NamedTuple):
    events: Events
    offset: int  # the index of its first event in the upload buffer


class DeviceVoxelizer(Voxelizer):
    """Computes each event's contribution on the host, and adds it to `grid` on the device. `grid` may be on the CPU."""

    def __init__(self, region: SensorRegion, grid: Tensor) -> None:
        super().__init__(region)
        device = self._device = grid.device
        self._event_indices = torch.arange(UPLOAD_CAPACITY, dtype=torch.int32, device=device)
        # Unused columns are scattered too, so they start with valid indices, varied to avoid atomic contention.
        self._upload_buffer = allocate_pinned(device, (3, UPLOAD_CAPACITY), torch.int32)
        self._upload_buffer.copy_(self._event_indices % OUTSIDE_PIXEL_COUNT)
        self._upload_count = allocate_pinned(device, (1,), torch.int32).zero_()
        self._host_counts = allocate_pinned(device, (region.height, region.width), torch.uint8).zero_()
        self._device_counts = torch.zeros(self._pixel_count + OUTSIDE_PIXEL_COUNT, dtype=torch.int32, device=device)
        self._is_blocked = torch.ones(self._pixel_count + OUTSIDE_PIXEL_COUNT, dtype=torch.bool, device=device)
        self._is_blocked[: self._pixel_count] = False
        self._device_event_weight = grid.new_tensor(float(self._event_weight))
        self._reflection_indices = [
            torch.as_tensor(indices).to(device) for indices in map(get_reflection_indices, region.shape, grid.shape)
        ]
        self._transfer_done = CudaEvent(device)
        self._thread_pool = ThreadPoolExecutor(MAX_THREADS - 1, "voxels")
        self._capture_graphs(grid)

    @property
    def event_counts(self) -> NDArray[np.uint8]:
        self._transfer_done.synchronize()
        return self._host_counts.numpy()

    def set_blocked_pixels(self, pixels: NDArray[np.bool_]) -> None:
        self._is_blocked[: self._pixel_count] = torch.as_tensor(pixels.reshape(-1))
        self._download_event_counts()
        self._transfer_done.record()

    def get_signed_counts(self, grid: Tensor) -> NDArray[np.float32]:
        height, width = self.region.shape
        return grid[:height, :width].sum(2).cpu().numpy()

    def close(self) -> None:
        """Join the worker threads."""
        self._thread_pool.shutdown()

    def _clear_grid(self, grid: Tensor) -> None:
        if grid is not self._grid:
            self._capture_graphs(grid)
        self._clear_graph()

    def _add_batches(self, grid: Tensor, batches: Sequence[Events], layout: WindowLayout) -> None:
        upload_buffer = self._upload_buffer.numpy()

        def write_chunks(chunks: Sequence[Chunk]) -> None:
            for events, offset in chunks:
                compute_contributions(*events.columns, layout, upload_buffer, offset)

        for chunks, event_count in _split_into_uploads(batches):
            self._transfer_done.synchronize()  # the previous upload reads the buffer
            thread_count = min(MAX_THREADS, len(chunks), 1 + event_count // MAX_CHUNK_SIZE)
            partitions = [chunks[index::thread_count] for index in range(thread_count)]
            futures = [self._thread_pool.submit(write_chunks, partition) for partition in partitions[1:]]
            write_chunks(partitions[0])
            for future in futures:
                future.result()
            self._upload_count.numpy()[0] = event_count
            self._scatter_graphs[bisect_left(UPLOAD_SIZES, event_count)]()
            self._transfer_done.record()

    def _finish_grid(self, grid: Tensor) -> None:
        self._finalize_graph()
        self._transfer_done.record()

    def _capture_graphs(self, grid: Tensor) -> None:
        """Capture the graphs, which are bound to the address of `grid`."""
        self._grid = grid
        scatter_functions = [partial(self._scatter_events, upload_size) for upload_size in UPLOAD_SIZES]
        graphs = capture_graphs(self._device, self._zero_buffers, *scatter_functions, self._finalize_grid)
        self._clear_graph, *self._scatter_graphs, self._finalize_graph = graphs

    def _zero_buffers(self) -> None:
        self._grid.zero_()
        self._device_counts.zero_()

    def _scatter_events(self, upload_size: int) -> None:
        """Upload and add the first `upload_size` columns. Those past `_upload_count` are stale, and add zero."""
        host_tensors = *self._upload_buffer[:, :upload_size], self._upload_count
        pixels, cells, weight_bits, event_count = (
            tensor.to(self._device, non_blocking=True) for tensor in host_tensors
        )
        flat_grid, later_weights = self._grid.view(-1), weight_bits.view(torch.float32)
        is_stale = self._event_indices[:upload_size] >= event_count
        is_dropped = self._is_blocked.index_select(0, pixels) | is_stale
        self._device_counts.index_add_(0, pixels, (~is_stale).int())
        earlier_weights = self._device_event_weight.copysign(later_weights) - later_weights
        flat_grid.index_add_(0, cells, earlier_weights.masked_fill(is_dropped, 0))
        flat_grid[1:].index_add_(0, cells, later_weights.masked_fill(is_dropped, 0))

    def _finalize_grid(self) -> None:
        self._download_event_counts()
        for axis, (size, indices) in enumerate(zip(self.region.shape, self._reflection_indices, strict=True)):
            if len(indices):
                self._grid.narrow(axis, size, len(indices)).copy_(self._grid.index_select(axis, indices))

    def _download_event_counts(self) -> None:
        counts, is_blocked = self._device_counts[: self._pixel_count], self._is_blocked[: self._pixel_count]
        event_counts = counts.clamp(max=COUNT_MASK).to(torch.uint8)
        event_counts.add_(is_blocked.view(torch.uint8), alpha=BLOCKED_FLAG)
        self._host_counts.view(-1).copy_(event_counts, non_blocking=True)


def _split_into_uploads(batches: Sequence[Events]) -> Iterator[tuple[list[Chunk], int]]:
    """Yield the chunks of each upload, and their total event count, which is at most UPLOAD_CAPACITY."""
    chunks: list[Chunk] = []
    event_count = 0
    for batch in batches:
        start, batch_size = 0, len(batch.t)
        while start < batch_size:
            stop = min(batch_size, start + MAX_CHUNK_SIZE, start + UPLOAD_CAPACITY - event_count)
            chunks.append(Chunk(batch if stop - start == batch_size else batch[start:stop], event_count))
            event_count += stop - start
            start = stop
            if event_count == UPLOAD_CAPACITY:
                yield chunks, event_count
                chunks, event_count = [], 0
    if chunks:
        yield chunks, event_count
