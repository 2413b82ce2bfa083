"""A plan instantiated for one image size, with its memory and its worker threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends.int8 import interpreter, memory_layout
from evhdr_ros.backends.int8.plan import CACHE_LINE_SIZE, IMAGE_TENSOR, UPDATE_MASK_TENSOR, VOXELS_TENSOR, Plan


class Program:
    """Runs `plan` on images of `height` x `width` pixels, on `thread_count` threads including the caller's.

    Attributes:
        memory: One buffer that holds the tensors, then each thread's scratch buffers, then the constants.
        plan: A copy of the plan's tables, with the shapes set and with addresses in `memory` in place of offsets.
        voxels: Input, float32 (height, width, BINS). This and the following are views of `memory`.
        update_mask: Input, float32 (height / TILE, width / TILE).
        image: Output and recurrent state, float32 (height, width).
        state: The bytes of the recurrent tensors, including `image`, and of the ring. They start as the zero state.
    """

    def __init__(self, plan: Plan, height: int, width: int, thread_count: int) -> None:
        self.plan = plan = Plan(plan.tensors.copy(), plan.terms.copy(), plan.operations.copy(), plan.constants)
        self._thread_count = thread_count
        self._executor = ThreadPoolExecutor(max(thread_count - 1, 1), thread_name_prefix="network")

        memory_layout.set_tensor_shapes(plan.tensors, height, width)
        sizes = memory_layout.compute_tensor_sizes(plan.tensors)
        offsets, scratch_offset = memory_layout.allocate_tensors(plan, sizes)
        sums_size, table_size = memory_layout.compute_scratch_sizes(plan)
        constants_offset = scratch_offset + thread_count * (sums_size + table_size)
        constants_end = constants_offset + len(plan.constants)
        self.memory = _allocate_aligned(constants_end + memory_layout.compute_overread_size(plan))
        self.memory[constants_offset:constants_end] = plan.constants

        base_address = self.memory.ctypes.data
        _relocate_plan(plan, base_address + offsets, base_address + constants_offset)
        sums_addresses = range(base_address + scratch_offset, base_address + constants_offset, sums_size + table_size)
        self._scratch_addresses = [(address, address + sums_size) for address in sums_addresses]

        buffers = [self.memory[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
        persistent = np.flatnonzero(plan.tensors["persistent"])
        for index in persistent:
            buffers[index].fill(int(plan.tensors["zero_point"][index]))
        self.state = self.memory[offsets[IMAGE_TENSOR] : sizes[persistent].sum()]
        self.voxels, self.update_mask, self.image = (
            _view_as_float32(buffers[index], plan.tensors[index])
            for index in (VOXELS_TENSOR, UPDATE_MASK_TENSOR, IMAGE_TENSOR)
        )

    def run_step(self) -> None:
        """Advance `state` by one step, from `voxels` and `update_mask`."""
        step_statistics = self.image.mean(), self.update_mask.max()
        counters = interpreter.create_job_counters(len(self.plan.operations), self._thread_count)
        # The futures need no wait: the caller's kernel returns only when every job is complete, and a worker that
        # starts after that claims no job.
        for thread_index in range(1, self._thread_count):
            self._executor.submit(self._run_thread, step_statistics, counters, thread_index)
        self._run_thread(step_statistics, counters, 0)

    def close(self) -> None:
        """Stop and join the worker threads. `run_step` must not be called afterwards."""
        self._executor.shutdown(cancel_futures=True)

    def _run_thread(self, step_statistics: tuple, counters: NDArray[np.int64], thread_index: int) -> None:
        tensors, terms, operations, _constants = self.plan
        scratch_addresses = self._scratch_addresses[thread_index]
        interpreter.run_operations(
            operations, terms, tensors, step_statistics, counters, scratch_addresses, thread_index
        )


def _relocate_plan(plan: Plan, buffer_addresses: NDArray[np.int64], constants_address: int) -> None:
    """Set each tensor's address from that of its buffer, and convert the offsets of constants to addresses."""
    tensors, terms, operations, _constants = plan
    border_sizes = tensors["border"] * (tensors["row_pitch"] + memory_layout.compute_pixel_sizes(tensors))
    tensors["address"] = buffer_addresses + border_sizes
    for column in (tensors["scales"], tensors["inverse_scales"], terms["weights"], terms["scales"], operations["bias"]):
        column += constants_address


def _allocate_aligned(size: int) -> NDArray[np.uint8]:
    buffer = np.zeros(size + CACHE_LINE_SIZE, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_SIZE
    return buffer[offset : offset + size]


def _view_as_float32(buffer: NDArray[np.uint8], tensor: np.void) -> NDArray[np.float32]:
    """Return a view of a tensor with no border, as (rows, columns, channels), or (rows, columns) for one channel."""
    shape = tensor["row_count"], tensor["column_count"], tensor["channel_count"]
    return np.ndarray(shape if shape[2] > 1 else shape[:2], np.float32, buffer.data)
