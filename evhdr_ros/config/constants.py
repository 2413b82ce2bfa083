"""Limits and choices that both the settings and the layers below them use."""

MAX_SENSOR_SIDE = 4096  # pixels
BACKENDS = ("auto", "torch", "onnx", "numba", "triton", "tensorrt")
PRECISIONS = ("auto", "float32", "float16", "int8")
