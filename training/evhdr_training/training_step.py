"""One optimizer step: truncated backpropagation through a sequence, without synchronizing with the device.

On CUDA, the forward and backward passes of each batch shape are one CUDA graph, and the optimizer step is another.
The only operation between the two is the all-reduce of data-parallel training.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from evhdr_ros.events import BINS
from evhdr_ros.network.model import Network
from evhdr_ros.network.operators import RecurrentState
from evhdr_training.data.clip import Clip
from evhdr_training.data.streams import SequenceStream
from evhdr_training.losses.objective import Objective
from evhdr_training.optimizer import Optimizer
from evhdr_training.recipe import Recipe
from evhdr_training.simulator.sensor_simulator import BatchShape
from evhdr_training.unroll import SequenceUnroller

STATE_SIZE = len(RecurrentState._fields)
WARM_UP_CALLS = 2  # before a capture: compilation, cuDNN's algorithm search and lazy initialization


class StepInputs(NamedTuple):
    """The tensors at fixed addresses that the passes of one batch shape read."""

    clip: Clip
    thresholds: Tensor
    is_causal: Tensor
    is_recorded: Tensor
    state: list[Tensor]  # overwritten with the state after the sequence


class TrainingStep:
    """Trains `network` on its device, optionally distilling `teacher`. On CUDA, the constructor compiles everything."""

    def __init__(self, network: Network, objective: Objective, recipe: Recipe, teacher: Network | None = None) -> None:
        self.network, self.optimizer = network, Optimizer(network, recipe.training)
        self._recipe, self._device = recipe, self.optimizer.gradients.device
        self._is_cuda = self._device.type == "cuda"
        self._networks = [network, teacher] if teacher else [network]
        if self._is_cuda:
            torch.backends.cudnn.benchmark = True
            for model in self._networks:
                _enable_triton_sampling(model)
        use_compiler = self._is_cuda and recipe.training.compile
        self._unrollers = [SequenceUnroller(model, use_compiler) for model in self._networks]
        self._compute_terms = torch.compile(objective.forward, dynamic=False) if use_compiler else objective.forward

        self._metric_names = [*objective.list_term_names(has_teacher=teacher is not None), "gradient_norm"]
        self._loss_terms = torch.zeros(len(self._metric_names) - 1, device=self._device)
        self._metric_sums = torch.zeros(len(self._metric_names) + 1, device=self._device)  # then the finite steps
        self._step_count = 0

        self._capture_stream = torch.cuda.Stream() if self._is_cuda and recipe.training.graphs else None
        shapes = dict.fromkeys(map(recipe.data.get_batch_shape, range(recipe.data.streams)))
        self._inputs = {shape: self._allocate_inputs(BatchShape(*shape)) for shape in sorted(shapes, reverse=True)}
        self._gradient_passes = {
            shape: self._capture_graph(partial(self._compute_gradients, inputs))
            for shape, inputs in self._inputs.items()
        }
        self._optimizer_pass = self._capture_graph(self._apply_gradients, before_warm_up=self._invalidate_gradients)

    def train_sequence(self, stream: SequenceStream, learning_rate: float) -> None:
        """Enqueue one update on the next sequence of `stream`. An update with non-finite gradients changes nothing."""
        if stream.has_started:
            for _ in range(self._recipe.data.coast):
                with torch.no_grad(), self._enter_autocast():
                    _, stream.state = self._run_networks(stream.read_sequence().voxels, stream.is_causal, stream.state)
        inputs = self._inputs[stream.shape]
        stream.state = stream.state or self._create_state(stream.shape)
        buffers = (*inputs.clip, inputs.thresholds, inputs.is_causal, *inputs.state)
        values = (*stream.read_sequence(), stream.source.thresholds, stream.is_causal, *stream.state)
        for buffer, value in zip(buffers, values, strict=True):
            buffer.copy_(value)
        inputs.is_recorded.fill_(stream.source.is_recorded)
        self._gradient_passes[stream.shape]()
        stream.state = [tensor.clone() for tensor in inputs.state]
        if dist.is_initialized():
            dist.all_reduce(self.optimizer.gradients.div_(dist.get_world_size()))
        self.optimizer.learning_rate.fill_(learning_rate)
        self._optimizer_pass()
        self._step_count += 1

    def collect_metrics(self) -> tuple[dict[str, float], int]:
        """Wait for the device. Return the mean metrics and the number of skipped updates since the previous call."""
        *sums, finite_count = self._metric_sums.tolist()
        skipped_count = self._step_count - round(finite_count)
        self._metric_sums.zero_()
        self._step_count = 0
        if not finite_count:
            return {}, skipped_count
        return {name: total / finite_count for name, total in zip(self._metric_names, sums, strict=True)}, skipped_count

    @torch.no_grad()
    def infer_sequence(self, stream: SequenceStream) -> tuple[Tensor, Clip]:
        """Return the network's output for the next sequence of `stream`, and the windows that it belongs to.

        This is not compiled, so it accepts any batch shape.
        """
        clip, state = stream.read_sequence(), stream.state or self._create_state(stream.shape)[:STATE_SIZE]
        with self._enter_autocast():
            output, next_state = SequenceUnroller(self.network).run_sequence(clip.voxels, stream.is_causal, state)
        stream.state = list(next_state)
        return output, self._trim_context(clip)

    def _compute_gradients(self, inputs: StepInputs) -> None:
        self.optimizer.gradients.zero_()
        with self._enter_autocast():
            outputs, next_state = self._run_networks(inputs.clip.voxels, inputs.is_causal, inputs.state)
            clip = self._trim_context(inputs.clip)
            terms = self._compute_terms(outputs[0], clip, inputs.thresholds, inputs.is_recorded, *outputs[1:])
        loss_terms = torch.stack(list(terms.values()))
        loss_terms.sum().backward()
        with torch.no_grad():
            self._loss_terms.copy_(loss_terms)
            for buffer, value in zip(inputs.state, next_state, strict=True):
                buffer.copy_(value.nan_to_num(0, 0, 0))

    def _apply_gradients(self) -> None:
        norm = self.optimizer.step()[None]
        metrics = torch.cat([self._loss_terms, norm, torch.ones_like(norm)])
        self._metric_sums.add_((metrics * norm.isfinite()).nan_to_num(0, 0, 0))

    def _invalidate_gradients(self) -> None:
        """Make the next optimizer step change nothing."""
        self.optimizer.gradients.fill_(torch.nan)

    def _run_networks(
        self, voxels: Tensor, is_causal: Tensor, state: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the output of the network and of its teacher, and their concatenated states."""
        outputs: list[Tensor] = []
        next_state: list[Tensor] = []
        for index, unroller in enumerate(self._unrollers):
            with torch.set_grad_enabled(torch.is_grad_enabled() and unroller.network is self.network):
                output, model_state = unroller.run_sequence(voxels, is_causal, state[index * STATE_SIZE :][:STATE_SIZE])
            outputs.append(output)
            next_state += model_state
        return outputs, next_state

    def _capture_graph(
        self, function: Callable[[], None], before_warm_up: Callable[[], None] = lambda: None
    ) -> Callable[[], None]:
        """Return a function that replays `function` as a CUDA graph, or `function` itself if graphs are not in use."""
        if not self._is_cuda:
            return function
        stream = self._capture_stream or torch.cuda.current_stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                before_warm_up()
                function()
        torch.cuda.synchronize()
        if self._capture_stream is None:
            return function
        graph = torch.cuda.CUDAGraph()
        # In the default mode, a CUDA call from NCCL's watchdog thread would invalidate the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
        return graph.replay

    def _allocate_inputs(self, shape: BatchShape) -> StepInputs:
        sequence_count, height, width = shape
        window_count = self._recipe.data.frames + 2 * self._recipe.network.neighbours
        with self._device:
            targets = torch.zeros(window_count, sequence_count, height, width)
            voxels = torch.zeros(window_count, sequence_count, BINS, height, width)
            return StepInputs(
                Clip(voxels, targets, torch.ones_like(targets)),
                thresholds=torch.ones(sequence_count),
                is_causal=torch.zeros(sequence_count, dtype=torch.bool),
                is_recorded=torch.zeros((), dtype=torch.bool),
                state=self._create_state(shape),
            )

    def _create_state(self, shape: BatchShape) -> list[Tensor]:
        dtype = torch.bfloat16 if self._is_cuda else None
        return [tensor for model in self._networks for tensor in model.create_initial_state(*shape, dtype)]

    def _trim_context(self, clip: Clip) -> Clip:
        """Remove the N windows at each end of `clip`, which have no output."""
        radius = self._recipe.network.neighbours
        return clip.select_windows(slice(radius, len(clip.voxels) - radius))

    def _enter_autocast(self) -> torch.autocast:
        # Most CPUs only emulate bfloat16. Autocast's weight cache is incompatible with CUDA graphs.
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_cuda, cache_enabled=False)


def _enable_triton_sampling(network: Network) -> None:
    if find_spec("triton") and network.architecture.features.bit_count() == 1:  # Triton's blocks are powers of two
        from evhdr_training.deformable_triton import TritonSampling

        network.set_operators(TritonSampling())
