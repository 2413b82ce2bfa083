"""The implementations of the streaming step, behind one interface."""

import ctypes
import logging
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from evhdr_ros.backends.base import Backend, BackendError, BackendOptions, InferenceSession
from evhdr_ros.config.constants import BACKENDS, PRECISIONS

__all__ = ["BACKENDS", "PRECISIONS", "Backend", "BackendError", "BackendOptions", "InferenceSession", "open_backend"]


class BackendSpec(NamedTuple):
    """A backend's location. Its module is imported on demand, because its dependencies are optional or slow to load."""

    module_name: str  # relative to this package
    class_name: str
    requirements: str  # arguments for `pip install`


BACKEND_SPECS = {
    "torch": BackendSpec("pytorch", "TorchBackend", "torch"),
    "onnx": BackendSpec("onnx_runtime", "OnnxBackend", "onnx onnxruntime torch"),
    "numba": BackendSpec("int8.backend", "NumbaBackend", "torch"),
    "triton": BackendSpec("triton.backend", "TritonBackend", "torch 'triton>=3.6'"),
    "tensorrt": BackendSpec("tensorrt.backend", "TensorRtBackend", "tensorrt onnx torch"),
}
CUDA_PREFERENCE_ORDER = ("triton", "tensorrt", "torch", "numba", "onnx")
CPU_PREFERENCE_ORDER = ("numba", "onnx", "torch")

log = logging.getLogger(__name__)


def open_backend(name: str, options: BackendOptions) -> Backend:
    """Return the backend `name`, one of BACKENDS. For "auto", return the first usable one in order of preference.

    Raises `BackendError` if it is unavailable, and `CheckpointError` if `options.weights` is invalid.
    """
    if name != "auto":
        return _create_backend(name, options)
    error_messages = []
    for candidate in CUDA_PREFERENCE_ORDER if _has_cuda() else CPU_PREFERENCE_ORDER:
        try:
            return _create_backend(candidate, replace(options, allow_fallback=True))
        except BackendError as error:
            log.info("skipping the %s backend: %s", candidate, error)
            error_messages.append(str(error))
    raise BackendError("; ".join(error_messages))


def _create_backend(name: str, options: BackendOptions) -> Backend:
    spec = BACKEND_SPECS[name]
    try:
        backend_class = getattr(import_module(f"{__name__}.{spec.module_name}"), spec.class_name)
        return backend_class(options)
    except ImportError as error:
        raise BackendError(f"the {name} backend is missing ({error}); pip install {spec.requirements}") from error


def _has_cuda() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # checked first, because importing PyTorch takes seconds
        import torch
    except (OSError, ImportError):
        return False
    return torch.cuda.is_available()
