"""Elementwise functions of vectors, for kernels. The network's are compiled from `network/elementwise.py` itself."""

import ast
from functools import reduce
from pathlib import Path
from typing import Any

from evhdr_ros import network
from evhdr_ros.backends.int8.vectors import SymbolicVector, create_vector_function

# A truncation of Lambert's continued fraction for tanh(x) / x, as a ratio of polynomials in x², highest power first.
# The absolute error of tanh is below 1e-5.
TANH_NUMERATOR = 1, 990, 135135, 4729725, 34459425
TANH_DENOMINATOR = 45, 13860, 945945, 16216200, 34459425
TANH_INPUT_LIMIT = 7.0


def _emit_clamp(x: SymbolicVector, minimum: float, maximum: float) -> SymbolicVector:
    return x.clamp_min(minimum).clamp_max(maximum)


def _emit_polynomial(coefficients: tuple[int, ...], x: Any) -> Any:
    return reduce(lambda result, coefficient: result * x + coefficient, coefficients)  # Horner's method


def _emit_tanh(x: SymbolicVector) -> SymbolicVector:
    x = _emit_clamp(x, -TANH_INPUT_LIMIT, TANH_INPUT_LIMIT)
    x_squared = x * x
    numerator = _emit_polynomial(TANH_NUMERATOR, x_squared)
    denominator = _emit_polynomial(TANH_DENOMINATOR, x_squared)
    return _emit_clamp(x * numerator / denominator, -1, 1)


def _emit_sigmoid(x: SymbolicVector) -> SymbolicVector:
    return 0.5 + 0.5 * _emit_tanh(0.5 * x)


def _load_network_definitions() -> dict[str, Any]:
    """Execute `network/elementwise.py` with symbolic functions in place of its imports, and return its globals.

    Importing the module would import PyTorch, which triples the start-up time.
    """
    path = Path(network.__file__).with_name("elementwise.py")
    module = ast.parse(path.read_bytes())
    module.body = [statement for statement in module.body if not isinstance(statement, ast.ImportFrom)]
    namespace = {
        "Tensor": SymbolicVector,
        "abs": lambda x: x.apply_intrinsic("fabs"),
        "clamp": _emit_clamp,
        "relu": lambda x: x.clamp_min(0),
        "rsqrt": lambda x: 1 / x.apply_intrinsic("sqrt"),
        "sigmoid": _emit_sigmoid,
        "tanh": _emit_tanh,
    }
    exec(compile(module, path, "exec"), namespace)
    return namespace


_definitions = _load_network_definitions()

IMAGE_SCALE = _definitions["IMAGE_SCALE"]
apply_relu = create_vector_function(_definitions["apply_relu"])
apply_tanh = create_vector_function(_definitions["apply_tanh"])
clamp_voxel = create_vector_function(_definitions["clamp_voxel"])
combine_gates = create_vector_function(_definitions["combine_gates"])
compress_count = create_vector_function(_definitions["compress_count"])
correct_image = create_vector_function(_definitions["correct_image"])
decay_image_mean = create_vector_function(_definitions["decay_image_mean"])
lerp = create_vector_function(_definitions["lerp"])
limit_offset = create_vector_function(_definitions["limit_offset"])
update_lstm_cell = create_vector_function(_definitions["update_lstm_cell"], result_count=2)

apply_sigmoid = create_vector_function(_emit_sigmoid)
broadcast_scalar = create_vector_function(lambda scalar: scalar)
add_vectors = create_vector_function(lambda left, right: left + right)
multiply_vectors = create_vector_function(lambda left, right: left * right)
multiply_add = create_vector_function(lambda left, right, addend: left * right + addend)
