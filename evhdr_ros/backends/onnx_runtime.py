"""The step in ONNX Runtime on the CPU. With its model in the cache, it starts without importing PyTorch."""

import logging

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from evhdr_ros.backends.base import Backend, BackendOptions
from evhdr_ros.backends.cache import CacheEntry
from evhdr_ros.backends.host import HostSession, get_thread_count
from evhdr_ros.events import BINS
from evhdr_ros.network.architecture import PYRAMID_STRIDES

NUMPY_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
ERROR_SEVERITY = 3  # ONNX Runtime's log level
IMAGE_INPUT_NAME = "state_0"

log = logging.getLogger(__name__)


class OnnxSession(HostSession):
    """Runs `model`, a result of `export_onnx`, at `height` and `width`. 0 `threads` selects the default count."""

    def __init__(self, model: bytes, height: int, width: int, history_length: int, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = get_thread_count(threads)
        options.log_severity_level = ERROR_SEVERITY
        options.add_session_config_entry("session.force_spinning_stop", "1")  # no busy-waiting between steps
        for stride in (1, 2, *PYRAMID_STRIDES):
            options.add_free_dimension_override_by_name(f"height_{stride}", height // stride)
            options.add_free_dimension_override_by_name(f"width_{stride}", width // stride)
        self._runtime_session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.voxels = np.zeros((height, width, BINS), np.float32)
        self._state = {  # its arrays are replaced and never modified, so `_initial_state` can share them
            model_input.name: np.zeros(model_input.shape, NUMPY_DTYPES[model_input.type])
            for model_input in self._runtime_session.get_inputs()
            if model_input.name.startswith("state_")
        }
        self._prime_ring(history_length)
        self._initial_state = self._state

    @property
    def description(self) -> str:
        return "onnx, CPU, float32"

    def write_log_image(self, log_image: NDArray[np.float32]) -> None:
        self._state = self._state | {IMAGE_INPUT_NAME: log_image[None, None].copy()}

    def reset_state(self) -> None:
        self._state = self._initial_state

    def _compute_step(self, update_mask: NDArray[np.float32]) -> NDArray[np.float32]:
        inputs = {"voxels": self.voxels[None], "update": update_mask[None, None], **self._state}
        outputs = self._runtime_session.run([f"next_{name}" for name in self._state], inputs)
        self._state = dict(zip(self._state, outputs, strict=True))
        return self._state[IMAGE_INPUT_NAME][0, 0]


class OnnxBackend(Backend):
    """Exports one model with dynamic height and width, and caches it."""

    name = "onnx"
    precisions = ("float32",)

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        self._model = CacheEntry("onnx", options).get_or_create(self._export_model)

    def create_session(self, height: int, width: int) -> OnnxSession:
        return OnnxSession(self._model, height, width, self.ring.history_length, self.options.threads)

    def _export_model(self) -> bytes:
        from evhdr_ros.backends.export import export_onnx

        log.info("exporting the network to ONNX; this takes a few seconds, and the result is cached")
        return export_onnx(self.options, "float32")
