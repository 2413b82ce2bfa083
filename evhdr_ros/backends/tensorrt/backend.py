"""The TensorRT backend."""

import torch

from evhdr_ros.backends.base import BackendOptions
from evhdr_ros.backends.cuda.background_build import CompiledBackend, Size
from evhdr_ros.backends.cuda.session import DeviceSession
from evhdr_ros.backends.pytorch import load_step
from evhdr_ros.backends.tensorrt.engine import Engine, build_engine, import_tensorrt


class TensorRtBackend(CompiledBackend):
    """Runs the step as a TensorRT engine, which is built for each image size."""

    name = "tensorrt"
    artifact_name = "the TensorRT engine"
    precisions = ("float16", "float32")

    def __init__(self, options: BackendOptions) -> None:
        trt = import_tensorrt()
        super().__init__(options, f"{trt.__name__} {trt.__version__}")

    def build_artifact(self, size: Size) -> bytes:
        return build_engine(self.options, self.precision, size)

    def load_artifact(self, artifact: bytes, size: Size) -> DeviceSession:
        channels_last_state = load_step(self.options, self.precision).create_zero_state(*size)
        # An engine's inputs and outputs are in NCHW order.
        state = [torch.zeros_like(tensor, memory_format=torch.contiguous_format) for tensor in channels_last_state]
        return DeviceSession(Engine(artifact, state), state, self.ring.history_length, self.description)
