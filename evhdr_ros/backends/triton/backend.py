"""The Triton backend."""

import torch
import triton

from evhdr_ros.backends.base import BackendError, BackendOptions
from evhdr_ros.backends.cuda.background_build import CompiledBackend, Size
from evhdr_ros.backends.cuda.session import DeviceSession
from evhdr_ros.backends.pytorch import load_step
from evhdr_ros.backends.triton.kernel_cache import install_cache_manager
from evhdr_ros.backends.triton.launcher import precompile_kernels
from evhdr_ros.backends.triton.operators import TritonOperators, supports_architecture
from evhdr_ros.network.step import StreamingStep, get_input_shapes

GRAPH_COUNT = 6  # the state is copied once per this many steps
MIN_TRITON_VERSION = (3, 6)
MIN_COMPUTE_CAPABILITY = (8, 0)


class TritonBackend(CompiledBackend):
    """Runs the step as fused float16 kernels, which are compiled for each image size."""

    name = "triton"
    artifact_name = "the Triton kernels"
    precisions = ("float16",)

    def __init__(self, options: BackendOptions) -> None:
        if tuple(map(int, triton.__version__.split(".")[:2])) < MIN_TRITON_VERSION:
            raise ImportError(f"Triton {triton.__version__} is too old")
        super().__init__(options, f"triton {triton.__version__}")
        if (capability := torch.cuda.get_device_capability()) < MIN_COMPUTE_CAPABILITY:
            raise BackendError(
                f"the triton backend needs compute capability {MIN_COMPUTE_CAPABILITY} (Ampere) or later, "
                f"got {capability}; use backend auto"
            )
        if not supports_architecture(self.architecture):
            raise BackendError(
                f"the triton backend does not support the channel counts of {options.weights}; use backend auto"
            )
        try:
            install_cache_manager()
        except OSError as error:
            raise BackendError(f"the triton backend needs a temporary directory ({error}); set TMPDIR") from error

    def build_artifact(self, size: Size) -> bytes:
        step = self._load_step()
        voxels, update_mask = (torch.zeros(shape, device="cuda") for shape in get_input_shapes(*size))
        precompile_kernels(lambda: step(voxels, update_mask, *step.create_zero_state(*size)))
        return b""  # the kernels are in Triton's cache; our entry records only that they were validated

    def load_artifact(self, artifact: bytes, size: Size) -> DeviceSession:
        step = self._load_step()
        zero_state = step.create_zero_state(*size)
        return DeviceSession(step, zero_state, self.ring.history_length, self.description, GRAPH_COUNT)

    def _load_step(self) -> StreamingStep:
        step = load_step(self.options, self.precision)
        step.network.set_operators(TritonOperators())
        return step
