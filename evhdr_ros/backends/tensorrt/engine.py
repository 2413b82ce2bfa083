"""Builds and runs TensorRT engines. TensorRT 10, TensorRT 11 and TensorRT-RTX share these calls."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from evhdr_ros.backends.base import BackendError, BackendOptions
from evhdr_ros.backends.export import export_onnx


def import_tensorrt(module_names: Sequence[str] = ("tensorrt", "tensorrt_rtx")) -> Any:
    """Return the first installed module of `module_names`. Raises `BackendError` if there is none."""
    for module_name in module_names:
        if find_spec(module_name):
            return import_module(module_name)
    raise BackendError(f"TensorRT is missing; pip install {module_names[0]}, or use another backend")


@cache
def _get_logger(trt: Any) -> Any:
    return trt.Logger(trt.Logger.ERROR)  # TensorRT holds a pointer to the first logger until the process exits


def parse_network(trt: Any, builder: Any, model: bytes) -> tuple[Any, Any]:
    """Return the network definition of an ONNX `model`, and its parser, which owns the weights and must outlive it."""
    # The ONNX graph determines the precision, because TensorRT 11 has no builder flag for it.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _get_logger(trt))
    if not parser.parse(model):
        raise BackendError(f"TensorRT {trt.__version__} cannot parse the network: {parser.get_error(0).desc()}")
    return network, parser


def build_engine(
    options: BackendOptions, precision: str, size: tuple[int, int], capability: int | None = None
) -> bytes:
    """Return a serialized engine for the padded height and width in `size`. Raises `BackendError` on failure.

    It targets this machine's GPU or, with TensorRT-RTX and no GPU needed, a compute `capability` such as 89.
    """
    if capability is None and not torch.cuda.is_available():
        raise BackendError(
            "TensorRT needs a CUDA GPU, and PyTorch finds none; specify a target with --compute-capability"
        )
    trt = import_tensorrt() if capability is None else import_tensorrt(["tensorrt_rtx"])
    builder = trt.Builder(_get_logger(trt))
    network, _parser = parse_network(trt, builder, export_onnx(options, precision, size))
    config = builder.create_builder_config()
    if hasattr(trt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):  # TensorRT-RTX needs it for CUDA graphs
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    if capability is not None:
        targets = trt.ComputeCapability.__members__
        if f"SM{capability}" not in targets:
            supported = ", ".join(name[2:] for name in targets if name.startswith("SM"))
            raise BackendError(f"TensorRT-RTX builds for compute capabilities {supported}; got {capability}")
        config.num_compute_capabilities = 1
        config.set_compute_capability(targets[f"SM{capability}"], 0)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise BackendError(f"TensorRT {trt.__version__} could not build an engine for this GPU")
    return bytes(engine)


class Engine:
    """A deserialized engine as a `StepFunction`, which runs on PyTorch's current CUDA stream.

    Its outputs have the shapes and dtypes of `state`, and each call overwrites them. Raises `BackendError` on failure.
    """

    def __init__(self, serialized_engine: bytes, state: list[Tensor]) -> None:
        trt = import_tensorrt()
        self._runtime = trt.Runtime(_get_logger(trt))  # must outlive the engine, and the engine its context
        self._engine = self._runtime.deserialize_cuda_engine(serialized_engine)
        self._context = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise BackendError(f"TensorRT {trt.__version__} cannot load the engine on this GPU")
        self._outputs = [torch.empty_like(tensor) for tensor in state]
        state_names = [f"state_{index}" for index in range(len(state))]
        self._tensor_names = ["voxels", "update", *state_names, *(f"next_{name}" for name in state_names)]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        assert self._context is not None
        tensors = zip(self._tensor_names, (*inputs, *self._outputs), strict=True)
        is_bound = all(self._context.set_tensor_address(name, tensor.data_ptr()) for name, tensor in tensors)
        if not is_bound or not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise BackendError("TensorRT could not run the engine")
        return self._outputs
