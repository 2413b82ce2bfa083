"""The kernel that executes a plan's operations on several threads, with work stealing and no locks.

A job is one output row of an operation (`rows_per_job`, in general). A spin barrier separates the operations.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends.cache import compute_code_digest
from evhdr_ros.backends.int8 import deformable_sampling, feature_ops, image_ops
from evhdr_ros.backends.int8.codegen import INT32, emit_call
from evhdr_ros.backends.int8.convolution import convolve_row
from evhdr_ros.backends.int8.plan import CACHE_LINE_SIZE, Opcode
from evhdr_ros.backends.int8.tensor_access import clear_border
from evhdr_ros.jit import inlined, intrinsic, kernel


def create_job_counters(operation_count: int, thread_count: int) -> NDArray[np.int64]:
    """Return the zeroed counters for one step, with a cache line for each to prevent false sharing.

    For each operation, counter i < `thread_count` counts the claims on partition i, and the last the completed jobs.
    """
    return np.zeros((operation_count, thread_count + 1, CACHE_LINE_SIZE // np.dtype(np.int64).itemsize), np.int64)


def _create_kernel(source_digest: str) -> Callable[..., None]:
    """Numba's cache key includes closure values, so `source_digest` invalidates it when an inlined file changes."""

    @kernel
    def run_operations(
        operations: NDArray,
        terms: NDArray,
        tensors: NDArray,
        step_statistics: tuple[np.float32, np.float32],
        counters: NDArray[np.int64],
        scratch_addresses: tuple[int, int],
        thread_index: int,
    ) -> None:
        """Run one thread's part of a step, and return when the whole step is complete.

        The thread runs its own partition of each operation, whose rows are likely in its CPU cache, then steals from
        the others. `step_statistics` is (image mean, update mask maximum), and `scratch_addresses` is the thread's
        (convolution sums, sampling table).
        """
        source_digest  # noqa: B018
        image_mean, max_update = step_statistics
        sums_address, table_address = scratch_addresses
        thread_count = counters.shape[1] - 1
        for operation_index in range(len(operations)):
            operation = operations[operation_index]
            job_count = tensors[operation.output].row_count // operation.rows_per_job
            completed_count = 0
            for partition_offset in range(thread_count):
                partition = (thread_index + partition_offset) % thread_count
                first_job = job_count * partition // thread_count
                end_job = job_count * (partition + 1) // thread_count
                job = first_job + _fetch_add(counters[operation_index, partition], 1)
                while job < end_job:
                    _run_job(operation, terms, tensors, job, sums_address, table_address, image_mean, max_update)
                    completed_count += 1
                    job = first_job + _fetch_add(counters[operation_index, partition], 1)
            _fetch_add(counters[operation_index, thread_count], completed_count)
            while _fetch_add(counters[operation_index, thread_count], 0) < job_count:
                _yield_cpu()

    return run_operations


@inlined
def _run_job(
    operation: Any,
    terms: Any,
    tensors: Any,
    y: int,
    sums_address: int,
    table_address: int,
    image_mean: np.float32,
    max_update: np.float32,
) -> None:
    convolve_row(operation, terms, tensors, y, sums_address)
    if operation.opcode == Opcode.CONVOLVE:
        feature_ops.finish_convolution(operation, tensors, y, sums_address)
    elif operation.opcode == Opcode.SAMPLE_DEFORMABLE:
        deformable_sampling.sample_row(operation, tensors, y, sums_address, table_address)
    elif operation.opcode == Opcode.UPDATE_LSTM:
        feature_ops.update_lstm(operation, tensors, y, sums_address)
    elif operation.opcode == Opcode.CORRECT_IMAGE:
        image_ops.correct_image(operation, tensors, y, sums_address, image_mean)
    elif operation.opcode == Opcode.ENCODE_COUNTS:
        image_ops.encode_counts(operation, tensors, y)
    elif operation.opcode == Opcode.NORMALIZE_IMAGE:
        image_ops.normalize_image(operation, tensors, y, image_mean)
    elif operation.opcode == Opcode.AVERAGE_PROFILE:
        feature_ops.average_profile(operation, tensors, y)
    elif operation.opcode == Opcode.APPLY_ATTENTION:
        feature_ops.apply_attention(operation, tensors, y)
    elif operation.opcode == Opcode.BLEND_STATE:
        feature_ops.blend_state(operation, tensors, y)
    elif operation.opcode == Opcode.BLEND_IMAGE:
        image_ops.blend_image(operation, tensors, y, image_mean, max_update)
    else:
        feature_ops.copy_row(operation, tensors, y)
    clear_border(tensors[operation.output], y)


@intrinsic
def _fetch_add(_typing_context: Any, counter: Any, increment: Any) -> Any:
    """Atomically add `increment` to `counter[0]`, with acquire-release ordering, and return its previous value."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", pointer, arguments[1], "acq_rel")

    return numba.int64(counter, numba.int64), generate_code


@intrinsic
def _yield_cpu(_typing_context: Any) -> Any:
    return numba.int32(), lambda _context, builder, *_: emit_call(builder, "sched_yield", INT32)


run_operations = _create_kernel(compute_code_digest())
