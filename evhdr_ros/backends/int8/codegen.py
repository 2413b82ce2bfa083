"""LLVM types and instruction emitters that the intrinsics share. Addresses are 64-bit integer IR values."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

FLOAT32_SIZE = 4  # bytes
FLOAT32, INT32, INT8 = ir.FloatType(), ir.IntType(32), ir.IntType(8)


def emit_call(builder: Any, function_name: str, return_type: Any, *operands: Any) -> Any:
    """Declare the LLVM intrinsic or C function `function_name`, and call it with `operands`."""
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, function_name), operands)


def emit_broadcast(builder: Any, scalar: Any, lane_count: int) -> Any:
    """Return a vector with `scalar` in each of its `lane_count` lanes."""
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(ir.Undefined), scalar, INT32(0))
    zero_indices = ir.VectorType(INT32, lane_count)(None)
    return builder.shuffle_vector(vector, vector, zero_indices)


def emit_load(builder: Any, address: Any, value_type: Any) -> Any:
    """Load a `value_type` from `address`, which may be unaligned."""
    return builder.load(builder.inttoptr(address, value_type.as_pointer()), align=1)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    """Store `value` at `address`, which may be unaligned."""
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)
