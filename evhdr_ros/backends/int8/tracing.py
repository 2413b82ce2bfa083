"""Records the graph of one streaming step while computing it in float32."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from evhdr_ros.backends.int8.graph import ConvolutionTerm, Operation, TensorSpec
from evhdr_ros.backends.int8.plan import ActivationCode, Extent, Opcode
from evhdr_ros.network import elementwise
from evhdr_ros.network.architecture import TAPS
from evhdr_ros.network.deformable import split_prediction
from evhdr_ros.network.fusion import Fusion
from evhdr_ros.network.layers import Conv
from evhdr_ros.network.operators import Activation, Operators, RecurrentState, upsample_nearest
from evhdr_ros.network.step import StreamingStep

ACTIVATION_CODES: dict[Any, ActivationCode] = {
    None: ActivationCode.IDENTITY,
    elementwise.apply_relu: ActivationCode.RELU,
    elementwise.apply_tanh: ActivationCode.TANH,
}


class UnstackedBatch(tuple[Tensor, ...]):
    """A batch as separate tensors, because a plan has no batch axis."""

    def chunk(self, _chunk_count: int) -> "UnstackedBatch":
        """Return the batch's elements, as `Tensor.chunk` does for a stacked batch."""
        return self


class StepTrace(Operators):
    """Runs `step(voxels, update_mask, *state)` with itself installed as the network's operators, and records the graph.

    Attributes:
        operations: The operations, in run order.
        tensor_specs: The plan's tensors in index order, keyed by their values. The step's inputs come first.
        next_state: The step's result.
    """

    def __init__(self, step: StreamingStep, voxels: Tensor, update_mask: Tensor, state: Sequence[Tensor]) -> None:
        self.operations: list[Operation] = []
        self.tensor_specs: dict[Tensor, TensorSpec] = {}
        self._image_height = voxels.shape[1]
        self._image_pairs: dict[Tensor, list[TensorSpec]] = {}  # from a pixel-unshuffled pair to its two images

        for tensor in (voxels.permute(0, 3, 1, 2), update_mask):
            self._add_tensor(tensor, is_float32=True, is_unpadded=True, is_persistent=True)
        state_specs = [self._add_tensor(tensor, is_persistent=True) for tensor in state]
        step.network.set_operators(self)
        self.next_state = step(voxels, update_mask, *state)

        # `blend_state` updates the recurrent tensors in place. The rest of the state is the ring, which is shifted.
        ring_start = len(RecurrentState._fields)
        for spec, next_value in zip(state_specs[ring_start:], self.next_state[ring_start:], strict=True):
            spec.format_source = self.tensor_specs[next_value]
            self._add_operation(Opcode.COPY, spec, spec.format_source)

    def convolve(
        self,
        layer: Conv,
        inputs: Sequence[Any],
        input_activation: Activation,
        addend: Any,
        output_activation: Activation,
    ) -> Any:
        if isinstance(inputs[0], UnstackedBatch):
            elements = zip(zip(*inputs, strict=True), addend or [None] * len(inputs[0]), strict=True)
            return UnstackedBatch(
                self.convolve(layer, element_inputs, input_activation, element_addend, output_activation)
                for element_inputs, element_addend in elements
            )
        if input_activation:
            inputs = [self._apply_activation(tensor, input_activation) for tensor in inputs]
        weights = layer.weight.split([tensor.shape[1] for tensor in inputs], 1)
        terms = []
        for tensor, weight in zip(inputs, weights, strict=True):
            terms += self._create_terms(layer, tensor, weight)
        output = super().convolve(layer, inputs, None, addend, output_activation)
        self._add_operation(
            Opcode.CONVOLVE,
            self._add_tensor(output),
            *self._get_optional_operands(addend),
            activation=ACTIVATION_CODES[output_activation],
            terms=terms,
            bias=layer.bias,
            pixel_shuffle=layer.shuffle,
        )
        return output

    def encode_counts(self, voxels: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        total, encoded = super().encode_counts(voxels, dtype)
        self._add_operation(Opcode.ENCODE_COUNTS, self._add_tensor(encoded, is_unpadded=True), self._add_image(total))
        return total, encoded

    def create_batch(self, tensors: Sequence[Tensor]) -> UnstackedBatch:
        return UnstackedBatch(tensors)

    def apply_deformable_conv(self, features: Any, predicted: Any, layer: Conv, coarser: Any) -> Any:
        if isinstance(features, UnstackedBatch):
            elements = zip(features, predicted, coarser or [None] * len(features), strict=True)
            return UnstackedBatch(
                self.apply_deformable_conv(element_features, element_predicted, layer, element_coarser)
                for element_features, element_predicted, element_coarser in elements
            )
        # With a permutation in place of the 1x1 convolution, `deform_conv` returns the samples themselves.
        permute_channels: Any = _group_channels_by_tap
        samples = self.deform_conv(features, *split_prediction(predicted), permute_channels)
        samples_spec = self._add_tensor(samples, group_count=TAPS, format_source=self.tensor_specs[features])
        self._fuse_with_convolution(predicted, Opcode.SAMPLE_DEFORMABLE, samples_spec, self.tensor_specs[features])

        term = ConvolutionTerm(samples_spec, _group_channels_by_tap(layer.weight))
        output = F.conv2d(samples, term.weight, layer.bias) + (0 if coarser is None else upsample_nearest(coarser))
        operands = self._get_optional_operands(coarser)
        self._add_operation(Opcode.CONVOLVE, self._add_tensor(output), *operands, terms=[term], bias=layer.bias)
        return output

    def apply_attention(self, fusion: Fusion, features: Sequence[Tensor]) -> Tensor:
        inputs = [self.tensor_specs[tensor] for tensor in features]
        if fusion.attention:
            row_means = [self._add_average(spec, Extent.ROW_PROFILE, axis=3) for spec in inputs]
            column_means = [self._add_average(spec, Extent.COLUMN_PROFILE, axis=2) for spec in inputs]
            global_means = [self._add_average(spec, Extent.GLOBAL, axis=2) for spec in row_means]
            profiles = row_means, column_means, global_means
            gates = [self._add_gates(layers, means) for layers, means in zip(fusion.gates, profiles, strict=True)]
            for input_index, input_gates in enumerate(zip(*gates, strict=True)):
                gain = elementwise.combine_gates(*(gate.value for gate in input_gates))
                gated = self._add_tensor(features[input_index] * gain)
                self._add_operation(Opcode.APPLY_ATTENTION, gated, inputs[input_index], *input_gates)
                inputs[input_index] = gated
        return self._add_pointwise_convolution(fusion.merge.weight, fusion.merge.bias, inputs).value

    def create_image_pair(
        self, image: Tensor, image_mean: Tensor, total: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        quarter_resolution, half_resolution = super().create_image_pair(image, image_mean, total, dtype)
        before_events, after_events = map(self._add_image, F.pixel_shuffle(half_resolution, 2).chunk(2, 1))
        self._add_operation(Opcode.NORMALIZE_IMAGE, before_events)
        self._add_operation(Opcode.NORMALIZE_IMAGE, after_events, self.tensor_specs[total])
        self._image_pairs = {pair: [before_events, after_events] for pair in (quarter_resolution, half_resolution)}
        return quarter_resolution, half_resolution

    def update_lstm_cell(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        hidden, next_cell = super().update_lstm_cell(gates, cell)
        hidden_spec, next_cell_spec = self._add_tensor(hidden), self._add_tensor(next_cell, is_float32=True)
        self._fuse_with_convolution(gates, Opcode.UPDATE_LSTM, hidden_spec, self.tensor_specs[cell], next_cell_spec)
        return hidden, next_cell

    def correct_image(self, image: Tensor, image_mean: Tensor, total: Tensor, head: Tensor) -> Tensor:
        corrected = super().correct_image(image, image_mean, total, head)
        self._fuse_with_convolution(head, Opcode.CORRECT_IMAGE, self._add_image(corrected), self.tensor_specs[total])
        return corrected

    def blend_state(self, previous: RecurrentState, proposed: RecurrentState, update_mask: Tensor) -> RecurrentState:
        for previous_value, proposed_value in zip(previous, proposed, strict=True):
            if proposed_value is not previous_value:
                state_spec, proposed_spec = self.tensor_specs[previous_value], self.tensor_specs[proposed_value]
                state_spec.format_source = proposed_spec
                opcode = Opcode.BLEND_IMAGE if previous_value is previous.image else Opcode.BLEND_STATE
                self._add_operation(opcode, state_spec, proposed_spec)
        return super().blend_state(previous, proposed, update_mask)

    def _apply_activation(self, tensor: Tensor, activation: Any) -> Tensor:
        output = activation(tensor)
        activation_code = ACTIVATION_CODES[activation]
        self._add_operation(
            Opcode.COPY, self._add_tensor(output), self.tensor_specs[tensor], activation=activation_code
        )
        return output

    def _create_terms(self, layer: Conv, tensor: Tensor, weight: Tensor) -> list[ConvolutionTerm]:
        """Return the terms for one of the layer's inputs.

        A convolution of the pixel-unshuffled image pair becomes a larger, strided convolution of each image.
        """
        if tensor not in self._image_pairs:
            return [ConvolutionTerm(self.tensor_specs[tensor], weight, layer.stride[0], int(layer.padding[0]))]
        factor = self._image_height // tensor.shape[2]
        image_weights = F.pixel_shuffle(weight, factor).chunk(2, 1)
        return [
            ConvolutionTerm(image, image_weight, stride=factor, padding=factor)
            for image, image_weight in zip(self._image_pairs[tensor], image_weights, strict=True)
        ]

    def _add_average(self, spec: TensorSpec, extent: Extent, axis: int) -> TensorSpec:
        mean = self._add_tensor(spec.value.mean(axis, keepdim=True), spec.stride, extent=extent, is_float32=True)
        self._add_operation(Opcode.AVERAGE_PROFILE, mean, spec)
        return mean

    def _add_gates(self, layers: Any, means: list[TensorSpec]) -> list[TensorSpec]:
        """Record the two-layer perceptron `layers` on the concatenated `means`, and return one gate for each."""
        hidden_layer, _relu, output_layer = layers
        hidden = self._add_pointwise_convolution(hidden_layer.weight, hidden_layer.bias, means, ActivationCode.RELU)
        parameters = zip(output_layer.weight.chunk(len(means)), output_layer.bias.chunk(len(means)), strict=True)
        return [
            self._add_pointwise_convolution(weight, bias, [hidden], ActivationCode.SIGMOID)
            for weight, bias in parameters
        ]

    def _add_pointwise_convolution(
        self,
        weight: Tensor,
        bias: Tensor,
        inputs: list[TensorSpec],
        activation: ActivationCode = ActivationCode.IDENTITY,
    ) -> TensorSpec:
        """Record a 1x1 convolution of the concatenated `inputs`, with a float32 output."""
        value = F.conv2d(torch.cat([spec.value for spec in inputs], 1), weight, bias)
        if activation == ActivationCode.RELU:
            value = torch.relu(value)
        elif activation == ActivationCode.SIGMOID:
            value = torch.sigmoid(value)
        output = self._add_tensor(value, inputs[0].stride, extent=inputs[0].extent, is_float32=True)
        input_weights = weight.chunk(len(inputs), 1)
        terms = [ConvolutionTerm(spec, input_weight) for spec, input_weight in zip(inputs, input_weights, strict=True)]
        self._add_operation(Opcode.CONVOLVE, output, activation=activation, terms=terms, bias=bias)
        return output

    def _get_optional_operands(self, tensor: Tensor | None) -> list[TensorSpec]:
        return [] if tensor is None else [self.tensor_specs[tensor]]

    def _add_tensor(self, value: Tensor, stride: int | None = None, **fields: Any) -> TensorSpec:
        spec = TensorSpec(value, stride or self._image_height // value.shape[2], **fields)
        self.tensor_specs[value] = spec
        return spec

    def _add_image(self, value: Tensor) -> TensorSpec:
        return self._add_tensor(value, is_float32=True, is_unpadded=True)

    def _add_operation(self, opcode: Opcode, output: TensorSpec, *operands: TensorSpec, **fields: Any) -> None:
        self.operations.append(Operation(opcode, output, operands, **fields))

    def _fuse_with_convolution(self, sums: Tensor, opcode: Opcode, output: TensorSpec, *operands: TensorSpec) -> None:
        """Change the convolution that produced `sums` to compute `output` directly, so that `sums` is never stored."""
        sums_spec = self.tensor_specs.pop(sums)
        operation = next(operation for operation in self.operations if operation.output is sums_spec)
        operation.opcode = opcode
        operation.output = output
        operation.operands = operands
        operation.pixel_shuffle = False  # CORRECT_IMAGE reads the unshuffled sums


def _group_channels_by_tap(tensor: Tensor) -> Tensor:
    """Reorder axis 1 from (channels, TAPS) to (TAPS, channels)."""
    return tensor.unflatten(1, (-1, TAPS)).transpose(1, 2).flatten(1, 2)
