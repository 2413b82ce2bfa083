"""Measures the range of each tensor on calibration clips, and creates quantized plans from it."""

from collections.abc import Iterator

import numpy as np
import torch

from evhdr_ros.backends.base import BackendError
from evhdr_ros.backends.int8.packing import ChannelStatistics, PlanBuilder
from evhdr_ros.backends.int8.plan import Plan
from evhdr_ros.backends.int8.quantization import MAX_WEIGHT, FloatArray
from evhdr_ros.backends.int8.tracing import StepTrace
from evhdr_ros.network.step import StreamingStep, get_input_shapes

CANDIDATE_COUNT = 8


@torch.no_grad()
def create_candidate_plans(step: StreamingStep, clips: FloatArray) -> list[Plan]:
    """Calibrate `step` on `clips`, (clips, windows, height, width, BINS), and return CANDIDATE_COUNT plans.

    The plans differ only in their weights' scales, and so in their rounding errors. Those are effectively random, and
    can change the output's error by a factor of 3.

    Raises:
        BackendError: A tensor has a NaN or infinite value.
    """
    statistics_by_step = []
    for trace in _trace_clips(step, clips):
        statistics_by_step.append([_measure_channels(spec.value.numpy()) for spec in trace.tensor_specs.values()])
    statistics = [_merge_statistics(tensor_steps) for tensor_steps in zip(*statistics_by_step, strict=True)]
    if not np.isfinite(np.concatenate(statistics, 1)).all():
        raise BackendError("int8 calibration failed: the network's activations are not finite")
    # Every step has the same graph, so the last trace represents them all.
    return [PlanBuilder(trace, statistics, MAX_WEIGHT - index).build_plan() for index in range(CANDIDATE_COUNT)]


def _trace_clips(step: StreamingStep, clips: FloatArray) -> Iterator[StepTrace]:
    """Yield a trace for each window. Each clip starts from the zero state."""
    height, width = clips.shape[2:4]
    _voxels_shape, update_mask_shape = get_input_shapes(height, width)
    for clip in torch.from_numpy(clips):
        state = step.create_zero_state(height, width)
        for voxels in clip:
            trace = StepTrace(step, voxels[None], torch.ones(update_mask_shape), state)
            yield trace
            state = trace.next_state


def _measure_channels(values: FloatArray) -> ChannelStatistics:
    axes = 0, 2, 3
    return ChannelStatistics(values.min(axes, initial=0), values.max(axes, initial=0), values.mean(axes))


def _merge_statistics(statistics: tuple[ChannelStatistics, ...]) -> ChannelStatistics:
    minimums, maximums, means = zip(*statistics, strict=True)
    return ChannelStatistics(np.min(minimums, 0), np.max(maximums, 0), np.mean(means, 0))
