"""The streaming step as an ONNX model of standard operators."""

import io
import warnings

import onnx
import torch

from evhdr_ros.backends.base import BackendError, BackendOptions
from evhdr_ros.network import STRIDE, load_network
from evhdr_ros.network.step import StreamingStep, get_input_shapes

OPSET = 17  # the newest that PyTorch 2.3 writes; from 20 on, TensorRT runs bilinear GridSample as nearest


def export_onnx(options: BackendOptions, precision: str, size: tuple[int, int] | None = None) -> bytes:
    """Return a serialized model with the inputs `voxels`, `update` and `state_i`, and the outputs `next_state_i`.

    `precision` is "float32" or "float16", and `size` is the padded height and width. Without `size` those axes are
    dynamic, and are named by their stride: `height_4` is the height at 1/4 resolution. Raises `BackendError` if
    PyTorch does not write opset OPSET.
    """
    step = StreamingStep(load_network(options.weights), options.lookahead).to(getattr(torch, precision))
    height, width = size or (2 * STRIDE, 3 * STRIDE)
    state = {f"state_{index}": tensor for index, tensor in enumerate(step.create_zero_state(height, width))}
    voxels, update_mask = map(torch.ones, get_input_shapes(height, width))
    inputs = {"voxels": voxels, "update": update_mask, **state}
    outputs = {f"next_{name}": tensor for name, tensor in state.items()}
    dynamic_axes = {"voxels": {1: "height_1", 2: "width_1"}}
    for name, tensor in (inputs | outputs).items():
        stride = height // tensor.shape[2]
        dynamic_axes.setdefault(name, {2: f"height_{stride}", 3: f"width_{stride}"})
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but a Jetson's PyTorch has no other
        torch.onnx.utils.export(
            step,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=None if size else dynamic_axes,
            opset_version=OPSET,
        )
    model = onnx.load_from_string(file.getvalue())
    if (opsets := {opset.domain: opset.version for opset in model.opset_import}) != {"": OPSET}:
        raise BackendError(f"PyTorch {torch.__version__} exported opsets {opsets} instead of {OPSET}")
    return file.getvalue()
