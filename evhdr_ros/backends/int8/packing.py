"""Quantizes a traced step, and packs its weights in the order that this CPU's convolution kernel reads them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends.int8.codegen import FLOAT32_SIZE
from evhdr_ros.backends.int8.convolution import LANE_SIZE, TILE_CHANNELS
from evhdr_ros.backends.int8.graph import ConvolutionTerm, Operation, TensorSpec
from evhdr_ros.backends.int8.instruction_sets import INSTRUCTION_SET
from evhdr_ros.backends.int8.plan import (
    CACHE_LINE_SIZE,
    MAX_OPERANDS,
    NO_TENSOR,
    OPERATION_DTYPE,
    TENSOR_DTYPE,
    TERM_DTYPE,
    Opcode,
    Plan,
    round_up,
)
from evhdr_ros.backends.int8.quantization import FloatArray, compute_activation_scales, quantize_weights
from evhdr_ros.backends.int8.tracing import StepTrace


class ChannelStatistics(NamedTuple):
    """One value per channel of a tensor, over the calibration clips. The range includes 0."""

    minimum: FloatArray
    maximum: FloatArray
    mean: FloatArray


class PlanBuilder:
    """Builds one plan from `trace`, the `statistics` of its tensors in order, and `quantize_weights`' `max_weight`."""

    def __init__(self, trace: StepTrace, statistics: list[ChannelStatistics], max_weight: int) -> None:
        specs = list(trace.tensor_specs.values())
        self._operations = trace.operations
        self._max_weight = max_weight
        self._statistics = dict(zip(specs, statistics, strict=True))
        self._tensor_indices = {spec: index for index, spec in enumerate(specs)}
        self._tensors = np.zeros(len(specs), TENSOR_DTYPE).view(np.recarray)
        self._activation_scales: dict[TensorSpec, FloatArray] = {}
        self._terms: list[NDArray] = []
        self._constants = bytearray()

    def build_plan(self) -> Plan:
        """Return the plan. Call it only once."""
        for spec, index in self._tensor_indices.items():
            self._set_tensor_format(self._tensors[index], spec)
        operations = np.stack([self._pack_operation(operation) for operation in self._operations])
        tensors = self._tensors.view(TENSOR_DTYPE, np.ndarray)
        return Plan(tensors, np.stack(self._terms), operations, np.frombuffer(self._constants, np.uint8))

    def _set_tensor_format(self, tensor: Any, spec: TensorSpec) -> None:
        format_source = spec.resolve_format_source()
        channel_count = format_source.value.shape[1]
        group_size = channel_count if format_source.is_unpadded else round_up(channel_count)
        tensor.extent = spec.extent
        tensor.stride = spec.stride
        tensor.persistent = spec.is_persistent
        tensor.channel_count = spec.group_count * group_size
        if format_source.is_float32:
            tensor.element_size = FLOAT32_SIZE
            return
        minimum, maximum, _mean = (_pad_groups(values, 1, group_size) for values in self._statistics[format_source])
        scales, tensor.zero_point = compute_activation_scales(minimum, maximum)
        self._activation_scales[spec] = np.tile(scales, spec.group_count)
        tensor.element_size = 1
        tensor.border = 1
        tensor.scales = self._add_constant(scales)
        tensor.inverse_scales = self._add_constant(1 / scales)

    def _pack_operation(self, operation: Operation) -> NDArray:
        first_term = len(self._terms)
        bias = operation.bias.numpy().copy()
        for term in operation.terms:
            bias += self._add_term(operation, term)
        bias = _arrange_output_channels(operation, bias)
        bank_count = 2 if operation.pixel_shuffle else 1
        operands = [self._tensor_indices[spec] for spec in operation.operands]
        return _create_record(
            OPERATION_DTYPE,
            opcode=operation.opcode,
            output=self._tensor_indices[operation.output],
            activation=operation.activation,
            first_term=first_term,
            end_term=len(self._terms),
            bias=self._add_constant(bias),
            sum_channels=len(bias) // bank_count,
            bank_count=bank_count,
            rows_per_job=2 if operation.opcode == Opcode.CORRECT_IMAGE else 1,
            operands=operands + [NO_TENSOR] * (MAX_OPERANDS - len(operands)),
        )

    def _add_term(self, operation: Operation, term: ConvolutionTerm) -> FloatArray:
        """Append `term` to the table, and return its correction to the operation's bias."""
        input_index = self._tensor_indices[term.input]
        tensor = self._tensors[input_index]
        tensor.border = max(tensor.border, term.padding)
        group_count = term.input.group_count
        group_size = tensor.channel_count // group_count
        weight = _pad_groups(term.weight.numpy().swapaxes(0, 1), group_count, group_size).swapaxes(0, 1)

        if tensor.element_size == FLOAT32_SIZE:
            scales, bias = np.ones(len(weight), np.float32), np.zeros(len(weight), np.float32)
        else:
            # Fold the input's scales into the weights, and its zero point into the bias.
            input_scales = self._activation_scales[term.input]
            input_means = _pad_groups(self._statistics[term.input].mean, group_count, group_size) / input_scales
            weight, scales, bias = quantize_weights(
                weight * input_scales[:, None, None], input_means, INSTRUCTION_SET.saturates_pairs, self._max_weight
            )
            bias -= scales * (tensor.zero_point - INSTRUCTION_SET.input_offset) * weight.sum((1, 2, 3))

        # The kernel reads (channel tiles, lanes of the channels-last window, TILE_CHANNELS, elements of a lane).
        filters = _arrange_output_channels(operation, weight.transpose(0, 2, 3, 1).reshape(len(weight), -1))
        tiles = filters.reshape(len(filters) // TILE_CHANNELS, TILE_CHANNELS, -1, LANE_SIZE // tensor.element_size)
        record = _create_record(
            TERM_DTYPE,
            input=input_index,
            kernel_size=weight.shape[2],
            stride=term.stride,
            padding=term.padding,
            weights=self._add_constant(tiles.swapaxes(1, 2)),
            scales=self._add_constant(_arrange_output_channels(operation, scales)),
        )
        self._terms.append(record)
        return bias

    def _add_constant(self, values: NDArray) -> int:
        """Append `values` to the constants, padded to a multiple of CACHE_LINE_SIZE, and return their byte offset."""
        offset = len(self._constants)
        self._constants += values.tobytes().ljust(round_up(values.nbytes, CACHE_LINE_SIZE), b"\0")
        return offset


def _create_record(dtype: np.dtype, **fields: Any) -> NDArray:
    record = np.zeros((), dtype)
    for name, value in fields.items():
        record[name] = value
    return record


def _arrange_output_channels(operation: Operation, values: NDArray) -> NDArray:
    """Reorder and pad axis 0 of `values` from the layer's output channels to the channels of the convolution sums."""
    if operation.pixel_shuffle:  # from (channels, 4 subpixels) to (4 subpixels, channels)
        values = values.reshape(-1, 4, *values.shape[1:]).swapaxes(0, 1).reshape(values.shape)
    if operation.pixel_shuffle or operation.opcode == Opcode.UPDATE_LSTM:  # four subpixels, or four gates
        return _pad_groups(values, 4, round_up(len(values) // 4))
    return _pad_groups(values, 1, round_up(len(values), TILE_CHANNELS))


def _pad_groups(values: NDArray, group_count: int, padded_size: int) -> NDArray:
    """Split axis 0 of `values` into `group_count` equal groups, and pad each with zeros to `padded_size`."""
    group_size, element_shape = len(values) // group_count, values.shape[1:]
    padded = np.zeros((group_count, padded_size, *element_shape), values.dtype)
    padded[:, :group_size] = values.reshape(group_count, group_size, *element_shape)
    return padded.reshape(group_count * padded_size, *element_shape)
