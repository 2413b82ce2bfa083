"""The step in PyTorch's own operators: the reference for the other backends. On CUDA it runs as a CUDA graph."""

import torch

from evhdr_ros.backends.base import Backend, BackendOptions
from evhdr_ros.backends.cuda.session import DeviceSession, StepFunction
from evhdr_ros.network import load_network
from evhdr_ros.network.step import StreamingStep


class TorchBackend(Backend):
    """Runs on the current CUDA device if there is one, and otherwise on the CPU."""

    name = "torch"

    def __init__(self, options: BackendOptions) -> None:
        self.on_gpu = torch.cuda.is_available()
        self.precisions = ("float16", "float32") if self.on_gpu else ("float32",)
        super().__init__(options)
        if options.threads:
            torch.set_num_threads(options.threads)
        self._step = load_step(options, self.precision)
        self._step_function: StepFunction = self._step
        device_name = "CPU"
        if self.on_gpu:
            device_name = torch.cuda.get_device_name()
            torch.backends.cudnn.benchmark = True
            if options.compile:
                self._step_function = torch.compile(self._step, dynamic=False)
        self._description = f"torch, {device_name}, {self.precision}"

    def create_session(self, height: int, width: int) -> DeviceSession:
        zero_state = self._step.create_zero_state(height, width)
        return DeviceSession(self._step_function, zero_state, self.ring.history_length, self._description)


def load_step(options: BackendOptions, precision: str) -> StreamingStep:
    """Return the step in `precision` and channels-last format, on the GPU if there is one."""
    step = StreamingStep(load_network(options.weights), options.lookahead).requires_grad_(False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return step.to(device, getattr(torch, precision), memory_format=torch.channels_last)  # type: ignore[call-overload]
