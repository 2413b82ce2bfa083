"""A Numba type for a vector of 16 float32 values. LLVM splits it into registers of the CPU's width."""

from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

from evhdr_ros.backends.int8.codegen import FLOAT32, emit_broadcast, emit_call
from evhdr_ros.jit import intrinsic

LANE_COUNT = 16
FLOAT32_VECTOR = ir.VectorType(FLOAT32, LANE_COUNT)


class Float32x16(numba.types.Type):
    """The Numba type of a vector. Its values exist only inside kernels."""


VECTOR = Float32x16("float32x16")
register_model(Float32x16)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOAT32_VECTOR))


class SymbolicVector:
    """A vector at compile time: arithmetic on it emits LLVM instructions through `builder`.

    The other operand may be a `SymbolicVector`, a number, or a sequence with one number per lane.
    """

    def __init__(self, builder: Any, ir_value: Any) -> None:
        self.builder = builder
        self.ir_value = ir_value

    def apply_intrinsic(self, name: str) -> "SymbolicVector":
        """Apply the unary intrinsic `llvm.<name>`, such as "sqrt", to each lane."""
        result = emit_call(self.builder, f"llvm.{name}.v{LANE_COUNT}f32", FLOAT32_VECTOR, self.ir_value)
        return SymbolicVector(self.builder, result)

    def clamp_min(self, minimum: "SymbolicVector | float") -> "SymbolicVector":
        """Return the lane-wise maximum with `minimum`. NaN propagates."""
        return self._select_bound(self.builder.fcmp_ordered, "<", minimum)

    def clamp_max(self, maximum: "SymbolicVector | float") -> "SymbolicVector":
        """Return the lane-wise minimum with `maximum`. NaN propagates."""
        return self._select_bound(self.builder.fcmp_ordered, ">", maximum)

    def clamp_finite(self, minimum: "SymbolicVector | float", maximum: "SymbolicVector | float") -> "SymbolicVector":
        """Clamp to [minimum, maximum] and replace NaN with `minimum`, so that conversion to an integer is defined."""
        return self._select_bound(self.builder.fcmp_unordered, "<=", minimum).clamp_max(maximum)

    def _convert_operand(self, operand: "SymbolicVector | float | Sequence[float]") -> Any:
        if isinstance(operand, SymbolicVector):
            return operand.ir_value
        return FLOAT32_VECTOR(list(operand) if isinstance(operand, Sequence) else [operand] * LANE_COUNT)

    def _select_bound(self, emit_compare: Any, predicate: str, bound: "SymbolicVector | float") -> "SymbolicVector":
        bound_value = self._convert_operand(bound)
        exceeds_bound = emit_compare(predicate, self.ir_value, bound_value)
        return SymbolicVector(self.builder, self.builder.select(exceeds_bound, bound_value, self.ir_value))

    def _emit_binary(self, instruction: str, other: Any, reflected: bool = False) -> "SymbolicVector":
        left, right = self.ir_value, self._convert_operand(other)
        if reflected:
            left, right = right, left
        # The flags allow fused multiply-add, and multiplication by a reciprocal in place of division.
        result = getattr(self.builder, instruction)(left, right, flags=("contract", "arcp"))
        return SymbolicVector(self.builder, result)

    __add__ = __radd__ = partialmethod(_emit_binary, "fadd")
    __mul__ = __rmul__ = partialmethod(_emit_binary, "fmul")
    __sub__ = partialmethod(_emit_binary, "fsub")
    __rsub__ = partialmethod(_emit_binary, "fsub", reflected=True)
    __truediv__ = partialmethod(_emit_binary, "fdiv")
    __rtruediv__ = partialmethod(_emit_binary, "fdiv", reflected=True)


def create_vector_function(function: Callable[..., Any], result_count: int = 1) -> Any:
    """Turn `function`, which takes and returns `SymbolicVector`s, into an intrinsic that kernels can call.

    The intrinsic takes vectors or scalars; it casts a scalar to float32 and broadcasts it. It returns a vector, or a
    tuple of vectors if `result_count` is above 1.
    """
    return_type = VECTOR if result_count == 1 else numba.types.UniTuple(VECTOR, result_count)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = []
        for value, numba_type in zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True):
            if numba_type != VECTOR:
                value = emit_broadcast(builder, context.cast(builder, value, numba_type, numba.float32), LANE_COUNT)
            operands.append(SymbolicVector(builder, value))
        result = function(*operands)
        if result_count == 1:
            return result.ir_value
        return context.make_tuple(builder, return_type, [vector.ir_value for vector in result])

    @intrinsic
    def vector_function(_typing_context: Any, *operands: Any) -> Any:
        return return_type(numba.types.StarArgTuple.from_types(operands)), generate_code

    return vector_function
